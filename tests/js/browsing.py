"""What the tests in Chromium share, beside their fixtures."""

import json

from playwright.sync_api import expect

from testbed.api import arms_by_key
from testbed.processes import wait_for

PATIENCE_MILLIS = 60_000
# From here on only leaving the page can send a reward.
STOP_TIMERS = "window.setTimeout = () => 0;"
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
CHOOSE = "client.choose(experiment, { default: 'blue' })"

expect.set_options(timeout=PATIENCE_MILLIS)


def counts(service, experiment, figure):
    return {key: arm[figure] for key, arm in arms_by_key(service.api.status(experiment)).items()}


def move_weights_to_blue(service, experiment):
    service.api.patch(experiment, weights={"blue": 1, "green": 1e-9})
    wait_for(lambda: service.api.choose("anyone", experiment, preview=True)["arm"] == "blue")


def choices_sent(page):
    """A list that gains the body of each /choose."""
    bodies = []
    page.on("request", lambda r: "/choose" in r.url and bodies.append(json.loads(r.post_data)))
    return bodies


def warnings_of(page):
    """A list that gains each of the client's lines in the console."""
    lines = []
    page.on("console", lambda line: line.text.startswith("Fanmill") and lines.append(line.text))
    return lines
