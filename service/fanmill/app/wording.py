"""Numbers and lists as they read in a sentence."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime

_TURNING = ("R", "AL", "AN", "RLE", "RLO", "RLI", "LRO")
_ISOLATED = re.compile("\u2068([^\u2066-\u2069]*)\u2069")
_UNITS = ((86400, "day", "days"), (3600, "h", "h"), (60, "min", "min"), (1, "s", "s"))


def duration(seconds: float) -> str:
    size, one, many = next((unit for unit in _UNITS if seconds >= unit[0]), _UNITS[-1])
    amount = round(seconds / size, 1 if seconds < 10 * size else None)
    return f"{amount:,g} {one if amount == 1 else many}"


def moment(at: datetime) -> str:
    return f"{at.day} {at:%b %Y at %H:%M} UTC"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def named(name: str | None) -> str:
    """A user's name for something, isolated if its direction would reorder the words around it."""
    text = name or ""
    turns = any(unicodedata.bidirectional(one) in _TURNING for one in _ISOLATED.sub("", text))
    return f"\u2068{text}\u2069" if turns else text


def listed(names: Sequence[str], *, most: int = 4, conjunction: str = "and") -> str:
    names = [named(name) for name in names]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def guardrails(keys: Sequence[str]) -> str:
    return f"the {'guardrail' if len(keys) == 1 else 'guardrails'} {listed(keys)}"


def on_guardrail(key: str | None) -> str:
    """Follows "worse than …", and is empty where the arm is worse on the reward."""
    return f" on the guardrail {key}" if key else ""
