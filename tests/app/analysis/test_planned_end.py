"""Every test ends: by its duration, early with no winner, or at the end of a week on a win."""

from datetime import datetime
from itertools import count

import pytest

from testbed.api import ANY_DAY, arms_by_key

pytestmark = pytest.mark.drill

PATH = "/admin/experiments/test"
HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.1}}
LEVEL, BETTER = {"a": 0.2, "b": 0.2}, {"a": 0.1, "b": 0.5}


class Shop:
    """Visitors who convert at exactly the given rates, so that no test depends on luck."""

    def __init__(self, api):
        self.api, self.began, self._units, self._owed = api, api.seconds, count(), {}

    def visit(self, rates, size=200):
        def converts(choice):
            owed = self._owed.get(choice["arm"], 0.5) + rates[choice["arm"]]
            self._owed[choice["arm"]] = owed % 1
            return 1 if owed >= 1 else None

        return self.api.visit([next(self._units) for _ in range(size)], converts)

    def run(self, rates, days, size=100):
        """Gives the status after that many days, or at the end if that comes first."""
        for _ in range(days):
            self.visit(rates, size)
            # The analyser stays a second behind the clock.
            self.api.analyse(after=DAY + 1)
            if (status := self.api.status())["result"] or status["proposal"]:
                break
        return status

    @property
    def day(self):
        return round((self.api.seconds - self.began) / DAY)

    def day_of(self, moment):
        return moment and (datetime.fromisoformat(moment).timestamp() - self.began) / DAY


@pytest.fixture
def shop(quick_api):
    return Shop(quick_api)


def ending(status):
    end = status["conclusion"] or status["proposal"] or {}
    return (
        status["winner"] or end.get("winner"),
        end.get("basis"),
        end.get("result") or status["result"],
    )


def test_a_test_that_makes_no_difference_ends_early_on_the_control(api):
    shop = Shop(api)
    api.create()

    status = shop.run(LEVEL, 28)

    assert (ending(status), shop.day) == (("a", "no_winner", "flat"), 14)
    versus = arms_by_key(status)["b"]["versus_control"]
    most = {"arm": "b", "difference": versus["interval"][1], "lift": versus["lift_interval"][1]}
    assert status["best_case"] == most
    assert (status["ends_by"], status["next_verdict_at"]) == (None, None)
    assert api.events()[-1]["detail"]["result"] == "flat"
    assert api.choose("late")["arm"] == "a"
    listed = {
        r: api.call("GET", "/admin/experiments", result=r)["experiments"] for r in ("flat", "won")
    }
    assert ([one["result"] for one in listed["flat"]], listed["won"]) == (["flat"], [])


def test_a_clear_win_waits_for_the_end_of_the_week_with_the_split_even(shop, quick_api):
    quick_api.create()

    status = shop.run(BETTER, 6)

    assert (status["state"], status["target_reached"]) == ("running", None)
    assert [arm["probability"] for arm in status["arms"]] == [0.5, 0.5]
    due = [shop.day_of(status[name]) for name in ("next_verdict_at", "ends_by")]
    assert due == pytest.approx([7 + 1 / 24, 28 + 1 / 24])
    assert (ending(shop.run(BETTER, 2)), shop.day) == (("b", "last_arm", "won"), 7)


def test_the_verdict_comes_with_no_further_call_and_sees_no_later_decision(shop, quick_api):
    quick_api.create(reward={"window_seconds": 3 * DAY})
    shop.run(BETTER, 7)
    shop.visit({"a": 1, "b": 0}, 1000)

    quick_api.analyse(after=5 * DAY)

    status = quick_api.status()
    assert (ending(status), status["conclusion"]["decisions"]) == (("b", "last_arm", "won"), 700)


def test_a_shortest_run_of_a_week_is_met_by_the_first_full_week(shop, quick_api):
    quick_api.create(stop={"min_seconds": WEEK})
    assert (shop.run(BETTER, 15)["result"], shop.day) == ("won", 7)


def test_a_novelty_that_fades_never_ships(shop, quick_api):
    quick_api.create()
    shop.run(BETTER, 2)
    assert shop.run({"a": 0.3, "b": 0.05}, 26)["winner"] == "a"


def test_turning_whole_weeks_off_gives_the_verdict_at_once(shop, quick_api):
    quick_api.create()
    shop.run(BETTER, 2)
    assert quick_api.patch(stop={"whole_weeks": False})["result"] == "won"


