"""An audience as rows of conditions, as a sentence, and as attributes that pass it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from msgspec import Struct, structs

from fanmill.app.wording import named
from fanmill.engine.audience import Attributes, Audience, Group, Rules
from fanmill.web.dashboard.forms import fields, lists
from fanmill.web.dashboard.forms.submission import Compound, Entry, Submission

# `is` stands for the API's plain value or list, `missing` for `exists: false`, and `not_prefix` for
# a `prefix` inside `not`.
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
    "suffix": "ends with",
    "contains": "contains",
    "not_prefix": "does not start with",
    "not_suffix": "does not end with",
    "not_contains": "does not contain",
    "exists": "is given",
    "missing": "is not given",
}
ORDERS = ("gt", "gte", "lt", "lte")
PARTS = ("prefix", "contains", "suffix")
# The names, in lower case, of attributes that usually hold a version.
_VERSIONED = re.compile(r"(?<!con)version|(?<![a-z])(ver|build|release|sdk|app|i?os|android)\Z")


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
        body = Submission({"audience": rules_of([self])}).body
        return Audience(body["audience"]).admits(attributes)

    def rule(self, row: str) -> Any:
        """The attribute's rule as the API has it. `row` is the path of this row's controls."""
        operator = self.operator
        if operator in ("exists", "missing"):
            operator, operand = "exists", Entry(operator == "exists")
        elif operator in ("is", "not"):
            operand = lists.scalars(self.value)
            if not operand.fault and len(operand.value) == 1:
                operand = Entry(operand.value[0])
        elif operator in ORDERS:
            operand = _bound(self.value, self.attribute)
        else:
            operand = lists.single(self.value)
        # These tests show no control for a value.
        control = "attribute" if operator == "exists" else "value"
        operand = operand.at(f"{row}.{control}", f"{row}.attribute")
        if operator.startswith("not_"):
            return {"not": {operator.removeprefix("not_"): operand}}
        return operand if operator == "is" else {operator: operand}


def _bound(typed: str, attribute: str) -> Entry:
    """A price of 2.10 is the number 2.1, but version 2.10 comes after 2.9, and so is refused."""
    typed, entry = typed.strip(), fields.exact_number(typed)
    cure = f"For a version, choose “{OPERATORS['version_gte']}” or “{OPERATORS['version_lt']}”."
    if re.fullmatch(r"\d+\.\d*[1-9]0+", typed) and _VERSIONED.search(attribute.strip().lower()):
        return Entry(typed, f"as a number this is {typed.rstrip('0')}, so write that. {cure}")
    if re.fullmatch(r"v?\d+(\.\d+)+", typed) and entry.fault:
        return Entry(typed, f"{typed} is not a number. {cure}")
    return entry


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


def rules_of(rows: Sequence[Condition]) -> Compound:
    groups: list[Group] = []
    faults = {}
    for number, row in enumerate(rows):
        if row.join == "or" or not groups:
            groups.append({})
        path, name = f"audience[{number}]", lists.single(row.attribute, what="name")
        earlier, rule = groups[-1].get(name.value, {}), row.rule(path)
        if name.fault:
            faults[f"{path}.attribute"] = name.fault
        are_tests = isinstance(earlier, dict) and isinstance(rule, dict)
        if not earlier:
            groups[-1][name.value] = rule
        elif are_tests and not earlier.keys() & rule:
            earlier |= rule
        elif are_tests and "not" in rule:
            earlier["not"] = [*_excluded(earlier["not"]), *_excluded(rule["not"])]
        else:
            # The API has one rule for an attribute: its values, or each operator once.
            words = "this group tests that attribute already. List all its values in one row."
            faults.setdefault(f"{path}.attribute", words)
    return Compound(groups[0] if len(groups) == 1 else groups, faults)


def _excluded(operand: Any) -> list[Any]:
    """The items of a `not`, with an entry for each value that one control lists."""
    if isinstance(operand, Entry) and operand.value:
        return [structs.replace(operand, value=one) for one in _listed(operand.value)]
    return _listed(operand)


def sentence(rules: Rules | None) -> str:
    groups = (" and ".join(condition.words for condition in group) for group in grouped(rules))
    return "; or ".join(groups) or "everyone"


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
    yield from (tests[operator] for operator in ("version_gte", *PARTS) if operator in tests)
    yield from (not one for one in tests.get("not", ()) if isinstance(one, bool))
    start, middle, end = (tests.get(operator, "") for operator in PARTS)
    yield from (f"{start}example{middle}{end}", "1.0", "0.0", None)


def _groups(rules: Rules | None) -> list[Group]:
    return _listed(rules) if rules else []


def _tests(rule: Any) -> list[tuple[str, Any]]:
    """The form's operator and the operand, for each row that the rule takes."""
    if not isinstance(rule, dict):
        return [("is", rule)]
    found = []
    for operator, operand in rule.items():
        if operator != "not":
            found.append((operator, operand))
            continue
        if values := [one for one in _listed(operand) if not isinstance(one, dict)]:
            found.append(("not", values))
        wrapped = (one for one in _listed(operand) if isinstance(one, dict))
        found += [(f"not_{name}", text) for one in wrapped for name, text in one.items()]
    return found


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
