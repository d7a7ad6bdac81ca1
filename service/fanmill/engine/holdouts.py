"""What tells a holdout from any other fixed split of two arms."""

from fanmill.engine.experiment import Definition

HOLDOUT_TAG, HELD_OUT = "holdout", "held-out"


def is_holdout(definition: Definition, *, is_named: bool = False) -> bool:
    """A holdout was created as one, which its tag or an arm's key shows, or a test names it."""
    is_marked = HOLDOUT_TAG in definition.tags or definition.position(HELD_OUT) is not None
    return (is_marked or is_named) and not definition.why_no_holdout
