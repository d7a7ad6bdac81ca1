"""The counts of calls that enrolled nobody, and the warning that an audience admits nobody."""

from typing import get_args

import pytest
from sqlalchemy import event

from fanmill.app.reports.answers import TurnedAway
from fanmill.engine.participation import Why
from testbed.processes import wait_for

ADULTS = {"age": {"gte": 18}, "country": "DE"}
CHILD, ADULT = {"age": "9", "country": "DE"}, {"age": "30", "country": "DE"}


def counted(api, key="test"):
    return {step: calls for step, calls in api.status(key)["turned_away"].items() if calls}


def warnings(api, key="test"):
    api.analyse()
    return [
        one["message"] for one in api.status(key)["warnings"] if one["code"] == "empty_audience"
    ]


def test_two_nodes_count_each_call_under_the_step_that_turned_it_away(database_url, open_api):
    api, other = open_api(database_url), open_api(database_url)
    api.create("q1", ["held", "rest"], policy={"type": "fixed"})
    layer = {"key": "home", "share": 0.5}
    api.create(draft=True, audience=ADULTS, holdout="q1", layer=layer, traffic=0.5)
    answers = [api.choose("early")]
    api.steer("start")
    answers += api.choose_many(range(40), attributes=CHILD)
    answers += other.choose_many(range(100), attributes=ADULT)
    api.steer("pause")
    answers += api.choose_many(range(100, 130), attributes=ADULT)
    api.steer("conclude", winner="a")
    api.choose_many(range(5))
    api.analyse(), other.analyse()

    steps = [one["why"] or one["reason"] for one in answers if one["reason"] != "assigned"]
    assert counted(api) == {step: steps.count(step) for step in steps}
    assert len(counted(api)) == 6


def test_the_report_has_a_count_and_words_for_every_why_of_an_open_experiment():
    steps = {*get_args(Why), "paused"} - {"ended"}
    assert len(TurnedAway(**dict.fromkeys(steps, 1)).in_words()) == len(steps)


def test_a_call_that_is_turned_away_writes_nothing_until_the_counts_are_stored(quick_api):
    quick_api.create(audience=ADULTS)
    statements, engine = [], quick_api.service.database.engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    for unit in range(5):
        assert quick_api.choose(unit, attributes=CHILD)["why"] == "audience"
    assert {statement.split()[0] for statement in statements} <= {"SELECT", "WITH"}

    quick_api.service.database.available = False
    quick_api.service.store_counts()
    quick_api.service.poll()
    quick_api.service.store_counts()
    assert counted(quick_api) == {"audience": 5}


def test_an_audience_that_admits_nobody_is_announced_with_its_condition(api):
    api.create(audience=ADULTS)
    api.analyse()
    api.choose_many(range(99), attributes=CHILD)
    assert warnings(api) == []
    api.choose("last", preview=True, attributes=CHILD)

    (message,) = warnings(api)
    assert "None of 100 calls" in message
    assert 'They fail `{"age": {"gte": 18}}`. Compare' in message
    assert api.status()["summary"].startswith(
        "There are no decisions yet: 100 calls enrolled nobody"
    )
    # An audience of 1% refuses its first 100 calls one time in three, so nobody is notified yet.
    assert api.events()[-1]["type"] == "created"
    api.choose_many(range(900), attributes=CHILD)
    assert warnings(api) == [api.events()[-1]["detail"]["message"]]
    api.choose("grown", attributes=ADULT)
    assert warnings(api) == []


def test_the_warning_names_a_condition_of_each_group_and_an_attribute_that_is_not_sent(quick_api):
    quick_api.create(audience=[ADULTS, {"plan": ["pro", "team"]}])
    quick_api.choose("child", attributes={"age": 9, "country": "de"})
    quick_api.choose_many(range(100), attributes={"age": 30, "country": "de", "Plan": "pro"})

    (message,) = warnings(quick_api)
    assert 'They fail `{"country": "DE"}` and `{"plan": ["pro", "team"]}`.' in message
    assert "had no `plan` among" in message


@pytest.mark.parametrize("enrolled_unit_passes", [False, True])
def test_a_changed_audience_is_judged_afresh(quick_api, enrolled_unit_passes):
    quick_api.create(audience=ADULTS)
    quick_api.choose("known", attributes=ADULT)
    quick_api.choose_many(range(100), attributes=CHILD)
    quick_api.patch(audience={"age": {"gte": 30 if enrolled_unit_passes else 99}})
    assert warnings(quick_api) == []

    assert quick_api.choose("known", attributes=ADULT)["reason"] == "sticky"
    quick_api.choose_many(range(100), attributes=CHILD)
    assert bool(warnings(quick_api)) != enrolled_unit_passes
    assert counted(quick_api) == {"audience": 200}


def test_a_holdouts_own_audience_is_watched_through_its_tests(quick_api):
    quick_api.create("q1", ["held", "rest"], policy={"type": "fixed"}, audience=ADULTS)
    quick_api.create(holdout="q1")
    quick_api.choose_many(range(100), attributes=CHILD)
    assert (len(warnings(quick_api, "q1")), counted(quick_api)) == (1, {})


@pytest.mark.drill
def test_workers_store_their_counts_as_they_run_and_as_they_stop(start_server):
    server = start_server(workers=1)
    server.api.create(audience=ADULTS)
    server.api.choose_many(range(7))
    wait_for(lambda: counted(server.api) == {"audience": 7})
    server.api.choose_many(range(3))
    server.stop()
    assert counted(server.start().api) == {"audience": 10}
