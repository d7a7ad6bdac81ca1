"""The analyser's CPU time for a test with the default stop rules, against one with none of them."""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median, quantiles

from fanmill.app.service import Service
from fanmill.app.settings import Settings
from testbed.api import ADMIN_KEY, FakeClock, LocalApi
from testbed.databases import migrated

NO_RULES = {"duration_seconds": None, "whole_weeks": False, "default_arm": None}
WARM_UP, FOLDS, BATCH = 10_000, 200, 100


def costs(stop: dict[str, object]) -> Iterator[float]:
    """The seconds that each fold of one new batch takes."""
    chance = random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(database_url=migrated(f"sqlite:///{folder}/db"), admin_key=ADMIN_KEY)
        with closing(Service(settings, clock=FakeClock())) as service:
            api, made = LocalApi(service), 0
            # So small an error rate that the test does not end by chance.
            api.create(stop=stop, delta=1e-6, reward={"window_seconds": 60})
            for size in (WARM_UP, *[BATCH] * FOLDS):
                units = range(made, made := made + size)
                api.visit(units, lambda choice: 1 if chance.random() < 0.05 else None)
                started = time.process_time()
                api.analyse(after=62)
                yield time.process_time() - started
            assert sum(arm["settled"] for arm in api.status()["arms"]) == made


def main() -> None:
    # The two take turns, so that the machine's drift affects both alike.
    _, *pairs = zip(costs({}), costs(NO_RULES), strict=True)
    low, typical, high = quantiles(planned / plain for planned, plain in pairs)
    cost = median(planned for planned, _ in pairs) * 1000
    print(f"{cost:.1f} ms a fold: {typical:.2f} times (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
