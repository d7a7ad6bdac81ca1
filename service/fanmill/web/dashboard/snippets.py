"""Code to copy. Users' text is quoted for each language, and no key is ever filled in."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Definition, Experiment
from fanmill.engine.participation import Unit, place
from fanmill.web.dashboard.fields import typed_json

# The sample visitors are looked for among these. Two for each language are enough.
CANDIDATES = range(42, 10_000)
VISITORS = 4


class Sample(Struct, frozen=True, kw_only=True):
    """Each language has visitors of its own, so that trying both counts nothing twice."""

    curl: str
    python: str
    # Whether its visitors would take part now.
    enrols: bool
    reports_no: bool


class _Choose(Struct, frozen=True):
    why: str
    unit: str


class _Report(Struct, frozen=True):
    """Without an `event`, it is sent to the experiment."""

    why: str
    unit: str
    event: str | None
    value: float | None


def first_experiment(url: str) -> str:
    body = {"key": "checkout-button", "arms": ["blue", "green"]}
    return _request(f"{url}/admin/experiments", body, key="FANMILL_ADMIN_KEY")


def sample(experiment: Experiment, url: str, *, now: Millis) -> Sample:
    definition = experiment.definition
    names = [f"user-{number}" for number in CANDIDATES]
    enrolled = (name for name in names if place(experiment, Unit(name), now=now).enrols)
    found = list(islice(enrolled, VISITORS)) if experiment.state == "running" else []
    enrols = len(found) == VISITORS
    units = found if enrols else names[:VISITORS]
    control = definition.arms[experiment.allocation.control].key
    return Sample(
        curl=_curl(definition, list(_steps(definition, *units[::2])), url),
        python=_python(definition, list(_steps(definition, *units[1::2])), url, control=control),
        enrols=enrols,
        reports_no=any(map(_needs_no, (definition.reward, *definition.metrics))),
    )


def _steps(definition: Definition, unit: str, other: str) -> Iterator[_Choose | _Report]:
    """One call for each event, since it reaches every metric that listens to it."""
    listening: defaultdict[str, dict[str, Metric]] = defaultdict(dict)
    listening[definition.reward.event]["the reward"] = definition.reward
    for metric in definition.metrics:
        listening[metric.event][metric.key] = metric
    yield _Choose("Ask which arm to show.", unit)
    noes = []
    for name, metrics in listening.items():
        alone = name == definition.key and list(metrics) == ["the reward"]
        event, measured = None if alone else name, list(metrics.values())
        why = f"Report {' and '.join(metrics)}{', in one call' if len(metrics) > 1 else ''}."
        yield _Report(why, unit, event, _value(measured))
        if silent := [key for key, metric in metrics.items() if _needs_no(metric)]:
            noes.append(_Report(f"Report a no for {' and '.join(silent)}.", other, event, 0))
    if noes:
        yield _Choose("Another visitor, for whom it does not happen.", other)
        yield from noes


def _needs_no(metric: Metric) -> bool:
    """Whether every arm would read 100% if only the yeses were sent."""
    return metric.type == "binary" and metric.default != 0


def _value(metrics: Sequence[Metric]) -> float | None:
    """An amount that none of them clips, where there is one, and that is a yes to a binary one."""
    amounts = [metric for metric in metrics if metric.type != "binary"]
    ranges = [metric.bounds for metric in amounts if metric.type == "bounded"]
    if not ranges:
        return 1.0 if amounts else None
    low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
    middle = (low + high) / 2
    if middle > 0 or len(amounts) == len(metrics):
        return middle
    return high / 2 if high > 0 else 1.0


def _curl(definition: Definition, steps: Sequence[_Choose | _Report], url: str) -> str:
    def command(step: _Choose | _Report) -> str:
        to: dict[str, Any] = {"experiment": definition.key}
        if isinstance(step, _Choose):
            return _request(f"{url}/choose", to | {"unit": step.unit} | _attributes(definition))
        to = {"event": step.event} if step.event else to
        value = {} if step.value is None else {"value": step.value}
        return _request(f"{url}/reward", to | {"unit": step.unit} | value)

    return "\n\n".join(f"# {step.why}\n{command(step)}" for step in steps)


def _python(
    definition: Definition, steps: Sequence[_Choose | _Report], url: str, *, control: str
) -> str:
    """A string, a number, or a map of strings, is the same in JSON and in Python."""

    def statement(step: _Choose | _Report) -> str:
        if isinstance(step, _Choose):
            named = {"unit": step.unit, "default": control} | _attributes(definition)
            choose = _call("choose", definition.key, named)
            return f"choice = {choose}\nprint(choice.arm, choice.payload, choice.reason)"
        method, name = ("track", step.event) if step.event else ("reward", definition.key)
        value = {} if step.value is None else {"value": step.value}
        return _call(method, name, {"unit": step.unit} | value)

    return "\n\n".join(
        [
            "from fanmill_client import Client",
            f"client = Client({typed_json(url)})  # reads FANMILL_CLIENT_KEY",
            *(f"# {step.why}\n{statement(step)}" for step in steps),
            "client.close()  # sends what is still queued",
        ]
    )


def _call(method: str, first: str, named: dict[str, Any]) -> str:
    arguments = "".join(f", {name}={typed_json(value)}" for name, value in named.items())
    return f"client.{method}({typed_json(first)}{arguments})"


def _request(url: str, body: dict[str, Any], *, key: str = "FANMILL_CLIENT_KEY") -> str:
    return (
        f"curl {shlex.quote(url)} -w '\\n' \\\n"
        f'  -H "Authorization: Bearer ${key}" \\\n'
        f"  -d {shlex.quote(typed_json(body))}"
    )


def _attributes(definition: Definition) -> dict[str, Any]:
    segments = definition.segments
    return {"attributes": dict.fromkeys(segments, "example")} if segments else {}
