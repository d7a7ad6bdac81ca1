"""A path around Flask for the views that users' page loads wait for.

Flask's request context, routing and response object cost more than the rest of `/choose` together.
A plain POST to one of these views needs none of them. Anything unusual, such as a body of
unannounced length, goes through Flask to the same view.
"""

from collections.abc import Iterable
from time import perf_counter
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask

from fanmill.app import telemetry
from fanmill.app.parsing import parse
from fanmill.web import problems
from fanmill.web.api import MAX_BODY_BYTES, Endpoint, Gate, encode
from fanmill.web.cors import Cors


class FastPath:
    """WSGI middleware for a blueprint's views that take a body. They never use `flask.request`."""

    def __init__(self, app: Flask, gate: Gate, cors: Cors, blueprint: str) -> None:
        self._long_way = app.wsgi_app
        self._gate, self._cors = gate, cors
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        for rule in app.url_map.iter_rules():
            view: Any = app.view_functions[rule.endpoint]
            if rule.endpoint.startswith(f"{blueprint}.") and view.endpoint.body:
                self._endpoints[view.endpoint.method, rule.rule] = view.endpoint

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        declared = self._endpoints.get((method, path))
        length = environ.get("CONTENT_LENGTH", "")
        if declared is None or not (length.isdecimal() and int(length) <= MAX_BODY_BYTES):
            return self._long_way(environ, start_response)
        started = perf_counter()
        cors = self._cors.headers(environ.get("HTTP_ORIGIN"), method)
        try:
            call = self._gate.authorise(environ, declared)
            body = parse(environ["wsgi.input"].read(int(length)), declared.body)
            self._gate.meter(call, environ, body)
            answer = encode(declared.view(call, body))
        except Exception as error:
            response = problems.answer(error, route=path)
            response.headers.extend(cors)
            telemetry.answered(path, method, response.status_code, since=started)
            return response(environ, start_response)
        telemetry.answered(path, method, 200, since=started)
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(answer)))]
        start_response("200 OK", headers + cors)
        return [answer]
