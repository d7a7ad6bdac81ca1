"""The rate limit on calls from one address with a `browser` key."""

from collections import Counter

from fanmill.app.access.sign_in_limits import source_of
from fanmill.app.service import Service
from fanmill.domain.errors import TooMany

# Beyond this many addresses, all counts begin again. Making the further addresses share a count
# would lock out a busy site's visitors.
MOST_ADDRESSES = 100_000


class BrowserLimits:
    """Each worker counts for itself, by the minute, so that a page load waits for nothing."""

    def __init__(self, service: Service) -> None:
        self._clock, self._most = service.clock, service.settings.browser_rate
        self._minute = 0
        self._counts: Counter[str] = Counter()

    def admit(self, address: str, calls: int) -> None:
        minute, elapsed = divmod(self._clock.now() // 1000, 60)
        if minute != self._minute or len(self._counts) > MOST_ADDRESSES:
            self._minute, self._counts = minute, Counter()
        source = source_of(address)
        if self._counts[source] + calls > self._most:
            raise TooMany(
                f"One address may make {self._most:,} calls a minute with a browser key, counting"
                " each item of a batch. Behind a proxy, set FANMILL_TRUSTED_PROXIES.",
                code="rate_limited",
                seconds=60 - elapsed,
            )
        self._counts[source] += calls
