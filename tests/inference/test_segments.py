import msgspec
import numpy as np
import pytest

from fanmill.domain.metrics import Metric
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.inference.segments import SegmentEvidence
from fanmill.inference.totals import Sample, total_batch

BINARY = Metric()
ALLOCATIONS = {1: (0.9, 0.1), 2: (0.2, 0.3, 0.5)}


def rows(random, size, epoch, rate=0.3):
    arms = random.choice(len(ALLOCATIONS[epoch]), size, p=ALLOCATIONS[epoch])
    outcomes = (random.random(size) < rate) * 1.0
    return {"arms": arms, "epochs": np.full(size, epoch), "outcomes": outcomes}


def fold(breakdown, values, columns, metric=BINARY, active=(0, 1, 2)):
    sample, where = Sample(metric, columns["outcomes"]), {n: columns[n] for n in ("arms", "epochs")}
    breakdown.fold(sample, values=values, allocations=ALLOCATIONS, active=active, **where)
    return SegmentEvidence.load(breakdown.dump())


def findings(breakdown, metric=BINARY):
    return breakdown.findings(metric, arms=3, delta=0.05)


def numbers(figures):
    *own, interval, comparison = msgspec.structs.astuple(figures)
    return np.hstack(
        [*own, interval, (comparison.difference, *comparison.interval) if comparison else ()]
    )


def test_with_no_decisions_there_are_no_segments():
    found = findings(SegmentEvidence.load(SegmentEvidence.start().dump()))
    assert (found.values, found.other) == ((), None)


@pytest.mark.parametrize(
    "metric",
    [
        BINARY,
        Metric(goal="minimize", default=None),
        Metric(type="sub_gaussian", sigma=1),
        Metric(type="numeric", goal="minimize", default=None),
    ],
)
def test_a_segments_figures_are_those_of_an_experiment_on_its_units_alone(metric):
    random, breakdown = np.random.default_rng(0), SegmentEvidence.start()
    measured = MetricEvidence(metric, arms=3, delta=0.05, all_pairs=True)
    for epoch in (1, 1, 2, 1, 2) * 4:
        columns, values = rows(random, 600, epoch), random.choice(["DE", "FR", None], 600)
        columns["outcomes"][::7] = np.nan
        breakdown = fold(breakdown, values.tolist(), columns, metric)
        own = {name: column[values == "DE"] for name, column in columns.items()}
        sample = Sample(metric, own.pop("outcomes"))
        batch = total_batch(
            sample,
            times=own["epochs"],
            allocations=ALLOCATIONS,
            large=measured.are_large(sample),
            **own,
        )
        measured.add(batch.steps[0], range(3))
    found = findings(breakdown, metric)
    (germany,) = (segment for segment in found.values if segment.value == "DE")
    for ours, direct in zip(germany.arms, measured.findings().arms, strict=True):
        assert numbers(ours) == pytest.approx(numbers(direct))
    assert sum(segment.decisions for segment in (*found.values, found.other)) == 12_000


def test_drift_does_not_pass_for_a_difference_in_a_segment_or_in_other():
    random, breakdown = np.random.default_rng(1), SegmentEvidence.start()
    for epoch, rate in [(1, 0.02), (2, 0.3)]:
        values = ["DE"] * 10_000 + [str(unit % 500) for unit in range(10_000)]
        breakdown = fold(breakdown, values, rows(random, 20_000, epoch, rate))
    found = findings(breakdown)
    for control, rival, _ in (found.values[0].arms, found.other.arms):
        assert rival.mean - control.mean > 0.1
        assert rival.versus_control.interval[0] < 0 < rival.versus_control.interval[1] < 0.06


def test_the_twenty_commonest_values_are_exact_and_the_size_is_bounded():
    random, breakdown, seen = np.random.default_rng(2), SegmentEvidence.start(), []
    for turn in range(30):
        common = [f"v{value}" for value in range(25) for _ in range(30 - value)]
        values = common + [f"once-{turn}-{unit}" for unit in range(300)]
        columns = rows(random, len(values), 2)
        breakdown = fold(breakdown, values, columns)
        seen += columns["outcomes"][:30][columns["arms"][:30] == 2].tolist()
    found = findings(breakdown)
    expected = [(f"v{value}", 30 * (30 - value)) for value in range(20)]
    assert [(segment.value, segment.decisions) for segment in found.values] == expected
    assert found.values[0].arms[2].mean == np.mean(seen)
    assert found.other.decisions == 30 * (300 + 10 + 9 + 8 + 7 + 6)
    assert len(breakdown.dump()) < 400_000


def test_a_value_that_turns_common_late_gets_in_even_one_decision_at_a_time():
    random = np.random.default_rng(3)
    early = [str(value) for value in range(300)] * 5
    breakdown = fold(SegmentEvidence.start(), early, rows(random, len(early), 2))
    for _ in range(12):
        breakdown = fold(breakdown, ["new"], rows(random, 1, 2))
    assert (findings(breakdown).values[0].value, findings(breakdown).values[0].decisions) == (
        "new",
        12,
    )


def test_an_arm_that_is_out_stays_frozen_in_every_segment():
    random = np.random.default_rng(4)
    breakdown = fold(SegmentEvidence.start(), ["DE"] * 500, rows(random, 500, 2))
    before = findings(breakdown).values[0].arms
    breakdown = fold(breakdown, ["DE"] * 500, rows(random, 500, 2, 0.9), active=[0, 1])
    after = findings(breakdown).values[0].arms
    assert after[2] == before[2]
    assert after[1].settled > before[1].settled
