"""The rules that end an experiment under any policy, or delay its end."""

from msgspec import structs

from fanmill.domain.checks import check_all, wrong
from fanmill.domain.values import Count, Input, Positive


class StopRules(Input, frozen=True, kw_only=True):
    """Each rule is off unless set."""

    tolerance: Positive | None = None
    """End on the leader once it is provably within this of the best arm, in the reward's units."""
    relative_tolerance: Positive | None = None
    """A tolerance as a share of the rival's mean, at most 1. With both set, the larger applies."""
    min_seconds: Positive | None = None
    """Until the counted decisions span this long, only a guardrail or a budget ends anything."""
    max_seconds: Positive | None = None
    """After this long, end on the leader, or on the control if none leads, with no guarantee."""
    max_decisions: Count | None = None
    """End in the same way as `max_seconds` once this many decisions have been counted."""
    sign_off: bool | None = False
    """Propose the winner, and wait for a person to conclude. Null means false."""

    def __post_init__(self) -> None:
        check_all(self._check_length, self._check_share)
        structs.force_setattr(self, "sign_off", bool(self.sign_off))

    def _check_length(self) -> None:
        if self.min_seconds and self.max_seconds and self.min_seconds > self.max_seconds:
            words = "expected at most the longest run (`max_seconds`), {}."
            raise wrong("min_seconds", words, self.max_seconds)

    def _check_share(self) -> None:
        if self.relative_tolerance and self.relative_tolerance > 1:
            words = "expected at most {} (it is a share, so write 0.05 for 5%)."
            raise wrong("relative_tolerance", words, 1)
