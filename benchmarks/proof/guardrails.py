"""How often a guardrail stops a harmless arm, or lets one win that is harmful beyond its margin."""

import numpy as np
from harness import flags, head, repeat, row, share

from fanmill.domain.metrics import ExtraMetric, Guardrail, Metric
from fanmill.engine.design import Design
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution
from fanmill.policies import ExploreThenCommit, SuccessiveElimination, Thompson

HORIZON = 300_000
CONVERSIONS = (0.05, 0.065)
ERRORS = 0.02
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


def main():
    options = flags(__doc__, runs=120).parse_args()
    head("The rival", "Stopped by the guardrail", "Wins", "Median decisions")
    for name, case in CASES.items():
        stopped, won, decisions = zip(*repeat(options, one_run, *case), strict=True)
        row(name, share(stopped), share(won), f"{np.median(decisions):,.0f}")


if __name__ == "__main__":
    main()
