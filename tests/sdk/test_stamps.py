"""When a reward happened, as the service is told it."""

from datetime import UTC, date, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from openfeature.evaluation_context import EvaluationContext
from openfeature.track import TrackingEventDetails

from fanmill_client import Invalid
from fanmill_client.openfeature import FanmillProvider
from fanmill_client.testing import FakeClient, SentReward
from tests.sdk.kinds import both_clients
from tests.sdk.stubs import http, problem

NOON = datetime(2025, 3, 1, 13, tzinfo=timezone(timedelta(hours=1)))
NOON_SECONDS = 1_740_830_400


@both_clients
def test_a_reward_keeps_its_age_through_a_retry_and_a_step_of_the_wall_clock(
    stub, connect, monkeypatch
):
    clock = SimpleNamespace(wall=5000.0, steady=70.0)
    clocks = SimpleNamespace(time=lambda: clock.wall, monotonic=lambda: clock.steady)
    monkeypatch.setattr("fanmill_client._stamps.time", clocks)

    def down_while_the_clock_is_set_back(path, body):
        clock.wall, clock.steady = 1000.0, 100.0
        yield http(problem(503), 503)

    stub.script = [down_while_the_clock_is_set_back]
    client = connect(stub.url, synchronous=True)
    client.reward("button", "u")
    assert client.flush(30)
    assert [(item["at"], item["sent_at"]) for item in stub.rewards()] == [(5000, 5000), (970, 1000)]


@both_clients
def test_a_time_that_the_caller_gives_is_sent_uncorrected(stub, connect):
    client = connect(stub.url, strict=True, synchronous=True)
    client.reward("button", "u", at=NOON)
    client.track("purchase", "u", at=NOON_SECONDS + 0.25)
    assert [(item["at"], "sent_at" in item) for item in stub.rewards()] == [
        (NOON_SECONDS, False),
        (NOON_SECONDS + 0.25, False),
    ]


@pytest.mark.parametrize(
    "at", [datetime(2025, 3, 1), date(2025, 3, 1), "2025-03-01T12:00:00Z", True, float("nan")]
)
def test_what_is_no_certain_time_is_refused_like_any_wrong_argument(caplog, at):
    fake = FakeClient()
    fake.track("purchase", "u", at=at)
    assert (fake.rewards, fake.stats.refused) == ([], 1)
    assert "`at` must" in caplog.text
    with pytest.raises(Invalid, match="`at`"):
        FakeClient(strict=True).reward("button", "u", at=at)


def test_the_provider_takes_only_a_datetime_for_a_time_and_the_fake_keeps_it():
    fake = FakeClient(strict=True)
    for at in (NOON.astimezone(UTC), "the checkout"):
        details = TrackingEventDetails(attributes={"at": at})
        FanmillProvider(fake).track("purchase", EvaluationContext("u"), details)
    assert fake.rewards == [
        SentReward(event="purchase", unit="u", at=NOON_SECONDS),
        SentReward(event="purchase", unit="u"),
    ]


def test_a_reward_with_an_unknown_field_is_refused_and_not_sent_again(stub, connect):
    refusal = http({"results": [{"error": problem(422, "unknown_field")}]})
    stub.behaviour = lambda path, body: [refusal]
    client = connect(stub.url, synchronous=True)
    client.reward("button", "u")
    assert (len(stub.requests), client.stats.refused, client.stats.pending) == (1, 1, 0)
