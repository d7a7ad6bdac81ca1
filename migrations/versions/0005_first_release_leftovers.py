"""Complete the rows that nodes of 0.1.0 wrote, and drop the column defaults that they needed.

Nodes of 0.2.0 may be running meanwhile. They write `tallied`, so that column stays for now.
"""

import sqlalchemy as sa
from alembic import context, op

revision = "0005"
down_revision = "0004"

# 0.1.0 kept no pending totals. Find the open experiments whose totals miss a decision or a reward.
# It is one statement, so that it sees one moment while other nodes write.
NEED_A_RECOUNT = """
SELECT DISTINCT experiment_id FROM (
    SELECT experiment_id, 0 AS metric, arm, count(*) AS decisions, 0 AS rewards
        FROM decisions WHERE batch IS NULL GROUP BY experiment_id, arm
    UNION ALL SELECT experiment_id, metric, arm, count(*), 0
        FROM outcomes WHERE batch IS NULL GROUP BY experiment_id, metric, arm
    UNION ALL SELECT experiment_id, metric, arm, -pending, 0 FROM pending
    UNION ALL SELECT experiment_id, metric, arm, -pending, rewards - tallied FROM deltas
    UNION ALL SELECT experiment_id, metric, arm, 0, rewards - tallied FROM counts
) AS missing
WHERE experiment_id IN (SELECT id FROM experiments WHERE state IN ('running', 'paused'))
GROUP BY experiment_id, metric, arm HAVING sum(decisions) <> 0 OR sum(rewards) <> 0
ORDER BY experiment_id
"""
DEFAULTED = ("epoch", "pending", "pending_answered", "pending_total", "pending_squares")


def upgrade() -> None:
    # 0.1.0 did not record when an id was joined, so the time of the unit's first join stands in.
    op.execute(
        "UPDATE aliases SET joined_to = root, joined_at = at"
        " WHERE unit <> root AND joined_to IS NULL"
    )
    # A recount needs the experiments' definitions, so the service does it before the commit.
    owed = context.config.attributes["recount"] = (
        op.get_bind().scalars(sa.text(NEED_A_RECOUNT)).all()
    )
    for experiment_id in owed:
        # An analyser of 0.2.0 that is making the same recount then discards its own.
        op.execute(
            f"UPDATE analyses SET version = version + 1 WHERE experiment_id = {experiment_id}"
        )
    # This also locks `deltas` until the commit, so no decision or reward slips past the recount.
    with op.batch_alter_table("deltas") as deltas:
        for name in DEFAULTED:
            deltas.alter_column(name, server_default=None)
