"""The verdict so far, in plain sentences."""

from collections.abc import Sequence

from fanmill.app.reporting.answers import Alert
from fanmill.app.reporting.observation import Observation
from fanmill.app.wording import counted, duration, listed
from fanmill.domain.allocation import Basis, Conclusion, Proposal
from fanmill.domain.audit import Ready
from fanmill.domain.batches import smallest_batch
from fanmill.domain.findings import GuardrailState
from fanmill.engine.experiment import Experiment

_VERDICTS: dict[Basis, str] = {
    "last_arm": "{winner} won after {decisions}.",
    "tolerance": "{winner} won after {decisions}: no arm beats it by more than the tolerance.",
    "committed": "The policy committed to {winner} after {decisions}.",
    "budget": "The budget ran out after {decisions}, and the experiment ended on {winner}.",
    "manual": "{winner} was made the winner by hand after {decisions}.",
}
PROPOSED_BECAUSE: dict[str, str] = {
    "last_arm": "every other arm has been ruled out",
    "tolerance": "no arm beats it by more than the tolerance",
    "committed": "it led when the exploration ended",
    "budget": "the budget has run out",
}
_VOIDING = ("sample_ratio_mismatch", "sigma_too_small")
MOST_ELIMINATIONS = 3


def summarise(observed: Observation, alerts: Sequence[Alert]) -> str:
    experiment = observed.experiment
    conclusion = experiment.allocation.conclusion
    if conclusion:
        sentences = [*_verdict(observed, conclusion), *_harms(observed), *_eliminations(experiment)]
    elif experiment.ended:
        sentences = [*_lead(observed), *_eliminations(experiment)]
    elif proposal := experiment.allocation.proposal:
        sentences = [*_proposed(observed, proposal), *_harms(observed), *_eliminations(experiment)]
        sentences += _holds(experiment)
    else:
        sentences = [*_lead(observed), *_harms(observed), *_eliminations(experiment)]
        sentences += [*_holds(experiment), *_contenders(observed), *_waits(observed)]
    if experiment.state in ("paused", "archived"):
        sentences.append(f"The experiment is {experiment.state}.")
    if any(alert.code in _VOIDING for alert in alerts):
        sentences.append("A warning puts this result in doubt.")
    return " ".join(sentences)


def ready_sentence(ready: Ready) -> str:
    """For the webhook and the list of events."""
    if ready.basis:
        why = PROPOSED_BECAUSE.get(ready.basis, ready.basis)
        return f"{ready.winner} is proposed as the winner, and awaits sign-off: {why}."
    after = counted(ready.decisions, "decision")
    reached = f"{ready.winner} has reached the confidence target after {after}"
    if ready.waiting_for:
        return f"{reached}, but has not cleared {_the_guardrails(ready.waiting_for)}."
    return f"{reached}. The experiment goes on until you conclude it."


def _verdict(observed: Observation, conclusion: Conclusion) -> list[str]:
    experiment, findings = observed.experiment, observed.findings
    winner, leader = experiment.allocation.winner, findings.leader
    words = _VERDICTS[conclusion.basis]
    if conclusion.basis == "last_arm" and not conclusion.decisions:
        words = "{winner} is the only arm left."
    decisions = counted(conclusion.decisions, "decision")
    verdict = words.format(winner=experiment.arm_key(winner), decisions=decisions)
    if conclusion.basis == "tolerance":
        return [verdict]
    if leader is not None and leader != winner:
        return [
            verdict,
            f"{experiment.arm_key(leader)} was leading{_unless(observed, leader, 'had')}.",
        ]
    if findings.confidence.status == "collecting":
        return [verdict, "The evidence does not show that it is the best."]
    return [verdict]


def _proposed(observed: Observation, proposal: Proposal) -> list[str]:
    experiment, findings = observed.experiment, observed.findings
    winner = experiment.arm_key(proposal.winner)
    sentences = [f"{winner} is proposed as the winner, and awaits sign-off."]
    sentences.append(f"{PROPOSED_BECAUSE[proposal.basis].capitalize()}.")
    leader = findings.early_leader if findings.leader is None else findings.leader
    # A leader that no guardrail has cleared was passed over for that reason.
    rival = leader is not None and not _guardrails(observed, leader, "pending")
    if rival and leader != proposal.winner:
        sentences.append(f"Later evidence is against it: {experiment.arm_key(leader)} now leads.")
    elif proposal.basis in ("budget", "committed") and findings.confidence.status == "collecting":
        sentences.append("The evidence does not show that it is the best.")
    return sentences


