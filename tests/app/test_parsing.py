import json

import pytest

from fanmill.app import parsing
from fanmill.app.decisions.requests import ChooseRequest
from fanmill.app.management.specs import ExperimentSpec
from fanmill.app.parsing import MAX_ERRORS, MAX_VALUES_CHECKED, convert, parse
from fanmill.domain.errors import FieldError, Invalid

SPEC = {"key": "test", "arms": ["a", "b"]}


def refused(body, kind=ExperimentSpec):
    """The paths of the faults, on which `parse` and `convert` must agree."""
    with pytest.raises(Invalid) as parsed:
        parse(json.dumps(body).encode(), kind)
    with pytest.raises(Invalid) as converted:
        convert(body, kind)
    assert parsed.value.errors == converted.value.errors
    return [error.path for error in parsed.value.errors]


def test_every_wrong_field_is_reported_with_its_exact_path():
    body = {
        "arms": ["a", {"key": "a"}, {"key": "c/d"}],
        "policy": {"type": "fixed", "weights": {"a": 0}},
        "reward": {"type": "bounded", "min": 5, "max": 1, "window_seconds": 0, "gaol": "minimize"},
        "metrics": [{"event": "e"}, {"event": "e", "guardrail": {"margin": 0}}],
        "stop": {"tolerance": "some", "min_seconds": 9, "max_seconds": 5},
        "audience": [{"age": {"gt": "x", "lt": "y"}}, {"plan": []}],
        "tags": ["fine", ""],
    }
    assert set(refused(body)) == {
        *("key", "arms[1].key", "arms[2].key", "policy.weights.a", "tags[1]"),
        *("reward.max", "reward.window_seconds", "reward.gaol"),
        *("reward.aggregation", "reward.default"),
        *("metrics[1].key", "metrics[1].guardrail.margin", "stop.tolerance", "stop.min_seconds"),
        *("audience[0].age.gt", "audience[0].age.lt", "audience[1].plan"),
    }


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"reward": {"type": "bonded", "min": 0, "max": 5, "aggregation": "sum"}}, "reward.type"),
        ({"reward": {"type": "bounded", "min": "0", "max": 5, "aggregation": "sum"}}, "reward.min"),
        ({"policy": {"type": "explore_then_commit", "horizon": 0, "gap": 1}}, "policy.horizon"),
        ({"policy": {"type": "ucb"}, "reward": {"type": "numeric"}}, "policy.type"),
        ({"arms": ["a", "b/"], "overrides": {"u": "b"}}, "arms[1]"),
        ({"arms": 2, "overrides": {"u": "a"}}, "arms"),
        ({"audience": [1]}, "audience[0]"),
        ({"start_at": "soon"}, "start_at"),
    ],
)
def test_one_mistake_causes_one_complaint(fields, path):
    assert refused(SPEC | fields) == [path]


def test_no_wrong_value_in_any_field_escapes_as_another_error():
    reward = {"type": "numeric", "min": 1, "max": 5, "covariates": [{"event": "e", "days": 3}]}
    sound = SPEC | {"arms": [{"key": "a"}, "b"], "reward": reward, "metrics": [{"event": "e"}]}
    sound |= {"policy": {"type": "explore_then_commit", "horizon": 9}, "stop": {"sign_off": True}}
    sound |= {"overrides": {"u": "a"}, "audience": [{"n": 1}], "segments": ["s"], "start_at": 5}

    def spoiled(value):
        yield from (None, -1, "", [[]], {"x": {}}, True)
        if isinstance(value, dict):
            yield from (value | {name: one} for name in value for one in spoiled(value[name]))
        elif isinstance(value, list):
            yield from ([one, *value[1:]] for one in spoiled(value[0]))

    for body in spoiled(sound):
        if isinstance(body, dict):
            assert "traffic" in refused(body | {"traffic": 2})


def test_a_sound_body_is_not_searched(monkeypatch):
    monkeypatch.delattr(parsing, "_Search")
    assert parse(b'{"experiment": "test"}', ChooseRequest) == ChooseRequest(experiment="test")


def test_a_huge_wrong_body_costs_bounded_work_and_gets_a_bounded_list(monkeypatch):
    assert len(refused(SPEC | {f"field{n}": n for n in range(20_000)})) == MAX_ERRORS
    calls, real = [], parsing.msgspec.convert
    monkeypatch.setattr(
        parsing.msgspec, "convert", lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    assert refused([*range(50_000), "last"], list[int]) == ["[50000]"]
    assert len(calls) <= 2 * MAX_VALUES_CHECKED + 1


def test_a_fault_under_a_repeated_key_is_still_reported():
    with pytest.raises(Invalid, match="`unit`: expected"):
        parse(b'{"experiment": "test", "unit": true, "unit": "u"}', ChooseRequest)


def test_a_form_converts_a_messages_numbers_and_keeps_a_users_text():
    error = FieldError.worded("x", "{} is over (`limit`) {}.", "a (b) {}", 0.5)
    assert error.message == "a (b) {} is over (`limit`) 0.5."
    assert error.in_form("{:.0%}".format) == "a (b) {} is over 50%."
