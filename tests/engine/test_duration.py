"""The clock, and the stakes that it sizes."""

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from fanmill.domain.timeline import Timeline
from fanmill.domain.values import DAY_MILLIS as DAY
from fanmill.engine.analysis import Analysis
from fanmill.inference.daily import by_day
from tests.engine.bench import Bench, design

WEEKS = {"duration_seconds": 28 * 86400}


def started(**stop):
    bench = Bench(**stop)
    bench.analysis.set_clock(replace(bench.analysis.timeline, first=0, launch=0))
    return bench


def extend(bench, days, *, now):
    before, bench.design = bench.design.stop, design(duration_seconds=days * 86400)
    bench.analysis = Analysis.load(bench.design, bench.analysis.dump())
    bench.analysis.reconsider(before, now=now)


def staked(bench, days):
    for day in days:
        bench.feed([0.2, 0.2], at=day * DAY)
    return bench.analysis.measured(0).evidence.gambler.bets.exposure.max()


@pytest.mark.parametrize(
    ("launch", "at", "expected"),
    [(None, DAY + 5, 5), (None, DAY + 6, None), (DAY + 5, 9 * DAY, 5), (DAY + 6, 9 * DAY, DAY + 6)],
)
def test_the_clock_starts_at_the_first_decision_unless_the_100th_is_over_a_day_later(
    launch, at, expected
):
    assert Timeline(first=5, launch=launch).began(at) == expected


def test_only_the_pauses_since_the_start_stop_the_clock():
    timeline = Timeline(first=100, launch=100, pauses=((0, 50), (90, 110), (150, 170), (300, None)))
    assert [timeline.running_time(at) for at in (110, 160, 200, 999)] == [0, 40, 70, 170]
    assert [timeline.when(shown, now=999) for shown in (30, 70, 170, 171)] == [140, 200, 300, None]


def test_a_change_of_duration_sizes_no_stake_on_the_decisions_made_before_it():
    """Their outcomes may be what prompted the change."""
    unchanged, early, late = (started(**WEEKS) for _ in range(3))
    extend(early, 90, now=DAY - 1)
    extend(late, 90, now=3 * DAY)

    stakes = [staked(bench, range(4)) for bench in (early, late, unchanged)]

    assert stakes[0] < stakes[1] == stakes[2]
    assert staked(late, [4]) < staked(unchanged, [4])


def test_a_test_that_started_with_no_duration_keeps_all_its_capital():
    plain, extended = started(), started()
    extend(extended, 28, now=0)
    for bench in (plain, extended):
        for day in range(3):
            bench.feed([0.2, 0.21], at=day * DAY)
    assert extended.findings.metrics == plain.findings.metrics


def test_an_analysis_from_before_the_pace_was_kept_can_end_early():
    bench = started()
    for day in range(0, 22, 3):
        bench.feed([0.2, 0.19], at=day * DAY)
    stored = msgpack.decode(bench.analysis.dump())
    del stored["marks"]["pace"]

    analysis = Analysis.load(design(**WEEKS, default_arm="a"), msgpack.encode(stored))
    analysis.look(now=22 * DAY)

    assert analysis.allocation.conclusion.basis == "no_winner"


def test_the_forecast_counts_on_the_second_gambler():

    planned, endless = started(**WEEKS, whole_weeks=True), started(whole_weeks=True)
    for bench in (planned, endless):
        for day in range(21):
            bench.feed([0.05, 0.055], at=day * DAY)

    soonest = [bench.findings.forecast.decisions[0] for bench in (planned, endless)]

    assert soonest[0] < 0.7 * soonest[1]


def test_each_day_has_its_own_difference():
    bench = started()
    for day, rate in ((0, 0.22), (0, 0.24), (1, 0.2), (3, 0.17)):
        bench.feed([0.2, rate], each=500, at=day * DAY)

    days = by_day(bench.analysis.days, bench.analysis.measured(0).evidence)

    assert [(day, arms[0]) for day, arms in days] == [(0, None), (1, None), (3, None)]
    assert [arms[1][0] for _, arms in days] == pytest.approx([0.03, 0, -0.03], abs=1e-12)
    assert days[1][1][1][1] == pytest.approx((0.2 * 0.8 * 2 / 500) ** 0.5, rel=0.02)
