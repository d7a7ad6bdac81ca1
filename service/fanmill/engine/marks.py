"""The marks by which a stored spec says what came from shared metrics and from the defaults."""

from collections.abc import Iterator
from typing import Any

from fanmill.engine.experiment import Spec

Table = dict[str, Any]

# In a metric of a spec: the name of the shared metric that it is a copy of.
MARK = "shared"
# In a spec: the part of the installation's defaults that the run took.
TAKEN = "defaults"
# In a spec: the parts of the installation's defaults that were changed or taken out in the form.
DECLINED = "declined"


def shared_name(metric: str | Table) -> str | None:
    """The shared metric that this names, or is a copy of."""
    return metric if isinstance(metric, str) else metric.get(MARK)


def shared_reward(spec: Spec) -> str | None:
    return next(filter(None, (shared_name(part.get("reward", {})) for part in _parts(spec))), None)


def shared_in(spec: Spec) -> dict[str, Any]:
    """By name: each shared metric of the spec, as its reward or otherwise.

    Of a metric that is both, the further one is given, since only that copy has the guardrail.
    """
    rewards = [part["reward"] for part in _parts(spec) if "reward" in part]
    further = [one for part in _parts(spec) for one in part.get("metrics", ())]
    return {name: one for one in (*rewards, *further) if (name := shared_name(one))}


def metrics_of(spec: Spec) -> Iterator[tuple[str, str | Table]]:
    """The reward and then the further metrics, each with its path."""
    if "reward" in spec:
        yield "reward", spec["reward"]
    yield from ((f"metrics[{n}]", one) for n, one in enumerate(spec.get("metrics", ())))


def _parts(spec: Spec) -> tuple[Spec, Spec]:
    return spec, spec.get(TAKEN, {})
