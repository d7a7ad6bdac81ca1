"""Telling the main webhook and the teams' own of verdicts, holds and warnings, at least once each.

Messages are signed as https://www.standardwebhooks.com specifies.
"""

import base64
import hmac
import html
import logging
import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib.metadata import version

import httpx
import msgspec
from msgspec import Struct

from fanmill.app.operations.logs import MASK
from fanmill.app.reports.notices import notice
from fanmill.app.service import Service, in_background
from fanmill.app.wording import duration
from fanmill.domain.audit import Concluded, Ready, Warned
from fanmill.domain.errors import Overloaded, Unavailable
from fanmill.storage.access import teams
from fanmill.storage.access.teams import Webhook
from fanmill.storage.state import audit, outbox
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
    # The experiment's page, which `text` also ends with. None without FANMILL_PUBLIC_URL.
    url: str | None = None
    # How the experiment ended or, for a proposal, how it would end.
    result: str | None = None
    data: Event


class Couriers:
    """Delivers to each webhook in a thread of its own, so that a dead one delays no other."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._busy: set[str] = set()

    def dispatch(self) -> None:
        """Start a thread for each queue that has a notification due, and no thread yet."""
        service = self._service
        for queue in service.database.run(partial(outbox.due_queues, now=service.clock.now())):
            if queue not in self._busy:
                self._busy.add(queue)
                in_background(self._deliver, queue)

    def _deliver(self, queue: str) -> None:
        try:
            with suppress(Unavailable, Overloaded):
                deliver(self._service, queue)
        except Exception:
            log.exception("Notifying failed, and will try again.")
        finally:
            self._busy.discard(queue)


def deliver(service: Service, queue: str = outbox.MAIN) -> None:
    """Try each of a queue's due notifications. No transaction is open while the receiver thinks.

    Any number of nodes may do so at once, since only one can claim each notification.
    """
    if queue == outbox.MAIN and not service.settings.webhook_url:
        # Leave the notifications to the nodes that have the setting.
        return
    while delivery := _claim(service, queue):
        webhook = _webhook(service, queue)
        event = service.database.run(partial(audit.with_id, event_id=delivery.event_id))
        # The team may have lost its webhook while the event was being written.
        failure = _send(service, webhook, event, delivery.token) if webhook and event else None
        _settle(service, delivery, failure)


def _claim(service: Service, queue: str) -> Delivery | None:
    now = service.clock.now()
    claim = partial(outbox.claim, queue=queue, now=now, until=now + LEASE_MILLIS)
    return service.database.run(claim)


def _webhook(service: Service, queue: str) -> Webhook | None:
    if queue == outbox.MAIN:
        return Webhook(service.settings.webhook_url or "", None)
    return service.database.run(partial(teams.webhook, key=queue))


def _send(service: Service, webhook: Webhook, event: Event, token: str) -> str | None:
    """What went wrong, in words that leave out the URL: Slack's is a secret."""
    if not (secret := webhook.secret or service.settings.webhook_secret):
        return "FANMILL_WEBHOOK_SECRET is no longer set, so nothing can sign it"
    key = base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
    link = service.settings.public_address(f"/experiments/{event.experiment}")
    body = msgspec.json.encode(notification(event, link))
    name, sent_at = f"msg_{token}", service.clock.now() // 1000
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
            "POST", webhook.url, content=body, headers=headers, timeout=TIMEOUT_SECONDS
        ) as response:
            return None if response.is_success else f"it answered {response.status_code}"
    except Exception as error:
        # A wrong host, proxy or SSL_CERT_FILE raises other things than httpx.HTTPError.
        return f"{type(error).__name__}: {_without_address(str(error), webhook.url)}"


def _without_address(text: str, url: str) -> str:
    """An error may quote any part of the address, such as its host or its path."""
    parts = sorted(set(re.findall(r"[^/:@?&=#]{4,}", url)[1:]), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, [url, *parts])), MASK, text, flags=re.IGNORECASE)


def _settle(service: Service, delivery: Delivery, failure: str | None) -> None:
    database, event_id = service.database, delivery.event_id
    whose = "The" if delivery.queue == outbox.MAIN else f"Team {delivery.queue}'s"
    if failure and delivery.attempt <= len(RETRY_SECONDS):
        wait = RETRY_SECONDS[delivery.attempt - 1]
        words = "%s webhook did not take event %d (%s). The next attempt is in %s."
        log.warning(words, whose, event_id, failure, duration(wait))
        until = service.clock.now() + wait * 1000
        database.run(lambda connection: outbox.postpone(connection, delivery, until=until))
        return
    if failure:
        words = "%s webhook never took event %d (%s). It remains at /admin/events."
        log.error(words, whose, event_id, failure)
    database.run(lambda connection: outbox.remove(connection, delivery))


def notification(event: Event, link: str | None = None) -> Notification:
    said = notice(event) or f"{event.type.replace('_', ' ')}. See the experiment's events."
    entry = event.entry
    if isinstance(entry, Warned) and entry.is_about_installation:
        said += " This concerns the whole installation, so other experiments do not repeat it."
    if link:
        said += f"\n{link}"
    # Slack reads &, < and > as links and mentions, even with its markup off.
    text = html.escape(f"{event.experiment}: {said}", quote=False)
    verdict = entry.verdict if isinstance(entry, Ready | Concluded) else None
    return Notification(
        type=f"experiment.{event.type}",
        timestamp=event.at,
        text=text,
        url=link,
        result=verdict.result if verdict else None,
        data=event,
    )
