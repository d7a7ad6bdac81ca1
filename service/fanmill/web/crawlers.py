"""Telling a known crawler by its User-Agent, from the list in `crawler-user-agents`."""

import re
from functools import cache, lru_cache
from itertools import groupby

from crawleruseragents import CRAWLER_USER_AGENTS_DATA

# The list also has names that people's requests carry: the HTTP libraries of phone apps, such as
# okhttp, and social apps, whose link previews share a name with their built-in browsers.
_ALSO_PEOPLE = {"http-library", "social-preview"}
# A crawler's name comes within this many characters. Reading no further bounds time and memory.
_LONGEST = 400


def is_crawler(user_agent: str) -> bool:
    return _is_listed(user_agent[:_LONGEST])


# A site's visitors share few user agents, so nearly every request costs only this look-up.
@lru_cache(maxsize=10_000)
def _is_listed(user_agent: str) -> bool:
    return any(pattern.search(user_agent) for pattern in _patterns())


@cache
def _patterns() -> list[re.Pattern[str]]:
    """One expression for each first character, since `re` skips quickly to a shared prefix."""
    listed = sorted(
        entry["pattern"]
        for entry in CRAWLER_USER_AGENTS_DATA
        if not _ALSO_PEOPLE.issuperset(entry["tags"])
    )
    return [re.compile("|".join(group)) for _, group in groupby(listed, key=lambda text: text[0])]
