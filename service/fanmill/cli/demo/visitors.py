"""The demo's experiments, and the simulated visitors who come to them through the HTTP API."""

from collections.abc import Iterator
from functools import cache
from random import Random
from typing import Any

import httpx
import msgspec
from msgspec import Struct

from fanmill.app.decisions.requests import MAX_BATCH_ITEMS
from fanmill.app.reports.answers import EventList
from fanmill.app.reports.notices import notice

# Visitors a second: a slow start leaves time to open the link, and a trickle follows the rush.
FIRST_RATE, RATE_GROWTH, RUSH_SECONDS, LAST_RATE = 60, 9, 60, 10
# An experiment's first batches are tiny and many, so each starts this many visitors after the last.
HEAD_START = 250
WINDOW_SECONDS = 2
DEVICES = {"phone": 0.55, "desktop": 0.35, "tablet": 0.1}
ERROR_RATE = 0.02
# The conversion rate of an arm that someone adds to a demo experiment.
USUAL_RATE = 0.1
# What a visitor spent last month is lognormal, and an order is that times a smaller lognormal.
USUAL_SPEND, HABIT_SKEW, ORDER_SKEW = 40, 0.8, 0.2


class Story(Struct, frozen=True, kw_only=True):
    """An experiment, and the truth about its arms: their conversion and error rates."""

    key: str
    question: str
    rates: dict[str, float]
    policy: dict[str, Any]
    errors: dict[str, float] = {}
    segments: tuple[str, ...] = ()
    window_seconds: int = WINDOW_SECONDS
    stop: dict[str, Any] = {}
    # Whether the reward is what a conversion is worth, with last month's spend as a covariate.
    revenue: bool = False
    # Under a ramp, the `errors` come from load, and so begin at the second step.
    ramp: dict[str, Any] | None = None

    def spec(self) -> dict[str, Any]:
        guardrail = {"event": f"{self.key}.error", "key": "errors", "goal": "minimize"}
        reward = {"event": f"{self.key}.conversion", "window_seconds": self.window_seconds}
        numeric = {"type": "numeric", "covariates": [{"attribute": "last_month_spend"}]}
        return {
            "key": self.key,
            "description": f"Simulated visitors. {self.question}",
            "arms": list(self.rates),
            "policy": self.policy,
            "reward": reward | numeric if self.revenue else reward,
            "stop": self.stop,
            "ramp": self.ramp,
            "metrics": [guardrail | {"guardrail": {"margin": 0.02}}] if self.errors else [],
            "segments": self.segments,
        }


STORIES = (
    Story(
        key="checkout-button",
        question="Which wording gets the most purchases?",
        rates={"Place order": 0.12, "Buy now": 0.165, "Continue": 0.11, "Submit": 0.03},
        policy={"type": "successive_elimination"},
    ),
    Story(
        key="delivery-options",
        question="Which page sells most? Its window is slow, and a person signs the winner off.",
        rates={"list": 0.1, "calendar": 0.2, "map": 0.01},
        policy={"type": "successive_elimination"},
        window_seconds=30,
        stop={"sign_off": True},
    ),
    Story(
        key="one-page-checkout",
        question="Does one page sell more? Like most ideas it changes nothing, so no arm wins.",
        rates={"classic": 0.3, "one-page": 0.3},
        policy={"type": "successive_elimination"},
        stop={"duration_seconds": 45},
    ),
    Story(
        key="payment-form",
        question="Does a shorter form sell more, without more errors?",
        rates={"three steps": 0.1, "one page": 0.125, "express": 0.14},
        errors={"express": 0.06},
        segments=("device",),
        policy={"type": "fixed"},
    ),
    Story(
        key="weekly-basket",
        question="Which basket earns most from regulars? What they spent last month is known.",
        rates={"empty": 0.8, "filled as last week": 0.88},
        revenue=True,
        policy={"type": "successive_elimination"},
    ),
    Story(
        key="home-headline",
        question="Which headline gets the most clicks?",
        rates={"Welcome": 0.08, "Free shipping": 0.11, "New arrivals": 0.095, "Sale": 0.06},
        policy={"type": "thompson"},
    ),
    Story(
        key="recommendations",
        question="Which list leads to the most additions to the basket?",
        rates={"bestsellers": 0.15, "similar items": 0.2, "recently viewed": 0.12},
        policy={"type": "epsilon_greedy", "decay_scale": 500},
    ),
    Story(
        key="email-subject",
        question="Which subject is opened most?",
        rates={"Your weekly picks": 0.2, "Picked for you": 0.26},
        policy={"type": "explore_then_commit", "pulls_per_arm": 3000},
    ),
    Story(
        key="search-release",
        question="Can the new search go to everyone? It fails under load, at the second step.",
        rates={"old search": 0.1, "new search": 0.1},
        errors={"new search": 0.3},
        policy={"type": "successive_elimination"},
        stop={"duration_seconds": 60, "default_arm": "new search"},
        ramp={"steps": [0.1, 0.4, 1], "step_seconds": 15},
    ),
)


