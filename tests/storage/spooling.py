"""Queueing rewards as in an outage, and seeing what became of them."""

from testbed.faults.audit import Stored

SPEND = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "window_seconds": 60}


def queue(node, value, unit="unit", **fields):
    """Send a reward as if the database had just been found unreachable, and then let it return."""
    node.service.database.available = False
    body = {"experiment": "test", "unit": unit, "value": value, **fields}
    response = node.http.post("/reward", json=body)
    node.service.poll()
    return response


def stored_rewards(url):
    return sorted((row.value, row.status) for row in Stored(url).rows["rewards"])


def settled(node):
    return [(arm["settled"], arm["mean"]) for arm in node.status()["arms"] if arm["settled"]]
