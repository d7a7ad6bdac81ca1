"""Telling FANMILL_WEBHOOK_URL of verdicts, holds and warnings, at least once each.

Messages are signed as https://www.standardwebhooks.com specifies.
"""

import base64
import hmac
import html
import logging
from datetime import datetime
from importlib.metadata import version

import httpx
import msgspec
from msgspec import Struct

from fanmill.app.reports.summary import ended_after, ready_sentence
from fanmill.app.service import Service
from fanmill.app.wording import counted, duration, named
from fanmill.domain.audit import Concluded, Eliminated, HeldBack, Ready, Warned
from fanmill.storage.state import outbox
from fanmill.storage.state.audit import Event
from fanmill.storage.state.outbox import Delivery

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
# How long other nodes leave a notification to the one that claimed it.
LEASE_MILLIS = 60_000
# The waits between attempts: three days in all, so that a receiver may be down for a weekend.
RETRY_SECONDS = (5, 30, 120, 600, 1800, *[3600] * 72)

_BASES = {
    "last_arm": "it is the last arm left",
    "tolerance": "it is within the tolerance of the best",
    "committed": "the policy committed to it",
    "budget": "the budget ran out",
}


class Notification(Struct, frozen=True, kw_only=True):
    """`text` and `mrkdwn` are for Slack, which ignores the rest."""

    type: str
    timestamp: datetime
    text: str
    mrkdwn: bool = False
    data: Event


class WebhookSender:
    """Any number may run at once: each notification is claimed by one."""

    def __init__(self, service: Service, *, url: str, secret: str) -> None:
        self._service = service
        self._url = url
        self._key = base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")

    def deliver(self) -> None:
        """Try each notification that is due. No transaction is open while the receiver thinks."""
        while delivery := self._claim():
            self._settle(delivery, self._send(delivery))

    def _claim(self) -> Delivery | None:
        now = self._service.clock.now()
        return self._service.database.run(
            lambda connection: outbox.claim(connection, now=now, until=now + LEASE_MILLIS)
        )

    def _send(self, delivery: Delivery) -> str | None:
        """What went wrong, in words that leave out the URL: Slack's is a secret."""
        body = msgspec.json.encode(notification(delivery.event))
        name, sent_at = f"msg_{delivery.token}", self._service.clock.now() // 1000
        signature = hmac.digest(self._key, f"{name}.{sent_at}.".encode() + body, "sha256")
        headers = {
            "User-Agent": f"fanmill/{version('fanmill')}",
            "Content-Type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": str(sent_at),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            # Streamed, so that the answer's body, of whatever size, is never read.
            with httpx.stream(
                "POST", self._url, content=body, headers=headers, timeout=TIMEOUT_SECONDS
            ) as response:
                return None if response.is_success else f"it answered {response.status_code}"
        except Exception as error:
            # A wrong host, proxy or SSL_CERT_FILE raises other things than httpx.HTTPError.
            return f"{type(error).__name__}: {error}"

    def _settle(self, delivery: Delivery, failure: str | None) -> None:
        database, event_id = self._service.database, delivery.event.id
        if failure and delivery.attempt <= len(RETRY_SECONDS):
            wait = RETRY_SECONDS[delivery.attempt - 1]
            words = "The webhook did not take event %d (%s). The next attempt is in %s."
            log.warning(words, event_id, failure, duration(wait))
            until = self._service.clock.now() + wait * 1000
            database.run(lambda connection: outbox.postpone(connection, delivery, until=until))
            return
        if failure:
            words = "The webhook never took event %d (%s). It remains at /admin/events."
            log.error(words, event_id, failure)
        database.run(lambda connection: outbox.remove(connection, delivery))


def notification(event: Event) -> Notification:
    # Slack reads these three characters as links and mentions, even with its markup off.
    text = html.escape(f"{event.experiment}: {_sentence(event)}", quote=False)
    return Notification(type=f"experiment.{event.type}", timestamp=event.at, text=text, data=event)


def _sentence(event: Event) -> str:
    match entry := event.entry:
        case Warned():
            return entry.message
        case Eliminated():
            guardrail = f" on the guardrail {entry.metric}" if entry.metric else ""
            after, why = counted(entry.decisions, "decision"), f"it is worse than {named(entry.by)}"
            return f"{named(entry.arm)} was eliminated after {after}: {why}{guardrail}."
        case HeldBack():
            guardrail = f" on the guardrail {entry.metric}" if entry.metric else ""
            return (
                f"{named(entry.arm)} is held back, with a tenth of its weight: so far it looks"
                f" worse than {named(entry.by)}{guardrail}. That is not yet proven."
            )
        case Ready():
            return ready_sentence(entry)
        case Concluded():
            why = _BASES.get(entry.basis, f"{event.actor} decided so")
            status = entry.confidence.status
            thin = status == "collecting" or (
                status == "confident" and entry.leader != entry.winner
            )
            caveat = " The evidence does not show that it is the best." if thin else ""
            after = ended_after(entry)
            signed = f" {event.actor} signed it off." if entry.signed_off else ""
            note = f" Note: {entry.note}" if entry.note else ""
            return (
                f"{named(entry.winner)} is the winner after {after}: {why}.{caveat}{signed}{note}"
            )
    return f"{event.type.replace('_', ' ')}. See the experiment's events."
