"""The ways in which Fanmill says no."""

import re
from collections.abc import Callable, Iterable
from typing import Self

from msgspec import Struct


class FieldError(Struct, frozen=True):
    """What is wrong with the field at `path`, such as `arms[1].key`. The whole body's path is "".

    A message that was made from a `template` can be said again in a form. Each {} stands for one of
    the `values`, of which a number is in the field's unit and is converted as the form's control
    is. A remark in parentheses is for those who write JSON, and a form leaves it out.
    """

    path: str
    message: str
    template: str = ""
    values: tuple[float | str, ...] = ()
    in_name: bool = False
    """Whether the fault lies in the name of a table's entry, and not in its value."""

    @classmethod
    def worded(cls, path: str, template: str, *values: float | str) -> Self:
        return cls(path, _filled(template, values, "{:.15g}".format), template, values)

    def in_form(self, say: Callable[[float], str]) -> str:
        if not self.template:
            return self.message
        return _filled(re.sub(r" \([^)]*\)", "", self.template), self.values, say)

    @property
    def sentence(self) -> str:
        if self.path:
            return f"`{self.path}`: {self.message}"
        return self.message[:1].upper() + self.message[1:]


def _filled(template: str, values: Iterable[float | str], say: Callable[[float], str]) -> str:
    texts = (value if isinstance(value, str) else say(value) for value in values)
    return re.sub(r"\{}", lambda _: next(texts), template)


class Refusal(Exception):
    """A stable `code`, and a `detail` that names what was wrong and what would be right.

    `errors` lists the fields at fault, where the refusal is about fields.
    """

    status = 400
    code = "bad_request"
    errors: tuple[FieldError, ...] = ()

    def __init__(self, detail: str, *, code: str | None = None, path: str | None = None) -> None:
        """`path` is for a `detail` that is about one field, and names that field itself."""
        super().__init__(detail)
        self.detail = detail
        if path is not None:
            self.errors = (FieldError(path, detail),)
        if code is not None:
            self.code = code

    @classmethod
    def at(cls, path: str, message: str, *, code: str | None = None) -> Self:
        return cls.of([FieldError(path, message)], code=code)

    @classmethod
    def of(cls, errors: Iterable[FieldError], *, code: str | None = None) -> Self:
        errors = tuple(errors)
        refusal = cls(" ".join(one.sentence for one in errors), code=code)
        refusal.errors = errors
        return refusal


class Unauthorized(Refusal):
    status = 401
    code = "unauthorized"


class Forbidden(Refusal):
    status = 403
    code = "forbidden"


class NotFound(Refusal):
    status = 404
    code = "not_found"


class Conflict(Refusal):
    status = 409
    code = "conflict"


class Unreadable(Conflict):
    """Something stored that this release cannot read, and so must not change."""

    code = "unreadable_experiment"

    def __init__(self, cause: str) -> None:
        self.cause = cause
        super().__init__(
            f"This release of Fanmill cannot read the experiment: {cause}. A newer release"
            " probably wrote it, so upgrade this node. Nothing was changed."
        )


class Stale(Refusal):
    """The experiment has changed since the caller read it."""

    status = 412
    code = "stale"


class Invalid(Refusal, ValueError):
    """A wrong value. A struct that raises this gives paths within itself, and parsing the rest."""

    status = 422
    code = "invalid_value"


class TooMany(Refusal):
    """The caller's address has used up its share for so many more `seconds`."""

    status = 429

    def __init__(self, detail: str, *, code: str, seconds: int) -> None:
        super().__init__(detail, code=code)
        self.seconds = seconds


class Unavailable(Refusal):
    """The database cannot be reached, or cannot be written to."""

    status = 503
    code = "unavailable"


class Overloaded(Refusal):
    status = 503
    code = "overloaded"
