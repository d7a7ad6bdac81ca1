"""The client for an app's request path."""

import ssl
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, SupportsFloat, TypeVar

from fanmill_client._endpoint import Endpoint, count, positive
from fanmill_client._process import PerProcess
from fanmill_client._session import FLUSH_SECONDS, Options, Session
from fanmill_client._transport import Requester, Transport
from fanmill_client._values import Attributes, Choice, ChoiceRequest, Stats, Unit

_Self = TypeVar("_Self", bound="Client")


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 0.25,
        strict: bool = False,
        synchronous: bool = False,
        queue_size: int = 100_000,
        cache_size: int = 0,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """Nothing is sent until the first call.

        Args:
            url: Where the service is. Default: `FANMILL_URL`.
            api_key: A client key. Default: `FANMILL_CLIENT_KEY`.
            timeout: The seconds that `choose` and `alias` may take, in total.
            strict: Raise a `FanmillError` where the client would fall back or log.
            synchronous: Deliver rewards before returning, for serverless functions.
            queue_size: How many rewards may wait. Further ones are dropped.
            cache_size: How many units' decisions to repeat without a request. 0 is none.
            ssl_context: For a private certificate authority or a client certificate.
        """
        endpoint = Endpoint(
            url, api_key, key_variable="FANMILL_CLIENT_KEY", ssl_context=ssl_context
        )
        options = Options(
            timeout=positive("timeout", timeout),
            strict=strict,
            synchronous=synchronous,
            queue_size=int(positive("queue_size", queue_size)),
            cache_size=count("cache_size", cache_size),
        )
        self._attach(lambda: Transport(endpoint), options)

    @property
    def stats(self) -> Stats:
        """What this client has done in this process."""
        return self._sessions.get().stats()

    def _attach(self, connect: Callable[[], Requester], options: Options) -> None:
        self._options = options
        self._sessions = PerProcess(
            lambda: Session(connect(), options), lambda inherited: inherited.transport.close()
        )

    def _deadline(self, timeout: float | None = None) -> float:
        return self._sessions.get().deadline(timeout, self._options.timeout)


class Client(BaseClient):
    """Make one client for the app and share it: it is safe across threads and `fork`.

    Unless the client is `strict`, no call raises, whatever the service does.
    """

    def choose(
        self,
        experiment: str,
        unit: Unit | None = None,
        *,
        default: str,
        default_payload: Any = None,
        attributes: Attributes | None = None,
        force: str | None = None,
        preview: bool = False,
        ticket: str | None = None,
        timeout: float | None = None,
    ) -> Choice:
        """The unit's arm, within the deadline.

        With no answer in time, you get the arm that this process last saw for the unit, or else
        `default` with `default_payload`, and the reason is `fallback`.

        Args:
            unit: The visitor's id. If it is left out, an id is made up: see `Choice.unit`.
            attributes: Up to 50 short values, for audiences, segments and covariates.
            force: An arm to show without counting it, for QA.
            preview: Answer without storing a decision, for bots and prefetching.
            ticket: A preview's ticket, to store the arm that it showed. Give that arm as `default`.
            timeout: This call's deadline in seconds, in place of the client's.
        """
        deadline = self._deadline(timeout)
        request = ChoiceRequest(
            experiment, unit, default, default_payload, attributes, force, preview, ticket
        )
        chooser = self._sessions.get().chooser
        return chooser.repeat(request) or chooser.choose(request, deadline)

    def choose_many(
        self, requests: Iterable[ChoiceRequest], *, timeout: float | None = None
    ) -> list[Choice]:
        """A choice for each request, in order, under one deadline. Each falls back by itself."""
        listed = list(requests)
        deadline = self._deadline(timeout)
        chooser = self._sessions.get().chooser
        return chooser.choose_many(listed, [chooser.repeat(one) for one in listed], deadline)

    def reward(
        self,
        experiment: str,
        unit: Unit,
        value: SupportsFloat | None = None,
        *,
        currency: str | None = None,
        idempotency_key: Unit | None = None,
        at: datetime | float | None = None,
    ) -> None:
        """Queue a reward for one experiment. A binary reward needs no `value`.

        The client's own retries never count twice. Give an `idempotency_key`, such as an order's
        number, where your code too might report the same thing again. A repeat with another value
        is not counted, and is logged, so give a refund a key of its own.

        With a `currency`, such as "EUR", the service converts the value at its rates.

        The reward counts as of this call, however long it waits in the queue. For something that
        happened earlier, give `at`: a datetime with a time zone, or Unix seconds.
        """
        session = self._sessions.get()
        session.reward("experiment", experiment, unit, value, currency, idempotency_key, at)

    def track(
        self,
        event: str,
        unit: Unit,
        value: SupportsFloat | None = None,
        *,
        currency: str | None = None,
        idempotency_key: Unit | None = None,
        at: datetime | float | None = None,
    ) -> None:
        """Queue a reward for every experiment and metric that listens for `event`."""
        self._sessions.get().reward("event", event, unit, value, currency, idempotency_key, at)

    def alias(self, unit: Unit, alias: Unit) -> None:
        """Make two ids one unit: the visitor's id so far, and the one that they logged in as.

        The call waits for the service no longer than `choose` does. After that the alias is
        retried in the background, and this client's later choices for either id go after it.

        An id so far belongs to one person. Joining it to a second does nothing, and is logged.
        """
        self._sessions.get().alias(unit, alias, self._deadline())

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Send what is queued. False if some of it is still waiting after `timeout` seconds."""
        return self._sessions.get().flush(timeout)

    def close(self, timeout: float = FLUSH_SECONDS) -> None:
        """Flush, drop whatever could not be sent, and release the connections."""
        self._sessions.get().close(timeout)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
