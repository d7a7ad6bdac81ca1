"""Checks that look at several fields, run so that a caller learns of every fault at once."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn, TypeVar

from fanmill.domain.errors import FieldError, Invalid

T = TypeVar("T")


class Undecided(Exception):
    """A check read a value that is already known to be wrong, so the check has nothing to add."""


class Unknown:
    """Stands in for a wrong value while the rest of a request is checked.

    Any use raises Undecided, so one mistake never causes a second complaint. The stand-in for a
    struct keeps that struct's fields as attributes.
    """

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def _used(self, *_: object) -> NoReturn:
        raise Undecided

    __getattr__ = __bool__ = __hash__ = __iter__ = __len__ = __contains__ = __format__ = _used
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __abs__ = __float__ = _used
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _used
    __truediv__ = __rtruediv__ = _used


def wrong(path: str, template: str, *values: float | str) -> Invalid:
    """A refusal that suits both the API and a form. `FieldError` says how `template` is read."""
    return Invalid.of([FieldError.worded(path, template, *values)])


def check_all(*checks: Callable[[], object]) -> None:
    """Run every check, and raise what they raise as one refusal. A field keeps its first fault."""
    found: dict[str, FieldError] = {}
    for check in checks:
        try:
            check()
        except Invalid as invalid:
            for error in invalid.errors or (FieldError("", invalid.detail),):
                found.setdefault(error.path, error)
        except Undecided:
            continue
    if found:
        raise Invalid.of(found.values())


def check_each(items: Iterable[T], check: Callable[[T], object]) -> None:
    check_all(*(partial(check, item) for item in items))


def check_distinct(items: Iterable[T], name: Callable[[T], Any], path: str, template: str) -> None:
    """Refuse each repeat of a name. `path` has {} for its place, and `template` for the name."""
    earlier = set()

    def check(numbered: tuple[int, T]) -> None:
        place, item = numbered
        if (own := name(item)) in earlier:
            raise wrong(path.format(place), template, str(own))
        earlier.add(own)

    check_each(enumerate(items), check)
