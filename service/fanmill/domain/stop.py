"""The rules that end an experiment under any policy, or delay its end."""

from math import inf
from typing import Annotated

from msgspec import Meta, structs

from fanmill.domain.arms import ArmKey
from fanmill.domain.checks import check_all, check_distinct, wrong
from fanmill.domain.declarations import Sticky
from fanmill.domain.segments import BySegment, label
from fanmill.domain.values import Count, Input, Millis, Positive

LONGEST_DURATION_SECONDS = 3650 * 86400
Duration = Annotated[float, Meta(ge=1, le=LONGEST_DURATION_SECONDS)]


class StopRules(Input, frozen=True, kw_only=True):
    """The defaults of the first three rules depend on the experiment. The rest are off."""

    duration_seconds: Annotated[Duration | None, Sticky()] = None
    """How long the test collects decisions. It ends when their outcomes have settled, or sooner. It
    is 28 days under the default policy, with no budget and a reward window of a minute or more.
    Null asks for no end."""
    whole_weeks: Annotated[bool | None, Sticky()] = False
    """Whether a variant ships, or a test ends with no winner, only at the end of a full week. It is
    on wherever the duration has a default, unless that is set to under a week."""
    default_arm: Annotated[ArmKey | None, Sticky()] = None
    """The arm that the test ends on unless another is shown to be better. It is the control under
    `successive_elimination` and `fixed`. Null means the leader."""
    tolerance: Positive | None = None
    """A gap too small to matter, in the reward's units. The test ends once the default arm, or a
    leader that beats it, is shown to be within this of every rival."""
    relative_tolerance: Positive | None = None
    """A tolerance as a share of the rival's mean, at most 1. With both set, the larger applies."""
    min_seconds: Positive | None = None
    """Until the counted decisions span this long, only a guardrail or a budget ends anything."""
    max_seconds: Positive | None = None
    """End this long after the start, pauses included, without waiting for open windows."""
    max_decisions: Count | None = None
    """End once this many decisions have been counted."""
    sign_off: bool | None = False
    """Propose the winner, and wait for a person to conclude. Null means false."""
    by_segment: BySegment | None = None
    """One attribute and up to 20 of its values, such as `{"device": ["phone", "desktop"]}`. The
    test runs for its whole duration, and a value that shows another arm to beat the winner gets
    that arm. It cannot change once the test has started."""

    def __post_init__(self) -> None:
        check_all(self._check_length, self._check_share, self._check_by_segment)
        structs.force_setattr(self, "sign_off", bool(self.sign_off))
        structs.force_setattr(self, "whole_weeks", bool(self.whole_weeks))

    @property
    def duration_millis(self) -> Millis | None:
        return None if self.duration_seconds is None else round(self.duration_seconds * 1000)

    @property
    def has_clock(self) -> bool:
        return bool(self.duration_seconds or self.whole_weeks)

    @property
    def segment(self) -> str | None:
        """The attribute of `by_segment`."""
        return next(iter(self.by_segment or ()), None)

    @property
    def listed_values(self) -> list[str]:
        lists = (self.by_segment or {}).values()
        return [label(value) or "" for values in lists for value in values]

    def is_longer_than(self, other: "StopRules") -> bool:
        return (self.duration_seconds or inf) > (other.duration_seconds or inf)

    def _check_length(self) -> None:
        if self.min_seconds and self.max_seconds and self.min_seconds > self.max_seconds:
            words = "expected at most the longest run (`max_seconds`), {}."
            raise wrong("min_seconds", words, self.max_seconds)
        if self.min_seconds and self.duration_seconds and self.min_seconds > self.duration_seconds:
            words = "expected at most the duration (`duration_seconds`), {}."
            raise wrong("min_seconds", words, self.duration_seconds)

    def _check_by_segment(self) -> None:
        if not self.by_segment:
            return
        for rule in ("tolerance", "relative_tolerance", "max_seconds", "max_decisions"):
            if getattr(self, rule):
                words = "leave this out: a winner by segment takes the whole duration."
                raise wrong(rule, words)
        for name, values in self.by_segment.items():
            path = f"by_segment.{name}".replace("{", "{{").replace("}", "}}") + "[{}]"
            check_distinct(values, label, path, "the value {} is listed twice.")

    def _check_share(self) -> None:
        if self.relative_tolerance and self.relative_tolerance > 1:
            words = "expected at most {} (it is a share, so write 0.05 for 5%)."
            raise wrong("relative_tolerance", words, 1)
