"""The JavaScript client as one file, for a script tag.

`npm run build:script` in `clients/js` writes the file. It is committed, so serving needs no Node.
"""

import gzip
from functools import cache
from importlib.resources import files

from flask import Blueprint, Response

from fanmill.app.call import Call
from fanmill.web.api import current_request, endpoint

blueprint = Blueprint("script", __name__)

_HEADERS = {
    # A returning visitor never waits for the file, and has a new release's within a visit or two.
    "Cache-Control": "public, max-age=3600, stale-while-revalidate=604800",
    "Vary": "Accept-Encoding",
    # Any page may load it, also with `crossorigin` or under an embedder policy.
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "X-Content-Type-Options": "nosniff",
}


@endpoint(blueprint, "GET", "/fanmill.js", role=None, answer=None, text_types=("text/javascript",))
def get_script(call: Call) -> Response:
    """Give the JavaScript client as one file, for a script tag."""
    asked = current_request()
    compressed = asked.accept_encodings["gzip"] > 0
    response = Response(_script(compressed), headers=_HEADERS, mimetype="text/javascript")
    if compressed:
        response.content_encoding = "gzip"
    response.add_etag()
    response.make_conditional(asked)
    return response


@cache
def _script(compressed: bool) -> bytes:
    text = files(__package__).joinpath("fanmill.js").read_bytes()
    # Without a time in it, every worker's copy has the same ETag.
    return gzip.compress(text, mtime=0) if compressed else text
