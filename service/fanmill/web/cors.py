"""CORS for the routes that a client key opens. No other route answers a foreign page."""

from flask import Flask, Response

from fanmill.web.api import current_request

# The longest that Chromium keeps a preflight's answer.
_PREFLIGHT_SECONDS = 7200
# The wildcard admits a page's tracing headers too.
_HEADERS = "Authorization, Content-Type, If-None-Match, X-API-Key, *"


def register(app: Flask, origins: frozenset[str]) -> None:
    """Allow browsers at `origins`, or anywhere with `*`. Call it once the routes are in place."""
    if not origins:
        return
    allowed = {_as_browsers_write_it(origin) for origin in origins}
    client_routes = {
        name
        for name, view in app.view_functions.items()
        if hasattr(view, "endpoint") and view.endpoint.role == "client"
    }

    @app.after_request
    def allow(response: Response) -> Response:
        asked = current_request()
        if asked.endpoint not in client_routes:
            return response
        headers = response.headers
        headers.add("Vary", "Origin")
        if asked.origin is None or not ("*" in allowed or asked.origin in allowed):
            return response
        headers["Access-Control-Allow-Origin"] = "*" if "*" in allowed else asked.origin
        if asked.method == "OPTIONS":
            headers["Access-Control-Allow-Methods"] = "POST"
            headers["Access-Control-Allow-Headers"] = _HEADERS
            headers["Access-Control-Max-Age"] = str(_PREFLIGHT_SECONDS)
        else:
            headers["Access-Control-Expose-Headers"] = "ETag, Retry-After"
        return response


def _as_browsers_write_it(origin: str) -> str:
    origin = origin.lower()
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
