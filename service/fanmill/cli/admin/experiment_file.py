"""Reading a TOML file for `apply`. Each of its tables is a body of the API."""

import math
import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fanmill.app.access.teams import TeamSpec
from fanmill.app.management.defaults import Defaults
from fanmill.app.management.plan import plan
from fanmill.app.management.shared_metrics import SharedMetric
from fanmill.app.management.specs import ExperimentSpec, plain
from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid, Refusal
from fanmill.engine.experiment import Spec
from fanmill.engine.marks import Table, shared_in

# TOML has no null. This stands for it in the fields where null is not the default.
NULL = "null"
# The lists of tables that a file may hold, each with what one of its tables is called.
_LISTS = {"experiments": "experiment", "metrics": "metric", "teams": "team"}
_SHAPE = "Begin each experiment with the line [[experiments]]."

T = TypeVar("T")


class Contents(NamedTuple):
    experiments: list[Spec]
    metrics: list[SharedMetric]
    teams: list[TeamSpec]
    # None if the file has no `[defaults]`.
    defaults: Spec | None


def read_contents(file: Path) -> Contents:
    """Raises Invalid, with a line for each table that is wrong."""
    document, defaults, faults = _document(file), None, []

    def read_list(name: str, read: Callable[[Table], T], key: Callable[[T], Any]) -> list[T]:
        found = []
        for number, table in enumerate(document.get(name, ()), 1):
            try:
                found.append(read(table))
            except Refusal as refusal:
                called = f" ({table['key']})" if table.get("key") else ""
                faults.append(f"{file}, {_LISTS[name]} {number}{called}: {refusal.detail}")
        for same, count in Counter(map(key, found)).items():
            if count > 1:
                faults.append(f"{file}: {count} {name} have the key `{same}`. Rename or drop one.")
        return found

    if "defaults" in document:
        try:
            defaults = _with_nulls(document["defaults"])
            convert(defaults, Defaults)
        except Refusal as refusal:
            faults.append(f"{file}, [defaults]: {refusal.detail}")
    contents = Contents(
        metrics=read_list("metrics", _metric, attrgetter("key")),
        teams=read_list("teams", _team, attrgetter("key")),
        experiments=read_list("experiments", _spec, itemgetter("key")),
        defaults=defaults,
    )
    if faults:
        raise Invalid("\n".join(faults))
    return contents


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
    if stray := [name for name in document if name not in (*_LISTS, "defaults")]:
        raise Invalid(f"{file}: `{stray[0]}` stands outside any experiment. {_SHAPE}")
    if not document:
        raise Invalid(f"{file} holds no list of experiments. {_SHAPE}")
    for name, one in _LISTS.items():
        tables = document.get(name, [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            shape = f"Begin each {one} with the line [[{name}]]."
            raise Invalid(f"{file} holds no list of {name}. {shape}")
    if not isinstance(document.get("defaults", {}), dict):
        raise Invalid(f"{file} may hold one table of defaults. Begin it with the line [defaults].")
    return document


def _quote(text: str, error: Exception) -> str:
    """The line at fault, with what cannot be seen spelt out, such as a no-break space."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else None
    # A webhook's address is a secret.
    return (
        ""
        if line is None or re.search("webhook|https?:", line)
        else f" The line reads {line[:200]!r}."
    )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is no number that JSON can hold; write a finite one")
    return number


def _metric(table: Table) -> SharedMetric:
    return convert(_with_nulls({"reward": table})["reward"], SharedMetric).named()


def _team(table: Table) -> TeamSpec:
    """With `webhook_url_env`, the address stays out of the file, and may differ by installation."""
    spec = plain(table)
    if "webhook_url_env" in spec:
        if "webhook_url" in spec:
            raise Invalid.at("webhook_url_env", "give either this or `webhook_url`.")
        if not re.fullmatch(r"[A-Za-z_]\w*", variable := str(spec.pop("webhook_url_env"))):
            raise Invalid.at("webhook_url_env", "expected the name of an environment variable.")
        if address := os.environ.get(variable, "").strip():
            spec["webhook_url"] = address
    if spec.get("webhook_url") == NULL:
        spec["webhook_url"] = None
    return convert(spec, TeamSpec)


def _spec(table: Table) -> Spec:
    spec = _with_nulls(table)
    convert(spec, ExperimentSpec)
    # Only the service knows what a name stands for, and it is asked before anything changes.
    if not shared_in(spec):
        plan(spec)
    return spec


def _with_nulls(table: Table) -> Spec:
    """An experiment or a part of one, as JSON. So a date in a payload is the service's string."""
    further, arms = table.get("metrics"), table.get("arms", [])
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
    spec: Spec = plain(table)
    return spec
