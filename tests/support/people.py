"""People who are signed in, without the visit to a provider, which has tests of its own."""

from fanmill.app.access import sessions
from fanmill.app.access.identities import person_from
from fanmill.web.dashboard.routing import SESSION_COOKIE
from tests.web.dashboard.visitor import Visitor

ISSUER = "https://provider.test"
WITH_PROVIDER = {
    "public_url": "https://company.test/ab/",
    "oidc_issuer": ISSUER,
    "oidc_client_id": "fanmill",
    "oidc_client_secret": "client-secret",
}


def team(api, key, *experiments, **fields):
    body = {"key": key, "experiments": experiments or [f"{key}-*"], **fields}
    return api.call("PUT", f"/admin/teams/{key}", body)


def grant(api, role, **fields):
    """For Maria, unless the fields name someone else."""
    is_named = fields.keys() & {"email", "domain", "group"}
    holder = {} if is_named else {"email": "maria@example.com"}
    return api.call("POST", "/admin/grants", {"role": role, **holder, **fields})


def session_of(api, **claims):
    """The token of Maria's session, unless the claims say otherwise."""
    usual = {"iss": ISSUER, "sub": "1", "email": "maria@example.com", "email_verified": True}
    return sessions.admit(api.service, person_from(usual | claims, {}))


def visitor_with(api, token):
    visitor = Visitor(api)
    visitor.http.cookies.set(SESSION_COOKIE, token, domain=visitor.http.base_url.host)
    return visitor
