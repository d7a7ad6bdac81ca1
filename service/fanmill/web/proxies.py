"""Serving behind a proxy, and under a path of its choosing."""

import re
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.middleware.proxy_fix import ProxyFix

# The prefix starts every link and redirect, so it must not read as another site, as `//host` does.
_PLAIN_PATH = re.compile(r"(/[\w.~@+=-]+)*", re.ASCII)


def trust(application: WSGIApplication, proxies: int) -> WSGIApplication:
    """Believe the X-Forwarded-* headers. The nearest proxy names the scheme, host and prefix."""
    forwarded = ProxyFix(application, x_for=proxies, x_proto=1, x_host=1)

    def prefixed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        nearest = environ.get("HTTP_X_FORWARDED_PREFIX", "").rpartition(",")[2]
        prefix = nearest.strip().rstrip("/")
        if prefix and _PLAIN_PATH.fullmatch(prefix):
            environ["SCRIPT_NAME"] = prefix
        return forwarded(environ, start_response)

    return prefixed


def mount(application: WSGIApplication, script_name: str) -> WSGIApplication:
    """Serve under `script_name`, and without it too, since health checks go round the proxy."""
    if not script_name.strip("/"):
        return application
    prefix = "/" + script_name.strip("/")

    def mounted(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if f"{path}/".startswith(f"{prefix}/"):
            environ["PATH_INFO"] = path.removeprefix(prefix) or "/"
        environ["SCRIPT_NAME"] = prefix
        return application(environ, start_response)

    return mounted
