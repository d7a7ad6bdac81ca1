"""The reference's tables say what the service's OpenAPI document says."""

from tests.docs.reference import BLOCK, PAGE, regenerated


def test_the_references_tables_are_up_to_date(quick_api):
    page = PAGE.read_text("utf-8")
    document = quick_api.app.test_client().get("/openapi.json").json
    assert len(BLOCK.findall(page)) == page.count("<!-- generated") > 0
    assert regenerated(page, document) == page, "Run `python -m tests.docs.reference`."


def test_a_stale_table_is_replaced_and_the_prose_around_it_stays():
    page = "Before.\n<!-- generated: Box -->\n| `old` | Gone. |\n<!-- end -->\nAfter.\n"
    size = {"description": "Small | large.", "enum": [1, 2], "default": 2}
    fields = {"key": {"description": "Its name."}, "size": size}
    document = {"components": {"schemas": {"Box": {"properties": fields}}}}
    assert regenerated(page, document).splitlines() == [
        "Before.",
        "<!-- generated: Box -->",
        "| Field | Meaning |",
        "|---|---|",
        "| `key` | Its name. |",
        r"| `size` | Small \| large. One of `1`, `2`. Default: `2`. |",
        "<!-- end -->",
        "After.",
    ]
