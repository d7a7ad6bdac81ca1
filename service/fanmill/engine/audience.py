"""An audience: the tests that a unit's attributes must pass for it to take part."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from hashlib import sha256
from itertools import islice
from typing import Annotated, Any

from msgspec import Meta, Struct, json

from fanmill.domain.checks import check_each, wrong
from fanmill.domain.errors import FieldError, Invalid
from fanmill.domain.segments import LONGEST_NAME, label
from fanmill.domain.values import MAX_MAGNITUDE

MAX_GROUPS = 20
MAX_CONDITIONS = 100
MAX_VALUES = 2000
LONGEST_TEXT = 256

_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_VERSIONS = {"version_gte": operator.ge, "version_lt": operator.lt}
_PARTS: dict[str, Callable[[str, str], bool]] = {
    "prefix": str.startswith,
    "suffix": str.endswith,
    "contains": operator.contains,
}
OPERATORS = ("not", *_ORDERS, *_VERSIONS, *_PARTS, "exists")
_NUMERAL = re.compile(r"\s*[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_VERSION = re.compile(r"[vV]?([0-9]+(?:\.[0-9]+)*)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")

_DESCRIPTION = (
    "By attribute: a value that it must equal, a list that it must be in, or an object of"
    f" operators ({', '.join(OPERATORS)}). All must hold. A list of such objects means any of them."
    " Where an attribute is a list, a condition holds if any item passes, and `not` if none does."
    ' `not` takes values, tests of text such as `{"suffix": "@example.com"}`, or a list of both.'
)
Group = Annotated[dict[str, Any], Meta(description=_DESCRIPTION)]
Rules = Group | list[Group]
Attributes = Mapping[str, Any]
# A test is given one value, or None where the attribute is missing.
Test = Callable[[Any], bool]


class Condition(Struct, frozen=True):
    """One operator of an attribute's rule. The `operator` of a plain value or list is `is`."""

    attribute: str
    operator: str
    operand: Any
    test: Test
    # `not` and `exists: false` hold where no item passes the test.
    negated: bool = False

    def holds(self, attributes: Attributes) -> bool:
        value = attributes.get(self.attribute)
        passes = any(map(self.test, value)) if type(value) is list else self.test(value)
        return passes != self.negated


