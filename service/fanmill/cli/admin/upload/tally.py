"""Counting what became of an upload's rows, and advising what to do about it."""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct

from fanmill.cli.admin.upload.money import GIVE_RATES
from fanmill.cli.admin.upload.repeats import SWITCH_WARNING
from fanmill.cli.admin.upload.sender import Answer, Result
from fanmill.files.sheet import BadRow

# An event may reach several metrics. Its row counts under the first of these that any of them gave.
MEANINGS = {
    "conflict": "not counted: its key was sent before with another value",
    "unknown_currency": "the amount is left out: its currency has no rate",
    "recorded": "counted",
    "queued": "held by the service until its database is back",
    "duplicate": "sent before, or the unit has its reward already",
    "late": "outside the window, or sent after the grace",
    "closed": "the arm is out, or the experiment has ended",
    "ignored": "before the unit's decision, or with no value that the metric can use",
    "not_enrolled": "the unit has no decision, or nothing listens for the event",
    "readable": "would be sent",
    "skipped": "left out by --where, --blank or --repeated-keys, or a repeated header",
    "bad": "unreadable, or refused by the service",
}
# These rows need a person, so they are listed with their lines.
FAULTS = ("bad", "conflict", "unknown_currency")
_rank = list(MEANINGS).index


class Listed(Struct, frozen=True, order=True):
    line: int
    reason: str


class Advice(Struct, frozen=True):
    code: str
    message: str


class Summary(Struct, frozen=True, kw_only=True):
    rows: int
    statuses: dict[str, int]
    bad_rows: list[Listed]
    warnings: list[Advice]


class Tally:
    """Counts of rows by status, with the reasons of the first `listed` bad rows."""

    def __init__(self, *, listed: int, advance: Callable[[int], None]) -> None:
        self.statuses: Counter[str] = Counter()
        self._listed = listed
        self._advance = advance
        self._bad_rows: list[Listed] = []
        self._results: Counter[Result] = Counter()

    @property
    def faulty(self) -> bool:
        return any(self.statuses[status] for status in FAULTS)

    def count(self, status: str) -> None:
        self.statuses[status] += 1
        self._advance(1)

    def bad(self, row: BadRow, status: str = "bad") -> None:
        self.count(status)
        if len(self._bad_rows) < self._listed:
            self._bad_rows.append(Listed(row.line, row.reason))

    def answered(self, line: int, answer: Answer) -> None:
        if answer.error:
            self.bad(BadRow(line, answer.error.detail))
            return
        self._results.update(result for result in answer.results if not result.warning)
        statuses = (result.warning or result.status for result in answer.results)
        if (status := min(statuses, key=_rank, default="not_enrolled")) in FAULTS:
            self.bad(BadRow(line, f"{MEANINGS[status]}."), status)
        else:
            self.count(status)

    def summary(self, *, has_keys: bool) -> Summary:
        return Summary(
            rows=self.statuses.total(),
            statuses={status: self.statuses[status] for status in sorted(self.statuses, key=_rank)},
            bad_rows=sorted(self._bad_rows),
            warnings=list(self._advice(has_keys)),
        )

    def _advice(self, has_keys: bool) -> Iterator[Advice]:
        statuses = self.statuses
        sent = statuses.total() - statuses["bad"] - statuses["skipped"] - statuses["readable"]
        if statuses["conflict"]:
            yield Advice(
                "conflicts",
                "The amounts that were sent first stay. If the new ones are refunds or further "
                f"items, give --repeated-keys count. {SWITCH_WARNING}",
            )
        if statuses["unknown_currency"]:
            yield Advice(
                "unknown_currency",
                f"{GIVE_RATES} Then run the same command again, to count the missing amounts.",
            )
        if late := self._mostly("late"):
            yield Advice(
                "mostly_late",
                f"Most rows were late for {late}. If they happened inside the window, the metric's "
                "`grace_seconds` must be longer than the wait for an upload, such as 172800 for a "
                "nightly one. Restart the experiment to change it. `fanmill reanalyse` with a "
                "longer one counts what has been sent.",
            )
        if ignored := self._mostly("ignored"):
            yield Advice(
                "mostly_ignored",
                f"Most rows were ignored by {ignored}: they happened before the unit's decision, "
                "or have no value that it can use. Check --timezone and --value.",
            )
        if 2 * statuses["not_enrolled"] > sent:
            yield Advice(
                "mostly_not_enrolled",
                "Most rows found no decision, which is normal if few users are in a test. "
                "Otherwise check the event's name, and that the units are the ids that /choose "
                "got: in the same case, with their leading zeros and all their digits.",
            )
        if statuses["bad"] and sent and not has_keys:
            yield Advice(
                "no_keys",
                "Put corrected rows in a file of their own. This file has no idempotency keys, "
                "so once it is edited, all its rows would count again. Other flags are safe.",
            )

    def _mostly(self, status: str) -> str:
        """The metrics that gave this status to most of their own units' rows."""
        lead: Counter[str] = Counter()
        for result, rows in self._results.items():
            if result.status != "not_enrolled":
                name = f"{result.experiment}" + (f" ({result.metric})" if result.metric else "")
                lead[name] += rows if result.status == status else -rows
        return ", ".join(sorted(+lead))
