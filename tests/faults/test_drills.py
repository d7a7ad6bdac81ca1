"""The short version of each fault, followed by the audit."""

import pytest

from testbed.faults import drills
from testbed.faults.installation import Size, installation

pytestmark = pytest.mark.drill


def survive(*faults, sqlite_workers=1, **parts):
    with installation(Size(sqlite_workers=sqlite_workers), **parts) as site:
        site.load()
        site.wait_until_well()
        for fault in faults:
            fault(site)
        site.audit()


@pytest.mark.parametrize("postgres", [False, True], ids=["sqlite", "postgres"])
def test_killing_workers_analysers_and_nodes_loses_nothing(postgres):
    kills = (drills.kill_workers, drills.kill_analysers_in_a_fold, drills.kill_nodes)
    survive(*kills, postgres=postgres, sqlite_workers=2)


def test_a_stopped_or_frozen_postgres_degrades_choices_and_queues_rewards():
    faults = (
        drills.stop_postgres,
        drills.freeze_postgres,
        drills.replace_a_worker_during_an_outage,
    )
    survive(*faults, postgres=True, with_redis=True)


def test_losing_redis_goes_unnoticed_unless_the_database_is_down_too():
    faults = (drills.flush_redis, drills.kill_redis, drills.freeze_redis, drills.lose_both)
    survive(*faults, postgres=True, with_redis=True)


def test_a_full_disk_under_sqlite_degrades_choices_and_refuses_rewards():
    survive(drills.fill_the_disk, postgres=False)


def test_ten_times_too_many_clients_are_served_or_refused():
    survive(drills.overload, postgres=False)
