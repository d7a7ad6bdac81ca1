"""Clients that keep their own ledger of what they sent and what they were told."""

import asyncio
import itertools
import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from testbed.api import CLIENT_KEY
from testbed.processes import wait_for

SIGNUP = {"event": "signup"}
PURCHASE = {"event": "purchase", "type": "bounded", "min": 0, "max": 100}
# By key: the reward, then the further metrics. Neither policy ever takes an arm out.
METRICS = {
    "banner": [SIGNUP, PURCHASE | {"aggregation": "sum"}],
    "basket": [
        PURCHASE | {"aggregation": "sum"},
        SIGNUP,
        PURCHASE | {"aggregation": "last", "default": 0},
    ],
}
POLICIES = {"banner": "thompson", "basket": "fixed"}
ARMS = ["a", "b", "c"]
MOST_VISITS = 200_000
ATTEMPTS = 3
ANSWER_SECONDS = 120


def create_experiments(api, *, window):
    for key, (reward, *metrics) in METRICS.items():
        further = [metric | {"key": f"m{n}"} for n, metric in enumerate(metrics, 1)]
        reward = reward | {"window_seconds": window}
        api.create(key, ARMS, policy={"type": POLICIES[key]}, reward=reward, metrics=further)


class Answer(NamedTuple):
    """`outcome` is a reason, a status, an error's code, or `lost` for a broken connection."""

    node: int
    route: str
    outcome: str
    seconds: float


@dataclass
class Sent:
    """One reward, which its unit and value identify. `results` are those of its acknowledgement."""

    request: dict
    enrolled_in: set
    attempts: int = 0
    results: list | None = None


@dataclass
class Ledger:
    choices: list = field(default_factory=list)
    rewards: list = field(default_factory=list)


@dataclass
class Phase:
    """The requests that both began and ended during one phase of a drill."""

    answers: list = field(default_factory=list)
    new_units: list = field(default_factory=list)

    def outcomes(self, route=None):
        return Counter(a.outcome for a in list(self.answers) if route in (None, a.route))

    def wait_for(self, *outcomes, count=5, nodes=(None,)):
        """Wait until each of `nodes` has given each of the outcomes `count` times."""

        def seen():
            tally = Counter((n, a.outcome) for a in list(self.answers) for n in (a.node, None))
            return all(tally[node, outcome] >= count for node in nodes for outcome in outcomes)

        try:
            wait_for(seen)
        except AssertionError:
            raise AssertionError(f"waited for {outcomes}, and saw {self.outcomes()}") from None


class Traffic:
    """Visitors on a thread of their own, each spreading its requests over the nodes."""

    def __init__(self, ports, *, clients, pause, after=None):
        self.ledger = after.ledger if after else Ledger()
        self.phases = after.phases if after else defaultdict(Phase)
        self.visits = after.visits if after else iter(range(MOST_VISITS))
        self._phase = Phase()
        self._ports = ports
        self._pause = pause
        self._stopping = False
        self._failure = None
        self._thread = threading.Thread(target=self._run, args=(clients,))
        self._thread.start()

    def begin(self, name):
        self._phase = self.phases[name]
        return self._phase

    def stop(self):
        self._stopping = True
        self._thread.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _run(self, clients):
        async def crowd():
            await asyncio.gather(*map(self._client, range(clients)))

        try:
            asyncio.run(crowd())
        except Exception as error:
            self._failure = error

    async def _client(self, seed):
        rng = random.Random(seed)
        lines = [_Line(node, port) for node, port in enumerate(self._ports)]
        try:
            while not self._stopping and (number := next(self.visits, None)) is not None:
                await self._visit(f"unit-{number}", rng, lambda: rng.choice(lines))
        finally:
            for line in lines:
                line.close()

    async def _visit(self, unit, rng, pick):
        phase, enrolled_in = self._phase, set()
        for key in (*METRICS, rng.choice(list(METRICS))):
            if self._stopping:
                return
            if choice := await self._post(pick(), "/choose", {"experiment": key, "unit": unit}):
                self.ledger.choices.append(choice)
                enrolled_in |= {key} if choice["reason"] in ("assigned", "sticky") else set()
        if phase is self._phase:
            phase.new_units.append(unit)
        # The values often add up to more than the metric's range. Only a reward that is safe to
        # repeat is repeated.
        small, large = rng.sample(range(2, 90), 2)
        requests = [
            ({"event": "signup", "value": 1}, ATTEMPTS),
            ({"event": "purchase", "value": small, "idempotency_key": f"order-{unit}"}, ATTEMPTS),
            ({"experiment": "basket", "value": large}, 1),
        ]
        for request, attempts in rng.sample(requests, rng.randrange(4)):
            sent = Sent(request | {"unit": unit}, enrolled_in)
            self.ledger.rewards.append(sent)
            while sent.results is None and sent.attempts < attempts and not self._stopping:
                sent.attempts += 1
                if receipt := await self._post(pick(), "/reward", sent.request):
                    sent.results = receipt["results"]

    async def _post(self, line, route, request):
        """The answer, if the request succeeded."""
        await asyncio.sleep(self._pause)
        phase, began = self._phase, time.monotonic()
        status, body = await line.post(route, request)
        seconds = time.monotonic() - began
        if status != 200:
            outcome = body["code"]
        elif route == "/choose":
            outcome = body["reason"]
        else:
            statuses = itertools.chain((r["status"] for r in body["results"]), ["not_enrolled"])
            outcome = next(statuses)
        # List a request that outlasts its phase apart: either state may have answered it.
        listed = phase if phase is self._phase else self.phases["across two phases"]
        listed.answers.append(Answer(line.node, route, outcome, seconds))
        return body if status == 200 else None


class _Line:
    """A kept-alive connection. A full HTTP client would cost more than the server that it loads."""

    def __init__(self, node, port):
        self.node = node
        self._port = port
        self._streams = None

    async def post(self, route, request):
        with suppress(OSError, asyncio.IncompleteReadError):
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self._exchange(route, json.dumps(request))
        self.close()
        return None, {"code": "lost"}

    def close(self):
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None

    async def _exchange(self, route, body):
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._streams
        head = f"POST {route} HTTP/1.1\r\nHost: fanmill.test\r\nX-API-Key: {CLIENT_KEY}\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        answer = await reader.readexactly(int(headers["content-length"]))
        status = int(first.split()[1])
        assert status == 200 or (status == 503 and "retry-after" in headers), (first, answer)
        if headers.get("connection") == "close":
            self.close()
        return status, json.loads(answer)
