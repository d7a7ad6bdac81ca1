"""An experiment as plain HTML with a script tag, to copy. No key is ever filled in."""

from html import escape

from fanmill.domain.metrics import Metric
from fanmill.domain.values import MAX_KEY_LENGTH
from fanmill.engine.experiment import Experiment

# This hides each place until the script has shown its arm. The script knows the animation's name.
STYLE = """<style>
  [data-fanmill-experiment]:not([data-fanmill-shown]) { animation: fanmill-wait 1.5s !important }
  @keyframes fanmill-wait { from, to { visibility: hidden } }
  [data-fanmill-arm][hidden] { display: none !important }
</style>"""


def html(experiment: Experiment, url: str, *, value: float | None) -> str:
    """`value` is the amount that the link reports, if the reward needs one."""
    control = experiment.allocation.control
    arms = (
        f'  <h1 data-fanmill-arm="{escape(arm.key)}"{"" if n == control else " hidden"}>'
        f"The text for {escape(arm.key)}</h1>"
        for n, arm in enumerate(experiment.definition.arms)
    )
    converts = _converts(experiment.definition.reward, value)
    return "\n".join(
        [
            "<!-- In the head of each page that has an arm or the link. -->",
            STYLE,
            f'<script async src="{escape(url)}/fanmill.js" data-key="BROWSER_KEY"></script>',
            "",
            '<!-- In your consent banner. Or, with none, give the script data-consent="true". -->',
            '<button data-fanmill-consent="true">Accept</button>',
            "",
            "<!-- One element for each arm. All but the control are hidden. -->",
            f'<div data-fanmill-experiment="{experiment.key}">',
            *arms,
            "</div>",
            "",
            "<!-- The link, button or form that converts. -->",
            f'<a href="/next-page" {converts}>Continue</a>',
        ]
    )


def key_command(experiment: Experiment) -> str:
    """The command that makes a key with which the snippet works."""
    key, event = experiment.key, experiment.definition.reward.event
    events = "" if event == key else f" --event {event}"
    name = f"page-{key}"[:MAX_KEY_LENGTH]
    return f"fanmill keys create {name} --role browser --experiment {key}{events}"


def _converts(reward: Metric, value: float | None) -> str:
    # An event also reaches the further metrics that listen to it.
    marked = f'data-fanmill-event="{reward.event}"'
    return marked if value is None else f'{marked} data-fanmill-value="{value}"'
