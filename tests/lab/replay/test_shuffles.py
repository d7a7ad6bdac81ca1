from collections import Counter

import numpy as np
import pytest

from fanmill.domain.stop import StopRules
from fanmill.engine.design import Design
from fanmill.lab.replay.deck import Deck
from fanmill.lab.replay.past_test import LoggedArm
from fanmill.lab.replay.shuffles import means, replay, reward_of, split_is_uneven
from fanmill.policies import DEFAULT_POLICY, ExploreThenCommit, Fixed, Thompson


def log_of(**tallies):
    return tuple(LoggedArm.of(name, tally) for name, tally in tallies.items())


def replayed(log, policy, *, runs=3, seed=0, **reward):
    design = Design(policy=policy, reward=reward_of(log, **reward))
    return replay(log, design, runs=runs, seed=seed, jobs=1)


def test_a_deck_deals_every_row_once_in_a_shuffled_order():
    tally = {0.0: 20_000, 2.5: 9_000, 7.0: 1_000}
    deck = Deck(LoggedArm.of("a", tally), np.random.default_rng(0))
    hands = [deck.deal(count) for count in (1, 2_999, 20_000, 99_999, 5)]
    assert Counter(np.concatenate(hands).tolist()) == tally
    assert (deck.left, len(hands[-1])) == (0, 0)
    # The mean is 0.983, and a hand of 2,999 has a standard error of 0.03.
    assert hands[1].mean() == pytest.approx(0.983, abs=0.12)


def test_huge_counts_are_dealt_without_becoming_rows():
    log = log_of(a={0: 900_000_000, 1: 1_000}, b={0: 1_000, 1: 900_000_000})
    assert replayed(log, DEFAULT_POLICY, runs=1).winners == {"b": 1}


@pytest.mark.parametrize(("goal", "winner"), [("maximize", "b"), ("minimize", "a")])
def test_savings_follow_from_when_the_policy_concluded(goal, winner):
    log = log_of(a={2: 1000}, b={5: 1000})
    result = replayed(log, ExploreThenCommit(pulls_per_arm=50), goal=goal)
    assert result.winners == {winner: 1}
    assert result.users_saved.mean == pytest.approx(2000 - result.decisions.mean)
    # The worse arm had 1,000 users, and now has 50 or a few more; each is worth 3.
    assert 920 < result.users_spared.mean <= 950
    assert result.reward_gained.mean == pytest.approx(3 * result.users_spared.mean)
    assert result.curve.reward_gained[-1] == pytest.approx(result.reward_gained.mean)
    assert result.curve.share_on_best[-1] == pytest.approx(1)


def test_a_gap_that_the_test_could_not_prove_is_not_proved_by_using_rows_again():
    result = replayed(log_of(a={0: 270, 1: 30}, b={0: 265, 1: 35}), DEFAULT_POLICY)
    assert (result.concluded_rate, result.decisions.mean, result.users_saved.mean) == (0, None, 0)


def test_users_beyond_an_arms_rows_follow_the_last_allocation():
    log = log_of(a={0: 200}, b={1: 200})
    lopsided = replayed(log, Fixed(weights={"a": 9, "b": 1}))
    assert lopsided.reward_gained.mean == pytest.approx(-160, abs=10)


def test_a_policy_that_shifts_traffic_learns_on_but_gets_no_verdict_from_rows_used_again():
    log = log_of(a={0: 980, 1: 20}, b={0: 980, 1: 20}, few={1: 3})
    design = Design(policy=Thompson(), reward=reward_of(log), stop=StopRules(tolerance=0.01))
    result = replay(log, design, runs=2, seed=0, jobs=1)
    assert result.curve.share_on_best[-1] == pytest.approx(1)
    assert (result.winners, result.users_saved.mean) == ({}, 0)


def test_a_seed_fixes_the_result():
    log = log_of(a={0: 90, 1: 10}, b={0: 30, 1: 70})
    first, again, other = (replayed(log, DEFAULT_POLICY, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_reward_is_binary_or_bounded_by_the_file_unless_told():
    assert reward_of(log_of(a={0: 2}, b={0: 1, 1: 1})).type == "binary"
    log = log_of(a={-1: 1, 3: 1}, b={0: 3, 400: 1})
    assert reward_of(log).bounds == (-1, 400)
    assert means(log, reward_of(log, high=100)).tolist() == [1, 25]
    assert reward_of(log, sigma=50).type == "sub_gaussian"


@pytest.mark.parametrize(
    ("rows", "uneven"), [((5250, 4750), True), ((5080, 4920), False), ((900, 900, 600), True)]
)
def test_a_split_is_uneven_only_beyond_chance(rows, uneven):
    log = log_of(**{f"arm {n}": {0: count} for n, count in enumerate(rows)})
    assert split_is_uneven(log) == uneven
