"""Edit, Restart and Clone write the whole form, so the form must hold every field.

A new field of an experiment, at any depth, fails here until a sample has it and the form keeps it.
"""

import pytest
from msgspec import UNSET, Struct, inspect, structs

from fanmill.app.management.specs import ExperimentSpec
from fanmill.app.parsing import convert
from fanmill.engine.marks import shared_in, shared_reward

WAITS = {"window_seconds": 7200, "grace_seconds": 60}
COVARIATES = [{"event": "spend", "days": 7}, {"attribute": "age"}]
KINDS = {
    "binary": {"default": None, "aggregation": "last"},
    "bounded": {"min": 1, "max": 5, "default": 2, "aggregation": "mean"},
    "sub_gaussian": {"sigma": 3, "default": 0, "aggregation": "sum"},
    "numeric": {"covariates": COVARIATES},
    "share": {"over": 500},
}
SHARED = {
    "errors": {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.01}},
    "slow": {"event": "latency", "type": "share", "over": 300},
}


def metric(kind, **fields):
    return {"event": kind, "type": kind, "goal": "minimize", **WAITS, **KINDS[kind], **fields}


SAMPLES = {
    "targeted": {
        "arms": [{"key": "a", "payload": {"n": 1}}, {"key": "b", "payload": {"n": 2}}],
        "description": "What",
        "hypothesis": "Why",
        "learning": "So",
        "tags": ["one", "two, three"],
        "traffic": 0.25,
        "delta": 0.01,
        "steer_early": False,
        "segments": ["country"],
        "audience": {"age": {"gte": 18}},
        "overrides": {"qa": "b"},
        "start_at": "2031-01-01T00:00:00Z",
        "holdout": "q1",
        "layer": {"key": "checkout", "share": 0.5},
        "metrics": [metric(kind, key=f"my-{kind}") for kind in KINDS],
    },
    "release": {
        "ramp": {"steps": [0.015, 0.2, 0.9], "step_seconds": 5400},
        "metrics": [metric("share", guardrail={"margin": 0.02})],
        "stop": {"duration_seconds": 259200, "whole_weeks": True, "default_arm": "b"},
    },
    "by-segment": {"stop": {"by_segment": {"device": ["phone", "Washington, D.C."]}}},
    "shared": {"reward": "slow", "metrics": ["errors"], "stop": {"tolerance": 0.01}},
    "rules": {
        "reward": metric("share"),
        "stop": {
            "tolerance": 0.01,
            "relative_tolerance": 0.05,
            "min_seconds": 60,
            "max_seconds": 600,
            "max_decisions": 500,
            "sign_off": True,
        },
    },
    "phased": {"policy": {"type": "successive_elimination", "rule": "phased"}},
    "fixed": {
        "policy": {"type": "fixed", "weights": {"a": 3, "b": 1}},
        "reward": metric("numeric"),
    },
    "thompson": {"policy": {"type": "thompson", "floor": 0.1}, "reward": metric("sub_gaussian")},
    "epsilon": {"policy": {"type": "epsilon_greedy", "epsilon": 0.2}, "reward": metric("bounded")},
    "decay": {"policy": {"type": "epsilon_greedy", "decay_scale": 5}, "reward": metric("binary")},
    "pulls": {"policy": {"type": "explore_then_commit", "pulls_per_arm": 50}},
    "horizon": {"policy": {"type": "explore_then_commit", "horizon": 9000, "gap": 0.03}},
}


def declared(kind, path=""):
    """Every field below this type, as its path and the struct that has it."""
    if isinstance(kind, inspect.StructType):
        for one in kind.fields:
            yield f"{path}.{one.name}", kind.cls
            yield from declared(one.type, f"{path}.{one.name}")
    for name in ("type", "item_type", "value_type"):
        if hasattr(kind, name):
            yield from declared(getattr(kind, name), path)
    for one in getattr(kind, "types", ()):
        yield from declared(one, path)


def given(value, path=""):
    """The same, for the fields of a value that differ from their defaults."""
    if isinstance(value, Struct):
        for one in structs.fields(value):
            default = one.default_factory() if callable(one.default_factory) else one.default
            if (inner := getattr(value, one.name)) not in (default, UNSET):
                yield f"{path}.{one.name}", type(value)
                yield from given(inner, f"{path}.{one.name}")
    elif isinstance(value, tuple | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from given(one, path)


def test_the_samples_have_every_field():
    specs = ({"key": "test", "arms": ["a", "b"], "draft": True} | one for one in SAMPLES.values())
    covered = {field for spec in specs for field in given(convert(spec, ExperimentSpec))}
    every = set(declared(inspect.type_info(ExperimentSpec)))
    assert ".metrics.guardrail.margin" in dict(every)
    assert every - covered == set()


@pytest.fixture
def api(quick_api):
    for key, definition in SHARED.items():
        quick_api.call("PUT", f"/admin/metrics/{key}", definition)
    quick_api.create("q1", ["held-out", "rest"], policy={"type": "fixed"})
    return quick_api


def meaning(api, key, /, **but):
    found = api.service.catalog.refresh().entries[key]
    definition = structs.replace(found.definition, **but)
    return definition, shared_reward(found.spec), set(shared_in(found.spec))


@pytest.mark.parametrize("name", SAMPLES)
def test_edit_clone_and_restart_keep_every_field(api, admin, name):
    key, sample = f"round-{name}", SAMPLES[name]
    api.call("POST", "/admin/experiments", {"key": key, "arms": ["a", "b"], "draft": True} | sample)
    written, unlearnt = meaning(api, key), meaning(api, key, learning="")

    assert "Saved." in admin.send(f"/experiments/{key}/edit", "/edit").text
    assert meaning(api, key) == written

    assert "Saved as a draft" in admin.send(f"/new?clone={key}", "/new", {"draft": ""}).text
    assert meaning(api, f"{key}-copy", key=key) == unlearnt

    api.steer("start", key)
    assert "Restarted." in admin.send(f"/experiments/{key}/restart", "/restart").text
    assert meaning(api, key) == unlearnt