def test_turning_whole_weeks_on_waits_for_the_next_weeks_end(shop, quick_api):
    quick_api.create(stop=ANY_DAY | {"duration_seconds": None})
    shop.run(LEVEL, 8)
    quick_api.patch(stop={"whole_weeks": True})
    assert (shop.run(BETTER, 9)["winner"], shop.day) == ("b", 14)


def test_the_weeks_in_which_a_test_had_no_clock_owe_no_verdict(shop, quick_api):
    quick_api.create()
    shop.run(LEVEL, 1)
    quick_api.patch(stop=ANY_DAY | {"duration_seconds": None})
    shop.run(LEVEL, 9)
    quick_api.patch(stop={"duration_seconds": 2 * WEEK, "whole_weeks": True})
    assert (shop.run(LEVEL, 5)["result"], shop.day) == ("flat", 14)


def test_a_worse_variant_goes_within_seconds(shop, quick_api):
    quick_api.create()
    quick_api.visit(range(200), lambda choice: int(choice["arm"] == "a"))
    quick_api.analyse(after=1)
    assert ending(quick_api.status()) == ("a", "last_arm", "lost")


def test_the_control_may_be_held_back_only_after_the_first_week(shop, quick_api):
    quick_api.create()
    shop.run({"a": 0.2, "b": 0.22}, 7)
    shop.visit(BETTER, 800)
    quick_api.analyse(after=2 * HOUR)
    status = quick_api.status()
    assert (status["state"], arms_by_key(status)["a"]["held_back"]["by"]) == ("running", "b")


def test_a_hold_on_the_control_does_not_begin_in_the_middle_of_a_week(shop, quick_api):
    quick_api.create()
    shop.run({"a": 0.2, "b": 0.22}, 9)
    status = shop.run(BETTER, 3, 400)
    assert (status["state"], arms_by_key(status)["a"]["held_back"]) == ("running", None)


@pytest.mark.parametrize("reward", [{}, {"type": "numeric"}, {"default": None}])
def test_a_test_with_broken_tracking_runs_its_course_and_has_too_little_data(
    shop, quick_api, reward
):
    quick_api.create(reward=reward, stop={"duration_seconds": 2 * WEEK})
    quick_api.reward(quick_api.choose("tester")["unit"], value=1)

    status = shop.run({"a": 0, "b": 0}, 20, 30)
    shop.visit({"a": 0, "b": 0})

    assert (ending(status), status["best_case"]) == (("a", "duration", "too_little_data"), None)
    assert 14 <= shop.day <= 18


def test_a_tolerance_does_not_take_broken_tracking_for_a_tie(shop, quick_api):
    quick_api.create(stop=ANY_DAY | {"tolerance": 0.2})
    assert shop.run({"a": 0, "b": 0}, 2, 500)["state"] == "running"


def test_tracking_that_breaks_midway_is_no_flat_result(shop, quick_api):
    quick_api.create(stop={"duration_seconds": WEEK})
    shop.run(LEVEL, 3)
    assert ending(shop.run({"a": 0, "b": 0}, 5)) == ("a", "duration", "too_little_data")


def test_the_clock_waits_for_the_code_to_ship(shop, quick_api):
    quick_api.create(stop={"duration_seconds": WEEK})
    quick_api.analyse(after=30 * DAY)
    assert quick_api.status()["ends_by"] is None
    shop.run(LEVEL, 1, 5)
    quick_api.analyse(after=29 * DAY)
    assert (quick_api.status()["state"], quick_api.status()["ends_by"]) == ("running", None)

    assert shop.day_of(shop.run(LEVEL, 1)["ends_by"]) == pytest.approx(60 + 7 + 1 / 24, abs=1e-3)


def test_the_clock_stops_while_the_test_is_paused(shop, quick_api):
    quick_api.create(stop={"duration_seconds": WEEK})
    shop.run(LEVEL, 2)
    quick_api.steer("pause")
    quick_api.analyse(after=10 * DAY)
    assert quick_api.status()["ends_by"] is None

    quick_api.steer("resume")

    assert shop.day_of(quick_api.status()["ends_by"]) == pytest.approx(17 + 1 / 24, abs=1e-3)
    assert (shop.run(LEVEL, 9)["result"], shop.day) == ("flat", 17)


