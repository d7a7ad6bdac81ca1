"""The stop rules that a simulated or replayed run gets, and how the run ends."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct

from fanmill.domain.metrics import DEFAULT_WINDOW_SECONDS
from fanmill.domain.stop import StopRules
from fanmill.domain.values import DAY_MILLIS
from fanmill.domain.verdict import Result
from fanmill.engine.result import result_of
from fanmill.engine.stop_defaults import with_defaults
from fanmill.lab.run import Run
from fanmill.policies import AnyPolicy


class Ended(Struct, frozen=True, kw_only=True):
    result: Result
    arm: int
    decisions: int
    days: float

    @property
    def winner(self) -> int | None:
        """A test that keeps its default arm for want of a better one claims no winner."""
        return None if self.result in ("flat", "too_little_data") else self.arm


def as_new(
    stop: StopRules,
    written: Collection[str],
    *,
    policy: AnyPolicy,
    control: str,
    has_calendar: bool,
    window_seconds: float | None = None,
) -> StopRules:
    """The rules that a new experiment would get. With no calendar, those of a trial."""
    window = (window_seconds or DEFAULT_WINDOW_SECONDS) if has_calendar else 0
    return with_defaults(stop, written, policy=policy, window_seconds=window, control=control)


def step(run: Run, until: int) -> None:
    run.step(until)
    if run.analysis.allocation.proposal:
        accept(run)


def accept(run: Run) -> None:
    """Serve the arm that the run has ended on, even if the service would wait for a person."""
    if proposal := run.analysis.allocation.proposal:
        run.analysis.conclude(proposal.winner, now=run.now)
    run.analysis.publish(decisions=run.decisions)


def ending_of(run: Run) -> Ended | None:
    analysis = run.analysis
    if (arm := analysis.allocation.winner) is None:
        return None
    findings = analysis.findings(forecast=False)
    result = result_of(analysis.allocation, findings, analysis.design.reward)
    return Ended(result=result, arm=arm, decisions=run.decisions, days=run.now / DAY_MILLIS)


def result_shares(endings: Sequence[Ended], *, runs: int) -> dict[Result, float]:
    counts = Counter(one.result for one in endings)
    return {result: count / runs for result, count in counts.most_common()}
