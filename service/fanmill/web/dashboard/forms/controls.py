"""The kinds of control that a setting can have: how each shows a value, reads it and says it."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, ClassVar, Self

from msgspec import UNSET, Struct, convert, json, structs

from fanmill.app.wording import listed, named
from fanmill.domain.metrics import RATES
from fanmill.domain.segments import label
from fanmill.domain.values import Moment
from fanmill.web.dashboard.forms import audiences, fields, lists, overrides
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.submission import Compound, Entry

# What the controls hold, by their names.
Texts = Mapping[str, str]
# An experiment, or a part of one, as the API's JSON.
Plain = Mapping[str, Any]


class Setting(Struct, frozen=True):
    """`path` names both the API's field and its control. An empty control means the `default`.

    A default of UNSET depends on the experiment, so only a spec can leave that setting out.
    """

    path: str
    label: str
    hint: str = ""
    default: Any = None
    # Whether an experiment can have the setting, and the class that hides it in a form if not.
    fits: Callable[[Plain], bool] = lambda experiment: True
    css: str = ""

    control: ClassVar[str] = "number"

    @property
    def name(self) -> str:
        return self.path.split(".", 1)[-1]

    @property
    def controls(self) -> list[str]:
        return list(self.show(self.default, is_rate=False))

    def value_in(self, experiment: Plain) -> Any:
        table = experiment.get(self.path.partition(".")[0], {}) if "." in self.path else experiment
        return table.get(self.name, self.default)

    def is_blank(self, texts: Texts) -> bool:
        return texts[self.path] == self.show(self.default, is_rate=False)[self.path]

    def sent_in(self, form: Form) -> Texts:
        return {name: form[name] for name in self.controls if name in form}

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: fields.typed(value)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return fields.whole(texts[self.path])

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "off" if value is None else fields.said(value)


class Weight(Setting, frozen=True):
    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return fields.required(fields.weight(texts[self.path]))


class Percentage(Setting, frozen=True):
    control = "percentage"

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: fields.typed(value, percent=True)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        entry = fields.percentage(texts[self.path])
        return entry if self.default is None else fields.required(entry)

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "off" if value is None else f"{fields.said(value, percent=True)}%"


class Amount(Setting, frozen=True):
    """In the reward's own units, which for a rate are percentage points."""

    control = "amount"

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: fields.typed(value, percent=is_rate)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return fields.amount(texts[self.path], is_rate=is_rate)

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "off" if value is None else fields.said(value, percent=is_rate) + " pp" * is_rate


class Time(Setting, frozen=True):
    control = "time"

    @property
    def unit(self) -> str:
        return self.path.replace("seconds", "unit")

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return dict(zip((self.path, self.unit), fields.typed_time(value), strict=True))

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return fields.seconds(texts[self.path], texts[self.unit])

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "off" if value is None else fields.said_time(value)


class Duration(Time, frozen=True):
    """The menu of units also offers no end."""

    control = "duration"
    endless: ClassVar[str] = "none"

    def is_blank(self, texts: Texts) -> bool:
        return not texts[self.path].strip() and texts[self.unit] != self.endless

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        if value is None:
            return {self.path: "", self.unit: self.endless}
        return super().show(None if value is UNSET else value, is_rate=is_rate)

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        if texts[self.unit] == self.endless or self.is_blank(texts):
            return Entry(None)
        return super().read(texts, is_rate=is_rate)

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "no end" if value is None else fields.said_time(value)


class Menu(Setting, frozen=True):
    """`choices` are the values that can be chosen, besides leaving the setting out."""

    choices: tuple[Any, ...] = (True, False)

    control = "menu"

    def code(self, value: Any) -> str:
        return "on" if value else "off"

    def options(self, texts: Texts) -> dict[str, str]:
        return {self.code(one): self.say(one, is_rate=False) for one in self.choices}

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: "" if value is UNSET else self.code(value)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        if (chosen := texts[self.path]) not in ("on", "off"):
            return Entry(chosen, "choose on or off.")
        return Entry(chosen == "on")

    def say(self, value: Any, *, is_rate: bool) -> str:
        return self.code(value)


class DefaultArm(Menu, frozen=True):
    """An arm's code has a prefix, since an arm may be called `leader`."""

    prefix: ClassVar[str] = "arm:"

    def among(self, arms: Iterable[str]) -> Self:
        return structs.replace(self, choices=(None, *arms))

    def code(self, value: Any) -> str:
        return "leader" if value is None else self.prefix + value

    def options(self, texts: Texts) -> dict[str, str]:
        """The chosen arm stays in the menu even if it is gone, so that no other is picked."""
        chosen = texts[self.path]
        kept = {chosen: chosen.removeprefix(self.prefix)} if chosen.startswith(self.prefix) else {}
        return super().options(texts) | kept

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        chosen = texts[self.path]
        return Entry(None if chosen == "leader" else chosen.removeprefix(self.prefix))

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "the leader" if value is None else str(value)


class Switch(Setting, frozen=True):
    control = "switch"

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: self.say(value, is_rate=is_rate)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return Entry(texts[self.path] == "on")

    def say(self, value: Any, *, is_rate: bool) -> str:
        return "on" if value else "off"


class Prose(Setting, frozen=True):
    control = "prose"

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: fields.lines(value)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return fields.text(texts[self.path])

    def say(self, value: Any, *, is_rate: bool) -> str:
        return f"“{value}”" if value else "empty"


