"""What the admin API answers. Arms are named by key, and what is not known is null."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Struct

from fanmill.domain.allocation import ArmState, Basis, State
from fanmill.domain.declarations import FixedBecause
from fanmill.domain.findings import (
    Comparison,
    Confidence,
    EarlyComparison,
    GuardrailState,
    Progress,
)
from fanmill.domain.metrics import Goal
from fanmill.domain.values import Interval
from fanmill.engine.experiment import Definition
from fanmill.storage.state.audit import Event

WarningCode = Literal[
    "late_rewards",
    "clipped_rewards",
    "no_rewards",
    "unmatched_rewards",
    "sample_ratio_mismatch",
    "sigma_too_small",
    "analyser_behind",
    "guardrail_at_risk",
    "placeholder_unit",
    "rewards_set_aside",
    "clock_jumped",
]


class Answer(Struct, frozen=True, kw_only=True):
    """The base of the structs here."""


_BY_THE_SERVICE = FixedBecause("the service sets it", "Leave it out.")
_BY_A_STEP = "it changes only by a step in the experiment's life"


class ExperimentView(Definition, frozen=True, kw_only=True):
    """An experiment's definition with its defaults filled in, and how far it has come."""

    draft: Annotated[bool, FixedBecause(_BY_A_STEP, "Start a draft with POST …/start.")]
    """A draft enrols nobody until it is started, and all of it may change until then."""
    run: Annotated[int, FixedBecause(_BY_A_STEP, "Use POST …/restart.")]
    """1, and one more for each restart."""
    state: Annotated[
        State, FixedBecause(_BY_A_STEP, "Use POST …/pause, /resume, /conclude or /archive.")
    ]
    winner: Annotated[str | None, FixedBecause(_BY_A_STEP, "Use POST …/conclude.")]
    """The arm that the experiment ended on."""
    created_at: Annotated[datetime, _BY_THE_SERVICE]
    started_at: Annotated[datetime | None, _BY_THE_SERVICE]
    """When enrolment began or will begin. It is null for a draft."""


class UnreadableView(Answer, frozen=True, kw_only=True):
    """An experiment that this release cannot read, and why."""

    key: str
    detail: str


class ExperimentList(Answer, frozen=True, kw_only=True):
    experiments: list[ExperimentView]
    unreadable: list[UnreadableView] = []
    next_cursor: str | None


class EventList(Answer, frozen=True, kw_only=True):
    events: list[Event]
    next_cursor: str | None


class EliminationReport(Answer, frozen=True, kw_only=True):
    """The evidence as it stood then. `comparison` is this arm less `by`.

    `metric` names the guardrail, where one caused it.
    """

    at: datetime
    by: str
    decisions: int
    metric: str | None
    p_value: float
    comparison: Comparison


class ConclusionReport(Answer, frozen=True, kw_only=True):
    basis: Basis
    at: datetime
    decisions: int
    note: str | None = None
    signed_off: bool = False


class ProposalReport(Answer, frozen=True, kw_only=True):
    """What the experiment would have concluded, without `stop.sign_off`."""

    winner: str
    basis: Basis
    at: datetime
    decisions: int


class HoldReport(Answer, frozen=True, kw_only=True):
    """The provisional evidence has this arm behind `by`, on the guardrail `metric` if any."""

    at: datetime
    by: str
    metric: str | None


class SettledArm(Answer, frozen=True, kw_only=True):
    """What the folded batches show of one arm. `total` sums the `settled` outcomes.

    Under `per_event` it is null, and the `mean` is of the events.
    """

    key: str
    settled: int
    total: float | None = None
    mean: float | None
    interval: Interval | None
    versus_control: Comparison | None


class ShownArm(SettledArm, frozen=True, kw_only=True):
    """With `too_few_settled`, its settled figures, and comparisons with them, are not to quote."""

    too_few_settled: bool = False


class EarlyFigures(Answer, frozen=True, kw_only=True):
    """All of an arm's decisions, as if every open window ended now. They prove nothing.

    `versus_control` is null once the arm or the control has been eliminated or removed.
    """

    outcomes: int
    total: float
    mean: float
    versus_control: EarlyComparison | None


class MeasuredArm(ShownArm, frozen=True, kw_only=True):
    """With the live figures. `observed_mean` is as if every open window ended now.

    `early` is null where all of its decisions have settled.
    """

    decisions: int
    rewards: int
    observed_mean: float | None
    early: EarlyFigures | None = None


