"""Choosing shared metrics in a form: one as the reward, and any number of others by ticking."""

from typing import Any, Self

from msgspec import UNSET, Struct

from fanmill.engine.experiment import Spec
from fanmill.engine.marks import Table, shared_name
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.submission import Entry


class SharedChoices(Struct, frozen=True, kw_only=True):
    """The controls are in `shared_choices.html`. With no `reward`, the form defines its own."""

    reward: str = ""
    metrics: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: Spec) -> Self:
        """From a stored spec, which has copies, or from the defaults, which have names."""
        names = map(shared_name, spec.get("metrics", ()))
        return cls(
            reward=shared_name(spec.get("reward", {})) or "", metrics=tuple(filter(None, names))
        )

    @classmethod
    def read(cls, form: Form) -> Self:
        ticked = tuple(dict.fromkeys(form.getlist("shared.metrics")))
        return cls(reward=form.get("shared.reward", ""), metrics=ticked)

    @staticmethod
    def own_metrics(spec: Spec) -> list[Table]:
        """The further metrics that are not shared, and so need rows of their own."""
        return [one for one in spec.get("metrics", ()) if not shared_name(one)]

    def entries(self, *, reward: Any = UNSET, metrics: list[Any]) -> dict[str, Any]:
        """`reward` and `metrics` are the form's own. Those go first, to keep their paths."""
        ticked = [Entry(name).at("shared.metrics") for name in self.metrics]
        chosen = fields.text(self.reward).at("shared.reward") if self.reward else reward
        return {"reward": chosen, "metrics": [*metrics, *ticked]}