class Tags(Setting, frozen=True):
    control = "list"

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: lists.typed(value)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return lists.texts(texts[self.path])

    def say(self, value: Any, *, is_rate: bool) -> str:
        return listed([f"“{tag}”" for tag in value], most=20) or "none"


class Start(Setting, frozen=True):
    control = "moment"

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        if value is None:
            return {self.path: "", "zone": ""}
        return {self.path: fields.typed_moment(convert(value, Moment)), "zone": "UTC"}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return fields.moment(texts[self.path], texts["zone"])

    def say(self, value: Any, *, is_rate: bool) -> str:
        return f"{datetime.fromisoformat(value):%d %b %Y, %H:%M} UTC" if value else "at once"


class BySegment(Setting, frozen=True):
    """An attribute, and in a second control its values."""

    control = "by_segment"

    @property
    def values(self) -> str:
        return f"{self.path}_values"

    def is_blank(self, texts: Texts) -> bool:
        return not (texts[self.path] + texts[self.values]).strip()

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        attribute, values = next(iter((value or {"": ()}).items()))
        return {self.path: attribute, self.values: lists.typed(values)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        attribute, values = texts[self.path].strip(), lists.scalars(texts[self.values])
        if not attribute:
            return Entry(fault="name the attribute that has these values, such as device.")
        if not values.fault:
            values = fields.required(
                Entry(list(map(label, values.value)) or UNSET),
                "list its values, such as phone, desktop.",
            )
        return Compound({attribute: values.at(self.values, self.path)}, {})

    def say(self, value: Any, *, is_rate: bool) -> str:
        attribute, values = self.show(value, is_rate=is_rate).values()
        return f"{named(attribute)} ({named(values)})" if value else "off"


class Rows(Setting, frozen=True):
    """A setting that is typed as rows. Their JSON is its text, so they are saved as one field."""

    row: ClassVar[type[Struct]]

    def rows(self, texts: Texts) -> list[Any]:
        return [self.row(**cells) for cells in json.decode(texts[self.path])]

    def filled_in(self, rows: list[Any]) -> list[Any]:
        return [row for row in rows if "".join(structs.astuple(row)).strip()]

    def sent_in(self, form: Form) -> Texts:
        # A form with no rows left differs by this mark from one that never had the field.
        if f"{self.path}.rows" not in form:
            return {}
        rows = fields.read_rows(self.row, form, f"{self.path}.")
        return {self.path: fields.typed_json(self.filled_in(rows))}


class Audience(Rows, frozen=True):
    control = "audience"
    row = audiences.Condition

    def filled_in(self, rows: list[Any]) -> list[Any]:
        return audiences.filled_in(rows)

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: fields.typed_json(audiences.rows_of(value))}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return audiences.rules_of(self.rows(texts))

    def say(self, value: Any, *, is_rate: bool) -> str:
        return f"“{audiences.sentence(value)}”" if value else "everyone"


class Overrides(Rows, frozen=True):
    arms: tuple[str, ...] = ()

    control = "overrides"
    row = overrides.Pin

    def among(self, arms: Iterable[str]) -> Self:
        return structs.replace(self, arms=tuple(arms))

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        return {self.path: fields.typed_json(overrides.rows_of(value or {}))}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        return overrides.overrides_of(self.rows(texts), self.arms)

    def say(self, value: Any, *, is_rate: bool) -> str:
        return overrides.sentence(value)


class Group(Struct, frozen=True):
    """Settings of one table of the API, and what their controls hold."""

    settings: tuple[Setting, ...]
    texts: Texts

    @classmethod
    def of(cls, settings: tuple[Setting, ...], experiment: Plain | None = None) -> Self:
        """The settings as an experiment or a spec has them. Any that it lacks are blank."""
        texts: dict[str, str] = {}
        for one in settings:
            texts |= one.show(one.value_in(experiment or {}), is_rate=has_rate(experiment or {}))
        return cls(settings, texts)

    def filled(self, sent: Texts, *, prefix: str = "") -> "Group":
        """A control that was not sent keeps what it holds."""
        texts = {name: sent.get(prefix + name, text) for name, text in self.texts.items()}
        return Group(self.settings, {name: fields.lines(text) for name, text in texts.items()})

    def read(self, form: Form) -> "Group":
        return self.filled({k: v for one in self.settings for k, v in one.sent_in(form).items()})

    @property
    def is_blank(self) -> bool:
        return all(one.is_blank(self.texts) for one in self.settings)

    def without(self, *others: Setting) -> "Group":
        return Group(tuple(one for one in self.settings if one not in others), self.texts)

    def fitting(self, experiment: Plain) -> "Group":
        return Group(tuple(one for one in self.settings if one.fits(experiment)), self.texts)

    def differs(self, other: "Group", setting: Setting) -> bool:
        return any(self.texts[name] != other.texts[name] for name in setting.controls)

    def entries(self, *, is_rate: bool) -> dict[str, Entry | Compound]:
        return {one.name: one.read(self.texts, is_rate=is_rate) for one in self.settings}

    def filled_in(self, *, is_rate: bool) -> dict[str, Entry | Compound]:
        """The entries of a spec, which leaves out each setting that is as in a blank form."""
        unset = {one.name: Entry() for one in self.settings if one.is_blank(self.texts)}
        return self.entries(is_rate=is_rate) | unset


def has_rate(experiment: Plain) -> bool:
    return bool(experiment.get("reward", {}).get("type", "binary") in RATES)