def arrivals(seconds: float) -> int:
    """How many visitors have come after so many seconds."""
    rush = min(seconds, RUSH_SECONDS)
    return int(FIRST_RATE * rush + RATE_GROWTH * rush**2 / 2 + LAST_RATE * (seconds - rush))


def _habit(unit: str) -> float:
    return round(USUAL_SPEND * Random(unit).lognormvariate(0, HABIT_SKEW), 2)


class Visitors:
    """A visitor meets each experiment that has started, and reports conversions and errors."""

    def __init__(self, http: httpx.Client) -> None:
        self._http = http
        self._count = 0
        self._latest_event = 0
        # The experiments whose ramps have taken a step.
        self._under_load: set[str | None] = set()
        # Each arm has its own seeded luck, so the demo goes much the same way every time.
        self._luck = cache(Random)

    def create_experiments(self) -> None:
        # The list shows the newest first.
        for story in reversed(STORIES):
            self._http.post("/admin/experiments", json=story.spec()).raise_for_status()

    def arrive(self, *, until: int) -> None:
        """Send the visitors who are due, but at most one batch, even after a stall."""
        numbers = range(self._count, min(until, self._count + MAX_BATCH_ITEMS))
        self._count += len(numbers)
        devices = self._luck("devices").choices([*DEVICES], [*DEVICES.values()], k=len(numbers))
        for place, story in enumerate(STORIES):
            requests = [
                {
                    "experiment": story.key,
                    "unit": f"simulated-{n}",
                    "attributes": {"device": device}
                    | ({"last_month_spend": _habit(f"simulated-{n}")} if story.revenue else {}),
                }
                for n, device in zip(numbers, devices, strict=True)
                if n >= place * HEAD_START
            ]
            choices = [c for c in self._batch("choose", requests) if c.get("reason") == "assigned"]
            self._batch("reward", [sent for c in choices for sent in self._rewards(story, c)])

    def news(self) -> Iterator[str]:
        """The holds, steps and verdicts since the last call."""
        answer = self._http.get("/admin/events", params={"cursor": self._latest_event})
        for event in msgspec.json.decode(answer.raise_for_status().content, type=EventList).events:
            self._latest_event = event.id
            if event.type == "ramp_step":
                self._under_load.add(event.experiment)
            if event.type in ("held_back", "eliminated", "ready", "concluded", "ramp_step"):
                yield f"{event.experiment}: {notice(event)}"

    def _rewards(self, story: Story, choice: dict[str, Any]) -> Iterator[dict[str, Any]]:
        arm = choice["arm"]
        chances = {"conversion": story.rates.get(arm, USUAL_RATE)}
        if story.errors:
            is_sound = story.ramp and story.key not in self._under_load
            chances["error"] = ERROR_RATE if is_sound else story.errors.get(arm, ERROR_RATE)
        for event, chance in chances.items():
            luck = self._luck(f"{story.key} {arm} {event}")
            if luck.random() < chance:
                sent = {"event": f"{story.key}.{event}", "unit": choice["unit"]}
                if story.revenue:
                    sent["value"] = _habit(choice["unit"]) * luck.lognormvariate(0, ORDER_SKEW)
                yield sent

    def _batch(self, route: str, requests: list[Any]) -> list[dict[str, Any]]:
        if not requests:
            return []
        answer = self._http.post(f"/{route}/batch", json={"requests": requests})
        results: list[dict[str, Any]] = answer.raise_for_status().json()["results"]
        return results
