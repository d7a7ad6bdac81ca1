"""The analyser's CPU time for a test with the default stop rules, against one with none of them."""

import random
import tempfile
import time
from contextlib import closing
from statistics import median

from fanmill.app.service import Service
from fanmill.app.settings import Settings
from testbed.api import ADMIN_KEY, FakeClock, LocalApi
from testbed.databases import migrated

RULES = {
    "defaults": {},
    "none": {"duration_seconds": None, "whole_weeks": False, "default_arm": None},
}
ROUNDS, BACKLOG, FOLDS, BATCH = 3, 30_000, 60, 50


def costs(stop: dict[str, object]) -> tuple[float, float]:
    """In seconds: folding a backlog, and then the median fold of one new batch."""
    chance = random.Random(1)

    def folded(units: range) -> float:
        api.visit(units, lambda choice: 1 if chance.random() < 0.05 else None)
        started = time.process_time()
        api.analyse(after=3700)
        return time.process_time() - started

    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(database_url=migrated(f"sqlite:///{folder}/db"), admin_key=ADMIN_KEY)
        with closing(Service(settings, clock=FakeClock())) as service:
            api = LocalApi(service)
            # So small an error rate that neither test ends by chance.
            api.create(stop=stop, delta=1e-6)
            backlog = folded(range(BACKLOG))
            starts = range(BACKLOG, BACKLOG + FOLDS * BATCH, BATCH)
            steady = median(folded(range(start, start + BATCH)) for start in starts)
            assert sum(arm["settled"] for arm in api.status()["arms"]) == starts.stop
            return backlog, steady


def main() -> None:
    rounds = [[costs(stop) for stop in RULES.values()] for _ in range(ROUNDS)]
    for number, work in enumerate((f"a backlog of {BACKLOG:,}", f"a batch of {BATCH}")):
        ratios = sorted(planned[number] / plain[number] for planned, plain in rounds)
        cost = median(planned[number] for planned, _ in rounds) * 1000
        low, typical, high = ratios[0], median(ratios), ratios[-1]
        print(f"{work}: {cost:.1f} ms, {typical:.2f} times ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
