"""CORS for the routes that apps call. No other route answers a foreign page."""

from flask import Flask, Response

from fanmill.web.api import current_request

# The longest that Chromium keeps a preflight's answer.
_PREFLIGHT_SECONDS = 7200
# The wildcard admits a page's tracing headers too.
_HEADERS = "Authorization, Content-Type, If-None-Match, X-API-Key, *"


class Cors:
    """Allows browsers at `origins`, or anywhere with `*`."""

    def __init__(self, origins: frozenset[str]) -> None:
        self._allowed = {_as_browsers_write_it(origin) for origin in origins}

    def headers(self, origin: str | None, method: str) -> list[tuple[str, str]]:
        allowed = self._allowed
        if origin is None or not ("*" in allowed or origin in allowed):
            return [("Vary", "Origin")] if allowed else []
        found = [
            ("Vary", "Origin"),
            ("Access-Control-Allow-Origin", "*" if "*" in allowed else origin),
        ]
        if method != "OPTIONS":
            return [*found, ("Access-Control-Expose-Headers", "ETag, Retry-After")]
        return [
            *found,
            ("Access-Control-Allow-Methods", "GET, POST"),
            ("Access-Control-Allow-Headers", _HEADERS),
            ("Access-Control-Max-Age", str(_PREFLIGHT_SECONDS)),
        ]

    def register(self, app: Flask) -> None:
        """Add the headers to the routes that apps call. Register those routes first."""
        for_apps = {
            name
            for name, view in app.view_functions.items()
            if hasattr(view, "endpoint") and view.endpoint.role in ("browser", "client")
        }

        @app.after_request
        def allow(response: Response) -> Response:
            asked = current_request()
            if asked.endpoint in for_apps:
                response.headers.extend(self.headers(asked.origin, asked.method))
            return response


def _as_browsers_write_it(origin: str) -> str:
    origin = origin.lower()
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
