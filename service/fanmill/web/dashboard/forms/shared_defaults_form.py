"""The installation's default experiment, as it is typed."""

from typing import Any, Self

from msgspec import UNSET, Struct, structs

from fanmill.app.management.defaults import Defaults
from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid
from fanmill.engine.experiment import Spec
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.controls import Group
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.settings import BY_PATH
from fanmill.web.dashboard.forms.shared_choices import SharedChoices
from fanmill.web.dashboard.forms.submission import Compound, Entry

# The rules that mean the same whatever a test measures, and whatever its arms are called.
_RULES = (
    *(BY_PATH[f"stop.{name}"] for name in ("duration_seconds", "whole_weeks", "min_seconds")),
    structs.replace(
        BY_PATH["stop.relative_tolerance"],
        hint="End once no other arm can be better by more than this share.",
    ),
    *(BY_PATH[f"stop.{name}"] for name in ("max_seconds", "max_decisions", "sign_off")),
)


class DefaultsForm(Struct, frozen=True, kw_only=True):
    shared: SharedChoices
    stop: Group
    holdout: str
    # As JSON: the defaults that have no control of their own.
    rest: str

    @classmethod
    def of(cls, usual: Spec) -> Self:
        shared, offered = SharedChoices.of(usual), {one.name for one in _RULES}
        others = usual | {
            "reward": None if shared.reward else usual.get("reward"),
            "metrics": SharedChoices.own_metrics(usual),
            "stop": {rule: v for rule, v in usual.get("stop", {}).items() if rule not in offered},
            "holdout": None,
        }
        rest = {name: value for name, value in others.items() if value not in (None, [], {})}
        return cls(
            shared=shared,
            stop=Group.of(_RULES, {"stop": usual.get("stop", {})}),
            holdout=usual.get("holdout") or "",
            rest=fields.typed_json(rest) if rest else "",
        )

    @classmethod
    def read(cls, form: Form) -> Self:
        return cls(
            shared=SharedChoices.read(form),
            stop=Group.of(_RULES).read(form),
            holdout=form.get("holdout", ""),
            rest=fields.lines(form.get("rest", "")),
        )

    def entries(self) -> dict[str, Any]:
        """A control that is filled in wins over the same field in the JSON."""
        rest, fault = self._rest()

        def typed(table: Spec) -> dict[str, Entry]:
            return {name: Entry(value).at("rest") for name, value in table.items()}

        rules = self.stop.filled_in(is_rate=False)
        own = [Entry(one).at("rest") for one in rest.get("metrics", ())]
        entries = typed(rest) | {
            **self.shared.entries(reward=typed(rest).get("reward", UNSET), metrics=own),
            "stop": typed(rest.get("stop", {})) | {r: e for r, e in rules.items() if e != Entry()},
            "currencies": Compound(UNSET, {"rest": fault} if fault else {}),
        }
        return entries | ({"holdout": fields.text(self.holdout)} if self.holdout else {})

    def _rest(self) -> tuple[Spec, str]:
        """The JSON's fields, or else what is wrong with it."""
        entry = fields.payload(self.rest)
        if entry.fault:
            return {}, 'expected JSON, such as `{"delta": 0.01}`.'
        rest = {} if entry.value is UNSET else entry.value
        try:
            if convert(rest, Defaults).currencies:
                return {}, "give the currencies their rates below."
        except Invalid as invalid:
            return {}, invalid.detail
        return rest, ""
