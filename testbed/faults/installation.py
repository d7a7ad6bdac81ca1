"""A whole installation of real processes, under load, and its audit."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import redis
from sqlalchemy import text

from fanmill.storage.redis.spool import STREAM
from fanmill.storage.sql.database import open_engine
from testbed.faults.audit import Stored, audit
from testbed.faults.traffic import Traffic, create_experiments
from testbed.processes import PgBouncer, Postgres, Redis, Server, WallClock, wait_for


@dataclass(frozen=True)
class Size:
    """How hard a drill is. The defaults are the short version, which the tests run."""

    clients: int = 4
    pause: float = 0.02
    window: float = 1
    outage: float = 0
    calm: float = 0
    rounds: int = 1
    durable: bool = False
    sqlite_workers: int = 2


class Installation:
    """Two nodes of one worker on PostgreSQL, or one node on SQLite.

    `pooled` puts PgBouncer in between. With `clock`, the database's clock can be moved.
    """

    def __init__(self, stack, size, *, postgres, with_redis=False, pooled=False, clock=False):
        self.size = size
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fanmill-")))
        self.postgres = self.redis = self.traffic = None
        settings = {"database_url": f"sqlite:///{self.folder / 'fanmill.db'}"}
        self.clock = WallClock(for_python=not postgres) if clock else None
        faked = self.clock.env if self.clock else {}
        if self.clock:
            stack.callback(self.clock.remove)
        if postgres:
            self.postgres = Postgres(durable=size.durable, env=faked)
            stack.callback(self.postgres.remove)
            settings["database_url"] = self.postgres.start().url
        if with_redis:
            self.redis = Redis(self.folder)
            stack.callback(self.redis.kill)
            settings["redis_url"] = self.redis.start().url
        self.url = settings["database_url"]
        if pooled:
            pooler = PgBouncer(self.url, pool_size=4)
            stack.callback(pooler.remove)
            settings["database_url"] = pooler.start().url
        self.nodes = []
        for number, workers in enumerate([1, 1] if postgres else [size.sqlite_workers]):
            self.nodes.append(Server(self.folder / f"node-{number}", workers=workers, **settings))
            stack.callback(self.nodes[-1].remove)
            self.nodes[-1].env |= {} if postgres else faked
            self.nodes[-1].start(wait=False)
        for node in self.nodes:
            node.wait_until_ready()
        self.api = self.nodes[0].api
        create_experiments(self.api, window=size.window)
        self._stack = stack

    def load(self, *, clients=None, pause=None):
        """Start visitors. They add to the ledger of any that came before them."""
        self.traffic = Traffic(
            [node.port for node in self.nodes],
            after=self.traffic,
            clients=clients or self.size.clients,
            pause=self.size.pause if pause is None else pause,
        )
        self._stack.callback(self.traffic.stop)
        return self.traffic

    def wait_until_well(self):
        """Wait until every node stores decisions and rewards again."""
        phase = self.traffic.begin("recovering")
        phase.answers.clear()
        phase.wait_for("assigned", "recorded", count=3, nodes=range(len(self.nodes)))
        self.traffic.begin("well")
        time.sleep(self.size.calm)

    def wait_until_noticed(self):
        for node in self.nodes:
            wait_for(lambda node=node: node.api.http.get("/readyz").status_code == 503)

    def scalar(self, query):
        engine = open_engine(self.url)
        try:
            with engine.connect() as connection:
                return connection.execute(text(query)).scalar()
        finally:
            engine.dispose()

    def queued(self):
        with redis.Redis.from_url(self.redis.url) as client:
            return client.xlen(STREAM)

    def processes(self):
        return {member.pid for node in self.nodes for member in node.family()}

    def audit(self):
        """Stop the traffic, let the installation's own analysers finish, and check everything."""
        self.traffic.stop()
        if self.redis:
            wait_for(lambda: self.queued() == 0)
        unfolded = " + ".join(
            f"(SELECT count(*) FROM {table} WHERE batch IS NULL)"
            for table in ("decisions", "outcomes")
        )
        wait_for(lambda: self.scalar(f"SELECT {unfolded}") == 0, 180)
        stored = Stored(self.url)
        audit(stored, self.traffic.ledger, self.api)
        for node in self.nodes:
            assert "Traceback" not in (log := node.log.read_text()), log
        if self.postgres:
            assert "deadlock" not in (log := (self.postgres.folder / "log").read_text()), log
        return stored


@contextmanager
def installation(size, **parts):
    with ExitStack() as stack:
        made = Installation(stack, size, **parts)
        try:
            yield made
        except BaseException:
            for node in made.nodes:
                print(node.log.read_text()[-5000:])
            # The traffic is stopped first, and must not be left waiting for a frozen part.
            for part in filter(None, (made.postgres, made.redis, *made.nodes)):
                part.thaw()
            raise
