"""Telling FANMILL_WEBHOOK_URL of verdicts, holds and warnings, at least once each.

Messages are signed as https://www.standardwebhooks.com specifies.
"""

import base64
import hmac
import html
import logging
from datetime import datetime
from functools import partial
from importlib.metadata import version

import httpx
import msgspec
from msgspec import Struct

from fanmill.app.reports.notices import notice
from fanmill.app.service import Service
from fanmill.app.wording import duration
from fanmill.domain.audit import Concluded, Ready
from fanmill.storage.state import outbox
from fanmill.storage.state.audit import Event
from fanmill.storage.state.outbox import Delivery

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
# How long other nodes leave a notification to the node that claimed it.
LEASE_MILLIS = 60_000
# The waits between attempts: three days in all, so that a receiver may be down for a weekend.
RETRY_SECONDS = (5, 30, 120, 600, 1800, *[3600] * 72)


class Notification(Struct, frozen=True, kw_only=True):
    """`text` and `mrkdwn` are for Slack, which ignores the rest."""

    type: str
    timestamp: datetime
    text: str
    mrkdwn: bool = False
    # How the experiment ended or, for a proposal, how it would end.
    result: str | None = None
    data: Event


def deliver(service: Service) -> None:
    """Try each notification that is due. No transaction is open while the receiver thinks.

    Any number of nodes may do so at once, since only one can claim each notification.
    """
    while delivery := _claim(service):
        _settle(service, delivery, _send(service, delivery))


def _claim(service: Service) -> Delivery | None:
    now = service.clock.now()
    return service.database.run(partial(outbox.claim, now=now, until=now + LEASE_MILLIS))


def _send(service: Service, delivery: Delivery) -> str | None:
    """What went wrong, in words that leave out the URL: Slack's is a secret."""
    url, secret = service.settings.webhook_url or "", service.settings.webhook_secret or ""
    key = base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
    body = msgspec.json.encode(notification(delivery.event))
    name, sent_at = f"msg_{delivery.token}", service.clock.now() // 1000
    signature = hmac.digest(key, f"{name}.{sent_at}.".encode() + body, "sha256")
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
            "POST", url, content=body, headers=headers, timeout=TIMEOUT_SECONDS
        ) as response:
            return None if response.is_success else f"it answered {response.status_code}"
    except Exception as error:
        # A wrong host, proxy or SSL_CERT_FILE raises other things than httpx.HTTPError.
        return f"{type(error).__name__}: {error}"


def _settle(service: Service, delivery: Delivery, failure: str | None) -> None:
    database, event_id = service.database, delivery.event.id
    if failure and delivery.attempt <= len(RETRY_SECONDS):
        wait = RETRY_SECONDS[delivery.attempt - 1]
        words = "The webhook did not take event %d (%s). The next attempt is in %s."
        log.warning(words, event_id, failure, duration(wait))
        until = service.clock.now() + wait * 1000
        database.run(lambda connection: outbox.postpone(connection, delivery, until=until))
        return
    if failure:
        words = "The webhook never took event %d (%s). It remains at /admin/events."
        log.error(words, event_id, failure)
    database.run(lambda connection: outbox.remove(connection, delivery))


def notification(event: Event) -> Notification:
    said = notice(event) or f"{event.type.replace('_', ' ')}. See the experiment's events."
    # Slack reads &, < and > as links and mentions, even with its markup off.
    text = html.escape(f"{event.experiment}: {said}", quote=False)
    entry = event.entry
    verdict = entry.verdict if isinstance(entry, Ready | Concluded) else None
    return Notification(
        type=f"experiment.{event.type}",
        timestamp=event.at,
        text=text,
        result=verdict.result if verdict else None,
        data=event,
    )
