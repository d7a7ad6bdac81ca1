"""Reading who someone is from a provider's claims."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, TypeGuard

from fanmill.domain.company import Person, fold_case

Claims = Mapping[str, Any]

GOOGLE = "https://accounts.google.com"
MAX_NAME_LENGTH = 256
# Entra has no `email_verified`. Its `xms_edov` says that the address's domain is verified.
_VERIFYING = ("email_verified", "xms_edov")


def is_complete(claims: Claims) -> bool:
    """Whether an ID token has all that grants go by. Some providers keep that for /userinfo."""
    return "groups" in claims and _verified_email(claims) is not None


def person_from(token: Claims, userinfo: Claims) -> Person:
    # An address is verified only by the same answer that gave it.
    email = _verified_email(token) or _verified_email(userinfo)
    claims = {**userinfo, **token}
    domain = email.rpartition("@")[2] if email else None
    if claims["iss"] == GOOGLE and not claims.get("hd"):
        # A private Google account may have been opened with a work address, and outlives the job.
        domain = None
    groups = claims.get("groups")
    listed = groups if isinstance(groups, list) else [groups]
    return Person(
        issuer=claims["iss"],
        name=email or _unverified_name(claims),
        email=email,
        domain=domain,
        groups=frozenset(filter(_is_text, listed)),
    )


def _is_text(value: object) -> TypeGuard[str]:
    """JSON can hold half of a surrogate pair, which no grant names and no database stores."""
    return isinstance(value, str) and not re.search(r"[\ud800-\udfff]", value)


def _verified_email(claims: Claims) -> str | None:
    email = claims.get("email")
    # Some providers write the flag as text.
    is_verified = any(str(claims.get(name)).lower() in ("true", "1") for name in _VERIFYING)
    if not (is_verified and isinstance(email, str) and len(email) <= MAX_NAME_LENGTH):
        return None
    return fold_case(email) if "@" in email and email.isprintable() else None


def _unverified_name(claims: Claims) -> str:
    """People may choose such names themselves. So add a mark of the account, which they cannot."""
    given = (claims.get(name) for name in ("preferred_username", "email", "name"))
    name = next((one for one in given if one and isinstance(one, str)), "Someone")
    mark = sha256(str(claims["sub"]).encode(errors="replace")).hexdigest()[:8]
    return f"{''.join(filter(str.isprintable, name[:MAX_NAME_LENGTH]))} (account {mark})"
