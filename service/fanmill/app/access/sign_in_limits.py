"""A limit on failed sign-ins from one address."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address, ip_network

from redis import Redis

from fanmill.app.service import Service
from fanmill.app.wording import duration
from fanmill.domain.errors import Forbidden, TooMany, Unauthorized
from fanmill.storage.redis.link import RedisDown

MOST_FAILURES = 10
PERIOD_SECONDS = 300
# Addresses beyond this many share one count, so that memory is bounded and none goes uncounted.
MOST_ADDRESSES = 10_000


class SignInLimits:
    """Each process keeps its own counts. While Redis answers, the processes also share a count."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._period = 0
        self._counts: Counter[str] = Counter()

    @contextmanager
    def attempt(self, address: str) -> Iterator[None]:
        """Count an attempt as failed until it succeeds, so that a burst cannot outrun the limit."""
        period, elapsed = divmod(self._service.clock.now() // 1000, PERIOD_SECONDS)
        source, failed = source_of(address), False
        try:
            if self._add(source, period, 1) > MOST_FAILURES:
                wait = PERIOD_SECONDS - elapsed
                detail = f"Too many failed sign-ins. Try again in {duration(wait)}."
                raise TooMany(detail, code="too_many_failures", seconds=wait)
            yield
        except (Unauthorized, Forbidden):
            failed = True
            raise
        finally:
            if not failed:
                self._add(source, period, -1)

    def _add(self, source: str, period: int, change: int) -> int:
        def add_shared(client: Redis) -> int:
            name = f"fanmill:sign-ins:{period}:{source}"
            with client.pipeline() as together:
                together.incrby(name, change)
                together.expire(name, PERIOD_SECONDS)
                return int(together.execute()[0])

        count = self._add_here(source, period, change)
        if self._service.redis:
            with suppress(RedisDown):
                return max(count, self._service.redis.call(add_shared))
        return count

    def _add_here(self, source: str, period: int, change: int) -> int:
        with self._lock:
            if period > self._period:
                self._period, self._counts = period, Counter()
            if source not in self._counts and len(self._counts) >= MOST_ADDRESSES:
                source = ""
            self._counts[source] = max(self._counts[source] + change, 0)
            return self._counts[source]


def source_of(address: str) -> str:
    """The address to count under. For IPv6 it is the /64, all of which one customer holds."""
    if ":" not in address:
        return address
    try:
        parsed = IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ip_network((int(parsed), 64), strict=False))
