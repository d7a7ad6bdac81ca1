"""PostgreSQL keeps the plan that it made for a statement, however the tables change afterwards."""

from math import inf

import psycopg
import pytest
from psycopg.sql import SQL, Identifier

from fanmill.storage import database, records, tables

# Enough for psycopg to prepare every statement.
ROUNDS = 7
GROWTH = 5000
ROWS_READ = """
    SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE schemaname = current_schema
    UNION ALL
    SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE schemaname = current_schema
"""
GROW = """
    WITH made AS (
        INSERT INTO decisions (experiment_id, unit, arm, epoch, at, batch)
        SELECT %(experiment)s, gen_random_uuid(), 0, 0, 0, %(batch)s
        FROM generate_series(1, %(rows)s) RETURNING *
    ), further AS (
        INSERT INTO outcomes (id, metric, experiment_id, arm, epoch, at, batch)
        SELECT id, 1, experiment_id, arm, epoch, at, batch FROM made
    ), rewarded AS (
        INSERT INTO rewards (decision_id, metric, token, keyed, at, event, status)
        SELECT id, 0, unit, false, at, 'click', 'late' FROM made
    )
    INSERT INTO aliases (unit, root, size, at) SELECT unit, unit, 1, at FROM made
"""


def use(api, unit):
    api.status()
    api.choose(unit, attributes={"country": "de"})
    api.alias(unit, f"{unit}-signed-in")
    api.reward(unit, idempotency_key="once")
    api.track("error", unit)
    api.analyse(after=2 * 86400)
    api.status()
    api.call("GET", "/admin/units", unit=unit)
    api.call("DELETE", "/admin/units", unit=unit)

    def export_a_page(connection):
        through = records.latest_id(connection, 1)
        page = records.decisions_page(connection, 1, after=through - 2, through=through, limit=2)
        ids = [decision.id for decision in page]
        records.outcomes_of(connection, ids)
        records.rewards_of(connection, ids)

    api.service.database.read(export_a_page)


def rows_read(api, watcher):
    api.service.database.run(lambda db: db.exec_driver_sql("SELECT pg_stat_force_next_flush()"))
    return dict(watcher.execute(ROWS_READ).fetchall())


@pytest.mark.parametrize(
    ("rows", "analysed", "plan_seconds"),
    [
        (0, False, inf),
        (300, False, inf),
        (3000, False, inf),
        (0, True, inf),
        (100, True, inf),
        (3000, True, inf),
        # A table that is known to fit on one page is scanned, until the plan expires.
        (10, True, 0),
    ],
)
def test_no_work_scans_a_table_that_grew_after_it_was_planned(
    postgres_url, open_api, monkeypatch, rows, analysed, plan_seconds
):
    monkeypatch.setattr(database, "PLAN_SECONDS", inf)
    api = open_api(postgres_url)
    api.create(metrics=[{"event": "error", "type": "binary"}], segments=["country"])
    with psycopg.connect(postgres_url, autocommit=True) as db:
        for name in map(Identifier, tables.metadata.tables):
            db.execute(SQL("ALTER TABLE {} SET (autovacuum_enabled = off)").format(name))
        db.execute(GROW, {"experiment": 1, "rows": rows, "batch": None})
        if analysed:
            db.execute("ANALYZE decisions, outcomes, rewards, aliases")
        db.execute("UPDATE decisions SET batch = 0; UPDATE outcomes SET batch = 0")
        for number in range(ROUNDS):
            use(api, f"early-{number}")
        db.execute(GROW, {"experiment": 1, "rows": GROWTH, "batch": 0})
        db.execute(GROW, {"experiment": 2, "rows": GROWTH, "batch": None})
        db.execute("SELECT pg_stat_force_next_flush()")
        monkeypatch.setattr(database, "PLAN_SECONDS", plan_seconds)

        before = rows_read(api, db)
        use(api, "late")
        read = {name: count - before[name] for name, count in rows_read(api, db).items()}

    assert read["decisions_by_unit"] > 0
    assert {name: count for name, count in read.items() if count > GROWTH / 2} == {}
