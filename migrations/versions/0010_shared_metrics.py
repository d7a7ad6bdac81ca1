"""Shared metrics, and when each experiment was last asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

EXACT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("experiments", sa.Column("asked_at", sa.BigInteger()))
    op.create_table(
        "shared_metrics",
        sa.Column("key", EXACT),
        sa.Column("document", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="shared_metrics_pk"),
    )
