"""The stop rules that a test gets without asking."""

from collections.abc import Collection
from math import ceil

from msgspec.structs import replace

from fanmill.domain.stop import LONGEST_DURATION_SECONDS, StopRules
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, Fixed, SuccessiveElimination

WEEK_SECONDS = 7 * 86400
DEFAULT_DURATION_SECONDS = 4.0 * WEEK_SECONDS
# A test with a shorter reward window is taken for a trial, which should end as soon as it can.
SHORTEST_REAL_WINDOW = 60


def with_defaults(
    stop: StopRules,
    written: Collection[str],
    *,
    policy: AnyPolicy,
    window_seconds: float,
    control: str,
) -> StopRules:
    """Fill in the rules whose names are not among those `written`."""
    has_budget = stop.max_seconds or stop.max_decisions
    is_planned = (
        policy == DEFAULT_POLICY and not has_budget and window_seconds >= SHORTEST_REAL_WINDOW
    )
    if is_planned and "duration_seconds" not in written:
        stop = replace(stop, duration_seconds=covering(DEFAULT_DURATION_SECONDS, stop.min_seconds))
    if is_planned and "whole_weeks" not in written:
        stop = replace(stop, whole_weeks=(stop.duration_seconds or WEEK_SECONDS) >= WEEK_SECONDS)
    if isinstance(policy, SuccessiveElimination | Fixed) and "default_arm" not in written:
        stop = replace(stop, default_arm=control)
    return stop


def covering(duration: float, min_seconds: float | None) -> float | None:
    """A default duration gives way to a longer shortest run, and grows to the next full week."""
    if min_seconds is None or min_seconds <= duration:
        return duration
    longer = float(ceil(min_seconds / WEEK_SECONDS) * WEEK_SECONDS)
    return longer if longer <= LONGEST_DURATION_SECONDS else None
