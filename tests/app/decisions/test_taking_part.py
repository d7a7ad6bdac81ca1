"""Overrides, holdouts, audiences and layers, through every way of choosing."""

import csv
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import prod

import pytest

from fanmill.app.decisions import choose as choosing
from fanmill.app.decisions.placement import Case, try_unit
from fanmill.domain import assignment, layers
from fanmill.engine.participation import Visitor
from testbed.api import units_on

PATH = "/admin/experiments"
GERMAN = {"country": "DE"}


def holdout(api, control=1, key="q1", **fields):
    policy = {"type": "fixed", "weights": {"held": control, "rest": 1}}
    return api.create(key, ["held", "rest"], policy=policy, **fields)


def layer(share):
    return {"key": "checkout", "share": share}


def outcome(choice):
    return choice["why"] or choice["reason"]


def test_an_override_pins_an_arm_in_any_state_and_stores_nothing(quick_api):
    quick_api.create(draft=True, audience=GERMAN, overrides={"qa": "b", "7": "b"})
    answers = [quick_api.choose("qa")]
    quick_api.steer("start")
    answers.append(quick_api.choose(7))
    quick_api.steer("conclude", winner="a")
    answers.append(quick_api.choose("qa"))

    assert [(one["arm"], one["reason"]) for one in answers] == [("b", "forced")] * 3
    assert quick_api.status()["decisions"] == 0
    assert quick_api.patch(overrides={"qa": None, "new": "a"})["overrides"] == {"new": "a"}
    assert (
        "`overrides.x`" in quick_api.refused("PATCH", f"{PATH}/test", {"overrides": {"x": "z"}})[2]
    )


def test_a_list_goes_through_a_ticket_into_segments_covariates_and_exports(api):
    reward = {"type": "numeric", "window_seconds": 1, "covariates": [{"attribute": "roles"}]}
    api.create(audience={"roles": {"not": "staff"}}, segments=["roles"], reward=reward)
    sent = [["b", "=a"], ["=a", "b", "b"], ["b"], "b", [], ["b", "staff"]]
    for unit, roles in enumerate(sent):
        ticket = api.choose(unit, preview=True, attributes={"roles": roles})["ticket"]
        assert (ticket and api.choose(unit, ticket=ticket)["reason"]) == (
            None if "staff" in roles else "assigned"
        )
    api.analyse(after=70)

    values = api.status(segment="roles")["segment"]["values"]
    assert [(one["value"], one["decisions"]) for one in values] == [("=a, b", 2), ("b", 2)]
    rows = list(csv.DictReader(api.http.get(f"{PATH}/test/export?format=csv").text.splitlines()))
    assert [row["attributes.roles"] for row in rows] == ["'=a, b", "'=a, b", "b", "b", ""]
    assert [json.loads(row["attributes"])["roles"] for row in rows] == sent[:5]


def test_an_audience_admits_new_units_keeps_known_ones_and_outlasts_the_winner(quick_api):
    quick_api.create(audience=GERMAN)
    many = GERMAN | {f"a{n}": n for n in range(49)}

    assert outcome(quick_api.choose("u")) == "audience"
    assert outcome(quick_api.choose("u", attributes=many)) == "assigned"
    assert outcome(quick_api.choose("u", attributes={"country": "FR"})) == "sticky"
    quick_api.steer("conclude", winner="b")
    assert outcome(quick_api.choose("u", attributes=GERMAN)) == "winner"
    assert quick_api.choose("u")["arm"] == "a"
    quick_api.patch(audience=None)
    assert quick_api.choose("u")["arm"] == "b"


def test_units_that_were_kept_out_raise_no_unmatched_rewards(quick_api):
    holdout(quick_api)
    fields = {"aimed": {"audience": {"staff": {"not": True}}}, "shared": {"layer": layer(0.5)}}
    for key, own in (fields | {"under": {"holdout": "q1"}, "ids": {}}).items():
        quick_api.create(key, **own)
        if own:
            quick_api.choose_many(range(100), key, attributes={"staff": True})
        quick_api.batch("reward", [{"experiment": key, "unit": n} for n in range(100)])

        codes = [alert["code"] for alert in quick_api.status(key)["warnings"]]
        assert codes == ([] if own else ["unmatched_rewards"])


def test_a_holdout_enrols_once_and_holds_units_out_of_tests_and_winners_until_it_ends(api):
    holdout(api)
    for key in ("one", "two"):
        api.create(key, holdout="q1")
    held = set(units_on(api, "held", "q1", among=60))
    units = [f"on-{n}" for n in range(60)]
    api.choose_many(units, "one", preview=True)
    assert api.status("q1")["decisions"] == 0

    both = api.batch(
        "choose", [{"experiment": k, "unit": u} for u in units[:40] for k in ("one", "two")]
    )

    assert {(c["unit"] in held, outcome(c)) for c in both} == {
        (True, "holdout"),
        (False, "assigned"),
    }
    assert api.status("q1")["decisions"] == 40
    api.steer("conclude", "one", winner="b")
    assert {c["unit"] for c in api.choose_many(units, "one") if c["arm"] == "a"} == held
    assert api.status("q1")["decisions"] == 60
    api.steer("conclude", "q1", winner="held")
    assert {c["arm"] for c in api.choose_many(units, "one")} == {"b"}


