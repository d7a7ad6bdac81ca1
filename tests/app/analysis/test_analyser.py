import json
import random

import msgspec
import pytest
from msgspec import structs
from sqlalchemy import select

from fanmill.app.analysis import fold
from fanmill.app.analysis.analyser import analyse
from fanmill.app.reports.history import history
from fanmill.app.reports.report import status
from fanmill.engine.analysis import Analysis
from fanmill.inference.totals import Batch
from fanmill.storage.sql import tables
from fanmill.storage.sql.json_text import load
from fanmill.storage.state import evidence
from testbed.api import ANY_DAY, arms_by_key, only, units_on

FIXED = {"type": "fixed"}


def settled(api):
    return sum(arm["settled"] for arm in api.status()["arms"])


def run(api, outcome, *, rounds=20, size=100):
    for start in range(0, rounds * size, size):
        api.visit(range(start, start + size), outcome)
        api.analyse(after=1)
        if api.status()["winner"]:
            break
    return api.status()


@pytest.mark.drill
@pytest.mark.parametrize(
    ("policy", "basis"),
    [
        ({"type": "successive_elimination"}, "last_arm"),
        ({"type": "successive_elimination", "rule": "phased"}, "last_arm"),
        ({"type": "explore_then_commit", "pulls_per_arm": 30}, "committed"),
    ],
)
def test_a_policy_concludes_on_the_best_arm_by_itself(api, policy, basis):
    api.create(arms=["a", "b", "c"], policy=policy, stop=ANY_DAY)
    report = run(api, only("b"))
    assert (report["state"], report["winner"], report["leader"]) == ("concluded", "b", "b")
    assert report["conclusion"]["basis"] == basis
    assert [arm["probability"] for arm in report["arms"]] == [0, 1, 0]
    assert api.choose("new")["reason"] == "winner"
    assert api.events()[-1]["type"] == "concluded"


@pytest.mark.drill
@pytest.mark.parametrize(
    ("policy", "share"),
    [({"type": "epsilon_greedy", "epsilon": 0.2}, 0.9), ({"type": "thompson"}, 0.975)],
)
def test_a_bandit_moves_traffic_to_the_leader_and_never_concludes(quick_api, policy, share):
    quick_api.create(policy=policy)
    report = run(quick_api, only("b"), rounds=6)
    assert (report["state"], report["leader"], report["eliminated"]) == ("running", "b", [])
    assert report["confidence"]["status"] == "confident"
    assert arms_by_key(report)["b"]["probability"] == pytest.approx(share, abs=0.001)
    assert quick_api.choose(0)["probability"] == 0.5


@pytest.mark.parametrize(
    "reward",
    [
        {"type": "bounded", "min": 100, "max": 500},
        {"type": "sub_gaussian", "sigma": 100},
    ],
)
def test_under_minimize_the_lowest_wins_and_figures_keep_their_sign(quick_api, reward):
    quick_api.create(
        reward=reward | {"goal": "minimize", "aggregation": "first", "default": None}, stop=ANY_DAY
    )
    report = run(quick_api, lambda choice: {"a": 400, "b": 200}[choice["arm"]])
    arms = arms_by_key(report)
    assert (report["winner"], arms["b"]["mean"]) == ("b", pytest.approx(200))
    assert arms["b"]["versus_control"]["difference"] == pytest.approx(-200)
    assert arms["b"]["versus_control"]["interval"][1] < 0


@pytest.mark.parametrize("outcomes", [[], [1], [0] * 300, [1] * 300])
@pytest.mark.parametrize(
    "policy",
    [
        {"type": "successive_elimination"},
        {"type": "successive_elimination", "rule": "phased"},
        {"type": "explore_then_commit", "horizon": 100},
        {"type": "epsilon_greedy", "decay_scale": 10},
        {"type": "thompson"},
        FIXED,
    ],
)
@pytest.mark.drill
def test_degenerate_outcomes_give_a_valid_report(quick_api, policy, outcomes):
    quick_api.create(policy=policy)
    quick_api.visit(range(len(outcomes)), lambda choice: outcomes[int(choice["unit"])])
    quick_api.analyse(after=61)
    # Our encoder would write a NaN as null, so the structs are checked before it sees them.
    answers = [status(quick_api.as_admin, "test"), history(quick_api.as_admin, "test")]
    json.dumps(msgspec.to_builtins(answers), allow_nan=False)
    for arm in quick_api.status()["arms"]:
        assert (arm["mean"] is None) == (arm["settled"] == 0)
        assert arm["mean"] is None or arm["interval"][0] <= outcomes[0] <= arm["interval"][1]


