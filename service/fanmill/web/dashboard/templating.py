"""The templates' environment. Everything is escaped, and a misspelt name is an error."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from flask import request, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from fanmill.app import figures, wording
from fanmill.app.management.versions import version
from fanmill.app.reports import captions
from fanmill.web.dashboard.display import audit_trail, ramps, results, schedule, serving, words
from fanmill.web.dashboard.forms import audiences, fields, overrides


def with_code(text: str) -> Markup:
    """A message, with its `quoted` names set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def address(endpoint: str, **values: Any) -> str:
    """`url_for`, which here also works on the page for an address that matched no route."""
    return url_for(f"dashboard{endpoint}" if endpoint.startswith(".") else endpoint, **values)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def ago(at: datetime, now: datetime) -> str:
    seconds = (now - at).total_seconds()
    return "just now" if seconds < 5 else f"{figures.rough_duration(seconds)} ago"


def here(**changes: object) -> str:
    """This page's address, with some of its query changed. None takes a part out."""
    query = {**request.args.to_dict(), "done": None, **changes}
    kept = {name: str(value) for name, value in query.items() if value is not None}
    return request.script_root + request.path + (f"?{urlencode(kept)}" if kept else "")


environment = Environment(
    loader=PackageLoader("fanmill.web.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.globals.update(
    request=request,
    url_for=address,
    here=here,
    version=version,
    words=words,
    schedule=schedule,
    ramps=ramps,
    serving=serving,
    captions=captions,
    shown_arms=results.shown,
    happened=audit_trail.happened,
    audiences=audiences,
    overrides=overrides,
)
environment.filters.update(
    ago=ago,
    certainty=figures.certainty,
    count=figures.count,
    counted=wording.counted,
    duration=wording.duration,
    json=fields.typed_json,
    lift=figures.lift,
    typed=fields.typed,
    said=fields.said,
    said_time=fields.said_time,
    sentence=sentence,
    share=figures.share,
    with_code=with_code,
    zip=zip,
)