def test_only_a_decision_for_the_holdouts_control_holds_a_unit_out(quick_api):
    holdout(quick_api, 1e9)
    quick_api.create(holdout="q1")
    quick_api.choose("early")
    quick_api.steer("pause", "q1")

    assert [outcome(quick_api.choose(unit)) for unit in ("early", "late")] == [
        "holdout",
        "assigned",
    ]
    quick_api.steer("resume", "q1")
    assert outcome(quick_api.choose("late")) == "holdout"
    assert quick_api.status("q1")["decisions"] == 2


def test_a_restarted_holdout_keeps_its_new_control_out_of_tests_that_they_were_in(api):
    holdout(api)
    api.create(holdout="q1")
    before = api.choose_many(range(60))
    api.restart(key="q1")

    after, placed = api.choose_many(range(60)), api.choose_many(range(60), "q1")

    assert {one["reason"] for one in placed} == {"sticky"}
    held = [one["arm"] == "held" for one in placed]
    assert any(is_held and one["arm"] == "b" for is_held, one in zip(held, before, strict=True))
    for is_held, old, new in zip(held, before, after, strict=True):
        if is_held:
            assert (new["arm"], new["why"]) == ("a", "holdout")
        elif old["reason"] == "assigned":
            assert (new["arm"], new["reason"]) == (old["arm"], "sticky")
    # The SDKs' caches must ask again.
    (old,), (new,) = ({one["revision"] for one in c} - {None} for c in (before, after))
    assert old != new == api.call("GET", "/revisions")["revisions"]["test"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (None, "no other experiment `q1`"),
        ({}, "not `fixed`"),
        ({"policy": {"type": "fixed"}, "arms": ["a", "b", "c"]}, "more than two arms"),
        ({"policy": {"type": "fixed"}, "stop": {"max_seconds": 5}}, "a stop rule"),
        ({"policy": {"type": "fixed"}, "draft": True}, "still a draft"),
    ],
)
def test_what_cannot_be_a_holdout_is_refused(quick_api, fields, words):
    if fields is not None:
        quick_api.create("q1", **fields)

    status, _, detail = quick_api.refused(
        "POST", PATH, {"key": "t", "arms": ["a", "b"], "holdout": "q1"}
    )

    assert status == 422
    assert words in detail


def test_a_holdout_in_use_cannot_be_changed_into_something_else(quick_api):
    holdout(quick_api)
    quick_api.create(holdout="q1")
    changes = [
        ("PATCH", "", {"stop": {"max_decisions": 5}}),
        ("POST", "/arms", {"key": "third"}),
        ("POST", "/restart", {"run": 1, "policy": {"type": "thompson"}}),
    ]

    for method, path, body in changes:
        assert quick_api.refused(method, f"{PATH}/q1{path}", body)[:2] == (409, "not_a_holdout")
    assert quick_api.patch("q1", weights={"held": 2})["policy"]["weights"]["held"] == 2


def test_a_layer_gives_out_all_its_room_and_takes_it_back_at_an_end(quick_api):
    for number in range(10):
        quick_api.create(f"t{number}", layer=layer(0.1), draft=number == 9)
    late = {"key": "late", "arms": ["a", "b"], "layer": layer(0.2)}
    assert quick_api.refused("POST", PATH, late)[:2] == (409, "layer_full")

    quick_api.steer("conclude", "t1", winner="b")
    quick_api.steer("archive", "t7")
    quick_api.call("POST", PATH, late)
    quick_api.steer("start", "t9")

    (shown,) = quick_api.call("GET", "/admin/layers")["layers"]
    keys = [one["experiment"] for one in shown["experiments"]]
    choices = [c for key in keys for c in quick_api.choose_many(range(100), key)]
    assert (shown["free"], len(keys)) == (0, 9)
    assert Counter(c["unit"] for c in choices if not c["why"]) == Counter(map(str, range(100)))
    assert {outcome(c) for c in quick_api.choose_many(range(100), "t1")} == {"winner"}


