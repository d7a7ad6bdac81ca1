"""The cache of stored decisions, against the real service and by a clock that the test moves."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from fanmill_client import AsyncClient, ChoiceRequest, Invalid, _async_client, _revisions
from testbed.api import units_on
from tests.sdk.kinds import both_clients
from tests.sdk.stubs import hangs_up, http, problem, says

pytestmark = pytest.mark.usefixtures("clock")

ARMS = [{"key": key, "payload": {"sizes": [size]}} for size, key in enumerate("abc")]
DOWN = says(http(problem(503), 503))
CHANGES = {
    "an arm goes out": lambda api: api.remove_arm("b"),
    "a pause": lambda api: api.steer("pause"),
    "a conclusion": lambda api: api.steer("conclude", winner="a"),
    "a restart": lambda api: api.restart(),
    "an override": lambda api: api.patch(overrides={"qa": "c"}),
}


def finish_polls():
    for thread in threading.enumerate():
        if thread.name == "fanmill-poll":
            thread.join()


@pytest.fixture
def on(service):
    """Units that would get each arm."""
    service.create(arms=ARMS)
    return SimpleNamespace(**{arm: units_on(service, arm, among=20) for arm in "ab"})


@pytest.fixture
def client(stub, connect, on):
    yield connect(stub.url, cache_size=100)
    finish_polls()


@pytest.fixture
def ask(client):
    return lambda unit="u", **options: client.choose("test", unit, default="none", **options)


@pytest.fixture
def keep_asking(ask, clock):
    def asking(seconds, unit="u"):
        for _ in range(seconds):
            clock.advance(1)
            ask(unit)
            finish_polls()

    return asking


@both_clients
def test_a_repeat_is_the_services_own_answer_with_no_request(service, stub, client, ask):
    ask(7).payload["sizes"].append("changed by the caller")
    ask("7").payload["sizes"].clear()
    [repeat, new] = client.choose_many(ChoiceRequest("test", unit, "none") for unit in (7, 8))

    theirs = service.choose(7)
    assert {name: getattr(repeat, name) for name in theirs} == theirs
    assert (new.reason, ask(8).reason, client.stats.cached) == ("assigned", "sticky", 3)
    assert stub.paths() == ["/choose", "/choose/batch"]
    assert [item["unit"] for item in stub.requests[1][1]["requests"]] == ["8"]


def test_it_is_off_unless_asked_for(stub, connect, on):
    client = connect(stub.url)
    assert [client.choose("test", "u", default="").reason for _ in "12"] == ["assigned", "sticky"]
    assert stub.paths() == ["/choose"] * 2


def test_only_a_plain_call_for_a_stored_decision_is_repeated(service, stub, client, ask):
    ticket = ask(preview=True).ticket
    ask()
    asked = [{"preview": True}, {"force": "c"}, {"ticket": ticket}]
    assert [ask(**options).reason for options in asked] == ["preview", "forced", "sticky"]
    service.patch(audience={"country": "DE"})
    assert ask("traveller", attributes={"country": "FR"}).why == "audience"
    assert ask("traveller", attributes={"country": "DE"}).reason == "assigned"
    assert (len(stub.requests), client.stats.cached) == (7, 0)
    client.close()
    assert ask().reason == "fallback"


def test_a_strict_client_raises_for_a_bad_attribute_in_a_repeat_too(stub, connect, on):
    client = connect(stub.url, cache_size=100, strict=True)
    client.choose("test", "u", default="")
    with pytest.raises(Invalid, match="tags"):
        client.choose("test", "u", default="", attributes={"tags": [["a"]]})


def test_one_poll_in_two_seconds_keeps_every_experiment_fresh(service, stub, client, keep_asking):
    service.create("other")
    client.choose_many(ChoiceRequest(key, "u", "none") for key in ("test", "other"))
    keep_asking(10)
    client.choose("other", "u", default="none")
    assert stub.paths()[1:] == ["/revisions?experiments=test,other"] * 5


def test_too_many_keys_for_a_query_are_polled_without_one(stub, ask, keep_asking, monkeypatch):
    monkeypatch.setattr(_revisions, "_MAX_QUERY_CHARACTERS", 3)
    ask()
    keep_asking(5)
    assert stub.paths() == ["/choose", "/revisions", "/revisions"]


@pytest.mark.parametrize("change", CHANGES)
def test_a_poll_brings_a_change(service, stub, on, ask, keep_asking, change):
    unit = on.b[0]
    before = ask(unit)
    CHANGES[change](service)
    keep_asking(2, unit)
    after = ask(unit)
    assert stub.paths() == ["/choose", "/revisions?experiments=test", "/choose"]
    assert after.revision != before.revision
    assert after.arm == service.choose(unit)["arm"]


@pytest.mark.parametrize(("steady", "wall"), [(4, 4), (0, 4), (4, -3600)])
def test_after_a_freeze_or_a_quiet_spell_it_asks_before_it_repeats(
    service, stub, ask, clock, steady, wall
):
    ask()
    service.steer("conclude", winner="c")
    clock.steady, clock.wall = steady, wall
    assert ask().reason == "winner"
    assert stub.paths() == ["/choose"] * 2


def test_with_no_threads_one_units_call_renews_all_the_others(stub, connect, on, clock):
    client = connect(stub.url, cache_size=100, synchronous=True)
    for _ in range(5):
        for unit in "xyz":
            client.choose("test", unit, default="none")
        clock.advance(3)
    assert stub.paths() == ["/choose"] * (3 + 2)


@pytest.mark.parametrize("fault", [DOWN, says(http(b"<html>"))], ids=["down", "garbage"])
def test_while_polls_fail_nothing_is_repeated_for_long(stub, ask, keep_asking, caplog, fault):
    first = ask()
    stub.behaviour = fault
    keep_asking(3)
    assert stub.paths() == ["/choose", "/revisions?experiments=test"]
    assert "a poll failed" in caplog.text
    keep_asking(1)
    assert (ask().arm, ask().reason) == (first.arm, "fallback")


def overtaken_by(stub, action):
    """The next request is answered truly, but the answer arrives only after `action`."""
    relay = stub.behaviour

    def behaviour(path, body):
        answer = relay(path, body)
        action()
        return answer

    stub.script = [behaviour]


def test_an_answer_that_news_of_a_change_overtook_is_not_repeated(service, stub, on, ask):
    overtaken_by(stub, lambda: (service.remove_arm("b"), ask(on.a[0])))
    assert [ask(on.b[0]).reason, ask(on.b[0]).reason] == ["assigned", "reassigned"]


def test_a_poll_that_news_of_a_change_overtook_is_ignored(service, stub, on, ask, keep_asking):
    ask(on.b[0])
    overtaken_by(stub, lambda: (service.remove_arm("b"), ask(on.a[0])))
    keep_asking(2, on.b[0])
    assert ask(on.b[0]).reason == "reassigned"


def test_a_slow_answer_is_as_old_as_its_request(stub, ask, clock):
    overtaken_by(stub, lambda: clock.advance(4))
    ask(), ask()
    assert stub.paths() == ["/choose"] * 2


@both_clients
def test_its_own_alias_reaches_all_of_the_units_ids_at_once(service, client, on, ask):
    ask(on.a[0])
    service.clock.advance(1)
    client.alias(on.b[0], "tablet")
    assert [ask(on.b[0]).arm, ask("tablet").arm] == ["b", "b"]
    client.alias("tablet", on.a[0])
    assert [ask(on.b[0]).arm, ask("tablet").arm] == ["a", "a"]


def test_an_answer_that_an_alias_overtook_is_not_repeated(service, stub, client, on, ask):
    ask(on.a[0])
    service.clock.advance(1)
    overtaken_by(stub, lambda: client.alias(on.a[0], on.b[0]))
    assert [ask(on.b[0]).arm, ask(on.b[0]).arm] == ["b", "a"]


def test_an_alias_that_had_to_wait_takes_effect_when_it_arrives(service, stub, connect, on):
    client = connect(stub.url, cache_size=100, synchronous=True)
    service.choose(on.a[0])
    service.clock.advance(1)
    client.alias(on.b[0], "tablet")
    relay, refusal = stub.behaviour, [http(problem(503), 503, Retry_After=200)]
    stub.behaviour = lambda path, body: refusal if path == "/alias" else relay(path, body)
    client.alias("tablet", on.a[0])

    def arms():
        return [client.choose("test", unit, default="").arm for unit in ("tablet", on.b[0])]

    assert arms() == ["b", "b"]
    stub.behaviour = relay
    assert arms() == ["a", "a"]


def test_anothers_alias_arrives_within_half_an_hour(service, on, ask, clock):
    service.choose(on.a[0])
    service.clock.advance(1)
    ask(on.b[0])
    service.alias(on.a[0], on.b[0])
    clock.advance(1799)
    ask("one who keeps the revision fresh")
    assert ask(on.b[0]).arm == "b"
    clock.advance(1)
    assert ask(on.b[0]).arm == "a"


def test_it_keeps_the_units_that_came_last(stub, connect, on):
    client = connect(stub.url, cache_size=2)
    for unit in "xyxzxy":
        client.choose("test", unit, default="none")
    assert [body["unit"] for _, body in stub.requests] == list("xyzy")


def test_an_answer_with_no_revision_is_not_cached(stub, connect, clock):
    client = connect(stub.url, cache_size=100)
    for _ in range(3):
        assert client.choose("test", "u", default="none").reason == "assigned"
        clock.advance(3)
    assert stub.paths() == ["/choose"] * 3
    stub.behaviour = hangs_up
    assert client.choose("test", "u", default="none").arm == "green"


def test_an_async_repeat_needs_no_thread(stub, on, monkeypatch):
    async def scenario():
        async with AsyncClient(stub.url, "key", timeout=30, cache_size=100) as client:
            await client.choose("test", "u", default="none")
            with monkeypatch.context() as patch:
                patch.delattr(_async_client, "_start")
                many = await client.choose_many([ChoiceRequest("test", "u", "none")])
                return [*many, await client.choose("test", "u", default="none")]

    assert [choice.reason for choice in asyncio.run(scenario())] == ["sticky"] * 2


def test_a_cached_decision_gives_way_to_a_conclusions_exceptions(service, stub, connect, clock):
    service.create(stop={"by_segment": {"device": ["phone", "desktop"]}})
    client = connect(stub.url, cache_size=100)

    def arm_on(device):
        return client.choose("test", "u", default="none", attributes={"device": device}).arm

    assert arm_on("phone") == arm_on("desktop")
    service.steer("conclude", winner="a", exceptions={"desktop": "b"})
    clock.advance(10)
    assert [arm_on(device) for device in ("phone", "desktop", "phone")] == ["a", "b", "a"]
    finish_polls()
