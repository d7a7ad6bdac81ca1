"""Rewards' currencies, the currency that each experiment counts in, and the defaults."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

EXACT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "currencies",
        sa.Column("experiment_id", sa.Integer(), autoincrement=False),
        sa.Column("event", EXACT),
        sa.Column("currency", EXACT, nullable=False),
        sa.PrimaryKeyConstraint("experiment_id", "event", name="currencies_pk"),
    )
    op.create_table(
        "missed_currencies",
        sa.Column("experiment_id", sa.Integer(), autoincrement=False),
        sa.Column("event", EXACT),
        sa.Column("currency", EXACT),
        sa.PrimaryKeyConstraint("experiment_id", "event", "currency", name="missed_currencies_pk"),
    )
    # In the order in which a reward's transaction locks them, so that the two cannot deadlock.
    op.add_column("rewards", sa.Column("currency", sa.Text()))
    op.add_column("event_log", sa.Column("currency", sa.Text()))
    op.add_column("installation", sa.Column("defaults", sa.Text()))
