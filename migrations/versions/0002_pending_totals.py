"""Totals of the unfolded decisions, the clock's note, and a mark for rewards that are set aside.

The analyser fills the totals in at its first look.
"""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SUMS: dict[str, Any] = {
    "pending": sa.BigInteger(),
    "pending_answered": sa.BigInteger(),
    "pending_total": sa.Double(),
    "pending_squares": sa.Double(),
}


def upgrade() -> None:
    op.add_column("installation", sa.Column("clock_note", sa.Text()))
    set_aside: sa.Column[bool] = sa.Column(
        "rewards_set_aside", sa.Boolean(), nullable=False, server_default=sa.false()
    )
    op.add_column("schedule", set_aside)
    tallied = {"tallied": sa.BigInteger()}
    added = {"counts": tallied, "deltas": {**tallied, "epoch": sa.Integer(), **SUMS}}
    for table, columns in added.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind, nullable=False, server_default=sa.text("0")))
    op.create_table(
        "pending",
        sa.Column("experiment_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("metric", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("arm", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("epoch", sa.Integer(), autoincrement=False, nullable=False),
        *(sa.Column(name, kind, nullable=False) for name, kind in SUMS.items()),
        sa.PrimaryKeyConstraint("experiment_id", "metric", "arm", "epoch", name="pending_pk"),
    )
    # So that an experiment with open windows and no traffic gets that look too.
    now = int(time.time() * 1000)
    op.execute(
        f"UPDATE schedule SET due_at = {now} WHERE due_at > {now} AND experiment_id IN"
        " (SELECT id FROM experiments WHERE state IN ('running', 'paused'))"
    )