@pytest.mark.drill
def test_a_batch_with_one_open_decision_does_not_fold(api):
    api.create(policy=FIXED)
    api.visit(range(500), only())
    api.analyse(after=61)
    assert settled(api) == 500
    api.visit(range(500, 600), lambda choice: None if choice["unit"] == "503" else 1)
    api.analyse(after=3599)
    assert settled(api) == 500
    assert api.status()["pending"] == {"decisions": 100, "next_settles_at": "2027-01-15T09:01:01Z"}
    api.analyse(after=2)
    assert settled(api) == 600


@pytest.mark.drill
def test_an_arm_that_merely_converts_sooner_gets_no_head_start(api):
    api.create()
    choices = api.visit(range(400), lambda choice: 1 if choice["arm"] == "b" else None)
    api.analyse(after=1800)
    assert api.status()["eliminated"] == []
    api.visit([choice["unit"] for choice in choices if choice["arm"] == "a"], only("a"))
    api.analyse(after=1)
    assert [arm["mean"] for arm in api.status()["arms"]] == [1, 1]
    assert (settled(api), api.status()["eliminated"]) == (400, [])


@pytest.mark.drill
def test_a_verdict_survives_more_data_and_restarts(database_url, open_api):
    api = open_api(database_url)
    api.create(arms=["a", "b", "c"])
    for start in range(0, 2000, 20):
        api.visit(range(start, start + 20), only("a", "b"))
        api.analyse(after=1)
        if api.status()["eliminated"]:
            break
    then = arms_by_key(api.status())["c"]
    why = then["elimination"]
    assert why["p_value"] <= 0.05
    assert why["comparison"]["interval"][1] <= 0
    (event,) = (event for event in api.events() if event["type"] == "eliminated")
    assert event["detail"] == why | {"arm": "c"}

    restarted = open_api(database_url)
    restarted.visit(range(5000), only("c"))
    restarted.analyse(after=61)
    now = arms_by_key(restarted.status())["c"]
    for field in ("state", "elimination", "settled", "mean", "interval", "rewards"):
        assert now[field] == then[field]


def test_stored_batches_rebuild_the_evidence_that_caused_an_elimination(api):
    api.create(arms=["a", "b", "c"], stop=ANY_DAY)
    chance = random.Random(7)
    run(api, lambda choice: int(chance.random() < {"a": 0.1, "b": 0.9, "c": 0.3}[choice["arm"]]))
    experiment = api.service.catalog.view.entries["test"]
    totals = select(tables.batches.c.totals).order_by(tables.batches.c.number)
    analysis = Analysis.start(experiment.definition, ["a", "b", "c"])
    findings = api.service.database.run(lambda db: evidence.findings(db, experiment.id))
    analysis.set_clock(findings.timeline)
    for stored in api.service.database.run(lambda db: db.scalars(totals).all()):
        analysis.fold(0, load(stored, Batch), now=0)
    for rebuilt, live in zip(analysis.allocation.arms, experiment.allocation.arms, strict=True):
        assert rebuilt.state == live.state
        if live.elimination:
            assert rebuilt.elimination == msgspec.structs.replace(live.elimination, at=0)
    # The early comparisons rest on what is still pending, and not on the batches.
    settled = tuple(structs.replace(metric, early=None) for metric in findings.metrics)
    assert analysis.findings().metrics == settled