@pytest.mark.parametrize("weeks", [1, 4])
def test_a_verdict_that_comes_due_in_a_pause_is_given_on_resuming(shop, quick_api, weeks):
    quick_api.create(reward={"window_seconds": 2 * DAY}, stop={"duration_seconds": weeks * WEEK})
    shop.run(BETTER, 7)
    shop.visit({"a": 1, "b": 0}, 1000)
    quick_api.steer("pause")
    quick_api.analyse(after=5 * DAY)
    assert quick_api.status()["state"] == "paused"

    quick_api.steer("resume")
    quick_api.analyse()

    assert ending(quick_api.status()) == ("b", "last_arm", "won")


def test_outcomes_settle_past_a_weeks_end_in_a_pause_if_no_winner_waits(shop, quick_api):
    quick_api.create(reward={"window_seconds": 3 * DAY})
    shop.run(LEVEL, 8)
    quick_api.steer("pause")
    quick_api.analyse(after=5 * DAY)
    assert sum(arm["settled"] for arm in quick_api.status()["arms"]) == 800


def test_the_last_verdict_waits_for_a_slower_guardrail(shop, quick_api):
    quick_api.create(
        metrics=[ERRORS | {"window_seconds": 8 * DAY}], stop={"duration_seconds": WEEK}
    )
    quick_api.track("error", "outside-the-test")

    status = shop.run(BETTER, 10)

    assert (status["state"], shop.day_of(status["ends_by"])) == ("running", 15)
    status = shop.run(BETTER, 6)
    assert (status["result"], status["conclusion"]["decisions"]) == ("won", 700)


def test_too_few_decisions_for_a_batch_do_not_hold_up_the_end(shop, quick_api):
    reward = {"type": "sub_gaussian", "sigma": 1, "default": 0, "aggregation": "first"}
    quick_api.create(reward=reward, stop={"duration_seconds": HOUR})
    shop.visit(LEVEL, 5)
    quick_api.analyse(after=HOUR + 60)
    assert quick_api.status()["result"] == "too_little_data"


@pytest.mark.parametrize(
    ("policy", "rates", "expected"),
    [
        ("fixed", BETTER, ("b", "duration", "won")),
        ("fixed", LEVEL, ("a", "no_winner", "flat")),
        ("fixed", {"a": 0.5, "b": 0.1}, ("a", "no_winner", "lost")),
        ("thompson", {"a": 0.2, "b": 0.22}, ("b", "duration", "chosen")),
    ],
)
def test_a_duration_ends_a_policy_that_would_never_end(shop, quick_api, policy, rates, expected):
    quick_api.create(policy={"type": policy}, stop={"duration_seconds": 2 * DAY}, steer_early=False)
    assert ending(shop.run(rates, 3, 400)) == expected


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ({"max_decisions": 700}, ("a", "no_winner", "flat")),
        ({"max_seconds": 2 * DAY - 9}, ("a", "no_winner", "flat")),
        ({"tolerance": 0.15, **ANY_DAY}, ("a", "no_winner", "flat")),
        ({"max_decisions": 700, "default_arm": None}, ("b", "budget", "chosen")),
        ({"tolerance": 0.15, "default_arm": None, **ANY_DAY}, ("b", "tolerance", "chosen")),
    ],
)
def test_budgets_and_tolerances_do_not_end_on_a_chance_leader(shop, quick_api, stop, expected):
    quick_api.create(stop=stop)
    assert ending(shop.run({"a": 0.2, "b": 0.22}, 3, 400)) == expected


def test_a_budget_is_a_verdict_even_in_the_middle_of_a_week(shop, quick_api):
    quick_api.create()
    quick_api.patch(stop={"max_seconds": 2 * DAY - 9})
    assert ending(shop.run(BETTER, 3)) == ("b", "last_arm", "won")


@pytest.mark.parametrize("policy", ["successive_elimination", "fixed"])
def test_provisional_evidence_may_choose_within_a_budget_but_wins_nothing(shop, quick_api, policy):
    quick_api.create(
        policy={"type": policy}, reward={"window_seconds": WEEK}, stop={"max_seconds": HOUR}
    )
    assert ending(shop.run(BETTER, 1, 400)) == ("b", "budget", "chosen")