class Audience:
    """Compiled rules. Building one raises Invalid, with the path of each rule that is wrong."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._condition_count = self._value_count = 0
        self.groups: list[list[Condition]] = []
        if isinstance(rules, dict):
            groups = {"audience": rules}
        elif 1 <= len(rules) <= MAX_GROUPS:
            groups = {f"audience[{n}]": one for n, one in enumerate(rules)}
        else:
            raise _wrong("audience", f"a list of 1 to {MAX_GROUPS} groups (or null for everyone)")
        check_each(groups, lambda place: self.groups.append(self._group(groups[place], place)))
        self.conditions = [condition for group in self.groups for condition in group]
        self.names = {condition.attribute for condition in self.conditions}

    @cached_property
    def digest(self) -> str:
        return sha256(json.encode(self._rules)).hexdigest()[:12]

    def admits(self, attributes: Attributes) -> bool:
        for group in self.groups:
            for condition in group:
                if not condition.holds(attributes):
                    break
            else:
                return True
        return False

    def _group(self, group: Group, place: str) -> list[Condition]:
        if not group:
            raise _wrong(place, "at least one attribute")
        found: list[Condition] = []

        def add(name: str) -> None:
            rule, at = group[name], f"{place}.{name[:LONGEST_TEXT]}"
            if self._condition_count > MAX_CONDITIONS:
                return
            self._count(max(len(rule), 1) if isinstance(rule, dict) else 1, at)
            if not 1 <= len(name) <= LONGEST_NAME or "\0" in name:
                words = f"expected a name of 1 to {LONGEST_NAME} characters, with no NUL."
                raise Invalid.of([FieldError(at, words, in_name=True)])
            if not isinstance(rule, dict):
                found.append(Condition(name, "is", rule, _among(self._items(rule, at))))
            elif not rule:
                raise _wrong(at, "at least one operator")
            else:
                check_each(rule, lambda op: found.extend(self._conditions(name, op, rule[op], at)))

        check_each(islice(group, MAX_CONDITIONS + 1), add)
        return found

    def _count(self, conditions: int, place: str) -> None:
        self._condition_count += conditions
        if self._condition_count > MAX_CONDITIONS:
            raise _wrong(place, f"at most {MAX_CONDITIONS} conditions in the whole audience")

    def _conditions(self, attribute: str, name: str, operand: Any, place: str) -> list[Condition]:
        place = f"{place}.{name[:50]}"
        if name != "not":
            test = self._test(name, operand, place)
            return [Condition(attribute, name, operand, test, name == "exists" and not operand)]
        # `not` makes one condition of all its plain values, and one of each test that it wraps.
        items = self._items(operand, place)
        values = {at: one for at, one in items.items() if not isinstance(one, dict)}
        tests = [(one, self._wrapped(one, at)) for at, one in items.items() if at not in values]
        if values:
            tests.insert(0, ([*values.values()] if tests else operand, _among(values)))
        self._count(len(tests) - 1, place)
        return [Condition(attribute, name, *pair, negated=True) for pair in tests]

    def _items(self, rule: Any, place: str) -> dict[str, Any]:
        """A lone value, or a list's values, by their paths."""
        if rule == []:
            raise _wrong(place, "at least one value")
        self._value_count += len(rule) if isinstance(rule, list) else 1
        if self._value_count > MAX_VALUES:
            raise _wrong(place, f"at most {MAX_VALUES:,} values in the whole audience")
        if isinstance(rule, list):
            return {f"{place}[{n}]": value for n, value in enumerate(rule)}
        return {place: rule}

    def _wrapped(self, rule: Group, place: str) -> Test:
        if len(rule) != 1 or not rule.keys() <= _PARTS.keys():
            words = "a value, or one of `prefix`, `suffix` and `contains`. List them for several"
            raise _wrong(place, words)
        ((name, operand),) = rule.items()
        return self._test(name, operand, f"{place}.{name}")

    def _test(self, name: str, operand: Any, place: str) -> Test:
        if order := _ORDERS.get(name):
            if not (_is_number(operand) and abs(operand) <= MAX_MAGNITUDE):
                raise _wrong(place, f"a number within ±{MAX_MAGNITUDE:g}")
            return lambda value: (own := _number(value)) is not None and order(own, operand)
        if compare := _VERSIONS.get(name):
            if not (_is_text(operand) and (bound := _version(operand))):
                raise _wrong(place, "a version as text, such as 2.10 or 3.0.1-beta.2")
            return lambda value: (own := _version(value)) is not None and compare(own, bound)
        if has := _PARTS.get(name):
            if not (_is_text(operand) and operand):
                raise _wrong(place, f"text of 1 to {LONGEST_TEXT} characters")
            return lambda value: (own := label(value)) is not None and has(own, operand)
        if name == "exists":
            if not isinstance(operand, bool):
                raise _wrong(place, "true or false")
            return lambda value: value is not None
        raise _wrong(place, f"one of the operators {', '.join(f'`{one}`' for one in OPERATORS)}")


def _among(values: Mapping[str, Any]) -> Test:
    """`values` are given by their paths."""
    for place, value in values.items():
        if not (isinstance(value, int | float) or _is_text(value)):
            words = f"a number, true, false or text of up to {LONGEST_TEXT} characters"
            missing = '. For a missing attribute, write {"exists": false}' * (value is None)
            raise _wrong(place, words + missing)
    labels = frozenset(map(label, values.values()))
    return lambda value: label(value) in labels


def _wrong(place: str, expected: str) -> Invalid:
    return wrong(place, f"expected {expected}.")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= LONGEST_TEXT and "\0" not in value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _number(value: Any) -> float | None:
    """A number, also where it is text, as it is in a form, a cookie or a URL."""
    if type(value) is str:
        return float(value.strip()) if _NUMERAL.fullmatch(value) else None
    return value if _is_number(value) else None


def _version(value: Any) -> tuple[Any, ...] | None:
    """Ordered as Semantic Versioning has it: 2.9 < 2.10-rc.1 < 2.10 = 2.10.0.

    A fraction is no version, since 2.10 has by then become 2.1.
    """
    found = _VERSION.fullmatch(str(value)) if type(value) in (str, int) else None
    if found is None:
        return None
    release = [int(part) for part in found[1].split(".")]
    while release and not release[-1]:
        release.pop()
    parts = found[2].split(".") if found[2] else []
    return release, not parts, [(0, int(p)) if p.isdecimal() else (1, p) for p in parts]
