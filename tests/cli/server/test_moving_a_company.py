"""A backup and a copy to PostgreSQL both hold all that a company has set up."""

import pytest

from fanmill.app.access import sessions
from fanmill.app.operations import webhooks
from testbed.faults.audit import Stored
from tests.app.operations.test_webhooks import conclude
from tests.support.command import fanmill
from tests.support.people import WITH_PROVIDER, grant, session_of, team

PATHS = ("/admin/teams", "/admin/grants", "/admin/metrics", "/admin/defaults", "/admin/events")


@pytest.mark.parametrize("command", ["backup", "copy-database"])
def test_a_company_carries_on_from_its_copy(
    command, sqlite_url, open_api, receiver, tmp_path, request
):
    old = open_api(sqlite_url, **WITH_PROVIDER)
    team(old, "web", events=["click"], webhook_url=receiver.url)
    grant(old, "editor", team="web")
    revoked = old.call("DELETE", f"/admin/grants/{grant(old, 'admin')['id']}")
    old.call("POST", "/admin/metrics", {"key": "purchase", "description": "Paid\tin full"})
    old.call("PUT", "/admin/defaults", {"metrics": ["purchase"]})
    conclude(old, "web-1")
    token, before = session_of(old), [old.call("GET", path) for path in PATHS]
    old.service.database.close()

    if command == "backup":
        target, arguments = f"sqlite:///{tmp_path}/copy.db", [tmp_path / "copy.db"]
    else:
        target = request.getfixturevalue("empty_postgres_url")
        arguments = ["--to", target]
    assert (
        "private-path" not in fanmill(command, *arguments, FANMILL_DATABASE_URL=sqlite_url).output
    )

    source, copy = Stored(sqlite_url).rows, Stored(target).rows
    for table in ("teams", "grants", "team_outbox", "shared_metrics", "sessions"):
        assert copy[table] == source[table] != []
    new = open_api(target, **WITH_PROVIDER)
    assert [new.call("GET", path) for path in PATHS] == before
    assert sessions.caller(new.service, token).scope_as("editor") == ("web-*",)
    assert grant(new, "viewer")["id"] > revoked["id"]
    webhooks.deliver(new.service, "web")
    assert len(receiver.taken()) == 1
