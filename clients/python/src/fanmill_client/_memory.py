"""The arms that this process last saw, to fall back on."""

import threading
from collections import OrderedDict
from typing import Any

import msgspec

MAX_UNITS = 20_000
_MAX_PAYLOADS = 2_000


class Memory:
    """Forgets the units seen longest ago.

    A payload is kept once for its arm, and encoded, so that a caller who changes its own copy
    changes nobody else's.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._arms: OrderedDict[str, dict[str, str]] = OrderedDict()
        self._payloads: OrderedDict[tuple[str, str], bytes] = OrderedDict()

    def remember(self, experiment: str, unit: str, arm: str, payload: Any) -> None:
        encoded = msgspec.json.encode(payload)
        with self._lock:
            self._arms_of(unit)[experiment] = arm
            self._payloads[experiment, arm] = encoded
            self._payloads.move_to_end((experiment, arm))
            if len(self._payloads) > _MAX_PAYLOADS:
                self._payloads.popitem(last=False)

    def join(self, unit: str, alias: str) -> None:
        """Give each id the other's arms, in the experiments where it has none of its own."""
        with self._lock:
            first, second = self._arms_of(unit), self._arms_of(alias)
            first.update(second | first)
            second.update(first | second)

    def arm(self, experiment: str, unit: str) -> str | None:
        with self._lock:
            arm = self._arms.get(unit, {}).get(experiment)
            return arm if (experiment, arm) in self._payloads else None

    def payload(self, experiment: str, arm: str) -> Any:
        return msgspec.json.decode(self._payloads.get((experiment, arm), b"null"))

    def _arms_of(self, unit: str) -> dict[str, str]:
        arms = self._arms.setdefault(unit, {})
        self._arms.move_to_end(unit)
        if len(self._arms) > MAX_UNITS:
            self._arms.popitem(last=False)
        return arms
