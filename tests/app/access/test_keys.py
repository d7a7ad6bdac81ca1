import json
import re

import pytest
from sqlalchemy import event, select

from fanmill.storage.sql import tables
from tests.support.command import cells, fanmill


def issue(api, name, role):
    made = api.call("POST", "/admin/keys", {"name": name, "role": role})
    return {"Authorization": f"Bearer {made['key']}"}


def test_a_key_is_shown_once_and_only_its_hash_is_kept(api):
    response = api.http.post("/admin/keys", json={"name": "ci", "role": "editor"})
    made = response.json()
    key = made.pop("key")

    assert (response.status_code, response.headers["Cache-Control"]) == (201, "no-store")
    assert api.call("GET", "/admin/keys") == {"keys": [made], "next_cursor": None}
    for table in (tables.keys, tables.events):
        rows = api.service.database.run(lambda db, table=table: db.execute(select(table)).all())
        assert "ci" in repr(rows)
        assert key[3:] not in repr(rows)


def test_other_workers_take_a_new_key_at_once_and_drop_a_revoked_one_at_their_next_poll(
    database_url, open_api
):
    api, other = open_api(database_url), open_api(database_url)
    viewer = issue(api, "grafana", "viewer")
    assert other.http.get("/admin/events", headers=viewer).status_code == 200

    revoked = api.call("DELETE", "/admin/keys/grafana")

    assert api.http.get("/admin/events", headers=viewer).status_code == 401
    other.service.poll()
    assert other.http.get("/admin/events", headers=viewer).status_code == 401
    api.clock.advance(5)
    assert api.call("DELETE", "/admin/keys/grafana") == revoked


def test_checking_a_key_costs_no_read_of_the_database(quick_api):
    client = issue(quick_api, "shop", "client")
    quick_api.create()
    statements = []
    engine = quick_api.service.database.engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))

    body = {"experiment": "test", "force": "b"}
    assert quick_api.http.post("/choose", json=body, headers=client).status_code == 200

    assert statements == []
    quick_api.status()
    assert statements != []


def test_every_admin_change_is_logged_under_its_keys_name(quick_api):
    api, one = quick_api, "/admin/experiments/test"
    ada = issue(api, "ada", "admin")
    changes = {
        "created": (
            "POST",
            "/admin/experiments",
            {"key": "test", "arms": ["a", "b"], "draft": True},
        ),
        "started": ("POST", f"{one}/start", None),
        "reanalysed": ("POST", f"{one}/analyses", {}),
        "changed": ("PATCH", one, {"traffic": 0.5}),
        "paused": ("POST", f"{one}/pause", None),
        "resumed": ("POST", f"{one}/resume", None),
        "arm_added": ("POST", f"{one}/arms", {"key": "c"}),
        "arm_removed": ("DELETE", f"{one}/arms/c", None),
        "concluded": ("POST", f"{one}/conclude", {"winner": "b"}),
        "restarted": ("POST", f"{one}/restart", {"run": 1}),
        "archived": ("POST", f"{one}/archive", None),
        "deleted": ("DELETE", one, None),
        "unit_erased": ("DELETE", "/admin/units?unit=u", None),
        "key_created": ("POST", "/admin/keys", {"name": "bob", "role": "viewer"}),
        "key_revoked": ("DELETE", "/admin/keys/bob", None),
        "defaults_changed": ("PUT", "/admin/defaults", {"currencies": {"EUR": 1}}),
        "metric_saved": ("POST", "/admin/metrics", {"key": "buy"}),
        "metric_deleted": ("DELETE", "/admin/metrics/buy", None),
        "team_saved": ("POST", "/admin/teams", {"key": "web", "experiments": ["web-*"]}),
        "grant_created": ("POST", "/admin/grants", {"group": "web", "role": "viewer"}),
        "grant_revoked": ("DELETE", "/admin/grants/1", None),
        "team_deleted": ("DELETE", "/admin/teams/web", None),
    }
    api.alias("u", "v")
    for method, path, body in changes.values():
        assert api.http.request(method, path, json=body, headers=ada).is_success

    logged = [(one["type"], one["actor"]) for one in api.call("GET", "/admin/events")["events"]]
    assert list(dict.fromkeys(logged)) == [("key_created", "admin"), *((k, "ada") for k in changes)]
    spec = {"key": "other", "arms": ["a", "b"]}
    assert api.http.put("/admin/experiments/other", json=spec, headers=ada).is_success
    (applied,) = api.call("GET", "/admin/experiments/other/events")["events"]
    assert (applied["type"], applied["actor"]) == ("created", "ada")
    routes = [
        view.endpoint for view in api.app.view_functions.values() if hasattr(view, "endpoint")
    ]
    changing = sum(r.method != "GET" and r.role in ("editor", "admin") for r in routes)
    # The others are the PUT above, giving up set-aside rewards, and four further routes for metrics
    # and teams, which their own tests check.
    assert changing == len(changes) + 6


@pytest.mark.parametrize("name", ["ci", "admin", "client"])
def test_a_name_is_never_used_twice(quick_api, name):
    issue(quick_api, "ci", "viewer")
    quick_api.call("DELETE", "/admin/keys/ci")
    response = quick_api.http.post("/admin/keys", json={"name": name, "role": "viewer"})
    assert (response.status_code, response.json()["code"]) == (409, "key_exists")


def test_keys_are_listed_in_pages(api):
    for name in "abc":
        issue(api, name, "client")
    first = api.call("GET", "/admin/keys", limit=2)
    second = api.call("GET", "/admin/keys", limit=2, cursor=first["next_cursor"])
    assert [key["name"] for key in first["keys"] + second["keys"]] == ["a", "b", "c"]
    assert second["next_cursor"] is None
    assert api.call("GET", "/admin/keys", cursor=10**15)["keys"] == []
    assert api.http.delete("/admin/keys/a%00").json()["code"] == "unknown_key"


def test_the_command_creates_lists_and_revokes(commanded):
    assert "no named keys" in fanmill("keys", "list").stdout
    key = fanmill("keys", "create", "ci", "--role", "editor").stdout
    assert re.fullmatch(r"fm_[\w-]{43}\n", key)
    assert "role `admin`" in fanmill("keys", "list", code=1, FANMILL_ADMIN_KEY=key).stderr

    commanded.clock.advance(60)
    assert "was revoked" in fanmill("keys", "revoke", "ci").stdout

    listed = cells(fanmill("keys", "list").stdout)
    assert listed[-1] == "ci editor 2027-01-15 08:00 UTC 2027-01-15 08:01 UTC all experiments"
    assert json.loads(fanmill("keys", "list", "--json").stdout)["keys"][0]["name"] == "ci"


@pytest.mark.parametrize(
    ("name", "cure"),
    [("admin", "FANMILL_ADMIN_KEY"), ("nobody", "no key `nobody`"), ("../experiments/x", "A-Z")],
)
def test_the_command_says_why_a_key_cannot_be_revoked(commanded, name, cure):
    assert cure in fanmill("keys", "revoke", name, code=1).stderr
