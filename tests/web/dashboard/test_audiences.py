from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanmill.domain.segments import label
from fanmill.engine.audience import Audience
from fanmill.web.dashboard.forms import audiences, lists
from fanmill.web.dashboard.forms.audiences import Condition
from fanmill.web.dashboard.forms.submission import Submission, WrongFields

TEXT = st.text(' ,"“\\\n\r\ta1.é\u00a0\u2028', max_size=6)
SCALARS = st.one_of(TEXT, st.booleans(), st.integers(), st.floats(-1e300, 1e300))

ODD = [
    {"city": ["Washington, D.C.", " x", "", 'say "hi"', "a\r\nb", "007", "2.10", 2.5, 10**30]},
    {" a,b ": {"not": [True, 1]}, "n": {"gt": -0.5, "lte": 1e15}, "p": {"prefix": "12"}},
    [{"v": {"version_gte": "2.10", "version_lt": "3"}}, {"n": {"gte": 1e-9, "lt": 2}}, {"p": 1}],
    [{"n": {"exists": False}, "v": {"exists": True, "not": "example"}}],
    {"p": {"prefix": "1", "contains": "2", "suffix": "a"}, "v": {"suffix": ", D.C."}},
    {"p": {"not": {"suffix": "a"}}, "v": {"not": [{"prefix": "1"}, "x", 7, {"prefix": "2."}]}},
]
VALUES = [None, "", " x", "x", "Washington", "007", 7, "2.10", 2.1, "2.5", 1, "1", True, "12a", 12]


def verdicts(audience, attributes):
    return [[one.holds(attributes) for one in group] for group in audience.groups]


def rules_of(rows):
    with Submission({"audience": audiences.rules_of(rows)}) as sent:
        Audience(sent.body["audience"])
    return sent.body["audience"]


@given(st.lists(SCALARS, max_size=4))
def test_any_list_is_read_as_it_was_shown(values):
    read = lists.scalars(lists.typed(values)).value
    assert list(map(label, read)) == list(map(label, values))


def test_a_list_is_read_as_people_type_it():
    typed = ' DE,FR , \n"a, b" ,18, 2.10, 007, true, 5" disk,'
    assert lists.scalars(typed).value == ["DE", "FR", "a, b", 18, "2.10", "007", True, '5" disk']


@pytest.mark.parametrize("rules", ODD)
def test_an_audience_keeps_its_meaning_through_the_builder(rules):
    again = rules_of(audiences.rows_of(rules))
    before, after = Audience(rules), Audience(again)
    assert after.names == before.names
    assert audiences.rows_of(again) == audiences.rows_of(rules)
    for values in product(VALUES, repeat=len(before.names)):
        attributes = dict(zip(before.names, values, strict=True))
        assert verdicts(after, attributes) == verdicts(before, attributes)


@pytest.mark.parametrize("rules", [*ODD, [{"n": {"gt": 2, "lt": 1}}, {"n": {"gt": 0, "lt": 1}}]])
def test_attributes_are_found_that_pass(rules):
    assert Audience(rules).admits(audiences.passing(rules))


def row(operator, value, attribute="a", join="and"):
    return Condition(join=join, attribute=attribute, operator=operator, value=value)


@pytest.mark.parametrize(
    ("rows", "field", "cure"),
    [
        ([row("is", "x", "")], "[0].attribute", "one name"),
        ([row("is", " , ")], "[0].value", "at least one value"),
        ([row("is", '"open')], "[0].value", "straight double quotes"),
        ([row("not", "“a, b”")], "[0].value", "straight double quotes"),
        ([row("gt", "ten")], "[0].value", "a number"),
        ([row("gt", "1e20")], "[0].value", "a number within"),
        ([row("version_lt", "new")], "[0].value", "such as 2.10"),
        (
            [row("gte", "2.10", "appVersion")],
            "[0].value",
            "this is 2.1, so write that. For a version",
        ),
        ([row("lt", "2.1.3")], "[0].value", "is not a number. For a version"),
        ([row("prefix", "a, b")], "[0].value", "one value"),
        ([row("not", "a, b"), row("not_suffix", '""')], "[1].value", "text of 1 to"),
        ([row("not", " , "), row("not_suffix", "a")], "[0].value", "a number, true"),
        ([row("regex", "a")], "[0].value", "one of the operators"),
        ([row("is", "x"), row("is", "y")], "[1].attribute", "in one row"),
        ([row("gt", "1"), row("gt", "2")], "[1].attribute", "in one row"),
        ([row("is", "x", join="or")] * 21, "[20].value", "1 to 20 groups"),
        ([row("is", "x", str(n)) for n in range(101)], "[100].value", "at most 100 conditions"),
    ],
)
def test_a_wrong_condition_is_marked_with_its_cure(rows, field, cure):
    with pytest.raises(WrongFields) as raised:
        rules_of(rows)
    assert cure in raised.value.fields[f"audience{field}"]


@pytest.mark.parametrize("attribute", ["price", "conversion", "videos"])
@pytest.mark.parametrize("typed", ["9.90", "10.0", "0.50"])
def test_an_amount_may_end_in_zeros(attribute, typed):
    assert rules_of([row("gte", typed, attribute)]) == {attribute: {"gte": float(typed)}}


def test_a_group_that_begins_with_a_blank_row_stays_a_group():
    rows = [row("is", "x"), Condition(join="or"), row("is", "y", "b")]
    assert rules_of(audiences.filled_in(rows)) == [{"a": "x"}, {"b": "y"}]
