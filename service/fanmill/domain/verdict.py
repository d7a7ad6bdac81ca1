"""Where an experiment stands, in words. `app/reports/verdict.py` makes the verdict."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Kind = Literal[
    "not_started", "no_leader", "leading", "best", "proposed", "concluded", "exploratory"
]
Caveat = Literal[
    "min_seconds", "whole_weeks", "unopposed", "tie", "narrowed", "overruled", "uncleared"
]
Result = Literal["won", "lost", "flat", "chosen", "stopped", "too_little_data"]


class Verdict(Struct, frozen=True, kw_only=True):
    """What the dashboard, the terminal and the webhook say of an experiment."""

    # Events store verdicts, so the enumerations must also take the values of a newer release.
    kind: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(Kind))})]
    """`leading` is ahead without proof, and `best` has reached the confidence target. `proposed`
    awaits sign-off. A re-analysis is always `exploratory`."""
    arm: str | None
    """The arm that the experiment ended on, that is proposed, or that leads."""
    headline: str
    """The verdict in one line."""
    sentences: tuple[str, ...]
    """The rest: doubts, the size of a win, the arms that went out, and what is awaited."""
    caveat: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(Caveat))})] | None
    """Why the confidence cannot be quoted as it stands: `stop.min_seconds` has not passed, it waits
    for the end of a week (`whole_weeks`), the arm is `unopposed`, it ended in a `tie`, the lead has
    `narrowed` since the target was reached, the leader was `overruled` by another arm, or a
    guardrail has left the leader `uncleared`."""
    proven: bool
    """Whether `result` is `won`, and nothing speaks against `arm`."""
    result: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(Result))})] | None = None
    """How the experiment ended or, for a proposal, how it would end."""

    @property
    def text(self) -> str:
        return " ".join((self.headline, *self.sentences))
