from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

import pytest
from sqlalchemy import func, select

from fanmill.app.data import retention
from fanmill.storage.maintenance import purge
from fanmill.storage.sql import tables

DAY = 86400
RAW = ("decisions", "outcomes", "rewards")
SPEND = {"type": "bounded", "min": 0, "max": 9, "aggregation": "sum", "window_seconds": 60}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(purge, "STEP_DECISIONS", 5)
    monkeypatch.setattr(purge, "STEP_ROWS", 8)


def sizes(api):
    def read(connection):
        counted = {
            t.name: select(func.count()).select_from(t) for t in tables.metadata.sorted_tables
        }
        return {name: connection.scalar(query) for name, query in counted.items()}

    return api.service.database.read(read)


def run(api, key):
    api.create(key, reward=SPEND, metrics=[{"event": f"{key}-error"}], segments=["plan"])
    api.choose_many(range(12), key, attributes={"plan": "free"})
    api.batch("reward", [{"experiment": key, "unit": n % 12, "value": 1} for n in range(30)])
    api.batch("reward", [{"event": f"{key}-error", "unit": n} for n in range(5)])
    api.analyse(after=130)
    # Once more, to compact what the fold wrote.
    api.analyse()


def delete(api, key):
    api.steer("archive", key)
    api.call("DELETE", f"/admin/experiments/{key}")


def apply_retention(api):
    return len(list(retention.steps(api.service)))


def reports(api, key):
    return api.status(key, segment="plan"), api.call("GET", f"/admin/experiments/{key}/history")


def test_retention_drops_the_rows_of_old_experiments_and_keeps_their_reports(
    database_url, open_api
):
    api = open_api(database_url, retention_days=30)
    run(api, "running")
    others = sizes(api)
    run(api, "old")
    api.steer("conclude", "old", winner="b")
    api.analyse(after=29 * DAY)
    assert apply_retention(api) == 0
    api.analyse(after=2 * DAY)
    before = reports(api, "old")

    apply_retention(api)

    assert [sizes(api)[table] for table in RAW] == [others[table] for table in RAW]
    assert reports(api, "old") == before
    assert api.choose("0", "old")["arm"] == "b"
    assert api.choose("0", "running")["reason"] == "sticky"
    assert api.reward("0", "old", value=1)["status"] == "not_enrolled"
    assert api.http.get("/admin/experiments/old/export").json()["code"] == "purged"
    assert apply_retention(api) == 0
    assert [event["type"] for event in api.events("old")].count("purged") == 1


def test_without_the_setting_only_the_log_expires(quick_api):
    run(quick_api, "test")
    quick_api.steer("archive")
    quick_api.clock.advance(3650 * DAY)
    before = sizes(quick_api)
    apply_retention(quick_api)
    assert sizes(quick_api) == before | {"event_log": 0}


def test_a_deleted_experiment_goes_in_small_steps_and_only_its_events_stay(api):
    run(api, "kept")
    others = sizes(api)
    run(api, "doomed")
    delete(api, "doomed")
    assert apply_retention(api) == 0, "workers may still be writing"
    api.clock.advance(11)

    totals = [sum(sizes(api).values())]
    for _ in retention.steps(api.service):
        # This write would wait for ever on a transaction that had been left open.
        api.patch("kept", description=str(totals))
        totals.append(sum(size for table, size in sizes(api).items() if table != "events"))

    assert max(before - after for before, after in pairwise(totals[1:])) <= 8 + 2 * 5
    lasting = {"events": 0, "event_log": 0}
    assert sizes(api) | lasting == others | lasting
    events = api.call("GET", "/admin/events")["events"]
    assert [event["type"] for event in events if event["experiment"] == "doomed"][-1] == "deleted"


def test_nodes_may_tidy_at_once_and_go_on_where_one_stopped(database_url, open_api):
    nodes = [open_api(database_url, retention_days=1) for _ in range(3)]
    api = nodes[0]
    run(api, "old")
    api.steer("archive", "old")
    run(api, "doomed")
    delete(api, "doomed")
    api.clock.advance(11)
    assert len(list(islice(retention.steps(api.service), 2))) == 2
    api.clock.advance(2 * DAY)

    with ThreadPoolExecutor() as pool:
        list(pool.map(apply_retention, nodes))

    left = sizes(api)
    assert [left[table] for table in (*RAW, "experiments", "analyses")] == [0, 0, 0, 1, 1]
    assert [event["type"] for event in api.events("old")].count("purged") == 1
