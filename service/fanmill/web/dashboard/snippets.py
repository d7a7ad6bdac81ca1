"""Code to copy. Users' text is quoted for each language, and no key is ever filled in."""

import shlex
from typing import Any

from fanmill.app.reporting.answers import ExperimentView
from fanmill.domain.metrics import Metric
from fanmill.web.dashboard.fields import typed_json

UNIT = "user-42"


def first_experiment(url: str) -> str:
    body = {"key": "checkout-button", "arms": ["blue", "green"]}
    return _curl(f"{url}/admin/experiments", body, key="FANMILL_ADMIN_KEY")


def curl(experiment: ExperimentView, url: str) -> str:
    asked: dict[str, Any] = {"experiment": experiment.key, "unit": UNIT}
    attributes = {"attributes": _attributes(experiment)} if experiment.segments else {}
    steps: list[tuple[str, str, dict[str, Any]]] = [
        ("Ask which arm to show.", "choose", asked | attributes),
        ("Report the outcome.", "reward", asked | _value(experiment.reward)),
        *(
            (f"Report {m.key}.", "reward", {"event": m.event, "unit": UNIT} | _value(m))
            for m in experiment.metrics
        ),
    ]
    return "\n\n".join(f"# {why}\n{_curl(f'{url}/{route}', body)}" for why, route, body in steps)


def python(experiment: ExperimentView, url: str, *, control: str) -> str:
    """A string, or a map of strings, is the same in JSON and in Python."""
    key, unit = typed_json(experiment.key), typed_json(UNIT)
    choosing = [key, f"unit={unit}", f"default={typed_json(control)}"]
    if experiment.segments:
        choosing.append(f"attributes={typed_json(_attributes(experiment))}")

    def report(method: str, name: str, metric: Metric) -> str:
        value = "".join(f", value={amount!r}" for amount in _value(metric).values())
        return f"client.{method}({typed_json(name)}, unit={unit}{value})"

    return "\n".join(
        [
            "from fanmill_client import Client",
            "",
            f"client = Client({typed_json(url)})  # reads FANMILL_CLIENT_KEY",
            "",
            "choice = client.choose(",
            *(f"    {argument}," for argument in choosing),
            ")",
            "print(choice.arm, choice.payload)",
            "",
            "# When the outcome happens:",
            report("reward", experiment.key, experiment.reward),
            *(report("track", metric.event, metric) for metric in experiment.metrics),
            "client.close()",
        ]
    )


def _curl(url: str, body: dict[str, Any], *, key: str = "FANMILL_CLIENT_KEY") -> str:
    return (
        f"curl {shlex.quote(url)} \\\n"
        f'  -H "Authorization: Bearer ${key}" \\\n'
        f"  -d {shlex.quote(typed_json(body))}"
    )


def _attributes(experiment: ExperimentView) -> dict[str, str]:
    return dict.fromkeys(experiment.segments, "example")


def _value(metric: Metric) -> dict[str, float]:
    if metric.type == "binary":
        return {}
    return {"value": sum(metric.bounds) / 2 if metric.type == "bounded" else 1.0}
