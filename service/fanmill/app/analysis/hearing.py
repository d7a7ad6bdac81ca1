"""Whether a guardrail's event has ever arrived. One that was never wired up must clear no arm."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from fanmill.engine.design import Design
from fanmill.storage.traffic import event_counts
from fanmill.storage.traffic.counts import LiveCounts

# An event for a unit outside the test wakes no analyser, so it is looked for this often.
LISTEN_MILLIS = 5000


def heard(
    connection: Connection,
    design: Design,
    unheard: Sequence[int],
    *,
    live: LiveCounts,
    scopes: Collection[int],
) -> list[int]:
    """Which of the `unheard` metrics have had an event, for a unit of the test or for any other."""
    events = {number: design.metric(number).event for number in unheard}
    seen = event_counts.ever_seen(connection, list(events.values()), scopes=scopes)
    seen |= {
        events.get(n, "") for (n, _), counted in live.items() if counted.rewards or counted.late
    }
    return [number for number, event in events.items() if event in seen]
