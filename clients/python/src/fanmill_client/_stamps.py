"""A queued reward, and the times that tell the service when it happened."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Reward(NamedTuple):
    """`body` is a JSON object with no time in it, since each attempt adds its own."""

    name: str
    unit: str
    body: bytes
    # When the app reported the reward, by the monotonic clock, which nobody can set.
    called_at: float
    # In Unix seconds, if the caller said when the event happened.
    at: float | None


def of_this_moment(name: str, unit: str, body: bytes, at: float | None) -> Reward:
    return Reward(name, unit, body, time.monotonic(), at)


def stamped(rewards: Iterable[Reward]) -> Iterator[bytes]:
    """The rewards' bodies with their times, for an attempt that starts now.

    The service goes by `sent_at` less `at`, so an error in the wall clock cancels out. A time
    that the caller gave did not come from this clock, and is not corrected.
    """
    wall, now = time.time(), time.monotonic()
    for reward in rewards:
        if reward.at is None:
            age = now - reward.called_at
            # A clock that has been reset to 1970 must not give a time before it.
            sent_at = max(wall, age)
            yield b'%b,"at":%.3f,"sent_at":%.3f}' % (reward.body[:-1], sent_at - age, sent_at)
        else:
            yield b'%b,"at":%r}' % (reward.body[:-1], reward.at)
