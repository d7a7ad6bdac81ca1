"""The words for each way in which an experiment can end. No other module words a `basis`."""

from msgspec import Struct

from fanmill.app.wording import counted, named


class Ending(Struct, frozen=True, kw_only=True):
    headline: str
    # Why the arm is proposed, where the ending awaits sign-off.
    reason: str = ""
    # Whether the headline counts the folded decisions that are its evidence, or all that were made.
    rests_on_evidence: bool = True


ENDINGS = {
    "last_arm": Ending(
        headline="{arm} won after {decisions}.", reason="Every other arm has been ruled out."
    ),
    "tolerance": Ending(
        headline="{arm} won after {decisions}: no arm beats it by more than the tolerance.",
        reason="No arm beats it by more than the tolerance.",
    ),
    "committed": Ending(
        headline="The policy committed to {arm} after {decisions}.",
        reason="It led when the exploration ended.",
    ),
    "budget": Ending(
        headline="The budget ran out after {decisions}, and the experiment ended on {arm}.",
        reason="The budget has run out.",
        rests_on_evidence=False,
    ),
    "duration": Ending(
        headline="The time was up after {decisions}, and the experiment ended on {arm}.",
        reason="The time is up.",
    ),
    "no_winner": Ending(
        headline="No winner after {decisions}. Keep {arm}.", reason="No arm is shown to be better."
    ),
    "manual": Ending(
        headline="{arm} was made the winner by hand after {decisions}.", rests_on_evidence=False
    ),
}
NOT_SHOWN = "The evidence does not show that it is the best."


def concluded(arm: str | None, basis: str, *, folded: int, made: int, unopposed: bool) -> str:
    """The headline. An `unopposed` arm lost its rivals to people or guardrails, and beat none."""
    if basis == "last_arm" and unopposed:
        return f"{named(arm)} is the only arm left."
    ending = ENDINGS[basis]
    decisions = folded if ending.rests_on_evidence and folded else made
    return ending.headline.format(arm=named(arm), decisions=counted(decisions, "decision"))


def proposed(arm: str, basis: str) -> tuple[str, str]:
    """The headline, and the reason."""
    return f"{named(arm)} is proposed as the winner, and awaits sign-off.", ENDINGS[basis].reason