def test_the_open_decisions_of_an_arm_that_is_out_hold_up_nothing(api):
    api.create(arms=["a", "b", "c"], policy=FIXED)
    api.choose(units_on(api, "c")[0])
    choices = api.visit(range(300), lambda choice: None if choice["arm"] == "c" else 0)
    api.analyse(after=61)
    assert settled(api) == 0
    api.remove_arm("c")
    api.analyse()
    assert settled(api) == sum(choice["arm"] != "c" for choice in choices)
    assert (api.status()["pending"]["decisions"], api.status()["warnings"]) == (0, [])


def test_a_paused_experiment_folds_and_decides_nothing_until_resumed(quick_api):
    quick_api.create(stop=ANY_DAY)
    quick_api.visit(range(200), only("b"))
    quick_api.steer("pause")
    quick_api.analyse(after=61)
    assert (settled(quick_api), quick_api.status()["eliminated"]) == (200, [])
    assert quick_api.steer("resume")["winner"] == "b"


def test_min_seconds_holds_back_eliminations_until_the_folded_decisions_span_it(quick_api):
    quick_api.create(stop=ANY_DAY | {"min_seconds": 600})
    quick_api.visit(range(200), only("b"))
    quick_api.analyse(after=700)
    assert "cover 10 min" in quick_api.status()["summary"]
    quick_api.visit(["later"], only("b"))
    quick_api.analyse(after=61)
    assert quick_api.status()["winner"] == "b"


def test_max_seconds_ends_an_experiment_with_no_outcomes_on_the_control(api):
    api.create(stop={"max_seconds": 100})
    api.analyse(after=99)
    assert api.status()["state"] == "running"
    api.analyse(after=2)
    report = api.status()
    assert (report["winner"], report["conclusion"]["basis"]) == ("a", "budget")


def test_max_decisions_ends_on_the_leader_and_shows_how_thin_the_evidence_is(quick_api):
    quick_api.create(stop={"max_decisions": 10, "default_arm": None})
    quick_api.visit(units_on(quick_api, "a")[:5] + units_on(quick_api, "b")[:5], only("b"))
    quick_api.analyse(after=1)
    report = quick_api.status()
    assert (report["winner"], report["conclusion"]["decisions"]) == ("b", 10)
    assert report["confidence"]["status"] == "collecting"
    assert report["summary"].startswith("Too little data")


def test_a_tolerance_set_later_ends_a_tie(quick_api):
    quick_api.create(stop=ANY_DAY | {"default_arm": None})
    assert run(quick_api, only(), rounds=1, size=1000)["winner"] is None
    assert quick_api.patch(stop={"tolerance": 0.2})["state"] == "concluded"
    assert quick_api.status()["confidence"]["status"] == "within_tolerance"


def meanwhile(monkeypatch, interruption):
    """Run `interruption` once, between a fold's arithmetic and its transaction."""
    begin = fold.transaction

    def interrupted(connection):
        monkeypatch.setattr(fold, "transaction", begin)
        interruption()
        return begin(connection)

    monkeypatch.setattr(fold, "transaction", interrupted)


def test_of_two_analysers_that_fold_the_same_batches_one_counts(
    database_url, open_api, monkeypatch
):
    slow, quick = open_api(database_url), open_api(database_url)
    slow.create(policy=FIXED)
    slow.visit(range(40), only("b"))
    meanwhile(monkeypatch, quick.analyse)
    slow.analyse(after=61)
    slow.analyse()
    assert settled(slow) == 40


def test_a_reward_that_lands_during_a_fold_is_counted(api, monkeypatch):
    api.create(reward={"window_seconds": 10})
    api.choose("u")

    def arrive_in_time():
        api.clock.advance(-5)
        assert api.reward("u")["status"] == "recorded"
        api.clock.advance(5)

    meanwhile(monkeypatch, arrive_in_time)
    api.analyse(after=12)
    api.analyse()
    assert [arm["mean"] for arm in api.status()["arms"] if arm["settled"]] == [1]


def test_a_reward_that_lands_after_the_fold_is_late_whatever_its_clock_says(api):
    api.create(reward={"window_seconds": 10})
    api.choose("u")
    api.analyse(after=12)
    api.clock.advance(-5)
    assert api.reward("u")["status"] == "late"


