"""The API's reference describes every field, and writes its numbers out."""

import re

from tests.web.dashboard.conftest import signed_in


def undescribed(node, path=""):
    """The paths of the fields and parameters that have no description."""
    if isinstance(node, list):
        for item in node:
            yield from undescribed(item, path)
    elif isinstance(node, dict):
        fields = node.get("properties", {}) if node.get("type") == "object" else {}
        fields = fields | {one["name"]: one for one in node.get("parameters", ())}
        yield from (f"{path}/{name}" for name, one in fields.items() if not one.get("description"))
        for name, child in node.items():
            yield from undescribed(child, f"{path}/{name}")


def test_every_field_and_parameter_has_a_description(quick_api):
    document = quick_api.call("GET", "/openapi.json")
    assert list(undescribed(document)) == [], "Put a docstring under each of these fields."
    del document["components"]["schemas"]["Report"]["properties"]["arms"]["description"]
    assert list(undescribed(document)) == ["/components/schemas/Report/arms"]


def test_the_page_writes_limits_in_full_and_shows_the_descriptions(quick_api):
    text = signed_in(quick_api).open("/reference").text
    assert "≤ 7,776,000" in text
    assert not re.findall(r"(?:[≤≥<>]|default) [−\d.]+e[+-]?\d", text)
    assert "The re-analysis's id." in text
