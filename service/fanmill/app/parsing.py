"""From what users send to typed structs, with errors that name every wrong field and its cure.

A sound body costs one call of msgspec, which stops at the first fault. Only a body that it refuses
is walked field by field, to find the other faults.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, structs

from fanmill.domain.access import SCOPE_PATTERN
from fanmill.domain.arms import ARM_KEY_PATTERN
from fanmill.domain.checks import Undecided, Unknown
from fanmill.domain.errors import FieldError, Invalid, Refusal
from fanmill.domain.values import KEY_PATTERN, NO_NUL_PATTERN

T = TypeVar("T")

# The search for further faults ends at either limit, so that a huge wrong body stays cheap.
MAX_ERRORS, MAX_VALUES_CHECKED = 50, 3000
# A batch has up to a thousand items, so each gets a brief search.
_BRIEF = 5, 20
# A path quotes no more than this of a name that the caller chose.
_LONGEST_NAME = 300

_PATTERNS = {
    KEY_PATTERN: "a name made of A-Z, a-z, 0-9, `.`, `_` and `-`, starting with a letter or digit",
    ARM_KEY_PATTERN: "a name of printable characters, with no `/`, and not only dots",
    SCOPE_PATTERN: "a name made of a key's characters, with `*` for any run of them",
    NO_NUL_PATTERN: "text with no NUL character",
}
_TYPE_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_BOUNDS = {">": "more than", ">=": "at least", "<": "less than", "<=": "at most"}
_LIMIT = re.compile(r"Expected `\w+` (of length )?([<>]=?) (\S+)")
_LOCATED = re.compile(r"(.*) - at (?:`key` in )?`\$\.?([^`]*)`", re.DOTALL)
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)
# A number too large for a float becomes infinite, and is then refused by its field's limits.
_untyped = msgspec.json.Decoder(float_hook=float)


def parse(body: bytes | msgspec.Raw, kind: type[T], *, brief: bool = False) -> T:
    """Decode JSON. What is not JSON is a 400, and a wrong value or an unknown field a 422."""
    text = body.removeprefix(BOM_UTF8) if isinstance(body, bytes) else body
    try:
        try:
            parsed: T = _decoder(kind).decode(text)
            return parsed
        except msgspec.ValidationError as error:
            # Validation stops at the first wrong value, which may lie before a syntax error.
            _decoder(msgspec.Raw).decode(text)
            search = _Search(strict=True, brief=brief)
            with suppress(msgspec.ValidationError):
                search.visit(_untyped.decode(text), kind, "")
            raise search.refusal(error, "") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        detail = f"The body must be whole JSON in UTF-8, with no lone surrogate escape: {error}."
        raise Refusal(detail, code="invalid_json") from None
    except RecursionError:
        raise Invalid("The body nests too deep: the limit is 32 levels.") from None


def convert(value: Any, kind: type[T], *, from_text: bool = False, within: str = "") -> T:
    """Validate plain data. With `from_text`, as from a query, "5" passes for 5."""
    try:
        return msgspec.convert(value, kind, strict=not from_text)
    except msgspec.ValidationError as error:
        search = _Search(strict=not from_text)
        search.visit(value, kind, within)
        raise search.refusal(error, within) from None


class _Search:
    """Collects the faults of a value that msgspec has refused, in the order of its fields."""

    def __init__(self, *, strict: bool, brief: bool = False) -> None:
        self._strict = strict
        self._max_errors, self._max_checked = _BRIEF if brief else (MAX_ERRORS, MAX_VALUES_CHECKED)
        self._checked = 0
        self._errors: dict[str, FieldError] = {}
        self._code: str | None = None

    def refusal(self, first: msgspec.ValidationError, within: str) -> Invalid:
        if not self._errors:
            # The search misses a fault that lies beyond its limits, or under a repeated key.
            located = _LOCATED.fullmatch(str(first))
            message, path = located.groups() if located else (str(first), "")
            self._add(_explained(message, None, Any, _joined(within, path)))
        return Invalid.of(self._errors.values(), code=self._code)

    @property
    def _is_over(self) -> bool:
        return len(self._errors) >= self._max_errors or self._checked >= self._max_checked

    def _add(self, error: FieldError) -> None:
        if len(self._errors) < self._max_errors:
            self._errors.setdefault(error.path, error)

    def visit(self, value: Any, kind: Any, path: str) -> Any:
        """The value as a `kind`, with an Unknown in place of each part that is wrong."""
        if self._is_over or kind is msgspec.Raw:
            return Unknown()
        self._checked += 1
        try:
            return msgspec.convert(value, kind, strict=self._strict)
        except msgspec.ValidationError as error:
            message = str(error)
        choices = _choices(kind)
        if isinstance(value, dict) and (shapes := [one for one, _ in choices if _is_struct(one)]):
            return self._struct(value, shapes, path)
        for choice, limits in choices:
            origin, inner = get_origin(choice), get_args(choice)
            is_list = origin is list or (origin is tuple and inner[-1] is ...)
            if is_list and isinstance(value, list | tuple):
                items = enumerate(self._counted(value, limits, path))
                return tuple(self.visit(one, inner[0], f"{path}[{n}]") for n, one in items)
            if origin is dict and isinstance(value, dict):
                names = self._counted(value, limits, path)
                return {one: self._entry(one, value[one], inner, path) for one in names}
        self._add(_explained(message, value, kind, path))
        return Unknown()

    def _counted(self, items: Any, limits: Meta, path: str) -> Iterable[Any]:
        """Checks the length of a list or a table, and gives as many items as it may have."""
        name = path.rpartition(".")[2]
        noun = name if name.endswith("s") else "items"
        most = MAX_VALUES_CHECKED if limits.max_length is None else limits.max_length
        if limits.max_length is not None and len(items) > most:
            words = f"expected {most} {noun} at most, got {len(items)}."
            self._add(FieldError(path, words))
        elif len(items) < (least := limits.min_length or 0):
            noun = noun.removesuffix("s") if least == 1 else noun
            self._add(FieldError(path, f"expected {least} {noun} at least, got {len(items)}."))
        return islice(items, min(most, self._max_checked))

    def _entry(self, name: Any, value: Any, kinds: tuple[Any, ...], path: str) -> Any:
        at = _joined(path, str(name)[:_LONGEST_NAME])
        if isinstance(self.visit(name, kinds[0], at), Unknown) and (error := self._errors.get(at)):
            message = f"as a name, {error.message}"
            self._errors[at] = FieldError(at, message, error.message, in_name=True)
        return self.visit(value, kinds[1], at)

    def _struct(self, sent: dict[Any, Any], shapes: list[type[Struct]], path: str) -> Any:
        shape, tag_field = shapes[0], shapes[0].__struct_config__.tag_field
        if tag_field and (len(shapes) > 1 or tag_field in sent):
            tags = [one.__struct_config__.tag for one in shapes]
            if sent.get(tag_field) not in tags:
                words = f"expected one of {_listed(tags)}."
                self._add(FieldError(_joined(path, tag_field), words))
                return Unknown()
            shape = shapes[tags.index(sent[tag_field])]
        fields, found = _fields(shape), {}
        for name, value in islice(sent.items(), self._max_checked):
            at = _joined(path, str(name)[:_LONGEST_NAME])
            if field := fields.get(name):
                found[field.name] = self.visit(value, field.type, at)
            elif name != tag_field and shape.__struct_config__.forbid_unknown_fields:
                self._unknown_field(at, fields)
        if self._is_over or len(sent) > self._max_checked:
            return Unknown()
        for name, field in fields.items():
            if field.required and name not in sent:
                self._add(FieldError(_joined(path, name), "this is required."))
                found[field.name] = Unknown()
        return self._built(shape, found, path)

    def _unknown_field(self, path: str, fields: Iterable[str]) -> None:
        if not self._errors:
            self._code = "unknown_field"
        if not self._is_over:
            self._add(FieldError(path, f"unknown field; the fields are {_listed(fields)}."))

    def _built(self, shape: type[Struct], found: dict[str, Any], path: str) -> Any:
        """Building a struct runs its checks across fields, as far as its sound fields allow."""
        try:
            return shape(**found)
        except Invalid as invalid:
            for error in invalid.errors or (FieldError("", invalid.detail),):
                message = error.message.removesuffix(".") + "."
                self._add(structs.replace(error, path=_joined(path, error.path), message=message))
        except Undecided:
            pass
        optional = (one for one in _fields(shape).values() if one.default is not msgspec.NODEFAULT)
        return Unknown(**{one.name: one.default for one in optional} | found)


def _explained(message: str, value: Any, kind: Any, path: str) -> FieldError:
    """msgspec's complaint about a single value, in plain words."""
    if limit := _LIMIT.fullmatch(message):
        is_length, bound, number = limit[1], _BOUNDS[limit[2]], float(limit[3])
        if is_length and isinstance(value, str):
            size = f"{bound} {number:,.0f} character{'' if number == 1 else 's'}"
            return FieldError(path, f"expected {size}, got {len(value):,}.")
        if not is_length:
            hint = " (it is the error rate, so write 0.05 for 95% confidence)" * (path == "delta")
            return FieldError.worded(path, f"expected {bound} {{}}{hint}.", number)
    for pattern, words in _PATTERNS.items():
        if message.endswith(f"matching regex {pattern!r}"):
            return FieldError(path, f"expected {words}.")
    literals = [v for one, _ in _choices(kind) if get_origin(one) is Literal for v in get_args(one)]
    if literals:
        message = f"expected one of {_listed(literals)}"
    elif "`datetime` with a timezone" in message or message.startswith("Invalid RFC3339"):
        message = "expected a time with its offset, such as 2026-03-01T14:30:00+01:00 or …00Z"
    elif message.startswith("Expected"):
        message = re.sub(r"\b(str|int|float|bool)\b", lambda m: _TYPE_NAMES[m[1]], message)
    return FieldError(path, f"{message[:1].lower()}{message[1:].removesuffix('.')}.")


def _choices(kind: Any) -> list[tuple[Any, Meta]]:
    """The members of a union, or the one type, each with its limits."""

    def members(one: Any, limits: Meta) -> Iterator[tuple[Any, Meta]]:
        if get_origin(one) is Annotated:
            inner, *notes = get_args(one)
            sized = (n for n in notes if isinstance(n, Meta) and (n.min_length or n.max_length))
            yield from members(inner, next(sized, limits))
        elif get_origin(one) in (Union, UnionType):
            for member in get_args(one):
                yield from members(member, limits)
        else:
            yield one, limits

    return list(members(kind, Meta()))


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


@cache
def _fields(shape: type[Struct]) -> dict[str, structs.FieldInfo]:
    return {field.encode_name: field for field in structs.fields(shape)}


def _joined(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))


def _listed(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)
