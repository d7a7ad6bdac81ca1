import pytest

from fanmill.domain.errors import Invalid
from fanmill.lab.replay.past_test import read_counts, read_rows
from tests.lab.replay.conftest import tallies

LINES = (
    '{"arm": "old", "order": {"value": 1.234}}\n'
    '{"order": {"value": 7}, "arm": 2, "tags": [{"a": 1}]}\n'
    '{"arm": "old", "order": {"value": false}}\n'
    '{"arm": "2", "order": {"value": "7"}}\n'
)
SAVED = {
    "test.jsonl": LINES,
    "redirected.txt": LINES,
    "windows.NDJSON": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize(("name", "content"), SAVED.items(), ids=SAVED)
def test_json_lines_are_read_with_nested_fields_named_by_their_path(source, name, content):
    log = read_rows(source(content, name), reward="order.value")
    assert tallies(log) == {"old": {0: 1, 1.234: 1}, "2": {7: 2}}


def test_a_null_or_absent_field_is_an_empty_cell(source):
    content = '{"arm": "a", "n": 5}\n{"arm": "a", "n": 5, "won": null}\n{"arm":"b","n":4,"won":1}'
    log = read_counts(source(content, blank="zero"), trials="n", successes="won")
    assert tallies(log) == {"a": {0: 10}, "b": {0: 3, 1: 1}}


REFUSED = {
    "nothing": ("\n", "is empty"),
    "no such field": (LINES.replace("value", "cost"), "no field 'order.value' .* 'order.cost'"),
    "cut off": (LINES[:-5], "line 4: .* is not one whole JSON object"),
    "an array": (f"[{LINES}]", "line 1: .* no commas between them or brackets around"),
    "a number": (LINES + "5", "line 5: '5' is not one whole JSON object"),
    "too deep": ('{"a":' * 5000, "line 1: .* is not one whole JSON object"),
    "a field twice": (LINES.replace('"tags"', '"arm"'), "line 2: two fields are called 'arm'"),
    "a null arm": (LINES.replace('"2"', "null"), "line 4: '' in 'arm' is an empty value"),
    "half a character": (LINES.replace("old", r"\ud800"), "line 1: .* control character"),
    "NaN": (LINES.replace("1.234", "NaN"), "line 1: 'NaN' in 'order.value' is not a reward"),
    "a doubtful string": (LINES.replace("1.234", '"1,234"'), "line 1: .* --decimal"),
    "UTF-16": (LINES.encode("utf-16"), "another encoding"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_not_json_lines_is_refused_with_its_line_and_cause(source, content, message):
    with pytest.raises(Invalid, match=f"^test.jsonl .*{message}"):
        read_rows(source(content, "test.jsonl"), reward="order.value")
