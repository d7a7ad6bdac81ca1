"""How often a guardrail stops a harmless arm or passes a harmful one, and how soon it notices."""

import numpy as np
from harness import flags, head, rate, repeat, row, share

from fanmill.domain.batches import LARGEST_GUARDRAIL_BATCH
from fanmill.domain.metrics import ExtraMetric, Guardrail, Metric
from fanmill.engine.design import Design
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution
from fanmill.policies import ExploreThenCommit, Fixed, SuccessiveElimination, Thompson

HORIZON = 300_000
CONVERSIONS = (0.05, 0.065)
ERRORS = 0.02
# The watch's table has these errors in both arms at first, and this margin.
RARE, MARGIN = 0.005, 0.005
ELIMINATION = SuccessiveElimination()
# The rival's error rate, the margin, and the policy.
CASES = {
    "Harmless": (0.02, 0.005, ELIMINATION),
    "Harmless, with a margin of 0.0001": (0.02, 0.0001, ELIMINATION),
    "Errors just past the margin, 2.51%": (0.0251, 0.005, ELIMINATION),
    "Errors doubled": (0.04, 0.005, ELIMINATION),
    "Errors doubled, Thompson": (0.04, 0.005, Thompson()),
    "Errors doubled, ETC after 200 each": (0.04, 0.005, ExploreThenCommit(pulls_per_arm=200)),
}


def one_run(errors, margin, policy, seed):
    random = np.random.default_rng(seed)
    guardrail = ExtraMetric(key="errors", goal="minimize", guardrail=Guardrail(margin=margin))
    design = Design(policy=policy, reward=Metric(), metrics=(guardrail,))
    sources = [
        Distribution(design.reward, CONVERSIONS, random),
        Distribution(guardrail, (ERRORS, errors), random),
    ]
    run = Run(design, ["control", "rival"], sources, random)
    run.advance(HORIZON)
    allocation = run.analysis.allocation
    elimination = allocation.arms[1].elimination
    return bool(elimination and elimination.metric), allocation.winner == 1, run.decisions


def watched(healthy, errors, seed):
    """The further decisions until a cleared arm that jumps to this error rate is stopped.

    None if it is stopped before the jump, or not within `HORIZON` of it.
    """
    random = np.random.default_rng(seed)
    guardrail = ExtraMetric(key="errors", goal="minimize", guardrail=Guardrail(margin=MARGIN))
    design = Design(policy=Fixed(), reward=Metric(), metrics=(guardrail,))
    # The jump falls anywhere within a batch.
    jump = healthy + int(random.integers(LARGEST_GUARDRAIL_BATCH))
    sources = [
        Distribution(design.reward, CONVERSIONS, random),
        Distribution(guardrail, lambda at: np.array((RARE, errors if at > jump else RARE)), random),
    ]
    run = Run(design, ["control", "rival"], sources, random)
    run.advance(jump)
    if run.over:
        return None
    run.advance(jump + HORIZON)
    return run.decisions - jump if run.over else None


def is_stopped(healthy, errors, seed):
    return watched(healthy, errors, seed) is not None


def main():
    options = flags(__doc__, runs=120).parse_args()
    head("Errors jump from 0.5% to", "After", "Further decisions: median; most", "Stopped before")
    for errors in (0.4, 0.03):
        for healthy, runs in ((3000, options.runs), (10**6, options.runs // 6)):
            found = repeat(options, watched, healthy, errors, runs=runs)
            further = [one for one in found if one is not None]
            speed = f"{np.median(further):,.0f}; {max(further):,}"
            row(f"{errors:.0%}", f"{healthy:,}", speed, f"{found.count(None)} of {runs}")
    head("In 300,000 decisions under a fixed split", "Stopped")
    for name, errors in (
        ("A harmless arm", RARE),
        ("A cleared arm that then sits at the margin", RARE + MARGIN),
    ):
        healthy = 0 if errors == RARE else 30_000
        row(name, rate(repeat(options, is_stopped, healthy, errors)))
    head("The rival", "Stopped by the guardrail", "Wins", "Median decisions")
    for name, case in CASES.items():
        stopped, won, decisions = zip(*repeat(options, one_run, *case), strict=True)
        row(name, share(stopped), share(won), f"{np.median(decisions):,.0f}")


if __name__ == "__main__":
    main()
