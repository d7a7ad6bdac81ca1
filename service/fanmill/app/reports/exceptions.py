"""The words for a winner by segment: the exceptions to a winner, and the wait for them."""

from collections.abc import Iterator, Mapping

from fanmill.app.reports.answers import Report
from fanmill.app.reports.observation import Observation
from fanmill.app.wording import listed, named

# After this many folded decisions, a listed value that none has had is probably misspelt.
SUSPICIOUS_DECISIONS = 100


def in_words(report: Report, observed: Observation) -> Iterator[str]:
    """These sentences follow the headline, which speaks of all other units."""
    end = report.conclusion or report.proposal
    if not (end and end.exceptions):
        return
    definition = observed.experiment.definition
    verb = "get" if report.conclusion else "would get"
    conclusion = observed.experiment.allocation.conclusion
    by_hand = conclusion.set_by_hand if conclusion else ()
    for is_by_hand, how in ((False, ""), (True, " that was set by hand")):
        own = {one: arm for one, arm in end.exceptions.items() if (one in by_hand) == is_by_hand}
        for arm, values in by_arm(own).items():
            yield (
                f"As an exception{how}, units whose {named(definition.exception_attribute)} is"
                f" {listed(values, conjunction='or')} {verb} {named(arm)}."
            )


def by_arm(exceptions: Mapping[str, str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for value, arm in exceptions.items():
        values.setdefault(arm, []).append(value)
    return values


def pending(observed: Observation) -> Iterator[str]:
    experiment, findings = observed.experiment, observed.findings
    attribute = experiment.definition.stop.segment
    if attribute is None or observed.reanalysed:
        return
    if not (experiment.ended or experiment.allocation.proposal):
        yield (
            f"Each listed value of {named(attribute)} may get its own winner, so the reward"
            " eliminates no arm before the end."
        )
    unseen = [one.value for one in findings.by_segment if not one.folded]
    if unseen and findings.folded >= SUSPICIOUS_DECISIONS:
        yield (
            f"No counted decision has had {listed(unseen, conjunction='or')} as its"
            f" {named(attribute)}: check that your app sends it, spelt just so."
        )
