import itertools
import shutil
import socket
from contextlib import closing, suppress

import pytest

from fanmill.app.management import registration
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from fanmill.storage.sql import tables
from fanmill_client import Client, FanmillError, _revisions
from testbed.api import ADMIN_KEY, CLIENT_KEY, FakeClock, LocalApi
from tests.sdk.stubs import Clock, Stub, relays_to


@pytest.fixture
def stub():
    with Stub() as running:
        yield running


@pytest.fixture
def closed_port():
    """A port that refuses connections, held so that nothing else can take it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def clock(monkeypatch):
    """The clock by which the cache ages."""
    monkeypatch.setattr(_revisions, "time", Clock())
    return _revisions.time


@pytest.fixture
def kind():
    return Client


@pytest.fixture
def connect(kind):
    """Makes clients that are patient unless told otherwise, as a loaded machine needs."""
    made = []

    def make(url, key="key", **options):
        made.append(kind(url, key, **{"timeout": 30} | options))
        return made[-1]

    yield make
    for client in made:
        with suppress(FanmillError):
            client.close(0)


@pytest.fixture(scope="module")
def _local_api(sqlite_template, tmp_path_factory):
    """A module's tests share one service, which takes longer to make than most take to run."""
    file = shutil.copy(sqlite_template, tmp_path_factory.mktemp("sdk"))
    settings = Settings(
        database_url=f"sqlite:///{file}", admin_key=ADMIN_KEY, client_key=CLIENT_KEY
    )
    with closing(Service(settings, clock=FakeClock())) as running:
        yield LocalApi(running)


@pytest.fixture
def service(_local_api, stub, monkeypatch):
    """The real service, empty, behind `stub`. Its one worker knows of every change at once."""
    api, salts = _local_api, itertools.count()
    monkeypatch.setattr(registration, "new_salt", lambda: f"salt-{next(salts)}")
    stub.behaviour = relays_to(api)
    yield api
    for experiment in api.call("GET", "/admin/experiments")["experiments"]:
        if experiment["state"] != "archived":
            api.steer("archive", experiment["key"])
        api.call("DELETE", f"/admin/experiments/{experiment['key']}")
    # Aliases outlive experiments.
    api.service.database.write(lambda connection: connection.execute(tables.aliases.delete()))
