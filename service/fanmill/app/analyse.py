"""The analyser: drain the spool, compact the counts, and fold whatever is due."""

import logging
import random
from functools import partial

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app import warnings
from fanmill.app.fold import Moment, fold
from fanmill.app.observation import observe
from fanmill.app.reward import drain_spool
from fanmill.app.service import Service
from fanmill.domain.errors import Refusal
from fanmill.domain.values import Millis
from fanmill.storage import counts, experiments, schedule
from fanmill.storage.database import URGENT_SECONDS
from fanmill.storage.dialect import snapshot, transaction
from fanmill.storage.ledger import Raced

log = logging.getLogger(__name__)

# A reward that arrived in time may still be on its way to the database or, later yet, to Redis.
GRACE_MILLIS = 1000
SPOOL_GRACE_MILLIS = GRACE_MILLIS + round(URGENT_SECONDS * 1000)


def analyse(service: Service) -> bool:
    """Look once at everything that is due. True if there is more to do at once."""
    database, now = service.database, service.clock.now()
    queued_since = drain_spool(service)
    grace = SPOOL_GRACE_MILLIS if service.spool else GRACE_MILLIS
    at = Moment(now=now, horizon=min(now, queued_since or now) - grace)
    more = queued_since is not None
    if database.run(counts.oldest_delta) is not None:
        more |= database.write(lambda connection: counts.compact(connection, now=now))
    calls = database.run(lambda connection: schedule.due(connection, now=now))
    # Analysers that each take their own order mostly work on different experiments.
    random.shuffle(calls)
    for call in calls:
        try:
            more |= database.run(partial(_answer, service, call, at, grace))
        except Raced:
            continue
        except Refusal:
            if not database.available:
                raise
            log.exception("The analysis of experiment %d was refused.", call.experiment_id)
        except Exception:
            # It stays due, and so shows as `analyser_behind`; the others must go on.
            log.exception("The analysis of experiment %d failed.", call.experiment_id)
    return more


def _answer(
    service: Service, call: schedule.Call, at: Moment, grace: Millis, connection: Connection
) -> bool:
    at = structs.replace(at, now=service.clock.now())
    passed = fold(service, connection, call.experiment_id, at)
    if passed.revised and service.redis:
        service.redis.announce_change()
    backlog = passed.wake_at == 0
    if not backlog:
        wake_at = None if passed.wake_at is None else passed.wake_at + grace
        schedule.postpone(connection, call, wake_at, now=at.now)
    _announce_warnings(service, connection, call.experiment_id, at.now)
    return backlog


def _announce_warnings(
    service: Service, connection: Connection, experiment_id: int, now: Millis
) -> None:
    """Log each kind of warning the first time that it shows, so one that flickers is told once."""
    with snapshot(connection):
        found = experiments.with_ids(connection, [experiment_id])
        if not found or found[0].state == "archived":
            return
        alerts = warnings.find(observe(connection, found[0], now=now))
        named = {f"{alert.code} {alert.metric or ''}".strip(): alert for alert in alerts}
        if not named or named.keys() <= schedule.warned(connection, experiment_id):
            return
    with transaction(connection):
        warned = schedule.warned(connection, experiment_id, lock=True)
        for name in sorted(named.keys() - warned):
            journal = service.journal(connection, None)
            journal.add(found[0], "warning", **structs.asdict(named[name]))
        schedule.set_warned(connection, experiment_id, warned | named.keys())
