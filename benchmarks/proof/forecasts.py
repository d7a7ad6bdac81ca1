"""Do the status report's forecast and `fanmill plan` tell the truth about how long it takes?"""

import numpy as np
from harness import ENDLESS, INSTANCES, flags, head, repeat, row, share
from msgspec.structs import replace

from fanmill.domain.stop import StopRules
from fanmill.lab.numeric import NumericShape
from fanmill.lab.plan import plan
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.policies import DEFAULT_POLICY, EpsilonGreedy, Fixed, SuccessiveElimination, Thompson

TIE = Scenario(means=(0.05, 0.05), stop=StopRules(tolerance=0.01))
FORECASTS = {
    **{name: (INSTANCES[name], DEFAULT_POLICY) for name in "ABCDG"},
    "A tie at 5%, tolerance 0.01": (TIE, DEFAULT_POLICY),
    "C, `fixed`": (INSTANCES["C"], Fixed()),
    "C, ε-greedy": (INSTANCES["C"], EpsilonGreedy()),
    "C, Thompson": (INSTANCES["C"], Thompson()),
    "Revenue, 20% more buyers": (Scenario(means=(2.7, 3.24), buyers=0.03), DEFAULT_POLICY),
    "C, `phased`": (INSTANCES["C"], SuccessiveElimination(rule="phased")),
}
PLANS = [
    PlanRequest(baseline=0.05, lift=0.1, arms=3),
    PlanRequest(baseline=0.3, lift=0.2, arms=8),
    PlanRequest(baseline=10, lift=0.05, arms=2, sigma=5),
    PlanRequest(baseline=2.7, lift=0.2, buyers=0.03, variance_reduction=0.4),
]


def forecast_run(scenario, policy, seed):
    """For each range that was forecast: −1 if the end came sooner, 1 if later, and its width."""
    run = start(scenario, policy, ENDLESS, seed)
    ranges, due = [], 200
    while not (run.over or (not policy.eliminates and run.analysis.confident)):
        run.step(ENDLESS)
        if run.decisions >= due:
            due = run.decisions * 1.25
            forecast = run.analysis.findings().forecast
            if forecast and forecast.decisions:
                ranges.append((run.decisions, *forecast.decisions))
    return [
        ((run.decisions - at > high) - (run.decisions - at < low), high / low)
        for at, low, high in ranges
    ]


def length(scenario, seed):
    run = start(scenario, DEFAULT_POLICY, ENDLESS, seed)
    run.advance(ENDLESS)
    return run.decisions


def main():
    options = flags(__doc__, runs=50).parse_args()
    head("Instance", "Forecasts", "Ended sooner", "Within", "Later", "Median high/low")
    for name, case in FORECASTS.items():
        sides, widths = np.array(
            [one for run in repeat(options, forecast_run, *case) for one in run]
        ).T
        shares = (share(sides == side) for side in (-1, 0, 1))
        row(name, f"{len(sides):,}", *shares, f"{np.median(widths):.0f}")

    head("Plan", "Case", "Planned median, p90", "Simulated")
    for request in PLANS:
        planned = plan(request)
        tied = (request.baseline,) * request.arms
        shape = {
            name: getattr(request, name) for name in ("sigma", *NumericShape.__struct_fields__)
        }
        lifted = Scenario(means=(*tied[1:], request.baseline * (1 + request.lift)), **shape)
        tolerant = replace(lifted, stop=StopRules(tolerance=planned.tolerance.absolute))
        for case, scenario, duration in (
            ("lift", lifted, planned.duration),
            ("lift, tolerance", tolerant, planned.tolerance.with_lift),
            ("tie, tolerance", replace(tolerant, means=tied), planned.tolerance.if_tied),
        ):
            median, p90 = np.quantile(repeat(options, length, scenario), (0.5, 0.9))
            row(
                f"{request.baseline:g} + {request.lift:.0%}, {request.arms} arms",
                case,
                f"{duration.median.decisions:,}, {duration.p90.decisions:,}",
                f"{median:,.0f}, {p90:,.0f}",
            )


if __name__ == "__main__":
    main()
