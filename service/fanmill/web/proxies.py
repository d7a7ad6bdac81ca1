"""Serving behind a proxy, and under a path of its choosing."""

import re
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.middleware.proxy_fix import ProxyFix

# The prefix starts every link and redirect, so it must not read as another site, as `//host` does.
_PLAIN_PATH = re.compile(r"(/[\w.~@+=-]+)*", re.ASCII)
# `[2001:db8::1]:443`, `192.0.2.1:443` or `2001:db8::1:54321`. In the last form a shorter port reads
# as a part of the address, which does no harm, since IPv6 is counted by its first half.
_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([^.]*\.[0-9.]*):\d+|(.*):\d{5}")
_ENCODING_SUFFIX = re.compile(r"-(?:gzip|deflate|br|zstd)\b")


def trust(application: WSGIApplication, proxies: int) -> WSGIApplication:
    """Believe the X-Forwarded-* headers. The nearest proxy names the scheme, host and prefix."""

    def without_port(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Some proxies add the client's port, which would give each connection limits of its own.
        if found := _WITH_PORT.fullmatch(environ.get("REMOTE_ADDR", "")):
            environ["REMOTE_ADDR"] = found[1] or found[2] or found[3] or ""
        return application(environ, start_response)

    forwarded = ProxyFix(without_port, x_for=proxies, x_proto=1, x_host=1)

    def prefixed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        nearest = environ.get("HTTP_X_FORWARDED_PREFIX", "").rpartition(",")[2]
        prefix = nearest.strip().rstrip("/")
        if prefix and _PLAIN_PATH.fullmatch(prefix):
            environ["SCRIPT_NAME"] = prefix
        return forwarded(environ, start_response)

    return prefixed


def with_plain_etags(application: WSGIApplication) -> WSGIApplication:
    """Caddy and Apache turn the ETag "x" into "x-gzip" as they compress. Clients send it back."""

    def restored(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        for header in ("HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"):
            if header in environ:
                environ[header] = _ENCODING_SUFFIX.sub("", environ[header])
        return application(environ, start_response)

    return restored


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