def test_nodes_that_fill_a_layer_at_once_give_out_each_part_once(database_url, open_api):
    nodes = [open_api(database_url) for _ in range(2)]

    def create(number):
        body = {"key": f"t{number}", "arms": ["a", "b"], "layer": layer(0.25)}
        return nodes[number % 2].http.post(PATH, json=body).status_code

    with ThreadPoolExecutor(6) as pool:
        made = [f"t{n}" for n, status in enumerate(pool.map(create, range(6))) if status == 201]

    enrolled = [
        c["unit"] for key in made for c in nodes[0].choose_many(range(80), key) if not c["why"]
    ]
    assert (len(made), sorted(map(int, enrolled))) == (4, list(range(80)))


def test_joining_ids_does_not_bring_a_unit_into_a_second_experiment_of_its_layer(api):
    for key in ("one", "two"):
        api.create(key, layer=layer(0.5))
    previews = api.choose_many(range(20), "one", preview=True)
    inside, outside = (
        next(c["unit"] for c in previews if bool(c["ticket"]) == is_in) for is_in in (True, False)
    )
    api.choose(inside, "one")

    api.alias(outside, inside)

    assert [outcome(api.choose(outside, key)) for key in ("one", "two")] == ["sticky", "layer"]


@pytest.mark.parametrize("together", ["in one batch", "on two nodes"])
def test_two_ids_tickets_for_one_layer_store_one_decision(
    api, open_api, database_url, monkeypatch, together
):
    keys, redemptions = ("one", "two"), []
    for key in keys:
        api.create(key, layer=layer(0.5))
        shown = next(one for one in api.choose_many(range(20), key, preview=True) if one["ticket"])
        redemptions.append({name: shown[name] for name in ("experiment", "unit", "ticket")})
    api.alias(*(one["unit"] for one in redemptions))
    if together == "on two nodes":
        other, begin, first = open_api(database_url), choosing.transaction, redemptions.pop(0)

        def overtaken(connection):
            monkeypatch.undo()
            other.call("POST", "/choose", first)
            return begin(connection)

        monkeypatch.setattr(choosing, "transaction", overtaken)

    assert outcome(api.batch("choose", redemptions)[-1]) == "layer"
    assert [api.status(key)["decisions"] for key in keys] == [1, 0]


def test_holdout_layer_traffic_and_arm_are_independent_draws(quick_api):
    """Each of the 16 combinations is within 4 standard errors of its expected count."""
    holdout(quick_api, 0.25)
    quick_api.create(layer=layer(0.5), traffic=0.7, holdout="q1")
    view, now = quick_api.service.catalog.refresh(), quick_api.clock.now()
    test, held = view.entries["test"], view.entries["q1"]
    seen, steps = Counter(), Counter()
    for unit in map(str, range(8000)):
        seen[
            assignment.draw(held.salt, unit, held.allocation) == 0,
            layers.within_part("checkout", test.layer_part, unit),
            assignment.within_traffic(test.salt, unit, 0.7),
            assignment.draw(test.salt, unit, test.allocation) == 0,
        ] += 1
        steps[Case.of(view, test, Visitor(unit)).place(now).step] += 1

    for cell in product((True, False), repeat=4):
        mean = 8000 * prod(
            p if hit else 1 - p for hit, p in zip(cell, (0.2, 0.5, 0.7, 0.5), strict=True)
        )
        assert abs(seen[cell] - mean) < 4 * mean**0.5
    assert steps["draw"] == seen[False, True, True, True] + seen[False, True, True, False]


def test_previews_ofrep_a_trial_and_degraded_answers_all_agree_with_choose(quick_api):
    api, units = quick_api, [str(number) for number in range(40)]
    holdout(api, 0.3, audience={"plan": {"exists": True}})
    api.create(holdout="q1", layer=layer(0.7), traffic=0.8, audience=GERMAN, overrides={"3": "b"})
    sent = {u: {"country": "FR" if int(u) % 5 == 0 else "DE", "plan": "free"} for u in units}

    def arms(**fields):
        requests = [
            {"experiment": "test", "unit": u, "attributes": sent[u], **fields} for u in units
        ]
        return [choice["arm"] for choice in api.batch("choose", requests)]

    def flag(unit, path):
        context = {"targetingKey": unit, "email": "private", **sent[unit]}
        return api.call("POST", f"/ofrep/v1/evaluate/flags{path}", {"context": context})

    api.service.database.available = False
    degraded = arms()
    api.service.poll()
    tried = [try_unit(api.as_admin, "test", unit, sent[unit])[1] for unit in units]
    previewed, bulk = arms(preview=True), [flag(unit, "")["flags"][1]["variant"] for unit in units]
    single = [flag(unit, "/test")["variant"] for unit in units]

    assert degraded == previewed == bulk == single == arms() == ["ab"[one.arm] for one in tried]
    steps = {"override", "holdout", "audience", "layer", "traffic", "draw"}
    assert {one.step for one in tried} == steps
    assert api.unit("1")["enrolments"][0]["decision"]["attributes"] == sent["1"]
