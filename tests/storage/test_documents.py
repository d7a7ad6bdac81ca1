"""What a newer node writes during a rolling upgrade harms no other experiment, and is not lost."""

import json

import msgspec
import pytest
from msgspec import inspect
from sqlalchemy import select

from fanmill.app.data import retention
from fanmill.app.operations.webhooks import notification
from fanmill.domain import documents
from fanmill.domain.allocation import AllocationState
from fanmill.domain.errors import Unreadable
from fanmill.domain.findings import Findings
from fanmill.domain.stop import StopRules
from fanmill.engine.experiment import Definition
from fanmill.engine.history import Point
from fanmill.storage.sql import tables
from fanmill.storage.state import audit
from fanmill.storage.state.experiments import raise_revision
from fanmill.web.operations.schemas import _structs_in
from testbed.api import only
from tests.web.dashboard.visitor import Visitor

EXPERIMENTS, ANALYSES = tables.experiments, tables.evidence
NEWER = {
    "a policy": ("definition", {"policy": {"type": "ucb"}}),
    "a field": ("definition", {"colour": "red"}),
    "a nested field": ("definition", {"reward": {"colour": "red"}}),
    "a version": ("definition", {"version": 99}),
    "a field of the allocation": ("standing", {"colour": "red"}),
    "a state": ("state", "hibernating"),
}


def rewrite(api, column, change, table=EXPERIMENTS):
    """Change the first experiment's row as another node would."""
    first = next(iter(table.primary_key)) == 1

    def write(connection):
        value = change
        if isinstance(change, dict):
            stored = connection.scalar(select(table.c[column]).where(first))
            value = json.dumps(json.loads(stored) | change)
        connection.execute(table.update().where(first).values({column: value}))
        revision = raise_revision(connection)
        connection.execute(EXPERIMENTS.update().filter_by(id=1).values(revision=revision))

    api.service.database.write(write)


def rows(api):
    found = select(EXPERIMENTS, ANALYSES).join(ANALYSES, ANALYSES.c.experiment_id == 1)
    found = found.where(EXPERIMENTS.c.id == 1)
    return api.service.database.run(lambda connection: connection.execute(found).all())


def two_experiments(api):
    for key in ("newer", "test"):
        api.create(key, reward={"event": "purchase", "window_seconds": 10})
        api.choose("visitor", key)


@pytest.mark.parametrize("name", NEWER)
def test_an_unreadable_experiment_is_refused_and_harms_no_other(name, database_url, open_api):
    before = open_api(database_url)
    two_experiments(before)
    rewrite(before, *NEWER[name])
    stored = rows(before)

    api = open_api(database_url)

    assert [one["status"] for one in api.track("purchase", "visitor")] == ["recorded"]
    listed = api.call("GET", "/admin/experiments")
    assert [one["key"] for one in listed["experiments"]] == ["test"]
    assert [one["key"] for one in listed["unreadable"]] == ["newer"]
    asked = {"experiment": "newer", "unit": "visitor"}
    for method, path, body in [
        ("POST", "/choose", asked),
        ("POST", "/reward", asked),
        ("PATCH", "/admin/experiments/newer", {"traffic": 0.5}),
        ("POST", "/admin/experiments/newer/pause", None),
        ("GET", "/admin/experiments/newer/status", None),
        ("DELETE", "/admin/experiments/newer", None),
    ]:
        answer = api.http.request(method, path, json=body)
        assert (answer.status_code, answer.json()["code"]) == (409, "unreadable_experiment"), path
    flags = api.call("POST", "/ofrep/v1/evaluate/flags", {"context": {"targetingKey": "u"}})
    assert [flag["key"] for flag in flags["flags"]] == ["test"]
    api.visit(range(200), only("b"))
    api.analyse(after=30)
    assert api.status()["winner"] == "b"
    assert rows(api) == stored


@pytest.mark.parametrize(
    ("column", "change"),
    [("findings", {"version": 99}), ("course", msgspec.msgpack.encode({"version": 99}))],
)
def test_an_unreadable_analysis_is_never_replaced(quick_api, column, change):
    two_experiments(quick_api)
    quick_api.service.store_counts()
    rewrite(quick_api, column, change, ANALYSES)
    stored = rows(quick_api)

    quick_api.analyse(after=30)

    refused = quick_api.http.post("/admin/experiments/newer/pause")
    assert refused.json()["code"] == "unreadable_experiment"
    assert rows(quick_api) == stored
    assert quick_api.status()["pending"]["decisions"] == 0


@pytest.mark.parametrize(("column", "table"), [("definition", EXPERIMENTS), ("findings", ANALYSES)])
def test_the_dashboards_list_marks_it(quick_api, column, table):
    two_experiments(quick_api)
    rewrite(quick_api, column, {"version": 99}, table)
    visitor = Visitor(quick_api)
    visitor.sign_in()

    text = visitor.open("/").text

    assert "newer is unreadable" in text
    assert "test Created" in text


def test_retention_leaves_it_to_a_node_that_can_read_it(sqlite_url, open_api):
    api = open_api(sqlite_url, retention_days=1)
    two_experiments(api)
    api.steer("archive", "newer")
    rewrite(api, "definition", {"version": 99})
    stored = rows(api)
    api.clock.advance(2 * 86400)

    list(retention.steps(api.service))

    assert rows(api) == stored


def test_every_stored_document_carries_its_version(quick_api):
    two_experiments(quick_api)
    quick_api.analyse(after=30)
    columns = [
        *EXPERIMENTS.c["definition", "standing"],
        ANALYSES.c.findings,
        tables.history.c.point,
        tables.batches.c.totals,
    ]
    with quick_api.service.database.engine.connect() as connection:
        for column in columns:
            assert json.loads(connection.scalar(select(column)))["version"] >= 1, column


def test_a_document_is_upgraded_step_by_step_from_its_own_version():
    def double(fields):
        return {"max_decisions": 2 * fields["max_decisions"]}

    third = documents.Format("rules", msgspec.json, (double, double))

    def read(**fields):
        return third.read(json.dumps({"max_decisions": 1, **fields}), StopRules).max_decisions

    assert [read(), read(version=1), read(version=2), read(version=3)] == [4, 4, 2, 1]
    with pytest.raises(Unreadable, match="version of its rules is 4"):
        read(version=4)


def test_no_stored_struct_drops_a_field_that_it_does_not_know():
    kinds = inspect.multi_type_info([Definition, AllocationState, Findings, Point])
    configs = {kind: kind.__struct_config__ for kind in _structs_in(kinds, set())}
    assert len(configs) > 15
    assert [kind for kind, config in configs.items() if not config.forbid_unknown_fields] == []


def test_an_event_of_a_new_type_is_listed_and_is_not_taken_for_a_conclusion(quick_api):
    quick_api.create()
    newer = tables.events.update().values(type="moon_landed", detail='{"crater": 1}')
    quick_api.service.database.write(lambda connection: connection.execute(newer))

    (listed,) = quick_api.events()

    assert (listed["type"], listed["detail"]) == ("moon_landed", {"crater": 1})
    text = notification(msgspec.convert(listed, audit.Event)).text
    assert text == "test: moon landed. See the experiment's events."
