"""The requests that bring an experiment in line with its file, worked out before any is sent."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, Struct, structs

from fanmill.app.management.changes import differences, require_same_flag_type
from fanmill.app.management.fields import CHANGEABLE, FIXED
from fanmill.app.management.specs import ExperimentSpec, NewArm
from fanmill.app.reports.answers import ExperimentView, Report
from fanmill.domain.arms import Arm, payload_type
from fanmill.domain.errors import Conflict
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Definition
from fanmill.policies import Fixed
from fanmill.storage.sql.json_text import dump


class PlannedRequest(Struct, frozen=True):
    """One request under /admin/experiments, with `words` that say what it does."""

    words: str
    method: str
    path: tuple[str, ...]
    body: Any = None


def creation(spec: ExperimentSpec) -> list[PlannedRequest]:
    arms = ", ".join(arm.key for arm in spec.resolve().arms)
    what = "create as a draft" if spec.draft else "create"
    return [PlannedRequest(f"{what}, with the arms {arms}", "POST", (), spec)]


def update(
    spec: ExperimentSpec, view: ExperimentView, report: Report, *, remove_arms: bool
) -> list[PlannedRequest]:
    """Raises Conflict for a change that the service would refuse."""
    if not isinstance(view.policy, Struct):
        raise Conflict(f"its policy is {dump(view.policy)}, which is new. Upgrade this command.")
    present = Definition(**{name: getattr(view, name) for name in Definition.__struct_fields__})
    wanted = spec.resolve()
    if view.draft:
        return list(_redrafting(spec, present, wanted))
    if not wanted.learning:
        # It is written once the result is known, and usually not in the file.
        wanted = structs.replace(wanted, learning=present.learning)
    if spec.steer_early is UNSET:
        # Its default differs between releases, so a file that is silent has no opinion.
        kept = present.steer_early and wanted.steer_early
        wanted = structs.replace(wanted, steer_early=kept)
    whole = tuple(field for field in FIXED if field != "arms")
    if fixed := _changes(_unweighted(present), _unweighted(wanted), whole):
        raise Conflict(
            f"{'; '.join(fixed)}: that cannot change once an experiment has begun."
            " Put it back, restart the experiment with it, or give it a new `key`."
        )
    if report.proposal and not wanted.stop.sign_off:
        raise Conflict(
            f"`{report.proposal.winner}` awaits sign-off, and without `stop.sign_off` the"
            " experiment would conclude. Conclude it yourself, or add the rule to the file."
        )
    control = present.arms[0].key
    if wanted.position(control):
        raise Conflict(f"`{control}` is the control, so it must stay first in `arms`.")
    return [
        *_payloads(present, wanted, report),
        # First, since a newcomer's weight is a share only beside the others' new ones.
        *_reweighting(present, wanted, report),
        *_additions(present, wanted, report),
        *_settings(present, wanted),
        *_removals(wanted, report, allowed=remove_arms),
    ]


def _redrafting(
    spec: ExperimentSpec, present: Definition, wanted: Definition
) -> Iterator[PlannedRequest]:
    if changed := differences(present, wanted):
        # In full, since a PATCH would keep what a table leaves out.
        reward = structs.asdict(wanted.reward) | {"covariates": wanted.reward.covariates or ()}
        body = structs.asdict(wanted) | {"reward": reward, "stop": _spelt_out(wanted.stop)}
        words = f"change the draft's {', '.join(changed)}"
        yield PlannedRequest(words, "PATCH", (present.key,), body)
    if spec.draft is False:
        yield PlannedRequest("start", "POST", (present.key, "start"))


def _unweighted(definition: Definition) -> Definition:
    weighted = isinstance(definition.policy, Fixed)
    return structs.replace(definition, policy=Fixed()) if weighted else definition


def _changes(present: Definition, wanted: Definition, fields: tuple[str, ...]) -> list[str]:
    """Each difference in words, down to the field within a table."""
    pairs = []
    for field in filter(differences(present, wanted).__contains__, fields):
        old, new = getattr(present, field), getattr(wanted, field)
        if isinstance(old, Struct) and type(old) is type(new):
            was, now = _spelt_out(old), _spelt_out(new)
            pairs += [(f"{field}.{name}", was[name], now[name]) for name in was]
        else:
            pairs.append((field, old, new))
    return [
        f"{name} from {dump(old)} to {dump(new)}"
        for name, old, new in pairs
        if dump(old) != dump(new)
    ]


def _spelt_out(table: Struct) -> dict[str, Any]:
    """A switch that answers leave out is off."""
    return {name: v if v is not UNSET else False for name, v in structs.asdict(table).items()}


def _patch(present: Any, wanted: Any) -> Any:
    """Of a table, only what differs."""
    if not isinstance(wanted, Struct):
        return wanted
    was = _spelt_out(present)
    return {name: value for name, value in _spelt_out(wanted).items() if value != was[name]}


def _with_payloads(present: Definition, wanted: Definition) -> tuple[Arm, ...]:
    listed = {arm.key: arm for arm in wanted.arms}
    return tuple(listed.get(arm.key, arm) for arm in present.arms)


def _payloads(present: Definition, wanted: Definition, report: Report) -> Iterator[PlannedRequest]:
    arms, changed = _with_payloads(present, wanted), []
    for old, new, served in zip(present.arms, arms, report.arms, strict=False):
        if differences(
            structs.replace(present, arms=(old,)), structs.replace(present, arms=(new,))
        ):
            if served.decisions:
                raise Conflict(
                    f"`{old.key}` has been served, so its `payload` cannot change."
                    " Put it back, and add the new one as another arm."
                )
            changed.append(old.key)
    if changed:
        if report.decisions:
            require_same_flag_type(present.arms, arms)
        words = f"change the payload of {', '.join(changed)}"
        yield PlannedRequest(words, "PATCH", (present.key,), {"arms": arms})


def _additions(present: Definition, wanted: Definition, report: Report) -> Iterator[PlannedRequest]:
    arms = _with_payloads(present, wanted)
    weighted = _unweighted(present) != present or _unweighted(wanted) != wanted
    weights = _weights(wanted) if weighted else {}
    for arm in wanted.arms:
        if present.position(arm.key) is not None:
            continue
        if report.state not in ("running", "paused"):
            raise Conflict(f"it is {report.state}, so it cannot take the new arm `{arm.key}`.")
        # A rehearsal, which a policy that takes no new arms refuses.
        Analysis.start(_unweighted(present), [one.key for one in arms]).add_arm(arm.key, now=0)
        if payload_type(arms):
            require_same_flag_type(arms, (*arms, arm))
        arms = (*arms, arm)
        words, new = f"add the arm {arm.key}", arm
        if weight := weights.get(arm.key):
            words, new = f"{words}, with a weight of {weight}", NewArm(arm.key, arm.payload, weight)
        yield PlannedRequest(words, "POST", (present.key, "arms"), new)


def _settings(present: Definition, wanted: Definition) -> Iterator[PlannedRequest]:
    for field in CHANGEABLE:
        if words := _changes(present, wanted, (field,)):
            body = {field: _patch(getattr(present, field), getattr(wanted, field))}
            yield PlannedRequest(f"change {'; '.join(words)}", "PATCH", (present.key,), body)


def _weights(definition: Definition) -> dict[str, float]:
    policy, keys = definition.policy, (arm.key for arm in definition.arms)
    return policy.weights_of(keys) if isinstance(policy, Fixed) else {}


def _reweighting(
    present: Definition, wanted: Definition, report: Report
) -> Iterator[PlannedRequest]:
    had, listed = _weights(present), _weights(wanted)
    old = {key: had[key] for key in listed if key in had}
    new = {key: listed[key] for key in old}
    if old != new:
        # An arm that is about to be removed keeps its share until then.
        scale = sum(new.values()) / sum(old.values())
        active = (arm.key for arm in report.arms if arm.state == "active")
        leaving = {key: had[key] * scale for key in active if key not in listed}
        words = f"change weights from {dump(old)} to {dump(new)}"
        yield PlannedRequest(words, "PATCH", (present.key,), {"weights": new | leaving})


def _removals(wanted: Definition, report: Report, *, allowed: bool) -> Iterator[PlannedRequest]:
    """A removal is for good, so a slip in a file must not make one."""
    if report.state not in ("running", "paused"):
        return
    for arm in report.arms:
        if arm.state == "active" and wanted.position(arm.key) is None:
            if not allowed:
                raise Conflict(
                    f"the arm `{arm.key}` is active, but not in the file. List it, or remove it"
                    " for good with --remove-arms."
                )
            yield PlannedRequest(
                f"remove the arm {arm.key}", "DELETE", (wanted.key, "arms", arm.key)
            )
