import pytest

from fanmill.app.data import export, pacing
from fanmill.app.data.export import ExportQuery


class Watch:
    """Stands for the `time` module. It moves only when told to."""

    def __init__(self):
        self.now = 0.0
        self.rests = []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.rests.append(seconds)
        self.now += seconds


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setattr(pacing, "time", Watch())
    return pacing.time


@pytest.mark.parametrize(
    ("consuming", "rests"), [(0, [3, 6, 0.01]), (2, [1, 4, 0]), (10, [0, 0, 0])]
)
def test_a_step_is_followed_by_the_rest_that_its_consumer_has_not_given(watch, consuming, rests):
    def steps():
        for seconds in (1, 2, 0):
            watch.now += seconds
            yield seconds

    seen = []
    for step in pacing.throttled(steps()):
        seen.append(step)
        watch.now += consuming

    assert seen == [1, 2, 0]
    assert watch.rests == pytest.approx(rests)


def test_an_export_rests_after_each_page(quick_api, watch):
    quick_api.create()
    quick_api.choose_many(range(export.PAGE_ROWS + 1))

    pages = list(export.export(quick_api.as_admin, "test", ExportQuery(format="jsonl")).chunks)

    assert len(pages) == len(watch.rests) == 2