class Effect(Answer, frozen=True, kw_only=True):
    """The size of a win over the control, shrunk for having been measured as the test ended."""

    arm: str
    difference: float
    lift: float | None


class MarginReport(Answer, frozen=True, kw_only=True):
    """`arm` less the runner-up, `over`."""

    arm: str
    over: str
    difference: float
    interval: Interval


class MilestoneReport(Answer, frozen=True, kw_only=True):
    at: datetime
    decisions: int


class ArmReport(MeasuredArm, frozen=True, kw_only=True):
    """`cleared` says whether it is within every guardrail's margin; null without guardrails.

    `share` is what it gets of new units now, which a pause or an archive sets apart from its
    `probability`. `span` says what `versus_control` covers, where that is not the whole run.
    """

    state: ArmState
    probability: float
    share: float | None = None
    span: str | None = None
    p_value_best: float | None
    cleared: bool | None
    elimination: EliminationReport | None
    held_back: HoldReport | None = None


class MetricArm(MeasuredArm, frozen=True, kw_only=True):
    guardrail: GuardrailState | None


class MetricReport(Answer, frozen=True, kw_only=True):
    """A further metric. `margin` is null unless it is a guardrail."""

    key: str
    event: str
    goal: Goal
    margin: float | None
    approximate: bool = False
    variance_reduction: float | None = None
    arms: list[MetricArm]


class Pending(Answer, frozen=True, kw_only=True):
    """The decisions that are still to be folded, and when the oldest one's wait ends."""

    decisions: int
    next_settles_at: datetime | None


class ForecastReport(Answer, frozen=True, kw_only=True):
    """A rough range of further decisions, and of seconds at the present traffic.

    Where the arms look `tied`, `tolerance` is one that would end the experiment.
    """

    outlook: Literal["too_early", "separating", "tied"]
    message: str
    decisions: tuple[int, int] | None
    seconds: tuple[int, int] | None
    tolerance: float | None


class Alert(Answer, frozen=True, kw_only=True):
    """A warning. `metric` names the further metric that it is about, if any."""

    code: WarningCode
    message: str
    metric: str | None = None


class SegmentRow(Answer, frozen=True, kw_only=True):
    """The folded decisions with one value of an attribute."""

    value: str
    decisions: int
    arms: list[ShownArm]


class SegmentReport(Answer, frozen=True, kw_only=True):
    """Exploratory: among many slices some differ by chance, and none of them steers traffic.

    `other` holds all but the commonest values, and the units that had none.
    """

    attribute: str
    exploratory: bool = True
    values: list[SegmentRow]
    other: SegmentRow | None


class Report(Answer, frozen=True, kw_only=True):
    """`estimated_gain` is the reward won (saved, under `minimize`) over an even split so far.

    It is null while it would rest on an arm with too few settled outcomes.
    `early_leader` leads as if every open window ended now. It is null when none is open.
    `ahead` is the `leader` where it is fair to name one: not in an exact tie, on too few
    outcomes, or with no rival left. The guarantee is `approximate` for a numeric reward, and
    `variance_reduction` is the share of its variance that covariates have removed.
    """

    experiment: str
    state: State
    epoch: int
    decisions: int
    summary: str
    leader: str | None
    early_leader: str | None = None
    ahead: str | None = None
    winner: str | None
    conclusion: ConclusionReport | None
    proposal: ProposalReport | None = None
    eliminated: list[str]
    confidence: Confidence
    target_reached: MilestoneReport | None = None
    margin: MarginReport | None = None
    shrunk_effect: Effect | None = None
    pending: Pending
    progress: Progress
    forecast: ForecastReport | None
    estimated_gain: float | None
    approximate: bool = False
    variance_reduction: float | None = None
    arms: list[ArmReport]
    metrics: list[MetricReport]
    segment: SegmentReport | None
    warnings: list[Alert]


class HistoryArm(SettledArm, frozen=True, kw_only=True):
    """`decisions` counts the folded ones."""

    state: ArmState
    probability: float
    decisions: int


class HistoryPoint(Answer, frozen=True, kw_only=True):
    """The experiment after this many folded `decisions`. An arm is listed once it has joined."""

    at: datetime
    decisions: int
    epoch: int
    arms: list[HistoryArm]


class History(Answer, frozen=True, kw_only=True):
    history: list[HistoryPoint]
    next_cursor: None = None
