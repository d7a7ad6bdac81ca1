"""Audiences, tickets and `why`, and what a unit falls back on once they have had their say."""

import numpy as np
import pytest

from fanmill_client import ChoiceRequest, Invalid
from testbed.api import units_on
from tests.sdk.kinds import both_clients
from tests.sdk.stubs import hangs_up, http, problem

GERMAN, FRENCH = {"country": "DE"}, {"country": "FR"}


@pytest.fixture
def client(service, stub, connect):
    service.create(policy={"type": "fixed"})
    return connect(stub.url)


def ask(client, unit, **options):
    return client.choose("test", unit, **{"default": "none"} | options)


def test_any_kind_of_list_reaches_an_audience(service, client):
    service.patch(audience={"roles": {"not": "staff"}})
    for roles in (["a", "staff"], ("staff",), {"staff", 7}, np.array(["a", "staff"])):
        assert ask(client, "u", attributes={"roles": roles}).why == "audience"
    assert ask(client, "u", attributes={"roles": [{}, "x" * 300, "staff"]}).why == "audience"
    assert ask(client, "u", attributes={"roles": [*range(100), "staff"]}).reason == "fallback"
    assert ask(client, "u", attributes={"roles": ["a"]}).reason == "assigned"


def test_the_fiftieth_attribute_reaches_an_audience_and_why_says_who_is_out(service, client):
    service.patch(audience=GERMAN)
    others = {f"other-{number}": number for number in range(49)}
    outside, inside = (ask(client, "u", attributes=others | one) for one in (FRENCH, GERMAN))
    assert (outside.arm, outside.reason, outside.why) == ("a", "not_enrolled", "audience")
    assert (inside.reason, inside.why) == ("assigned", None)


@both_clients
def test_a_ticket_stores_the_arm_that_was_shown_though_the_weights_have_moved(service, client):
    units = units_on(service, "b", among=20)[:3]
    one, *others = client.choose_many(ChoiceRequest("test", u, "a", preview=True) for u in units)
    service.patch(weights={"a": 1e6})
    service.analyse()

    stored = [
        ask(client, one.unit, ticket=one.ticket),
        *client.choose_many(ChoiceRequest("test", o.unit, "a", ticket=o.ticket) for o in others),
    ]

    assert {(c.arm, c.reason, c.probability) for c in stored} == {("b", "assigned", 0.5)}
    assert units_on(service, "b", among=20) == units
    assert ask(client, one.unit, preview=True).ticket is None


def test_a_ticket_that_fails_gives_the_default_and_never_an_older_arm(
    service, stub, connect, client
):
    ask(client, "u")
    service.restart()
    ticket = ask(client, "u", preview=True).ticket
    service.restart(run=2)
    failed = ask(client, "u", ticket=ticket, default="shown")
    assert (failed.arm, failed.reason) == ("shown", "fallback")
    with pytest.raises(Invalid) as raised:
        ask(connect(stub.url, strict=True), "u", ticket=ticket)
    assert raised.value.code == "wrong_ticket"


def test_a_ticket_keeps_its_unit_while_an_alias_waits(service, stub, connect):
    service.create()
    client = connect(stub.url, synchronous=True)
    shown = ask(client, "user", preview=True)
    relay, refusal = stub.behaviour, [http(problem(503), 503, Retry_After=200)]
    stub.behaviour = lambda path, body: refusal if path == "/alias" else relay(path, body)
    client.alias("anon", "user")
    assert ask(client, "user", ticket=shown.ticket).reason == "assigned"


def test_a_unit_that_was_kept_out_falls_back_on_the_control(service, stub, client):
    service.patch(audience=GERMAN)
    service.steer("conclude", winner="b")
    assert {ask(client, unit, attributes=GERMAN).arm for unit in ("moved", "anon", "in")} == {"b"}
    assert {ask(client, unit, attributes=FRENCH).why for unit in ("moved", "user")} == {"audience"}
    client.alias("anon", "user")
    stub.behaviour = hangs_up
    assert [ask(client, unit).arm for unit in ("moved", "anon", "user", "in")] == list("aaab")


def test_a_decision_counts_for_more_than_another_ids_being_kept_out(service, stub, client):
    anon = units_on(service, "b", among=20)[0]
    service.patch(audience=GERMAN)
    ask(client, anon, attributes=GERMAN), ask(client, "user", attributes=FRENCH)
    client.alias(anon, "user")
    stub.behaviour = hangs_up
    assert ask(client, "user").arm == service.choose("user", attributes=FRENCH)["arm"] == "b"


@pytest.mark.parametrize("change", [("restart", {"run": 1}), ("conclude", {"winner": "a"})])
def test_no_fallback_is_on_an_arm_from_before_a_known_change(service, stub, client, change):
    early = units_on(service, "b", among=20)[0]
    ask(client, early)
    service.steer(change[0], **change[1])
    late = ask(client, "late")
    stub.behaviour = hangs_up
    assert ask(client, early).arm == "none"
    again = ask(client, "late")
    assert (again.arm, again.reason) == (late.arm, "fallback")
    assert again.probability is again.epoch is again.revision is None
