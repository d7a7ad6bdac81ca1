"""The audit trail in sentences."""

from collections.abc import Iterator, Mapping

from fanmill.app.reports.notices import notice
from fanmill.app.wording import counted, listed, named
from fanmill.domain import audit
from fanmill.storage.state.audit import Event
from fanmill.web.dashboard.display.changes import changed, default_changed, parts_changed, setting
from fanmill.web.dashboard.display.words import spelt
from fanmill.web.dashboard.forms import overrides
from fanmill.web.dashboard.forms.fields import said

Changes = Mapping[str, audit.FieldChange]

_GRANTEES = {"domain": "Everyone at {}", "group": "The group {}"}


def happened(event: Event, *, is_rate: bool = False) -> str:
    """If the reward `is_rate`, amounts such as a tolerance are in percentage points."""
    entry = event.entry
    sentences = [*_to_an_experiment(entry, is_rate=is_rate), *_to_the_installation(entry)]
    return " ".join(sentences) or notice(event) or f"{spelt(event.type)}."


def _to_an_experiment(entry: audit.Entry | None, *, is_rate: bool) -> Iterator[str]:
    match entry:
        case audit.Created():
            yield from _created(entry)
        case audit.Started():
            yield "The draft was started."
        case audit.Changed():
            yield from _each_change(entry.fields, is_rate=is_rate)
        case audit.ArmAdded():
            weight = f", with a weight of {said(entry.weight)}" if entry.weight else ""
            yield f"{named(entry.arm)} was added{weight}."
        case audit.ArmRemoved():
            yield f"{named(entry.arm)} was removed."
        case audit.Released():
            yield f"{named(entry.arm)} is no longer held back."
        case audit.ProposalWithdrawn():
            yield f"The proposal of {named(entry.winner)} was withdrawn."
        case audit.Restarted():
            yield f"Run {entry.run} began, and the one before is kept as {entry.archived_as}."
            yield from _each_change(entry.changes, is_rate=is_rate)
            for arms, fate in (
                (entry.brought_back, "is served again"),
                (entry.kept_out, "stays out"),
            ):
                yield from (f"{named(arm)} had been removed, and {fate}." for arm in arms)
        case audit.Reanalysed():
            fields = listed([f"`{name}`" for name in entry.changes], most=10)
            yield f"Re-analysis {entry.id} was asked for{fields and f', with changes to {fields}'}."
        case audit.Purged():
            yield "The raw decisions and rewards were dropped. The report stays."
        case audit.Deleted():
            yield "The experiment was deleted, with its decisions and rewards."


def _to_the_installation(entry: audit.Entry | None) -> Iterator[str]:
    match entry:
        case audit.UnitErased():
            gone = {
                "id": entry.ids,
                "decision": entry.decisions,
                "logged event": entry.events,
                "override": entry.overrides,
            }
            parts = listed([counted(number, noun) for noun, number in gone.items() if number])
            yield f"A unit was erased{parts and f': {parts}'}. Its id is not kept here."
        case audit.RewardsDiscarded():
            yield f"Rewards that had been set aside were discarded: {entry.rewards:,} in all."
        case audit.KeyCreated():
            scope = f", for {listed(entry.experiments, most=10)}" if entry.experiments else ""
            yield f"The key {named(entry.name)} was created, with the role {entry.role}{scope}."
        case audit.KeyRevoked():
            yield f"The key {named(entry.name)}, with the role {entry.role}, was revoked."
        case audit.GrantCreated() | audit.GrantRevoked():
            who = _GRANTEES.get(entry.kind, "{}").format(named(entry.name))
            verb = "was given" if isinstance(entry, audit.GrantCreated) else "lost"
            where = f" in the team {entry.team}" if entry.team else ""
            yield f"{who} {verb} the role {entry.role}{where}."
        case audit.TeamSaved():
            yield from _saved(f"team {entry.key}", entry.changes, is_new=entry.created)
        case audit.TeamDeleted():
            yield f"The team {entry.key} was deleted."
        case audit.MetricSaved():
            is_new = "key" in entry.changes
            yield from _saved(f"shared metric {entry.key}", entry.changes, is_new=is_new)
        case audit.MetricDeleted():
            yield f"The shared metric {entry.key} was deleted."
        case audit.DefaultsChanged():
            for field, change in entry.changes.items():
                yield from default_changed(field, change.before, change.after)


def _created(entry: audit.Created) -> Iterator[str]:
    yield f"Created {'as a draft ' * ('draft' in entry.settings)}with {listed(entry.arms)}."
    for field, value in entry.settings.items():
        if field in ("audience", "start_at", "layer", "ramp"):
            yield setting(field, value)
    if "holdout" in entry.settings:
        yield from changed("holdout", None, entry.settings["holdout"], is_rate=False)
    yield from overrides.changes({}, entry.settings.get("overrides", {}))


def _each_change(changes: Changes, *, is_rate: bool) -> Iterator[str]:
    for field, change in changes.items():
        yield from changed(field, change.before, change.after, is_rate=is_rate)


def _saved(what: str, changes: Changes, *, is_new: bool) -> Iterator[str]:
    if is_new:
        yield f"The {what} was created."
        return
    before = {name: change.before for name, change in changes.items()}
    after = {name: change.after for name, change in changes.items()}
    if "webhook_url" in changes:
        # The address is a secret, so the event says only whether there is one.
        del before["webhook_url"]
        yield f"The webhook of the {what} was {'set' if after.pop('webhook_url') else 'removed'}."
    yield from parts_changed(f"the {what}", before, after)