def _holds(experiment: Experiment) -> list[str]:
    held = [arm.key for arm in experiment.allocation.arms if arm.held_back]
    if not held:
        return []
    verb, looks = ("is", "it looks") if len(held) == 1 else ("are", "they look")
    return [f"{listed(held)} {verb} held back: {looks} worse so far, which is not yet proven."]


def _lead(observed: Observation) -> list[str]:
    experiment, leader = observed.experiment, observed.findings.leader
    if leader is not None:
        key = experiment.arm_key(leader)
        if observed.findings.confidence.status != "confident":
            return [f"{key} leads."]
        unless = _unless(observed, leader, "has")
        return [f"{key} is best{unless}." if unless else f"{key} is the best arm."]
    if not observed.decisions:
        return ["There are no decisions yet."]
    if not observed.pending:
        return ["There are too few outcomes to name a leader."]
    reward = experiment.definition.reward
    if (
        missing := smallest_batch(reward, len(experiment.allocation.active)) - observed.pending
    ) > 0:
        return [f"No leader yet: the next batch needs {counted(missing, 'more decision')}."]
    pending = observed.pending
    waiting = f"{counted(pending, 'decision')} {'is' if pending == 1 else 'are'} waiting"
    window = duration(reward.window_seconds)
    return [f"No leader yet: {waiting} to settle, which takes up to {window}."]


def _guardrails(observed: Observation, arm: int, *states: GuardrailState) -> list[str]:
    metrics = zip(
        observed.experiment.definition.metrics, observed.findings.metrics[1:], strict=True
    )
    return [one.key for one, found in metrics if found.guardrail and found.guardrail[arm] in states]


def _the_guardrails(keys: Sequence[str]) -> str:
    return f"the {'guardrail' if len(keys) == 1 else 'guardrails'} {listed(keys)}"


def _unless(observed: Observation, leader: int, verb: str) -> str:
    keys = _guardrails(observed, leader, "pending", "harmful")
    return f" on the reward, but {verb} not cleared {_the_guardrails(keys)}" if keys else ""


def _harms(observed: Observation) -> list[str]:
    """A harmful arm is still served while the experiment is paused, or if a person chose it."""
    return [
        f"{observed.experiment.arm_key(arm)} harms {_the_guardrails(keys)}."
        for arm in observed.experiment.allocation.active
        if (keys := _guardrails(observed, arm, "harmful"))
    ]


def _eliminations(experiment: Experiment) -> list[str]:
    dropped = [
        (arm.key, arm.elimination)
        for arm in experiment.allocation.arms
        if arm.elimination and arm.state == "eliminated"
    ]
    dropped.sort(key=lambda pair: pair[1].decisions)
    if len(dropped) > MOST_ELIMINATIONS:
        return [f"{listed([key for key, _ in dropped])} were eliminated."]
    return [
        f"{key} was eliminated for harming the guardrail {why.metric}."
        if why.metric
        else f"{key} was eliminated after {counted(why.decisions, 'decision')}."
        for key, why in dropped
    ]


def _contenders(observed: Observation) -> list[str]:
    leader, allocation = observed.findings.leader, observed.experiment.allocation
    if leader is None or observed.findings.confidence.status == "confident":
        return []
    rivals = [allocation.arms[arm].key for arm in allocation.active if arm != leader]
    return [f"{listed(rivals)} {'is' if len(rivals) == 1 else 'are'} still in contention."]


def _waits(observed: Observation) -> list[str]:
    sentences = []
    if guardrails := observed.findings.waiting_for:
        sentences.append(f"The experiment is waiting for {_the_guardrails(guardrails)}.")
    least = observed.experiment.definition.stop.min_seconds
    if observed.findings.before_min_seconds and least:
        sentences.append(f"Eliminations wait until the settled outcomes cover {duration(least)}.")
    return sentences
