"""Finding every wrong field of a form at once."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import ParamSpec, TypeVar

from fanmill.domain.errors import Invalid, Refusal

P = ParamSpec("P")
T = TypeVar("T")


class WrongFields(Invalid):
    """`fields` says what is wrong with each, by its path, such as `arms[1].key`."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        super().__init__(" ".join(f"`{field}`: {words}" for field, words in fields.items()))
        self.fields = fields


class Check:
    """Goes on past a wrong field, and raises them all at the end. A field keeps its first fault."""

    def __init__(self) -> None:
        self.wrong: dict[str, str] = {}

    def __call__(self, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return read(*args, **kwargs)
        except WrongFields as error:
            for field, words in error.fields.items():
                self.fail(field, words)
            return None

    def fail(self, field: str, words: str) -> None:
        self.wrong.setdefault(field, words)

    def distinct(self, names: Iterable[tuple[str, str]], words: str) -> None:
        """Of these (field, name), fail each that repeats a name. `words` has a {} for it."""
        earlier = set()
        for field, name in names:
            if name and name in earlier:
                self.fail(field, words.format(name))
            earlier.add(name)

    def done(self, value: T) -> T:
        if self.wrong:
            raise WrongFields(self.wrong)
        return value


def blamed(refusal: Refusal | None) -> Mapping[str, str]:
    """What to say under which fields. The API's own refusals begin with their field's path."""
    if refusal is None:
        return {}
    found: Mapping[str, str] | None = getattr(refusal, "fields", None)
    if found is not None:
        return found
    named = re.match(r"`([^`]+)`: (.*)", refusal.detail, re.DOTALL)
    return {named[1]: named[2]} if named else {}
