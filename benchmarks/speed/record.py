"""How long the record takes to open, with many ended tests.

Twenty tests are really run. The rest are copies of their definitions and findings, which are all
that the record reads.
"""

import random
import tempfile
from contextlib import closing
from functools import partial
from itertools import cycle
from pathlib import Path

import click
from msgspec import structs
from sqlalchemy import Connection

from benchmarks.speed import load
from benchmarks.speed.growth import sign_in
from benchmarks.speed.load import spread
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from fanmill.storage.state import evidence, experiments
from testbed.api import ADMIN_KEY, FakeClock, LocalApi
from testbed.databases import migrated

PATHS = ("/record", "/record?team=team-0", "/admin/summary", "/shared-metrics/errors")
TEAMS, REAL_TESTS, VISITORS = 5, 20, 300
# The start of 2024, so that every test has ended by the time that a real server opens the database.
LONG_AGO = 1_704_067_200_000


def run_tests(api: LocalApi) -> None:
    """Each test has visitors of its own and four metrics, and ends by its own rules."""
    chance = random.Random(1)
    for team in (f"team-{number}" for number in range(TEAMS)):
        api.call("POST", "/admin/teams", {"key": team, "experiments": [f"{team}-*"]})
    for key in ("purchase", "signup", "click"):
        api.call("POST", "/admin/metrics", {"key": key})
    api.call("POST", "/admin/metrics", {"key": "errors", "goal": "minimize"})
    api.call("PUT", "/admin/defaults", {"metrics": ["errors", "click", "signup", "purchase"]})
    for number in range(REAL_TESTS):
        key, reward = f"team-{number % TEAMS}-test-{number}", chance.choice(["purchase", "signup"])
        api.create(key, reward=reward, policy={"type": "fixed"}, stop={"max_decisions": VISITORS})
        rates = {"a": 0.5, "b": chance.gauss(0.5, 0.15)}
        units = [f"{number}-{visitor}" for visitor in range(VISITORS)]
        api.visit(units, lambda one, rates=rates: int(chance.random() < rates[one["arm"]]), key)
        api.analyse(after=7200)


def copy_tests(connection: Connection, *, until: int) -> None:
    ids = sorted(experiments.revisions(connection))
    real = experiments.with_ids(connection, ids[:REAL_TESTS])
    for number, one in zip(range(len(ids), until), cycle(real), strict=False):
        key, stored = f"{one.key}-{number}", evidence.load(connection, one.id)
        made = experiments.add(
            connection,
            structs.replace(one.definition, key=key),
            one.spec | {"key": key},
            one.allocation,
            salt=one.salt,
            run=1,
            started_at=one.started_at,
            part=(),
            now=one.created_at,
        )
        evidence.add(connection, made.id, stored.dumped, stored.findings)
        experiments.save(connection, structs.replace(made, state=one.state), now=one.ended_at or 0)


@click.command(help=__doc__)
@click.option("--tests", default=2000, type=click.IntRange(min=REAL_TESTS), show_default=True)
@click.option("--rounds", default=20, show_default=True)
def main(tests: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        url, clock = migrated(f"sqlite:///{Path(folder) / 'db'}"), FakeClock()
        clock.millis = LONG_AGO
        settings = Settings(database_url=url, admin_key=ADMIN_KEY)
        with closing(Service(settings, clock=clock)) as service:
            run_tests(LocalApi(service))
            for size in (*range(REAL_TESTS, tests, 100), tests):
                service.database.write(partial(copy_tests, until=size))
        with load.fanmill(database_url=url) as server:
            http = server.api.http
            sign_in(http)
            for path in PATHS:
                answers = [http.get(path).raise_for_status() for _ in range(rounds)]
                first, *rest = (1000 * answer.elapsed.total_seconds() for answer in answers)
                size = len(answers[0].content) / 1000
                print(f"{path}: {spread(rest, '.0f')} ms, {first:.0f} ms at first, {size:.0f} kB")
            summary = server.api.call("GET", "/admin/summary")
            drawn = sum(one["lift"] is not None for one in summary["effects"])
            print(f"{summary['ended']:,} ended, {drawn:,} in the chart: {summary['results']}")
            if summary["ended"] != tests:
                raise click.ClickException("Not every test ended, so the figures are too good.")


if __name__ == "__main__":
    main()
