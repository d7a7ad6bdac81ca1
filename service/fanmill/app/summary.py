"""The verdict so far, in plain sentences."""

from fanmill.app.observation import Observation
from fanmill.app.wording import counted, duration, listed
from fanmill.domain.standing import Basis, Conclusion
from fanmill.policies.experiment import Experiment

_VERDICTS: dict[Basis, str] = {
    "last_arm": "{winner} won after {decisions}.",
    "tolerance": "{winner} won after {decisions}: no arm beats it by more than the tolerance.",
    "committed": "The policy committed to {winner} after {decisions}.",
    "budget": "The budget ran out after {decisions}, and the experiment ended on {winner}.",
    "manual": "{winner} was made the winner by hand after {decisions}.",
}
MOST_ELIMINATIONS = 3


def summarise(seen: Observation) -> str:
    experiment = seen.experiment
    conclusion = experiment.standing.conclusion
    if conclusion:
        sentences = [*_verdict(seen, conclusion), *_eliminations(experiment)]
    else:
        sentences = [*_lead(seen), *_eliminations(experiment), *_contenders(seen), *_waits(seen)]
    if experiment.state in ("paused", "archived"):
        sentences.append(f"The experiment is {experiment.state}.")
    return " ".join(sentences)


def _verdict(seen: Observation, conclusion: Conclusion) -> list[str]:
    experiment, findings = seen.experiment, seen.findings
    winner = experiment.standing.winner
    decisions = counted(conclusion.decisions, "decision")
    verdict = _VERDICTS[conclusion.basis].format(
        winner=experiment.arm_key(winner), decisions=decisions
    )
    if findings.leader is not None and findings.leader != winner:
        return [verdict, f"{experiment.arm_key(findings.leader)} was leading."]
    if findings.confidence.status == "collecting" and conclusion.basis != "last_arm":
        return [verdict, "The evidence does not show that it is the best."]
    return [verdict]


def _lead(seen: Observation) -> list[str]:
    leader = seen.experiment.arm_key(seen.findings.leader)
    if leader is not None:
        sure = seen.findings.confidence.status == "confident"
        return [f"{leader} is the best arm." if sure else f"{leader} leads."]
    if not seen.decisions:
        return ["There are no decisions yet."]
    if not seen.pending:
        return ["There are too few outcomes to name a leader."]
    window = duration(seen.experiment.definition.reward.window_seconds)
    waiting = f"{counted(seen.pending, 'decision')} {'is' if seen.pending == 1 else 'are'} waiting"
    return [f"No leader yet: {waiting} to settle, which takes up to {window}."]


def _eliminations(experiment: Experiment) -> list[str]:
    dropped = [
        (arm.key, arm.elimination)
        for arm in experiment.standing.arms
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


def _contenders(seen: Observation) -> list[str]:
    leader, standing = seen.findings.leader, seen.experiment.standing
    if leader is None or seen.findings.confidence.status == "confident":
        return []
    rivals = [standing.arms[arm].key for arm in standing.active if arm != leader]
    return [f"{listed(rivals)} {'is' if len(rivals) == 1 else 'are'} still in contention."]


def _waits(seen: Observation) -> list[str]:
    sentences = []
    if guardrails := seen.findings.waiting_for:
        noun = "guardrail" if len(guardrails) == 1 else "guardrails"
        sentences.append(f"The experiment is waiting for the {noun} {listed(guardrails)}.")
    least = seen.experiment.definition.stop.min_seconds
    if seen.findings.held and least:
        sentences.append(f"Eliminations wait until the folded decisions span {duration(least)}.")
    return sentences
