import pytest

from fanmill.domain.findings import Comparison
from fanmill.domain.stop import StopRules
from fanmill.inference.shrinkage import shrunk_share


@pytest.mark.parametrize(("duration", "kept"), [(None, 1 / 1.3), (86400, 1 / 1.4)])
def test_a_bare_win_is_shrunk_more_within_a_duration(duration, kept):
    bare = Comparison(difference=0.01, interval=(0, 0.02), lift=None, lift_interval=None)
    assert shrunk_share(bare, StopRules(duration_seconds=duration)) == pytest.approx(kept)
