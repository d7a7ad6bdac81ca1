"""An audit that passed whatever happened would prove nothing."""

import sqlite3
from contextlib import closing

import pytest

from testbed.faults.audit import Stored, audit
from testbed.faults.traffic import METRICS, Ledger, Sent, create_experiments

DAMAGES = {
    "DELETE FROM decisions WHERE id = 1": "told",
    "UPDATE decisions SET arm = (arm + 1) % 3 WHERE id = 1": "told",
    "DELETE FROM rewards WHERE metric = 1": "is stored as",
    "INSERT INTO rewards SELECT decision_id, metric, 'again', keyed, at, event, value, status,"
    " currency FROM rewards": "is stored as",
    "UPDATE outcomes SET value = 2 * value": "does not follow",
    "UPDATE outcomes SET batch = NULL": "in no batch",
    "INSERT INTO batches (experiment_id, metric, number, totals)"
    " SELECT experiment_id, metric, number + 9, totals FROM batches": "^batch",
    "UPDATE counts SET rewards = rewards + 1": "^live count",
    "UPDATE analyses SET findings = replace(findings, '\"settled\":1', '\"settled\":2')": "settled",
}


def test_the_audit_notices_each_kind_of_damage(quick_api, sqlite_url):
    create_experiments(quick_api, window=60)
    ledger = Ledger([quick_api.choose("unit", key) for key in METRICS])
    request = {"event": "purchase", "unit": "unit", "value": 7}
    ledger.rewards.append(Sent(request, set(METRICS), 1, quick_api.track(**request)))
    quick_api.analyse(after=600)
    audit(Stored(sqlite_url), ledger, quick_api)
    with (
        closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as file,
        closing(sqlite3.connect(":memory:")) as intact,
    ):
        file.backup(intact)
        for damage, complaint in DAMAGES.items():
            file.executescript(damage)
            with pytest.raises(AssertionError, match=complaint):
                audit(Stored(sqlite_url), ledger, quick_api)
            intact.backup(file)
