"""How a release in guarded steps ends, and how many users a faulty one reaches."""

from bisect import bisect_right
from math import ceil

import numpy as np
from harness import flags, head, rate, repeat, row

from fanmill.app.management.specs import resolve
from fanmill.domain.values import DAY_MILLIS
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution, arms_of, rows_of

USERS_A_DAY = 50_000
CONVERSIONS, ERRORS, BROKEN = 0.05, 0.005, 0.05
# Each user makes this many requests. Their times are lognormal, with a p95 of 370 ms.
REQUESTS, MEDIAN_MILLIS, SKEW, SLOW_MILLIS = 5, 160, 0.51, 1500
# An outcome is known this long after its decision.
DELAY_MILLIS = 600_000
RELEASE = {
    "key": "release",
    "arms": ["old", "new"],
    "stop": {"duration_seconds": 3 * 86400, "default_arm": "new"},
    "metrics": [
        {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.005}},
        {
            "event": "latency",
            "type": "share",
            "over": 500,
            "goal": "minimize",
            "guardrail": {"margin": 0.02},
        },
    ],
}
RAMP = {"steps": [0.02, 0.2, 1], "step_seconds": 86400}
FAULTS = {
    "errors": "Errors are 5%, not 0.5%",
    "load": "The same, but only at the last step's load",
    "slow": "A tenth of the requests take 1,500 ms",
}


class RisingTraffic:
    """Stands in for the lab's `Traffic`, with a pace that the ramp changes."""

    def __init__(self, share):
        self._since, self._before, self._paces = [0], [0], [share * USERS_A_DAY / DAY_MILLIS]

    @property
    def pace(self):
        return self._paces[-1]

    def rise(self, share, *, after):
        self._since.append(self.time_of(after))
        self._before.append(after)
        self._paces.append(share * USERS_A_DAY / DAY_MILLIS)

    def time_of(self, decision):
        step = bisect_right(self._before, decision) - 1
        return self._since[step] + int((decision - self._before[step]) / self._paces[step])

    def made_before(self, at):
        return ceil(self._before[-1] + (at - self._since[-1]) * self.pace) + 1


class Latencies:
    def __init__(self, metric, random, *, is_slow):
        self._over, self._random, self._is_slow = metric.over, random, is_slow

    def draw(self, pulls, *, position):
        arms = arms_of(pulls)
        times = MEDIAN_MILLIS * self._random.lognormal(0, SKEW, (len(arms), REQUESTS))
        if self._is_slow:
            times[(self._random.random(times.shape) < 0.1) & (arms == 1)[:, None]] = SLOW_MILLIS
        slow = (times > self._over).sum(axis=1).astype(float)
        return rows_of(arms, slow, rewards=np.full(len(arms), REQUESTS))


class Release(Run):
    def __init__(self, fault, ramp, random):
        design = resolve(RELEASE | {"ramp": ramp})
        self.share = ramp["steps"][0] if ramp else 1
        # The new arm's decisions from before its fault began.
        self.unharmed = 0
        self._fault = fault
        sources = [
            Distribution(design.reward, (CONVERSIONS, CONVERSIONS), random),
            Distribution(design.metrics[0], self._errors, random),
            Latencies(design.metrics[1], random, is_slow=fault == "slow"),
        ]
        super().__init__(
            design, RELEASE["arms"], sources, random, traffic=RisingTraffic(self.share)
        )

    def _errors(self, position):
        is_broken = self._fault == "errors" or (self._fault == "load" and self.share == 1)
        return np.array((ERRORS, BROKEN if is_broken else ERRORS))

    def finish(self):
        analysis = self.analysis
        while not (self.over or analysis.allocation.proposal) and self.now < 30 * DAY_MILLIS:
            self._delay = round(DELAY_MILLIS * self.traffic.pace)
            self.step(self.decisions + 10**6)
            analysis.climb(made=self.pulls.tolist(), until=self.now, now=self.now)
            if analysis.step and analysis.step.traffic != self.share and not self.over:
                self.share = analysis.step.traffic
                self.traffic.rise(self.share, after=self.decisions)
                self.unharmed = self.pulls[1] if self._fault == "load" else 0


def one_run(fault, ramp, seed):
    release = Release(fault, ramp, np.random.default_rng(seed))
    release.finish()
    allocation = release.analysis.allocation
    ending = "waits" if allocation.winner is None else ("stopped", "shipped")[allocation.winner]
    return ending, int(release.pulls[1] - release.unharmed), release.now / DAY_MILLIS


def main():
    options = flags(__doc__, runs=400).parse_args()
    head("The new arm", "Shipped", "Stopped", "Users harmed: median; most", "In an even split")
    for fault, name in FAULTS.items():
        endings, harmed, _ = zip(*repeat(options, one_run, fault, RAMP), strict=True)
        _, at_once, _ = zip(*repeat(options, one_run, fault, None), strict=True)
        shares = (rate(one == wanted for one in endings) for wanted in ("shipped", "stopped"))
        row(name, *shares, *(f"{np.median(one):,.0f}; {max(one):,}" for one in (harmed, at_once)))
    head("The new arm", "Shipped", "Waits for a person", "Stopped", "Median days")
    endings, _, days = zip(*repeat(options, one_run, None, RAMP), strict=True)
    shares = (rate(one == wanted for one in endings) for wanted in ("shipped", "waits", "stopped"))
    row("Is harmless", *shares, f"{np.median(days):.1f}")


if __name__ == "__main__":
    main()
