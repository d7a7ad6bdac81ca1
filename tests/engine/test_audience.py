import pytest

from fanmill.domain.errors import Invalid
from fanmill.engine.audience import Audience

MISSING = object()


@pytest.mark.parametrize(
    ("rule", "passing", "failing"),
    [
        ("DE", ["DE"], ["de", "DE ", MISSING, None]),
        (1, [1, 1.0, "1"], [True, "1.0"]),
        ([True, "x"], [True, "true", "x"], [1, False, MISSING]),
        ({"not": True}, [False, MISSING, None, "yes"], [True]),
        ({"not": ["a", 2]}, ["b", MISSING], ["a", 2.0]),
        ({"gt": 1, "lte": 3}, [1.5, 3], [1, 3.01, True, MISSING, 10**200]),
        (
            {"gte": 18},
            ["30", "18.0", " 018 ", "+2e1", "9" * 256],
            ["17.9", "-30", "", "30 years", "1,000", "1_000", "inf", "nan", "0x20", "٣٠"],
        ),
        ("staff", [["staff", "editor"], ["staff"]], [["editor"], [], [None]]),
        ({"not": ["staff", 7]}, [["editor"], [], [None]], [["editor", "staff"], ["7"], [1, 7.0]]),
        ({"gte": 18, "lt": 30}, [[3, "20"], [10, 40]], [[3, 17], []]),
        ({"version_gte": "2"}, [["new", "2.1"]], [["1.9"], []]),
        ({"suffix": "@shop.test"}, ["a@shop.test", ["x", "a@shop.test"]], ["a@shop.test.x", []]),
        (
            {"not": {"suffix": "@shop.test"}},
            ["a@shop.test.x", ["x"], MISSING],
            ["a@shop.test", ["x", "a@shop.test"]],
        ),
        (
            {"not": [{"prefix": "qa-"}, "bob", {"contains": "bot"}, 7], "exists": True},
            ["a-qa-", "bobby"],
            ["qa-1", "bob", "a robot", "7", MISSING],
        ),
        ({"contains": "Mobile"}, ["a Mobile b", ["x", "Mobile"]], ["mobile", 5, MISSING]),
        ({"prefix": "10", "suffix": "5"}, [10115, "10115"], [10116, 20115]),
        ({"gte": 0, "lt": 1}, [0], [1, False]),
        (
            {"version_gte": "2.10"},
            ["2.10", "2.10.0", "v2.11+b7", 3, "10"],
            ["2.9", "2.10-rc.1", 2.5],
        ),
        (
            {"version_lt": "1.0.0-beta.11"},
            ["1.0.0-beta.2", "1-beta", "0.9"],
            ["1.0.0-rc", "1", "new", ""],
        ),
        ({"prefix": "en-"}, ["en-GB"], ["EN-GB", "en", 5, MISSING]),
        ({"exists": True}, [0, "", False, [0]], [MISSING, None, [], [None]]),
        ({"exists": False}, [MISSING, None, [], [None]], [0, [None, 0]]),
    ],
)
def test_each_kind_of_condition(rule, passing, failing):
    audience = Audience({"x": rule})
    units = [{} if value is MISSING else {"x": value} for value in passing + failing]

    assert list(map(audience.admits, units)) == [True] * len(passing) + [False] * len(failing)


def test_all_of_a_group_must_hold_and_any_group_will_do():
    audience = Audience([{"country": "DE", "device": "phone"}, {"staff": True}])

    assert audience.admits({"country": "DE", "device": "phone"})
    assert audience.admits({"staff": True})
    assert not audience.admits({"country": "DE"})


@pytest.mark.parametrize(
    ("rules", "place"),
    [
        ({"x": {"regex": "a"}}, "`audience.x.regex`: expected one of the operators `not`"),
        (
            [{"a": 1}, {"v": {"version_gte": "two"}}],
            "`audience[1].v.version_gte`: expected a version",
        ),
        ({"v": {"version_lt": 2.1}}, "`audience.v.version_lt`: expected a version as text"),
        ({"x": {"gt": "5"}}, "`audience.x.gt`: expected a number"),
        ({"x": {"exists": "no"}}, "`audience.x.exists`"),
        ({"x": {"prefix": ""}}, "`audience.x.prefix`"),
        ({"x": {"suffix": 5}}, "`audience.x.suffix`: expected text"),
        ({"x": {"contains": ""}}, "`audience.x.contains`: expected text"),
        ({"x": {"not": {"gt": 1}}}, "`audience.x.not`"),
        ({"x": {"not": {"prefix": "a", "suffix": "b"}}}, "List them for several"),
        ({"x": {"not": ["a", {"suffix": ""}]}}, "`audience.x.not[1].suffix`: expected text"),
        ({"x": {"not": [{"suffix": "a"}, None]}}, "`audience.x.not[1]`: expected a number"),
        ({"x": {"not": [{"suffix": "a"}] * 101}}, "at most 100 conditions"),
        ({"x": ["a", None]}, "`audience.x[1]`"),
        ({"x": []}, "`audience.x`: expected at least one value"),
        ({"x": {}}, "`audience.x`: expected at least one operator"),
        ([{}], "`audience[0]`"),
        ([], "`audience`: expected a list of 1 to 20"),
        ({f"a{n}": 1 for n in range(101)}, "`audience.a100`: expected at most 100 conditions"),
        ({"x": list(range(2001))}, "at most 2,000 values"),
    ],
)
def test_a_wrong_rule_is_refused_by_its_place(rules, place):
    with pytest.raises(Invalid) as refused:
        Audience(rules)

    assert place in refused.value.detail
