import pytest

from fanmill.domain.errors import Invalid
from fanmill.lab.replay.past_test import read_rows
from tests.lab.replay.conftest import tallies


def export(*spans):
    """Each span is an epoch, its arms, and the outcome of each of its 100 rows an arm."""
    rows = [
        f"{arm},{1 / len(arms)},{epoch},{outcome}"
        for epoch, arms, outcomes in spans
        for _ in range(100)
        for arm, outcome in zip(arms, outcomes, strict=True)
    ]
    numbered = "".join(f"{number},{row}\n" for number, row in enumerate(rows))
    return f"decision,arm,probability,epoch,outcome\n{numbered}"


def test_arms_are_compared_only_over_the_time_when_all_had_outcomes(source):
    content = export((1, "abc", "000"), (1, "abc", ("1", "1", "")), (2, "ab", "11"))
    log = read_rows(source(content, blank="skip"), reward="outcome")
    assert tallies(log) == {"a": {0: 99}, "b": {0: 99}, "c": {0: 100}}


def test_one_epoch_is_used_whole_and_without_a_warning(source):
    file = source(export((1, "abc", "000"), (2, "ab", "01")), where=(("epoch", "2"),))
    log = read_rows(file, reward="outcome", warn=pytest.fail)
    assert tallies(log) == {"a": {0: 100}, "b": {1: 100}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (export((1, "ab", "00"), (2, "ac", "11")), "when all arms were served.* --where epoch="),
        (export((1, "ab", "00"), (2, "ab", "11")).replace("0.5", "50", 1), "line 2: '50' in 'prob"),
    ],
    ids=["arms that never met", "no probability"],
)
def test_epochs_that_cannot_be_compared_are_refused(source, content, message):
    with pytest.raises(Invalid, match=message):
        read_rows(source(content), reward="outcome")
