import asyncio
from datetime import datetime
from uuid import uuid4

import pytest
from openfeature import api as openfeature
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode
from openfeature.track import TrackingEventDetails

from fanmill_client.openfeature import FanmillProvider
from fanmill_client.testing import FakeClient, SentReward
from testbed.api import CLIENT_KEY
from tests.sdk.stubs import eventually, hangs, hangs_up, http, says

USER = EvaluationContext("user-42", {"country": "DE", "since": datetime(2020, 1, 1), "x": object()})


@pytest.fixture
def flags_for():
    def register(client=None):
        openfeature.set_provider_and_wait(FanmillProvider(client), "fanmill")
        return openfeature.get_client("fanmill")

    yield register
    openfeature.clear_providers()


@pytest.mark.parametrize(
    ("flag_type", "payloads", "default"),
    [
        ("boolean", (True, True), False),
        ("string", (None, None), "default"),
        ("integer", (1, 2), 0),
        ("float", (1, 2), 0.5),
        ("object", ({"size": 1}, {"size": 2}), {}),
    ],
)
def test_each_type_of_flag_is_a_choice(server, connect, flags_for, flag_type, payloads, default):
    arms = [{"key": key, "payload": p} for key, p in zip("ab", payloads, strict=True)]
    key = server.api.create(uuid4().hex, arms)["key"]
    flags = flags_for(connect(server.url, CLIENT_KEY))
    first = getattr(flags, f"get_{flag_type}_details")(key, default, USER)
    again = asyncio.run(getattr(flags, f"get_{flag_type}_details_async")(key, default, USER))
    choice = server.api.choose("user-42", key)
    for details, reason in [(first, "assigned"), (again, "sticky")]:
        assert details.value == (choice["payload"] or choice["arm"])
        assert type(details.value) is type(default)
        assert (details.variant, details.reason) == (choice["arm"], "SPLIT")
        assert details.flag_metadata["reason"] == reason


def test_track_is_a_reward_by_event_and_shutting_down_sends_it(server, flags_for, monkeypatch):
    monkeypatch.setenv("FANMILL_URL", server.url)
    monkeypatch.setenv("FANMILL_CLIENT_KEY", CLIENT_KEY)
    reward = {"type": "bounded", "min": 0, "max": 500, "aggregation": "sum"}
    key = server.api.create(uuid4().hex, reward=reward)["key"]
    arm = "ab".index(server.api.choose("user-42", key)["arm"])
    flags = flags_for()
    attributes = {"idempotency_key": "order-1", "currency": "$", "currencyCode": "usd"}
    for _ in range(2):
        flags.track(key, USER, TrackingEventDetails(59.5, attributes))
    openfeature.clear_providers()
    assert eventually(lambda: server.api.status(key)["arms"][arm]["observed_mean"]) == 59.5
    logged = server.api.unit("user-42")["events"]
    assert [one["currency"] for one in logged if one["event"] == key] == ["USD"]


def test_mistakes_give_the_default_and_openfeatures_codes(server, connect, flags_for):
    key = server.api.create(uuid4().hex)["key"]
    flags = flags_for(connect(server.url, CLIENT_KEY))
    failures = {
        ErrorCode.FLAG_NOT_FOUND: flags.get_integer_details("missing", 7, USER),
        ErrorCode.TARGETING_KEY_MISSING: flags.get_integer_details(key, 7),
        ErrorCode.INVALID_CONTEXT: flags.get_integer_details(key, 7, EvaluationContext("x" * 300)),
        ErrorCode.TYPE_MISMATCH: flags.get_integer_details(key, 7, USER),
    }
    for code, details in failures.items():
        assert (details.value, details.error_code, details.reason) == (7, code, "ERROR")


def test_in_an_outage_a_known_unit_keeps_its_value_even_after_logging_in(stub, connect, flags_for):
    client = connect(stub.url)
    flags = flags_for(client)
    assert flags.get_string_value("button", "blue", EvaluationContext("anon")) == "green"
    stub.behaviour = hangs_up
    client.alias("anon", "user-42")
    known = flags.get_string_details("button", "blue", USER)
    assert (known.value, known.reason) == ("green", "CACHED")
    client.close(0)


def test_the_context_reaches_an_audience_and_the_metadata_says_why(
    service, stub, connect, flags_for
):
    service.create(audience={"country": "DE"})
    flags, others = flags_for(connect(stub.url)), {f"other-{n}": n for n in range(60)}
    outside, inside = (
        flags.get_string_details("test", "", EvaluationContext("u", others | {"country": country}))
        for country in ("FR", "DE")
    )
    assert (outside.value, outside.reason) == ("a", "STATIC")
    assert outside.flag_metadata == {"reason": "not_enrolled", "why": "audience"}
    assert inside.flag_metadata["reason"] == "assigned"


def test_a_flag_that_comes_with_a_revision_is_cached(stub, connect, flags_for, clock):
    metadata = {"reason": "sticky", "probability": 0.5, "epoch": 1, "revision": "r1"}
    answer = {"value": {"size": 2}, "variant": "green", "reason": "SPLIT", "metadata": metadata}
    stub.behaviour = says(http(answer))
    flags = flags_for(connect(stub.url, cache_size=10))
    first, again = (flags.get_object_details("button", {}, USER) for _ in range(2))
    assert (again, len(stub.requests)) == (first, 1)
    clock.advance(4)
    flags.get_object_details("button", {}, USER)
    assert len(stub.requests) == 2


def test_a_hung_service_gives_the_default_by_the_deadline(stub, connect, flags_for):
    stub.behaviour = hangs
    details = flags_for(connect(stub.url, timeout=0.05)).get_string_details("button", "blue", USER)
    assert (details.value, details.error_code) == ("blue", ErrorCode.GENERAL)


def test_the_provider_takes_a_fake_client(flags_for):
    fake = FakeClient()
    fake.assign("new-checkout", "on", payload=True)
    flags = flags_for(fake)
    assert flags.get_boolean_value("new-checkout", False, USER) is True
    fake.assign("new-checkout", "off", payload=False, why="holdout")
    held_out = flags.get_boolean_details("new-checkout", True, USER)
    assert (held_out.value, held_out.flag_metadata["why"]) == (False, "holdout")
    flags.track("purchase", USER)
    assert fake.rewards == [SentReward(event="purchase", unit="user-42")]


def test_a_list_in_the_context_loses_only_its_unusable_items(flags_for):
    fake = FakeClient({"button": "red"})
    context = EvaluationContext("u", {"roles": ("staff", {"id": 1}, 7), "plan": {"id": 1}})
    assert flags_for(fake).get_string_value("button", "blue", context) == "red"
    assert fake.chooses[0].attributes == {"roles": ["staff", 7]}
