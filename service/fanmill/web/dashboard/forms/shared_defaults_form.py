"""The installation's default experiment, as it is typed. What has no control here is kept."""

from typing import Any, Self

from msgspec import UNSET, Struct, structs

from fanmill.engine.experiment import Spec
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.controls import Group
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.settings import BY_PATH
from fanmill.web.dashboard.forms.shared_choices import SharedChoices
from fanmill.web.dashboard.forms.submission import Entry

# The rules that mean the same whatever a test measures, and whatever its arms are called.
_RULES = tuple(
    BY_PATH[f"stop.{name}"]
    for name in (
        "duration_seconds",
        "whole_weeks",
        "min_seconds",
        "relative_tolerance",
        "max_seconds",
        "max_decisions",
        "sign_off",
    )
)


class DefaultsForm(Struct, frozen=True, kw_only=True):
    shared: SharedChoices
    stop: Group
    holdout: str
    # The defaults that this form has no control for.
    rest: Spec

    @classmethod
    def of(cls, usual: Spec) -> Self:
        shared = SharedChoices.of(usual)
        offered = {one.name for one in _RULES}
        rest = usual | {
            "reward": None if shared.reward else usual.get("reward"),
            "metrics": SharedChoices.own_metrics(usual),
            "stop": {rule: v for rule, v in usual.get("stop", {}).items() if rule not in offered},
            "holdout": None,
        }
        return cls(
            shared=shared,
            stop=Group.of(_RULES, {"stop": usual.get("stop", {})}),
            holdout=usual.get("holdout") or "",
            rest={name: value for name, value in rest.items() if value not in (None, [], {})},
        )

    def read(self, form: Form) -> Self:
        shared, holdout = SharedChoices.read(form), form.get("holdout", "")
        return structs.replace(self, shared=shared, stop=self.stop.read(form), holdout=holdout)

    def entries(self) -> dict[str, Any]:
        kept = {name: Entry(value) for name, value in self.rest.items()}
        rules = {rule: Entry(value) for rule, value in self.rest.get("stop", {}).items()}
        own = [Entry(one) for one in self.rest.get("metrics", ())]
        return kept | {
            **self.shared.entries(reward=kept.get("reward", UNSET), metrics=own),
            "stop": rules | self.stop.filled_in(is_rate=False),
            "holdout": fields.text(self.holdout),
        }
