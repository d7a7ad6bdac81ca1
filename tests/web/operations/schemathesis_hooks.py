"""Aims most generated requests at things that exist: random keys would only ever find a 404."""

import zlib

import schemathesis

from fanmill.app.settings import is_webhook_url

ENDING = ("/pause", "/conclude", "/archive")


@schemathesis.hook
def before_call(context, case, kwargs):
    hook = case.body.get("webhook_url") if isinstance(case.body, dict) else None
    if isinstance(hook, str) and len(hook) <= 2000 and is_webhook_url(hook):
        # The server would post to this address, so it must be the test's own server.
        case.body["webhook_url"] = f"{case.operation.base_url}/healthz"
    ends = case.path.endswith(ENDING) or case.method == "DELETE"
    if ends and case.path_parameters.get("key") == "running":
        # Schemathesis reuses the keys that it sees in answers.
        case.path_parameters["key"] = "disposable"
    left_alone = zlib.crc32(repr((case.path_parameters, case.body)).encode()) % 5 == 1
    if left_alone or not case.meta.generation.mode.is_positive:
        return
    known = {"key": "disposable" if ends else "running", "arm": "c"}
    case.path_parameters |= {name: known[name] for name in known.keys() & case.path_parameters}
    if case.path.startswith("/ofrep"):
        case.body["context"] = {"targetingKey": "1", **(case.body.get("context") or {})}
    elif case.path.startswith(("/choose", "/reward")):
        for request in case.body.get("requests", [case.body]):
            by_event = bool(request.pop("event", None))
            request |= (
                {"experiment": None, "event": "error"} if by_event else {"experiment": "running"}
            )
            if case.path.startswith("/reward"):
                request["unit"] = len(str(request["unit"])) % 50
