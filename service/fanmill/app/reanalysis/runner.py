"""Running the queued re-analyses. If an analyser dies, another restarts its re-analysis."""

import logging
import time
from functools import partial

from sqlalchemy import Connection

from fanmill.app.data.pacing import throttled
from fanmill.app.reanalysis.computation import Recomputation
from fanmill.app.reanalysis.questions import Question, Result
from fanmill.app.service import Service
from fanmill.domain.documents import REANALYSIS, REANALYSIS_RESULT
from fanmill.domain.errors import Conflict, Overloaded, Unavailable
from fanmill.storage.state import reanalyses
from fanmill.storage.state.reanalyses import StoredReanalysis

log = logging.getLogger(__name__)

LEASE_MILLIS = 20_000
PROGRESS_SECONDS = 0.5
# Without a limit, a re-analysis that crashes its analyser would do so for ever.
MAX_ATTEMPTS = 10


def reanalyse(service: Service) -> None:
    """Run every re-analysis that is due, throttled. Any number of nodes may do so at once."""
    while leased := _claim(service):
        try:
            _run(service, leased)
        except Conflict as refusal:
            _fail(service, leased, refusal.detail)
        except (Unavailable, Overloaded):
            # The re-analysis falls due again when its lease ends.
            raise
        except Exception:
            log.exception("Re-analysis %d failed.", leased.id)
            _fail(service, leased, "Fanmill failed. The cause is in its log.")


def _claim(service: Service) -> StoredReanalysis | None:
    now = service.clock.now()
    return service.database.run(partial(reanalyses.claim, now=now, until=now + LEASE_MILLIS))


def _run(service: Service, leased: StoredReanalysis) -> None:
    if leased.attempts > MAX_ATTEMPTS:
        raise Conflict(f"It was interrupted {MAX_ATTEMPTS} times. Look in the service's log.")
    work = Recomputation(service, leased.experiment_id, REANALYSIS.read(leased.question, Question))
    told = time.monotonic()
    for progress in throttled(work.steps()):
        if time.monotonic() - told > PROGRESS_SECONDS:
            told, until = time.monotonic(), service.clock.now() + LEASE_MILLIS
            if not _update(service, leased, progress=progress, due_at=until):
                return
    result, breakdowns = work.result()
    segments = REANALYSIS.text(breakdowns) if breakdowns.segments else None
    done = {"state": "done", "progress": 1, "result": REANALYSIS_RESULT.text(result)}

    def store(connection: Connection) -> None:
        if work.witnesses.confirm(connection, leased.experiment_id, breakdowns):
            reanalyses.update(connection, leased, **done, segments=segments)
        else:
            # Begin again. An erasure is no failure, so the count of attempts starts anew.
            reanalyses.update(connection, leased, attempts=0, due_at=0, progress=0)

    service.database.write(store)


def _fail(service: Service, leased: StoredReanalysis, why: str) -> None:
    _update(service, leased, state="failed", result=REANALYSIS_RESULT.text(Result(error=why)))


def _update(service: Service, leased: StoredReanalysis, **values: object) -> bool:
    return service.database.run(lambda connection: reanalyses.update(connection, leased, **values))
