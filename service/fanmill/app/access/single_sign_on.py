"""Signing people in with OpenID Connect: the authorisation code flow, with PKCE, by Authlib.

The provider is asked afresh at each step, and never at start-up. So its keys may change at any
time, and its outage affects only signing in.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.base_client.errors import InvalidIDTokenError, MismatchingIssuerError
from authlib.integrations.requests_client import OAuth2Session

from fanmill.app.access.attempts import CALLBACK_PATH, Attempt
from fanmill.app.access.identities import is_complete, person_from
from fanmill.app.settings import Settings
from fanmill.domain.company import Person
from fanmill.domain.errors import Refusal, Unauthorized, Unavailable

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
# How far the provider's clock may be from ours.
LEEWAY_SECONDS = 60

_OTHER_ISSUER = "it comes from another issuer than FANMILL_OIDC_ISSUER"
_OTHER_CLIENT = "it is meant for another application than FANMILL_OIDC_CLIENT_ID"
_WRONG_CLAIMS = {
    "iss": _OTHER_ISSUER,
    "aud": _OTHER_CLIENT,
    "azp": _OTHER_CLIENT,
    "nonce": "it belongs to another attempt to sign in",
    "exp": "it has expired",
}
_PROVIDERS_ERRORS = {
    "invalid_grant": "it has expired, or has been used already",
    "invalid_client": "the provider refuses FANMILL_OIDC_CLIENT_ID or FANMILL_OIDC_CLIENT_SECRET",
    "expired_token": "it has expired",
    "bad_signature": "its signature is not the provider's",
}
# What Authlib raises for an answer that is JSON, but not what the protocol specifies.
_MALFORMED = (AttributeError, KeyError, RuntimeError, TypeError, ValueError)


class _Client(OAuth2Mixin[requests.Response], OpenIDMixin, BaseApp[requests.Response]):
    """Authlib's client, without the part that keeps its state in Flask's session."""

    client_cls = OAuth2Session


def provider_address(settings: Settings, attempt: Attempt) -> str:
    """Where to send the browser."""
    with _explained():
        client = _client(settings)
        # Okta gives groups only to those who ask, and Google refuses a scope that it does not know.
        has_groups = "groups" in client.server_metadata.get("scopes_supported", ())
        made = client.create_authorization_url(
            settings.public_address(CALLBACK_PATH),
            scope="openid email profile" + " groups" * has_groups,
            state=attempt.state,
            nonce=attempt.nonce,
            code_verifier=attempt.verifier,
        )
        return str(made["url"])


def identify(settings: Settings, attempt: Attempt, answer: Mapping[str, str]) -> Person:
    """Who the provider says this is. `answer` is the callback's query, with the attempt's state."""
    with _explained():
        if answer.get("iss", settings.oidc_issuer) != settings.oidc_issuer:
            raise _refused(_OTHER_ISSUER)
        if "code" not in answer:
            why = answer.get("error_description") or answer.get("error") or "it gave no reason"
            raise Unauthorized(f"Your provider did not sign you in: {why[:300]}")
        client = _client(settings)
        token = client.fetch_access_token(
            settings.public_address(CALLBACK_PATH),
            code=answer["code"],
            code_verifier=attempt.verifier,
        )
        claims = client.parse_id_token(token, attempt.nonce, leeway=LEEWAY_SECONDS)
        if claims is None:
            raise _refused("it has no ID token")
        more: Mapping[str, Any] = {}
        if not is_complete(claims) and "userinfo_endpoint" in client.server_metadata:
            # Given the ID token's claims, Authlib checks that the answer is about the same person.
            more = client.userinfo(token={**token, "userinfo": claims})
        return person_from(claims, more)


def _client(settings: Settings) -> _Client:
    issuer = settings.oidc_issuer or ""
    client = _Client(
        FrameworkIntegration("provider"),
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"code_challenge_method": "S256", "default_timeout": TIMEOUT_SECONDS},
        issuer=issuer,
    )
    methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported")
    if methods and "client_secret_basic" not in methods:
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return client


@contextmanager
def _explained() -> Iterator[None]:
    """Put whatever goes wrong with the provider into words for the person who is signing in."""
    try:
        yield
    except Refusal:
        raise
    except AuthlibBaseError as error:
        log.warning("A sign-in was refused: %r", str(error)[:500])
        raise _refused(_reason(error)) from error
    except (requests.RequestException, *_MALFORMED) as error:
        log.warning("The sign-in provider failed: %s: %s", type(error).__name__, error)
        raise Unavailable(
            "Your sign-in provider cannot be reached, or is not answering properly. Try again"
            " later, or use a key. Whoever is signed in stays signed in.",
            code="provider_unavailable",
        ) from error


def _reason(error: AuthlibBaseError) -> str:
    if isinstance(error, MismatchingIssuerError):
        return _OTHER_ISSUER
    if isinstance(error, InvalidIDTokenError):
        claim = getattr(error.__cause__, "claim", None)
        if claim in _WRONG_CLAIMS:
            return _WRONG_CLAIMS[claim]
    return _PROVIDERS_ERRORS.get(error.error or "", "Fanmill's log says what is wrong with it")


def _refused(reason: str) -> Unauthorized:
    return Unauthorized(f"You were not signed in. The provider's answer was refused: {reason}.")
