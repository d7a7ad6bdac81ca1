"""Which experiments are holdouts, and which of them a caller may put a test under."""

from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.domain.errors import Invalid
from fanmill.engine.experiment import Definition, Experiment
from fanmill.engine.holdouts import HOLDOUT_TAG, is_holdout
from fanmill.storage.state import defaults, experiments
from fanmill.storage.traffic import counts


def known_holdouts(call: Call, view: View) -> list[Experiment]:
    """The holdouts that the caller sees, and the whole company's, newest first.

    A holdout was created as one, or is named by a test. The caller may learn only the key of one
    that it does not see.
    """
    readable = [one for one in reversed(view.entries.values()) if isinstance(one, Experiment)]
    named = {one.definition.holdout for one in readable}
    return [
        one
        for one in readable
        if is_holdout(one.definition, is_named=one.key in named) and call.knows_of(one.key)
    ]


def require_holdout(
    call: Call,
    connection: Connection,
    definition: Definition,
    *,
    may_be_draft: bool,
    is_given: bool = False,
) -> None:
    """Check the holdout that a definition names. One that `is_given` was in its draft already."""
    if (key := definition.holdout) is None:
        return
    found = experiments.with_key(connection, key)
    if not isinstance(found, Experiment) or key == definition.key:
        raise _unknown(call, key)
    is_one = is_holdout(found.definition, is_named=experiments.is_holdout(connection, key))
    is_offered = is_given or call.may_use(key) or defaults.read(connection).get("holdout") == key
    if not (call.may(call.author_role, key) or (is_one and is_offered)):
        raise _unknown(call, key)
    if why := found.definition.why_no_holdout:
        raise Invalid.at(
            "holdout",
            f"`{key}` cannot be one, because {why}. A holdout has the `fixed` policy, two arms, and"
            f" no guardrail or stop rule. Give it the tag `{HOLDOUT_TAG}` when you create it, so"
            " that it takes none of the installation's defaults.",
        )
    if found.ended or (found.state == "draft" and not may_be_draft):
        state = "has ended" if found.ended else "is still a draft"
        raise Invalid.at("holdout", f"`{key}` {state}, so it would hold nobody out.")
    if not is_one and counts.decisions(counts.live(connection, found.id)):
        raise Invalid.at(
            "holdout",
            f"`{key}` was not created as a holdout, and has made decisions as a test of its own."
            " Naming it would fill it with units that never saw it. Create a holdout with the tag"
            f" `{HOLDOUT_TAG}`, and name that.",
            code="not_a_holdout",
        )


def _unknown(call: Call, key: str) -> Invalid:
    """A scoped caller gets the same answer for another team's experiment as for none."""
    if not call.may(call.author_role, key):
        return Invalid.at(
            "holdout",
            f"`{key}` is no holdout of your team or of the whole company. A holdout of the company"
            f" has the tag `{HOLDOUT_TAG}`, and a key that fits no team's patterns.",
        )
    return Invalid.at("holdout", f"there is no other experiment `{key}`. Create the holdout first.")
