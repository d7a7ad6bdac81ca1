"""The cost of one look under Thompson sampling, as decisions pile up in an open window."""

import random
import tempfile
import time
from contextlib import closing
from statistics import median

from fanmill.app.analysis.analyser import analyse
from fanmill.app.decisions.choose import choose_many
from fanmill.app.decisions.requests import ChooseRequest
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from testbed.api import ADMIN_KEY, FakeClock, LocalApi
from testbed.databases import migrated

SIZES = (200_000, 2_000_000)
# Arms that are tied keep the policy moving, so it opens as many epochs as it may.
ARMS, RATE = ("a", "b", "c", "d"), 0.05
LOOKS = 41


def visit(api: LocalApi, units: range, chance: random.Random) -> None:
    for start in range(0, len(units), 1000):
        page = units[start : start + 1000]
        choose_many(api.as_admin, [ChooseRequest(experiment="test", unit=n) for n in page])
        api.batch("reward", [{"event": "test", "unit": n} for n in page if chance.random() < RATE])


def timed_look(api: LocalApi) -> float:
    started = time.perf_counter()
    analyse(api.service)
    seconds = time.perf_counter() - started
    api.service.poll()
    return seconds


def main() -> None:
    chance, made, costs = random.Random(1), 0, []
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(database_url=migrated(f"sqlite:///{folder}/db"), admin_key=ADMIN_KEY)
        with closing(Service(settings, clock=FakeClock())) as service:
            api = LocalApi(service)
            api.create(arms=ARMS, policy={"type": "thompson"}, reward={"window_seconds": 7 * 86400})
            for size in SIZES:
                while made < size:
                    units = range(made, made := made + 10 + made // 200)
                    visit(api, units, chance)
                    timed_look(api)
                looks = []
                for _ in range(LOOKS):
                    visit(api, range(made, made := made + 100), chance)
                    looks.append(timed_look(api))
                costs.append(median(looks))
                report = api.status()
                pending, epochs = report["pending"]["decisions"], report["epoch"]
                print(f"{pending:,} pending in {epochs} epochs: {costs[-1] * 1000:.1f} ms a look")
    print(f"{costs[1] / costs[0]:.2f} times")


if __name__ == "__main__":
    main()
