import pytest

from testbed.api import only
from tests.support.command import fanmill

PATH = "/admin/experiments/test"
HOUR = 3600


def keys(api, **query):
    return [one["key"] for one in api.call("GET", "/admin/experiments", **query)["experiments"]]


def test_a_draft_serves_the_control_is_left_out_of_lists_and_may_be_deleted(api):
    made = api.create(draft=True)

    assert (made["state"], made["started_at"]) == ("draft", None)
    assert (api.choose("u")["why"], api.reward("u")["status"]) == ("not_started", "not_enrolled")
    assert (keys(api), keys(api, state="draft"), keys(api, drafts=True)) == ([], ["test"], ["test"])
    for step, body in (
        ("pause", None),
        ("archive", None),
        ("conclude", {"winner": "a"}),
        ("restart", {"run": 1}),
    ):
        assert api.refused("POST", f"{PATH}/{step}", body)[:2] == (409, "wrong_state")
    api.analyse()
    api.call("DELETE", PATH)
    assert keys(api, drafts=True) == []


def test_all_of_a_draft_may_change_and_it_then_runs_as_it_was_left(api):
    api.create("first-try", draft=True, overrides={"qa": "b"})
    api.call("PATCH", "/admin/experiments/first-try", {"key": "test", "arms": ["x", "y"]})
    api.patch(delta=0.1, reward={"window_seconds": 5})
    api.patch(policy={"type": "fixed", "weights": {"x": 1, "y": 3}}, metrics=[{"event": "error"}])
    api.call("POST", f"{PATH}/arms", {"key": "z", "weight": 4})
    api.remove_arm("x")
    assert api.refused("PATCH", PATH, {"draft": False})[:2] == (409, "fixed_field")

    started = api.steer("start")

    assert started == api.steer("start")
    assert (started["state"], started["reward"]["event"], started["overrides"]) == (
        "running",
        "test",
        {},
    )
    assert {(c["arm"], round(7 * c["probability"])) for c in api.visit(range(60), only("z"))} == {
        ("y", 3),
        ("z", 4),
    }
    api.analyse(after=7)
    assert (api.status()["confidence"]["target"], api.status()["leader"]) == (0.9, "z")
    assert api.refused("PATCH", PATH, {"delta": 0.05})[0] == 409
    assert [event["type"] for event in api.events()][:7] == ["created", *["changed"] * 5, "started"]


@pytest.mark.parametrize("draft", [False, True])
def test_it_enrols_from_its_start_time_and_its_time_budget_counts_from_then(quick_api, draft):
    api = quick_api
    api.create(draft=draft, start_at=api.seconds + HOUR, stop={"max_seconds": HOUR})
    assert api.patch(start_at="2027-01-15T11:00:00+01:00")["start_at"] == "2027-01-15T10:00:00Z"
    assert api.steer("start")["started_at"] == "2027-01-15T10:00:00Z"

    api.analyse(after=2 * HOUR - 1)
    assert (api.choose("u")["why"], api.status()["summary"]) == (
        "not_started",
        "It starts on 15 Jan 2027, at 10:00 UTC.",
    )
    api.analyse(after=1)
    assert api.choose("u")["reason"] == "assigned"
    assert api.refused("PATCH", PATH, {"start_at": None})[:2] == (409, "fixed_field")
    api.analyse(after=HOUR - 5)
    assert api.status()["state"] == "running"
    api.analyse(after=10)
    assert api.status()["conclusion"]["basis"] == "budget"


def test_apply_creates_a_draft_after_its_holdout_changes_all_of_it_and_starts_it(
    commanded, tmp_path
):
    file = tmp_path / "experiments.toml"

    def apply(lines):
        holdout = (
            '[[experiments]]\nkey = "q1"\narms = ["held", "rest"]\npolicy = { type = "fixed" }'
        )
        file.write_text(f'[[experiments]]\nkey = "test"\nholdout = "q1"\n{lines}\n{holdout}')
        return fanmill("apply", file).stdout

    covariates = 'reward = { type = "numeric", covariates = [{ attribute = "n" }] }'
    apply(f'arms = ["a", "b"]\ndraft = true\nstop = {{ sign_off = true }}\n{covariates}')
    changed = 'arms = ["x", "y"]\nreward = { type = "numeric" }\nlayer = { key = "l", share = 0.5 }'
    assert "change the draft's" in apply(changed)
    assert "test: unchanged" in apply(changed)
    assert "test: start" in apply(f"{changed}\ndraft = false")
    commanded.patch(learning="Written by hand.")
    assert "test: unchanged" in apply(f"{changed}\ndraft = true")
    assert commanded.choose("u")["arm"] in "xy"