def test_one_experiment_that_cannot_be_folded_holds_up_no_other(quick_api):
    quick_api.create("broken")
    quick_api.service.database.write(
        lambda db: db.execute(tables.evidence.update().values(course=b"?")).rowcount
    )
    quick_api.create(stop=ANY_DAY)
    quick_api.visit(range(200), only("b"))
    quick_api.analyse(after=61)
    assert quick_api.status()["winner"] == "b"
    assert [alert["code"] for alert in quick_api.status("broken")["warnings"]] == [
        "analyser_behind"
    ]


def test_an_idle_experiment_is_not_looked_at(quick_api, monkeypatch):
    quick_api.create()
    quick_api.choose("u")
    quick_api.analyse(after=1)
    looks = []
    monkeypatch.setattr("fanmill.app.analysis.analyser.fold", lambda *given: looks.append(given))
    quick_api.clock.advance(3000)
    analyse(quick_api.service)
    assert looks == []


@pytest.mark.drill
def test_the_history_runs_from_the_start_to_the_present_in_few_points(quick_api):
    quick_api.create(arms=["a", "b", "c"])
    run(quick_api, only("a", "b"), rounds=4, size=1000)
    quick_api.call("POST", "/admin/experiments/test/arms", "d")
    quick_api.analyse(after=61)
    points = quick_api.call("GET", "/admin/experiments/test/history")["history"]
    counts = [point["decisions"] for point in points]
    assert (counts[0], counts[-1], counts) == (0, settled(quick_api), sorted(counts))
    assert 50 < len(points) <= 101
    assert [arm["probability"] for arm in points[0]["arms"]] == pytest.approx([1 / 3] * 3)
    for past, present in zip(points[-1]["arms"], quick_api.status()["arms"], strict=True):
        for field in ("key", "state", "probability", "mean", "interval", "versus_control"):
            assert past[field] == present[field]


def test_the_history_of_an_archived_experiment_stands_still(quick_api):
    quick_api.create(policy=FIXED)
    run(quick_api, only("a", "b"), rounds=1, size=1003)
    quick_api.steer("archive")
    history = quick_api.call("GET", "/admin/experiments/test/history")
    assert history["history"][-1]["decisions"] == settled(quick_api)
    quick_api.analyse(after=3600)
    assert quick_api.call("GET", "/admin/experiments/test/history") == history


def test_the_forecast_turns_decisions_into_time_at_the_present_traffic(quick_api):
    quick_api.create(policy=FIXED, stop={"max_decisions": 5000})
    quick_api.visit(range(1000), lambda choice: int(choice["unit"]) % 2)
    quick_api.analyse(after=100)
    forecast = quick_api.status()["forecast"]
    assert 0 < forecast["decisions"][1] <= 4000
    assert forecast["seconds"] == [round(count / 10) for count in forecast["decisions"]]


@pytest.mark.parametrize(("rule", "seconds"), [("min_seconds", 86_400), ("max_seconds", 101)])
def test_the_forecast_keeps_within_the_stop_rules(quick_api, rule, seconds):
    policy = {"type": "explore_then_commit", "pulls_per_arm": 2000}
    quick_api.create(policy=policy, stop={rule: seconds})
    quick_api.visit(range(1000), only("b"))
    quick_api.analyse(after=100)
    forecast = quick_api.status()["forecast"]
    assert forecast["seconds"] == [seconds - 100] * 2
    assert rule in forecast["message"]


def test_a_sub_gaussian_batch_that_lacks_decisions_says_so(quick_api):
    reward = {"type": "sub_gaussian", "sigma": 1, "aggregation": "first", "default": None}
    quick_api.create(reward=reward)
    quick_api.visit(range(15), only("b"))
    quick_api.analyse(after=86_400)
    report = quick_api.status()
    assert report["verdict"]["headline"] == "No leader yet: the next batch needs 5 more decisions."
    assert report["pending"] == {"decisions": 15, "next_settles_at": None}
