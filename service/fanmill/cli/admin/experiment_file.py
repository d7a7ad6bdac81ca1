"""Reading a TOML file for `apply`. Each `[[experiments]]` or `[defaults]` is a body of the API."""

import math
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from fanmill.app.management.defaults import Defaults, normalised
from fanmill.app.management.plan import plan
from fanmill.app.management.specs import ExperimentSpec, plain
from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid, Refusal
from fanmill.engine.experiment import Spec

# TOML has no null. This stands for it in the fields where null is not the default.
NULL = "null"


class Contents(NamedTuple):
    experiments: list[Spec]
    # None if the file has no `[defaults]`.
    defaults: Defaults | None


def read_contents(file: Path) -> Contents:
    """Raises Invalid, with a line for each table that is wrong."""
    document, specs, defaults, faults = _document(file), [], None, []
    if "defaults" in document:
        try:
            defaults = normalised(convert(plain(document["defaults"]), Defaults))
        except Refusal as refusal:
            faults.append(f"{file}, [defaults]: {refusal.detail}")
    for number, table in enumerate(document.get("experiments", ()), 1):
        try:
            specs.append(_spec(table))
        except Refusal as refusal:
            name = f" ({table['key']})" if table.get("key") else ""
            faults.append(f"{file}, experiment {number}{name}: {refusal.detail}")
    for key, count in Counter(spec["key"] for spec in specs).items():
        if count > 1:
            faults.append(f"{file}: {count} experiments have the key `{key}`. Rename or drop one.")
    if faults:
        raise Invalid("\n".join(faults))
    return Contents(specs, defaults)


def _document(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text, parse_float=_finite)
    except OSError as error:
        raise Invalid(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise Invalid(f"{file} is not in UTF-8, as TOML must be. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{file} cannot be read as TOML: {error}.{_quote(text, error)}") from error
    tables = document.get("experiments", [] if "defaults" in document else None)
    shape = "Begin each experiment with the line [[experiments]]."
    if stray := [name for name in document if name not in ("experiments", "defaults")]:
        raise Invalid(f"{file}: `{stray[0]}` stands outside any experiment. {shape}")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise Invalid(f"{file} holds no list of experiments. {shape}")
    return document


def _quote(text: str, error: Exception) -> str:
    """The line at fault, with what cannot be seen spelt out, such as a no-break space."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else None
    return "" if line is None else f" The line reads {line[:200]!r}."


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is no number that JSON can hold; write a finite one")
    return number


def _spec(table: dict[str, Any]) -> Spec:
    further, arms = (table.get(name) for name in ("metrics", "arms"))
    metrics = [table.get("reward"), *(further if isinstance(further, list) else ())]
    nullable = [
        *((metric, "default") for metric in metrics),
        (table.get("stop"), "duration_seconds"),
    ]
    if isinstance(arms, list) and NULL not in (
        a.get("key") if isinstance(a, dict) else a for a in arms
    ):
        nullable.append((table.get("stop"), "default_arm"))
    for inner, name in nullable:
        if isinstance(inner, dict) and inner.get(name) == NULL:
            inner[name] = None
    # By way of JSON, so that a date in a payload is the string that the service will hold.
    spec: Spec = plain(table)
    convert(spec, ExperimentSpec)
    plan(spec)
    return spec
