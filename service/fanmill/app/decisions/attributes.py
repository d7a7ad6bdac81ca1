"""Which of a request's attributes are kept with its decision."""

from msgspec import json

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.domain.errors import Invalid
from fanmill.engine.audience import Attributes
from fanmill.engine.experiment import Experiment

MAX_BYTES = 8192


def kept(call: Call, view: View, experiment: Experiment, sent: Attributes | None) -> Attributes:
    """Anyone can read a browser key, so it stores only the attributes that the experiment uses.

    Other keys store all that they send, by which a re-analysis may later segment.
    """
    if not sent:
        return {}
    if call.is_browser:
        used = view.attributes_used_by(experiment)
        sent = {name: value for name, value in sent.items() if name in used}
    if (size := len(json.encode(sent))) > MAX_BYTES:
        words = f"expected {MAX_BYTES:,} bytes of JSON at most, got {size:,}. Send fewer."
        raise Invalid.at("attributes", words)
    return sent
