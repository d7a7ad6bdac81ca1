"""Rewards that wait for their decision or alias, and the ids that belong to one person."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
EXACT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("aliases", sa.Column("owned", sa.Boolean()))
    op.create_table(
        "rematches",
        sa.Column("id", ID),
        sa.Column("unit", EXACT, nullable=False),
        sa.Column("ids", sa.Integer(), nullable=False),
        sa.Column("awaited", sa.Text(), nullable=False),
        sa.Column("found", sa.Integer(), nullable=False, server_default=sa.text("0")),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("reward", sa.Text()),
        sa.Column("read_through", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="rematches_pk"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "misses",
        sa.Column("log_id", sa.BigInteger(), autoincrement=False),
        sa.Column("experiment_id", sa.Integer(), autoincrement=False),
        sa.Column("arm", sa.SmallInteger(), autoincrement=False),
        sa.PrimaryKeyConstraint("log_id", "experiment_id", "arm", name="misses_pk"),
        sqlite_with_rowid=False,
    )
