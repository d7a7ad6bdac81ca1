"""The rules that end an experiment under any policy, or delay its end."""

from msgspec import structs

from fanmill.domain.errors import Invalid
from fanmill.domain.values import Count, Input, Positive


class StopRules(Input, frozen=True, kw_only=True):
    """Each rule is off unless set. Counts are of folded decisions."""

    tolerance: Positive | None = None
    relative_tolerance: Positive | None = None
    min_seconds: Positive | None = None
    max_seconds: Positive | None = None
    max_decisions: Count | None = None
    sign_off: bool | None = False
    """Whether a person must accept the winner. Null means false."""

    def __post_init__(self) -> None:
        structs.force_setattr(self, "sign_off", bool(self.sign_off))
        if self.min_seconds and self.max_seconds and self.min_seconds > self.max_seconds:
            raise Invalid("`min_seconds` must not be above `max_seconds`")
        if self.relative_tolerance and self.relative_tolerance > 1:
            raise Invalid("`relative_tolerance` is a share of at most 1: write 0.05 for 5%")
