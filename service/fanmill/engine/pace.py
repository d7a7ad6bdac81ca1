"""How fast decisions come, and whether rewards still do."""

from msgspec import Struct

from fanmill.domain.values import Millis

# The folded decisions grow by this factor from one mark to the next.
MARK_GROWTH = 1.2


class Pace(Struct, forbid_unknown_fields=True):
    # Pairs of a time and the decisions made before it. The first has at most half of those folded.
    marks: list[tuple[Millis, int]] = []
    # The decisions that had been folded when an outcome last differed from the default.
    last_heard: int | None = None

    def note(self, at: Millis, *, folded: int) -> None:
        """A batch begins at this time, after `folded` decisions."""
        marks = self.marks
        if not marks or folded > MARK_GROWTH * marks[-1][1]:
            marks.append((at, folded))
        while len(marks) > 1 and marks[1][1] <= folded / 2:
            del marks[0]
