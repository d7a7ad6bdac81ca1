"""Every surface covers every field of an experiment. A new field fails here until it is covered."""

import pytest
from msgspec import structs

from fanmill.app.management.specs import FIELDS, FIXED, Change, ExperimentSpec
from fanmill.app.reports.answers import ExperimentView
from fanmill.engine.experiment import Definition
from fanmill_client._keywords import Create, Update
from fanmill_client.results import Experiment
from tests.support.command import fanmill
from tests.web.dashboard.visitor import Visitor

CHANGEABLE = [field for field in FIELDS if field not in FIXED]
# For each field that may change: another value, as the API gives it and as TOML writes it.
CHANGED = {
    "description": ("Another", '"Another"'),
    "stop": ({"max_decisions": 500}, "{ max_decisions = 500 }"),
    "traffic": (0.25, "0.25"),
    "ramp": ({"steps": [0.1, 1]}, "{ steps = [0.1, 1] }"),
    "steer_early": (False, "false"),
    "overrides": ({"qa": "b"}, '{ qa = "b" }'),
    "start_at": ("2031-01-01T00:00:00Z", "2031-01-01T01:00:00+01:00"),
    "audience": ({"age": {"gte": 18}}, "{ age = { gte = 18 } }"),
    "tags": (["checkout"], '["checkout"]'),
    "hypothesis": ("Green sells", '"Green sells"'),
    "learning": ("It did not", '"It did not"'),
}
REFUSED = {
    "key": "other",
    "policy": {"type": "thompson"},
    "reward": {"goal": "minimize"},
    "metrics": [{"event": "error"}],
    "segments": ["country"],
    "delta": 0.01,
    "arms": ["a", "c"],
    "holdout": "q1",
    "layer": {"key": "checkout", "share": 0.5},
    "draft": True,
    "started_at": "2020-01-01T00:00:00Z",
    "run": 2,
    "state": "paused",
    "winner": "a",
    "exceptions": {"phone": "b"},
    "result": "won",
    "created_at": "2020-01-01T00:00:00Z",
}
# An experiment's start may change only until it comes.
LATER = {"start_at": "2030-01-01T00:00:00Z"}


def names(struct):
    return {field.name for field in structs.fields(struct)}


def holds(shown, value):
    return shown == (shown | value if isinstance(value, dict) else value)


def test_each_field_is_either_tried_as_a_change_or_refused():
    assert (set(CHANGEABLE), set(FIXED)) == (set(CHANGED), set(REFUSED))
    assert names(ExperimentView) == {*CHANGEABLE, *FIXED, "last_asked_at"}
    assert names(ExperimentView) == names(Change) - {"weights"}
    assert names(ExperimentSpec) - {"draft"} == names(Definition)


def test_the_sdk_can_set_and_read_every_field():
    assert {"key", "arms", *Create.__annotations__} == names(ExperimentSpec)
    assert set(Update.__annotations__) >= set(CHANGEABLE)
    assert names(Experiment) >= names(ExperimentView)


@pytest.mark.parametrize("field", CHANGEABLE)
def test_a_patch_changes_the_field_and_the_audit_trail_shows_it(quick_api, field):
    quick_api.create(**LATER)
    value, _ = CHANGED[field]

    assert holds(quick_api.patch(**{field: value})[field], value)
    assert holds(quick_api.events()[-1]["detail"][field]["to"], value)


@pytest.mark.parametrize("field", CHANGEABLE)
def test_apply_changes_the_field(commanded, tmp_path, field):
    commanded.create(**LATER)
    value, toml = CHANGED[field]
    file = tmp_path / "experiments.toml"
    file.write_text(f'[[experiments]]\nkey = "test"\narms = ["a", "b"]\n{field} = {toml}\n')

    fanmill("apply", file)

    assert holds(commanded.call("GET", "/admin/experiments/test")[field], value)


@pytest.mark.parametrize("field", CHANGEABLE)
def test_the_dashboard_offers_the_field_for_a_new_experiment_and_in_settings(quick_api, field):
    quick_api.create(**LATER)
    visitor = Visitor(quick_api)
    visitor.sign_in()
    for path in ("/new", "/experiments/test/settings"):
        assert f'name="{field}' in visitor.open(path).response.text, path


@pytest.mark.parametrize("field", FIXED)
def test_a_patch_of_a_fixed_field_is_refused_with_the_reason(quick_api, field):
    quick_api.create()

    answer = quick_api.http.patch("/admin/experiments/test", json={field: REFUSED[field]})

    assert answer.status_code == 409
    assert FIXED[field].reason in answer.json()["detail"]
