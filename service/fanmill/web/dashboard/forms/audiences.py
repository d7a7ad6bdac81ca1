"""An audience as rows of conditions, as a sentence, and as attributes that pass it."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from msgspec import Struct, structs

from fanmill.app.wording import named
from fanmill.domain.errors import Invalid
from fanmill.engine.audience import LONGEST_NAME, MAX_GROUPS, Attributes, Audience, Group, Rules
from fanmill.web.dashboard.forms import fields, lists
from fanmill.web.dashboard.forms.validation import Check

# `is` stands for the API's plain value or list, and `missing` for `exists: false`.
OPERATORS = {
    "is": "is one of",
    "not": "is none of",
    "gt": "is more than",
    "gte": "is at least",
    "lt": "is less than",
    "lte": "is at most",
    "version_gte": "is at least version",
    "version_lt": "is below version",
    "prefix": "starts with",
    "exists": "is given",
    "missing": "is not given",
}
ORDERS = ("gt", "gte", "lt", "lte")


class Condition(Struct, frozen=True, kw_only=True):
    """One row. The `join` "or" begins another group."""

    join: str = "and"
    attribute: str = ""
    operator: str = "is"
    value: str = ""

    @classmethod
    def of(cls, name: str, operator: str, operand: Any) -> Self:
        if operator == "exists":
            operator, value = "exists" if operand else "missing", ""
        elif operator in ORDERS:
            value = fields.typed(operand)
        else:
            value = lists.typed(_listed(operand))
        return cls(attribute=lists.typed([name]), operator=operator, value=value)

    @property
    def words(self) -> str:
        verb = OPERATORS[self.operator]
        if "," not in self.value:
            verb = {"is": "is", "not": "is not"}.get(self.operator, verb)
        return f"{named(self.attribute)} {verb} {named(self.value)}".strip()

    def admits(self, attributes: Attributes) -> bool:
        return Audience(dict([self.test("audience")])).admits(attributes)

    def test(self, path: str) -> tuple[str, Any]:
        """The attribute's name, and its rule as the API has it."""
        check, field = Check(), f"{path}.attribute"
        name = check(lists.single, self.attribute, field, what="name", longest=LONGEST_NAME)
        return check.done((name or "", check(self._rule, f"{path}.value")))

    def _rule(self, field: str) -> Any:
        if self.operator in ("exists", "missing"):
            return {"exists": self.operator == "exists"}
        operand: Any
        if self.operator in ("is", "not"):
            values = lists.scalars(self.value, field)
            operand = values[0] if len(values) == 1 else values
        elif self.operator in ORDERS:
            number = fields.given_number(self.value, field)
            operand = int(number) if number.is_integer() else number
        else:
            operand = lists.single(self.value, field)
        rule = operand if self.operator == "is" else {self.operator: operand}
        if fault := _fault({"any": rule}):
            is_version = self.operator.startswith("version")
            raise fields.wrong(field, "expected a version such as 2.10." if is_version else fault)
        return rule


def grouped(rules: Rules | None) -> list[list[Condition]]:
    return [
        [Condition.of(name, *test) for name, rule in group.items() for test in _tests(rule)]
        for group in _groups(rules)
    ]


def rows_of(rules: Rules | None) -> list[Condition]:
    return [
        structs.replace(condition, join="or" if number and not row else "and")
        for number, group in enumerate(grouped(rules))
        for row, condition in enumerate(group)
    ]


def filled_in(rows: Sequence[Condition]) -> list[Condition]:
    """Blank rows are dropped. A group that began with one begins with the next."""
    kept: list[Condition] = []
    begins = False
    for row in rows:
        begins |= row.join == "or"
        if (row.attribute + row.value).strip():
            kept.append(structs.replace(row, join="or" if begins and kept else "and"))
            begins = False
    return kept


def rules_of(rows: Sequence[Condition]) -> Rules | None:
    check = Check()
    groups: list[Group] = []
    for number, row in enumerate(rows):
        path = f"audience[{number}]"
        if row.join == "or" or not groups:
            groups.append({})
        if len(groups) > MAX_GROUPS:
            check.fail(f"{path}.attribute", f"an audience has {MAX_GROUPS} groups at most.")
        if test := check(row.test, path):
            check(_add, groups[-1], *test, field=f"{path}.attribute")
    rules = check.done(groups[0] if len(groups) == 1 else groups or None)
    if rules and (fault := _fault(rules)):
        raise fields.wrong(f"audience[{len(rows) - 1}].value", fault)
    return rules


def sentence(rules: Rules | None) -> str:
    groups = (" and ".join(condition.words for condition in group) for group in grouped(rules))
    return "; or ".join(groups) or "everyone"


def compared_as_numbers(rules: Rules | None) -> dict[str, bool]:
    """Each attribute that it reads, and whether some test needs that to be a number."""
    found: dict[str, bool] = {}
    for group in _groups(rules):
        for name, rule in group.items():
            found[name] = found.get(name, False) or any(op in ORDERS for op, _ in _tests(rule))
    return found


def passing(rules: Rules | None) -> dict[str, Any]:
    """Attributes that pass, with None for one that must be left out. Empty if none are found."""
    for group in _groups(rules):
        found = {
            name: value
            for name, rule in group.items()
            for value in reversed([*_candidates(rule)])
            if Audience({name: rule}).admits({name: value})
        }
        if len(found) == len(group):
            return found
    return {}


def _candidates(rule: Any) -> Iterator[Any]:
    """The likeliest first."""
    tests = dict(_tests(rule))
    yield from _listed(tests.get("is", []))[:1]
    if bounds := [tests[operator] for operator in ORDERS if operator in tests]:
        yield from (bound + step for step in (0, 1, -1) for bound in bounds)
        yield (min(bounds) + max(bounds)) / 2
    yield from (tests[operator] for operator in ("version_gte", "prefix") if operator in tests)
    if isinstance(unwanted := tests.get("not"), bool):
        yield not unwanted
    yield from (f"{tests.get('prefix', '')}example", "1.0", "0.0", None)


def _add(group: Group, name: str, rule: Any, *, field: str) -> None:
    """The API has one rule for an attribute: its values, or each operator once."""
    if name in group:
        earlier = group[name]
        if not (isinstance(earlier, dict) and isinstance(rule, dict)) or earlier.keys() & rule:
            words = "this group tests that attribute already. List all its values in one row."
            raise fields.wrong(field, words)
        rule = earlier | rule
    group[name] = rule


def _fault(rules: Rules) -> str | None:
    try:
        Audience(rules)
    except Invalid as invalid:
        return invalid.detail.rpartition("`: ")[2]
    return None


def _groups(rules: Rules | None) -> list[Group]:
    return _listed(rules) if rules else []


def _tests(rule: Any) -> list[tuple[str, Any]]:
    return list(rule.items()) if isinstance(rule, dict) else [("is", rule)]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
