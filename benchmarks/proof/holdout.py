"""Three tests run to their winners under one holdout, through the service itself."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import flags, head, mean, repeat, row, share

sys.path.insert(0, str(Path(__file__).parents[2]))

from fanmill.app.decisions.choose import choose_many
from fanmill.app.decisions.requests import ChooseRequest
from fanmill.app.management import registration
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from testbed.api import ADMIN_KEY, FakeClock, LocalApi
from testbed.databases import migrated

BASE, GAINS = 0.2, {"one": 0.06, "two": 0.08, "three": 0.1}
WAVES, VISITORS = 40, 500
REWARD = {"event": "purchase", "window_seconds": 60}
NO_PLANNED_END = {"duration_seconds": None, "whole_weeks": False}


def visit(api, units, random):
    """Each unit meets all three tests. Gives the gain of each that is not held out."""
    rates, held = np.full(len(units), BASE), np.zeros(len(units), dtype=bool)
    for key, gain in GAINS.items():
        choices = choose_many(api.as_admin, [ChooseRequest(experiment=key, unit=u) for u in units])
        rates += gain * np.array([choice.arm == "b" for choice in choices])
        held |= [choice.why == "holdout" for choice in choices]
    buyers = np.array(units)[random.random(len(units)) < rates].tolist()
    api.batch("reward", [{"event": "purchase", "unit": unit} for unit in buyers])
    api.analyse(after=62)
    return rates[~held] - BASE


def one_run(seed):
    random = np.random.default_rng(seed)
    salts = patch.object(registration, "new_salt", lambda: random.bytes(8).hex())
    with tempfile.TemporaryDirectory() as folder, salts:
        settings = Settings(database_url=migrated(f"sqlite:///{folder}/db"), admin_key=ADMIN_KEY)
        with closing(Service(settings, clock=FakeClock())) as service:
            api = LocalApi(service)
            policy = {"type": "fixed", "weights": {"held": 1, "rest": 4}}
            api.create("q1", ["held", "rest"], policy=policy, reward=REWARD)
            for key in GAINS:
                api.create(key, holdout="q1", reward=REWARD, stop=NO_PLANNED_END)
            served, testing = [], {"from": api.seconds}
            for wave in range(WAVES):
                served += [visit(api, range(wave * VISITORS, (wave + 1) * VISITORS), random).mean()]
                if "to" not in testing and all(api.status(key)["winner"] for key in GAINS):
                    testing["to"] = api.seconds
            assert [api.status(key)["winner"] for key in GAINS] == ["b"] * len(GAINS)
            reports = api.status("q1"), api.reanalyse("q1", exclude=[testing])["report"]
    return np.mean(served), [report["arms"][1]["versus_control"] for report in reports]


def main():
    options = flags(__doc__, runs=40).parse_args()
    served, found = zip(*repeat(options, one_run), strict=True)
    whole, shipped = zip(*found, strict=True)
    summed = [sum(GAINS.values())] * len(served)
    head("The holdout's report", "Against", "Truth", "Estimate", "Half-width", "Covered")
    for name, against, truths, comparisons in (
        ("All of it", "The mean gain that was served", served, whole),
        ("All of it", "The three winners' sum", summed, whole),
        ("Without the time of testing", "The three winners' sum", summed, shipped),
    ):
        ends = np.array([one["interval"] for one in comparisons])
        row(
            name,
            against,
            f"{np.mean(truths):.4f}",
            mean([one["difference"] for one in comparisons]),
            f"{np.diff(ends).mean() / 2:.4f}",
            share((ends[:, 0] <= truths) & (truths <= ends[:, 1])),
        )


if __name__ == "__main__":
    main()
