"""The HTTP API as tests use it, the same for a real server and for one in this process."""

import secrets
from copy import copy
from unittest.mock import patch

import httpx

from fanmill.app.analysis.analyser import analyse
from fanmill.app.call import Call
from fanmill.app.reanalysis import runner
from fanmill.storage.clock import Clock
from fanmill.web.factory import create_app

ADMIN_KEY = "test-admin-key"
CLIENT_KEY = "test-client-key"
# Stop rules under which a variant ships as soon as it is shown to be better, on any day.
ANY_DAY = {"whole_weeks": False}


class Api:
    """`http` is an httpx client with the admin key. The methods assert success, and give JSON."""

    def __init__(self, http):
        self.http = http
        http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"

    def call(self, method, path, body=None, **query):
        response = self.http.request(method, path, json=body, params=query or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create(self, key="test", arms=("a", "b"), **fields):
        return self.call("POST", "/admin/experiments", {"key": key, "arms": arms, **fields})

    def steer(self, action, key="test", **body):
        return self.call("POST", f"/admin/experiments/{key}/{action}", body or None)

    def patch(self, key="test", **fields):
        return self.call("PATCH", f"/admin/experiments/{key}", fields)

    def remove_arm(self, arm, key="test"):
        return self.call("DELETE", f"/admin/experiments/{key}/arms/{arm}")

    def status(self, key="test", **query):
        return self.call("GET", f"/admin/experiments/{key}/status", **query)

    def restart(self, run=1, key="test", **fields):
        return self.steer("restart", key, run=run, **fields)

    def issue(self, role, **fields):
        """Create a key."""
        body = {"name": f"{role}-{secrets.token_hex(4)}", "role": role, **fields}
        return self.call("POST", "/admin/keys", body)["key"]

    def unit(self, unit):
        return self.call("GET", "/admin/units", unit=unit)

    def events(self, key="test"):
        return self.call("GET", f"/admin/experiments/{key}/events")["events"]

    def choose(self, unit, key="test", **fields):
        return self.call("POST", "/choose", {"experiment": key, "unit": unit, **fields})

    def reward(self, unit, key="test", **fields):
        """The one result of a reward by experiment."""
        body = {"experiment": key, "unit": unit, **fields}
        (result,) = self.call("POST", "/reward", body)["results"]
        return result

    def track(self, event, unit, **fields):
        return self.call("POST", "/reward", {"event": event, "unit": unit, **fields})["results"]

    def alias(self, unit, alias):
        return self.call("POST", "/alias", {"unit": unit, "alias": alias})

    def batch(self, route, requests):
        pages = (requests[start : start + 1000] for start in range(0, len(requests), 1000))
        answers = (self.call("POST", f"/{route}/batch", {"requests": page}) for page in pages)
        return [result for answer in answers for result in answer["results"]]

    def choose_many(self, units, key="test", **fields):
        return self.batch("choose", [{"experiment": key, "unit": u, **fields} for u in units])

    def visit(self, units, outcome, key="test"):
        """Choose for each unit, and send `outcome(choice)` as its reward unless that is None."""
        choices = self.choose_many(units, key)
        values = [(choice["unit"], outcome(choice)) for choice in choices]
        sent = [{"experiment": key, "unit": u, "value": v} for u, v in values if v is not None]
        self.batch("reward", sent)
        return choices


class FakeClock(Clock):
    def __init__(self):
        super().__init__()
        self.millis = 1_800_000_000_000

    def now(self):
        return self.millis

    def follow(self, connection):
        pass

    def advance(self, seconds):
        self.millis += round(seconds * 1000)


class LocalApi(Api):
    """A service in this process. Time passes, and the analyser looks, only when a test says."""

    def __init__(self, service):
        self.service = service
        self.clock = service.clock
        self.as_admin = Call(service, service.catalog.caller(ADMIN_KEY))
        self.app = create_app(service)
        transport = httpx.WSGITransport(app=self.app)
        super().__init__(httpx.Client(transport=transport, base_url="http://fanmill.test"))

    def holding(self, role, **fields):
        """The same service, called with a new key."""
        other = copy(self)
        other.http = httpx.Client(
            transport=httpx.WSGITransport(app=self.app),
            base_url=self.http.base_url,
            headers={"X-API-Key": self.issue(role, **fields)},
        )
        return other

    def analyse(self, *, after=0):
        """Let `after` seconds pass, fold all that is ready, and learn of the result."""
        self.service.store_counts()
        self.clock.advance(after)
        while analyse(self.service):
            pass
        self.service.poll()

    def reanalyse(self, key="test", **body):
        """Ask for a re-analysis, run it without throttling, and return the result."""
        path = f"/admin/experiments/{key}/analyses"
        started = self.call("POST", path, body)
        with patch.object(runner, "throttled", iter):
            runner.reanalyse(self.service)
        return self.call("GET", f"{path}/{started['id']}")

    def refused(self, method, path, body=None, **query):
        """The status, the code and the detail of a call that must fail."""
        problem = self.http.request(method, path, json=body, params=query or None).json()
        return problem["status"], problem["code"], problem["detail"]

    @property
    def seconds(self):
        return self.clock.now() / 1000


def units_on(api, arm, key="test", *, among=200):
    """Units that would get this arm, none of them enrolled by asking."""
    previews = api.choose_many([f"on-{number}" for number in range(among)], key, preview=True)
    return [choice["unit"] for choice in previews if choice["arm"] == arm]


def arms_by_key(report):
    return {arm["key"]: arm for arm in report["arms"]}


def only(*arms):
    """An outcome for `Api.visit`: 1 on these arms, and 0 on the others."""
    return lambda choice: int(choice["arm"] in arms)
