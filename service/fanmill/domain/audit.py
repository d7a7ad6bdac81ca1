"""What the audit trail records. Each struct's tag is an event's `type`, and the rest its detail."""

from datetime import datetime
from typing import Any, get_args

import msgspec
from msgspec import Struct, field

from fanmill.domain.findings import Comparison, Confidence
from fanmill.domain.ramp import Exposure
from fanmill.domain.verdict import Verdict


class _Entry(Struct, frozen=True, tag_field="type"):
    """Enumerations are plain strings here, since a newer release may have written the event."""


class Created(_Entry, frozen=True, omit_defaults=True, tag="created"):
    """`settings` has the fields that say who takes part, and the record, where they are set."""

    arms: list[str]
    policy: Any
    settings: dict[str, Any] = {}


class Started(_Entry, frozen=True, tag="started"):
    pass


class FieldChange(Struct, frozen=True):
    before: Any = field(name="from")
    after: Any = field(name="to")


class Changed(_Entry, frozen=True, tag="changed"):
    """The event's detail is `fields` itself: `from` and `to`, for each field."""

    fields: dict[str, FieldChange]


class RampStep(_Entry, frozen=True, kw_only=True, tag="ramp_step"):
    """A ramp has reached step number `step` of its `steps`, and raised the `traffic` to this."""

    step: int
    steps: int
    traffic: float
    variant: Exposure | None = None


class Paused(_Entry, frozen=True, tag="paused"):
    pass


class Resumed(_Entry, frozen=True, tag="resumed"):
    pass


class ArmAdded(_Entry, frozen=True, omit_defaults=True, tag="arm_added"):
    arm: str
    weight: float | None = None


class ArmRemoved(_Entry, frozen=True, tag="arm_removed"):
    arm: str


class Eliminated(_Entry, frozen=True, kw_only=True, tag="eliminated"):
    arm: str
    at: datetime
    by: str
    decisions: int
    metric: str | None
    p_value: float
    comparison: Comparison


class HeldBack(_Entry, frozen=True, kw_only=True, tag="held_back"):
    arm: str
    by: str
    metric: str | None


class Released(_Entry, frozen=True, tag="released"):
    arm: str


class Ready(_Entry, frozen=True, kw_only=True, tag="ready"):
    """A proposal or, with no `basis`, a leader that has reached the confidence target."""

    winner: str
    basis: str | None
    decisions: int
    confidence: Confidence
    waiting_for: tuple[str, ...]
    """The guardrails that have yet to clear the arm."""
    doubts: tuple[str, ...] = ()
    """The codes of the warnings that put the result in doubt."""
    verdict: Verdict | None = None
    """The report's verdict at that moment. Events of release 0.2.0 and earlier have none."""


class ProposalWithdrawn(_Entry, frozen=True, tag="proposal_withdrawn"):
    winner: str


class Concluded(_Entry, frozen=True, kw_only=True, tag="concluded"):
    winner: str
    leader: str | None
    confidence: Confidence
    basis: str
    at: datetime
    decisions: int
    note: str | None = None
    decisions_made: int | None = None
    """All the decisions that had been made, where `decisions` counts only the folded ones."""
    signed_off: bool = False
    """Whether a person accepted a proposal."""
    exceptions: dict[str, str] = {}
    """The values of a segment that get another arm than the winner, each with that arm."""
    result: str | None = None
    """How the experiment ended, in one word. Events of release 0.2.0 and earlier have none."""
    verdict: Verdict | None = None
    """The report's verdict at that moment. Events of release 0.2.0 and earlier have none."""


class EmergencyStop(_Entry, frozen=True, tag="emergency_stop"):
    """Someone sent every unit to the arm `control`."""

    control: str


