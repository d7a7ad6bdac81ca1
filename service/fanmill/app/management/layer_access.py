"""Which layers a caller may put a test into."""

from fanmill.app.call import Call
from fanmill.domain.errors import Forbidden
from fanmill.engine.experiment import Definition


def may_join(call: Call, layer: str) -> bool:
    """Another team's layer is open only to a team that has been given a test in it."""
    members = call.service.catalog.view.layers.get(layer, ())
    return call.may_use(layer) or any(call.may(call.author_role, one.key) for one in members)


def check_layer(call: Call, definition: Definition, *, before: Definition | None) -> None:
    """`before` is this experiment's present definition. It may keep the layer that it has."""
    layer, present = definition.layer, before.layer if before else None
    if layer and not (present and present.key == layer.key) and not may_join(call, layer.key):
        raise Forbidden.at(
            "layer.key",
            f"`{layer.key}` fits another team's patterns, so its room is theirs. Choose a layer of"
            " your team or of the whole company, or ask an admin to put the test there.",
            code="scoped_key",
        )
