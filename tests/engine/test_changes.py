"""What a person may do to a running experiment."""

import numpy as np
import pytest

from fanmill.domain.errors import Conflict, Invalid
from fanmill.engine.analysis import Analysis
from fanmill.inference.sides import log_alphas
from fanmill.policies import ExploreThenCommit, Fixed, SuccessiveElimination
from tests.engine.bench import Bench, design


def refusal(bench, *action):
    before = bench.analysis.dump()
    with pytest.raises(Conflict) as caught:
        bench.do(*action)
    assert bench.analysis.dump() == before
    return caught.value.code


def test_a_new_arm_gets_its_share_in_a_new_epoch_and_changes_no_other_figures():
    bench = Bench().feed([0.5, 0.52])
    before = bench.findings
    bench.do("add_arm", "c")
    assert bench.allocation.probabilities == pytest.approx([1 / 3] * 3)
    assert bench.allocation.arms[2].first_epoch == bench.allocation.epoch == 2
    assert bench.findings.metrics[0].arms[:2] == before.metrics[0].arms
    assert bench.findings.p_values == (*before.p_values, 1)
    assert bench.findings.metrics[0].arms[2].versus_control is None


def test_a_late_arm_is_compared_only_over_the_time_that_it_was_served():
    bench = Bench().feed([0.02, 0.02], 50_000).do("add_arm", "c").feed([0.08, 0.08, 0.064], 20_000)
    assert bench.findings.metrics[0].arms[2].versus_control.difference == pytest.approx(-0.016)
    assert bench.states == ["active", "active", "eliminated"]


def test_each_arms_budgets_add_up_to_delta_at_most_however_many_join():
    alphas = np.exp(log_alphas(100, 3, 0.05))
    assert alphas[1, 0] == pytest.approx(0.05 / 3)
    assert alphas[4, 0] == pytest.approx(0.05 / 20)
    assert alphas[0, 4] == pytest.approx(0.05 / 5)
    assert (alphas.sum(axis=0) - alphas.diagonal()).max() <= 0.05


def test_an_arm_is_refused_with_the_reason():
    assert refusal(Bench(3).do("remove_arm", 2), "add_arm", "c") == "arm_exists"
    assert refusal(Bench().do("conclude", 0), "add_arm", "c") == "experiment_concluded"
    for policy in (SuccessiveElimination(rule="phased"), ExploreThenCommit(pulls_per_arm=5)):
        assert refusal(Bench(policy=policy), "add_arm", "c") == "policy_takes_no_arms"
    with pytest.raises(Conflict, match="100 arms at most"):
        Analysis.start(design(), [str(arm) for arm in range(100)]).add_arm("c", now=0)


def test_fixed_weights_set_the_split_and_a_new_arm_gets_their_mean():
    bench = Bench(policy=Fixed(weights={"a": 9, "b": 1})).feed([0.1, 0.9], [900, 100])
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (
        1,
        pytest.approx([0.9, 0.1]),
    )
    assert bench.do("add_arm", "c").allocation.probabilities == pytest.approx(
        [9 / 15, 1 / 15, 5 / 15]
    )
    bench.patch(policy=Fixed(weights={"a": 1, "b": 1, "c": 2}))
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (3, (0.25, 0.25, 0.5))
    assert bench.patch(policy=Fixed(weights={"a": 3, "b": 3, "c": 6})).allocation.epoch == 3
    with pytest.raises(Invalid, match="names 'z'"):
        bench.patch(policy=Fixed(weights={"a": 1, "b": 1, "z": 1}))


def test_a_removed_arm_tells_against_no_other():
    bench = Bench(3, policy=Fixed()).feed([0.3, 0.3, 0.6])
    assert max(bench.findings.p_values[:2]) < 0.05
    bench.do("remove_arm", 2).do("remove_arm", 2)
    assert bench.findings.p_values[:2] == (1, 1)
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (2, (0.5, 0.5, 0))


def test_an_arm_that_is_out_takes_no_part_in_its_old_epochs_batches():
    bench = Bench(3).feed([0.5] * 3, 100).do("remove_arm", 2)
    frozen = bench.findings.metrics[0].arms[2]
    findings = bench.feed([0.9, 0.9, 0], [5000, 5000, 0], epoch=1).findings.metrics[0]
    assert findings.arms[2] == frozen
    assert not findings.sample_ratio_mismatch


def test_removing_the_last_rival_concludes_by_hand():
    bench = Bench().do("remove_arm", 0)
    assert (bench.verdict, bench.findings.leader) == ((1, "manual"), 1)
    assert refusal(bench, "remove_arm", 1) == "experiment_concluded"
    assert refusal(bench, "conclude", 0) == "arm_removed"


def test_a_person_may_overrule_a_conclusion_and_be_overruled():
    bench = Bench(3).feed([0.1, 0.5, 0.51]).do("conclude", 1)
    findings, elimination = bench.findings, bench.allocation.arms[0].elimination
    assert (bench.states, findings.leader) == (["eliminated", "active", "retired"], 2)

    bench.do("conclude", 0)
    assert (bench.states, bench.verdict) == (["active", "retired", "retired"], (0, "manual"))
    assert bench.allocation.probabilities == (1, 0, 0)
    assert bench.allocation.arms[0].elimination == elimination

    assert bench.do("conclude", 2).states == ["eliminated", "retired", "active"]
    assert bench.findings == findings


def test_concluding_on_the_winner_changes_nothing():
    bench = Bench().feed([0.1, 0.9])
    allocation = bench.allocation
    assert bench.do("conclude", 1).do("expire").allocation == allocation


def test_a_conclusion_freezes_the_figures():
    bench = Bench().feed([0.5, 0.5]).do("conclude", 1)
    findings = bench.findings
    assert bench.feed([0.9, 0.1], epoch=1).findings == findings
