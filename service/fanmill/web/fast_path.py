"""A short way to the views that sit inside users' page loads.

Flask's request context, routing and response object cost more than the rest of `/choose` together.
A plain POST to one of these views needs none of them. Anything unusual, such as a browser's request
or a body of unannounced length, takes the long way to the same view.
"""

from collections.abc import Iterable
from time import perf_counter
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask

from fanmill.app import telemetry
from fanmill.app.call import Call
from fanmill.app.parsing import parse
from fanmill.app.service import Service
from fanmill.web import problems
from fanmill.web.api import MAX_BODY_BYTES, Endpoint, authorise, encode


class FastPath:
    """WSGI middleware for a blueprint whose views take a body, and never use `flask.request`."""

    def __init__(self, app: Flask, service: Service, blueprint: str) -> None:
        self._long_way = app.wsgi_app
        self._service = service
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        for rule in app.url_map.iter_rules():
            if rule.endpoint.startswith(f"{blueprint}."):
                view: Any = app.view_functions[rule.endpoint]
                self._endpoints[view.endpoint.method, rule.rule] = view.endpoint

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        declared = self._endpoints.get((method, path))
        length = environ.get("CONTENT_LENGTH", "")
        plain = (
            length.isdecimal() and int(length) <= MAX_BODY_BYTES and "HTTP_ORIGIN" not in environ
        )
        if declared is None or not plain:
            return self._long_way(environ, start_response)
        started = perf_counter()
        try:
            call = Call(self._service, authorise(self._service, environ, declared.role))
            body = parse(environ["wsgi.input"].read(int(length)), declared.body)
            answer = encode(declared.view(call, body))
        except Exception as error:
            response = problems.answer(error, route=path)
            telemetry.answered(path, method, response.status_code, since=started)
            return response(environ, start_response)
        telemetry.answered(path, method, 200, since=started)
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(answer)))]
        start_response("200 OK", headers)
        return [answer]