class Restarted(_Entry, frozen=True, kw_only=True, omit_defaults=True, tag="restarted"):
    """`run` is the number of the new run. The run before is kept under the key `archived_as`."""

    run: int
    archived_as: str
    changes: dict[str, FieldChange]
    brought_back: tuple[str, ...] = ()
    """The arms that a person had removed, and that the new run serves again."""
    kept_out: tuple[str, ...] = ()
    """The arms that a person had removed, and that the new run does not have."""


class Reanalysed(_Entry, frozen=True, kw_only=True, tag="reanalysed"):
    """`changes` is how the re-analysis differs from the experiment."""

    id: int
    changes: dict[str, FieldChange]


class Archived(_Entry, frozen=True, tag="archived"):
    pass


class Deleted(_Entry, frozen=True, tag="deleted"):
    pass


class Warned(_Entry, frozen=True, kw_only=True, tag="warning"):
    code: str
    message: str
    metric: str | None

    @property
    def is_about_installation(self) -> bool:
        return self.code in ("analyser_behind", "clock_jumped")


class Purged(_Entry, frozen=True, tag="purged"):
    retention_days: float | None


class UnitErased(_Entry, frozen=True, kw_only=True, tag="unit_erased"):
    ids: int
    decisions: int
    events: int = 0
    overrides: int = 0


class RewardsDiscarded(_Entry, frozen=True, tag="rewards_discarded"):
    rewards: int


class KeyCreated(_Entry, frozen=True, omit_defaults=True, tag="key_created"):
    name: str
    role: str
    experiments: tuple[str, ...] | None = None
    events: tuple[str, ...] = ()


class KeyRevoked(_Entry, frozen=True, tag="key_revoked"):
    name: str
    role: str


class _GrantEntry(_Entry, frozen=True):
    """`kind` is `email`, `domain` or `group`, and `name` says which one."""

    id: int
    kind: str
    name: str
    role: str
    team: str | None


class GrantCreated(_GrantEntry, frozen=True, tag="grant_created"):
    pass


class GrantRevoked(_GrantEntry, frozen=True, tag="grant_revoked"):
    pass


class TeamSaved(_Entry, frozen=True, kw_only=True, tag="team_saved"):
    """`changes` says that a `webhook_url` was set or taken away, and never what it is."""

    key: str
    created: bool
    changes: dict[str, FieldChange]


class TeamDeleted(_Entry, frozen=True, tag="team_deleted"):
    key: str


class DefaultsChanged(_Entry, frozen=True, tag="defaults_changed"):
    changes: dict[str, FieldChange]


class MetricSaved(_Entry, frozen=True, tag="metric_saved"):
    key: str
    changes: dict[str, FieldChange]


class MetricDeleted(_Entry, frozen=True, tag="metric_deleted"):
    key: str


Entry = (
    Created
    | Started
    | Changed
    | RampStep
    | Paused
    | Resumed
    | ArmAdded
    | ArmRemoved
    | Eliminated
    | HeldBack
    | Released
    | Ready
    | ProposalWithdrawn
    | Concluded
    | EmergencyStop
    | Restarted
    | Reanalysed
    | Archived
    | Deleted
    | Warned
    | Purged
    | UnitErased
    | RewardsDiscarded
    | KeyCreated
    | KeyRevoked
    | GrantCreated
    | GrantRevoked
    | TeamSaved
    | TeamDeleted
    | DefaultsChanged
    | MetricSaved
    | MetricDeleted
)
TYPES = [kind.__struct_config__.tag for kind in get_args(Entry)]


def flatten(entry: Entry) -> tuple[str, dict[str, Any]]:
    """An entry's type and detail."""
    detail = msgspec.to_builtins(entry)
    return detail.pop("type"), detail["fields"] if isinstance(entry, Changed) else detail


def entry_of(kind: str, detail: dict[str, Any]) -> Entry | None:
    """None for an event that this release does not know."""
    fields = {"fields": detail} if kind == "changed" else detail
    try:
        entry: Entry = msgspec.convert({**fields, "type": kind}, Entry)
    except msgspec.ValidationError:
        return None
    return entry
