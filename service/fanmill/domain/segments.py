"""An attribute's values, as segments and a conclusion's exceptions know them."""

from typing import Annotated

import msgspec
from msgspec import Meta

from fanmill.domain.arms import ArmKey
from fanmill.domain.values import NO_NUL_PATTERN, Identifier, Number

LONGEST_NAME = 100
MAX_SEGMENTS = 3
MAX_LISTED_VALUES = 20
# Under `by_segment`, every pair of arms has evidence of its own for each value.
MAX_ARMS_BY_SEGMENT = 20

Segment = Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME, pattern=NO_NUL_PATTERN)]
Values = Annotated[
    tuple[Identifier | bool | Number, ...], Meta(min_length=1, max_length=MAX_LISTED_VALUES)
]
BySegment = Annotated[dict[Segment, Values], Meta(min_length=1, max_length=1)]
Exceptions = Annotated[dict[Identifier, ArmKey], Meta(max_length=MAX_LISTED_VALUES)]


def label(value: object) -> str | None:
    """An attribute as text, so that 1, 1.0 and "1" are one value.

    A decision belongs to one value of a segment, so a list stands for the set of its items.
    """
    if isinstance(value, list):
        items = {text for text in map(label, value) if text is not None}
        return ", ".join(sorted(items)) if items else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
