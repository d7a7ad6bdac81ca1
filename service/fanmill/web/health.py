"""The health checks that load balancers call. They also give the release's version."""

from importlib.metadata import version

from flask import Blueprint
from msgspec import Struct

from fanmill.app.call import Call
from fanmill.domain.errors import Unavailable
from fanmill.storage.sql.database import UNREACHABLE
from fanmill.web.api import endpoint

blueprint = Blueprint("health", __name__)


class Health(Struct, frozen=True):
    status: str = "ok"
    """Always `ok`."""
    version: str = version("fanmill")
    """The release of Fanmill that this node runs."""


@endpoint(blueprint, "GET", "/healthz", role=None)
def alive(call: Call) -> Health:
    """Say that the worker answers, which it does during a database outage too."""
    return Health()


@endpoint(blueprint, "GET", "/readyz", role=None)
def ready(call: Call) -> Health:
    """Say whether decisions and rewards are reaching the database."""
    if not call.service.database.available:
        raise Unavailable(UNREACHABLE)
    return Health()
