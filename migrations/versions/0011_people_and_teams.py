"""People's sessions, grants, teams, and the teams' notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

EXACT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("person", sa.Text()))
    op.create_table(
        "teams",
        sa.Column("key", EXACT),
        sa.Column("experiments", sa.Text(), nullable=False),
        sa.Column("events", sa.Text(), nullable=False),
        sa.Column("webhook_url", sa.Text()),
        sa.Column("webhook_secret", sa.Text()),
        sa.PrimaryKeyConstraint("key", name="teams_pk"),
    )
    op.create_table(
        "grants",
        sa.Column("id", sa.Integer()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", EXACT, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("team", EXACT),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="grants_pk"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "team_outbox",
        sa.Column("team", EXACT),
        sa.Column("event_id", sa.BigInteger(), autoincrement=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("team", "event_id", name="team_outbox_pk"),
    )
    op.create_table(
        "alarms",
        sa.Column("code", EXACT),
        sa.Column("team", EXACT),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("code", "team", name="alarms_pk"),
    )