def test_extending_withdraws_a_proposal_and_lets_an_arm_be_added(shop, quick_api):
    quick_api.create(stop={"duration_seconds": WEEK, "sign_off": True})
    assert ending(shop.run(LEVEL, 8)) == ("a", "no_winner", "flat")
    assert quick_api.refused("POST", f"{PATH}/arms", "c")[:2] == (409, "duration_over")
    quick_api.patch(stop={"duration_seconds": WEEK - 1})
    assert quick_api.events()[-1]["type"] == "changed"

    quick_api.patch(stop={"duration_seconds": 2 * WEEK})
    quick_api.call("POST", f"{PATH}/arms", "c")

    assert ending(shop.run(BETTER | {"c": 0.1}, 8)) == ("b", "last_arm", "won")
    assert shop.day == 14
    shop.run(BETTER | {"c": 0.1}, 1)
    assert quick_api.patch(stop={"sign_off": False})["result"] == "won"


@pytest.mark.parametrize(
    ("rate", "metrics", "expected"),
    [
        (0.19, [], ("b", "concluded")),
        (0.15, [], ("a", "running")),
        (0.2, [ERRORS | {"guardrail": {"margin": 1e-6}}], ("a", "running")),
    ],
)
def test_a_new_default_arm_ships_only_if_cleared_and_hardly_behind(
    shop, quick_api, rate, metrics, expected
):
    quick_api.create(metrics=metrics, stop={"duration_seconds": DAY, "default_arm": "b"})

    status = shop.run({"a": 0.2, "b": rate}, 2, 600)

    assert (ending(status), status["state"]) == ((expected[0], "no_winner", "flat"), expected[1])
    quick_api.patch(description="A change that withdraws nothing.")
    assert ending(quick_api.status()) == ending(status)


def test_the_control_takes_the_place_of_a_default_arm_that_is_removed(shop, quick_api):
    quick_api.create(arms=["a", "b", "c"], stop={"duration_seconds": DAY, "default_arm": "c"})
    quick_api.remove_arm("c")
    assert ending(shop.run({"a": 0.2, "b": 0.21}, 2, 400)) == ("a", "no_winner", "flat")


@pytest.mark.parametrize(
    ("rates", "steps", "result"),
    [
        (LEVEL, [("conclude", "a")], "stopped"),
        (LEVEL, [("archive", None)], "stopped"),
        (LEVEL, [("conclude", "b"), ("archive", None)], "chosen"),
        (BETTER, [("conclude", "b")], "won"),
        (BETTER, [("conclude", "b"), ("conclude", "a")], "stopped"),
    ],
)
def test_a_persons_ending_has_a_result_too(shop, quick_api, rates, steps, result):
    quick_api.create()
    assert shop.run(rates, 2)["result"] is None
    for action, winner in steps:
        answer = quick_api.steer(action, **({"winner": winner} if winner else {}))
    assert answer["result"] == quick_api.status()["result"] == result
    assert quick_api.call("GET", PATH) == answer


@pytest.mark.parametrize(("others", "result"), [({}, "stopped"), ({"d": 0.3}, "flat")])
def test_a_variant_that_lost_only_to_a_removed_one_has_not_lost_to_the_control(
    shop, quick_api, others, result
):
    rates = {"a": 0.3, "b": 0.25, "c": 0.55} | others
    quick_api.create(arms=list(rates), steer_early=False)
    while arms_by_key(shop.run(rates, 1, 150))["b"]["state"] == "active":
        assert shop.day < 6

    quick_api.remove_arm("c")

    status = shop.run(rates | {"d": 0}, 9, 400)
    assert (status["winner"], status["result"]) == ("a", result)


@pytest.mark.parametrize("days", [5, 7, 10])
def test_a_reanalysis_gives_the_live_figures(shop, quick_api, days):
    quick_api.create()
    shop.run({"a": 0.2, "b": 0.3}, 3, 60)
    quick_api.patch(stop={"duration_seconds": 3 * WEEK})
    live = shop.run({"a": 0.2, "b": 0.3}, days - 3, 60)

    again = quick_api.reanalyse()["report"]

    assert again["confidence"] == pytest.approx(live["confidence"])
    intervals = [arms_by_key(one)["b"]["versus_control"]["interval"] for one in (again, live)]
    assert intervals[0] == pytest.approx(intervals[1])
    assert (again["result"], again["ends_by"]) == (None, None)
