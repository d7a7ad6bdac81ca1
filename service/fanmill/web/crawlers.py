"""Telling a known crawler by its User-Agent, from the list in `crawler-user-agents`."""

import re
from functools import cache, lru_cache
from itertools import groupby

from crawleruseragents import CRAWLER_USER_AGENTS_DATA

# These patterns also match people: Sogou's browser, a build of Android 15, some models of phone,
# and the ids in some apps' user agents. So do social apps' names, through their built-in browsers.
_ALSO_PEOPLE = {"Sogou", r"AP3A\.240617\.008", "Butterfly", "Expanse", "Fever", "Sonic", r"008\/"}
# A crawler with such a name says what it is, or gives its owner's address.
_SAYS_SO = re.compile("[Ss]pider|Preview|https?://")
# A crawler's name comes within this many characters. Reading no further bounds time and memory.
_LONGEST = 400


def is_crawler(user_agent: str) -> bool:
    return _is_listed(user_agent[:_LONGEST])


# A site's visitors share few user agents, so nearly every request costs only this look-up.
@lru_cache(maxsize=10_000)
def _is_listed(user_agent: str) -> bool:
    patterns = _patterns(with_doubtful=bool(_SAYS_SO.search(user_agent)))
    return any(pattern.search(user_agent) for pattern in patterns)


@cache
def _patterns(*, with_doubtful: bool) -> list[re.Pattern[str]]:
    """One expression for each first character, since `re` skips quickly to a shared prefix."""
    listed = sorted(
        entry["pattern"]
        for entry in CRAWLER_USER_AGENTS_DATA
        # People's phone apps send the names of HTTP libraries, such as okhttp.
        if entry["tags"] != ["http-library"]
        if with_doubtful
        or not (entry["pattern"] in _ALSO_PEOPLE or "social-preview" in entry["tags"])
    )
    return [re.compile("|".join(group)) for _, group in groupby(listed, key=lambda text: text[0])]
