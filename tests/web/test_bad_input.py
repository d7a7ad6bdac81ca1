import json

import pytest

from testbed.api import CLIENT_KEY

NEW = "/admin/experiments"
CHOOSE = {"experiment": "test", "unit": "u"}
SPEC = {"key": "new", "arms": ["a", "b"]}
BOUNDED = {"type": "bounded", "min": 1, "max": 5, "aggregation": "last", "default": None}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


WRONG_VALUES = [
    ("/choose", {"unit": "u"}, "`experiment`"),
    ("/choose", CHOOSE | {"user": 1}, "`user`: unknown field; the fields are `experiment`, `unit`"),
    ("/choose", CHOOSE | {"unit": ""}, "`unit`"),
    ("/choose", CHOOSE | {"unit": "x" * 257}, "256"),
    ("/choose", CHOOSE | {"unit": 10**300}, "`unit`"),
    ("/choose", CHOOSE | {"unit": "a\0b"}, "no NUL"),
    ("/choose", CHOOSE | {"unit": True}, "`unit`"),
    ("/choose", CHOOSE | {"unit": 1.5}, "`unit`"),
    ("/choose", CHOOSE | {"experiment": "test\n"}, "A-Z"),
    ("/choose", CHOOSE | {"force": "z"}, "`a`, `b`"),
    ("/choose", CHOOSE | {"attributes": {"a": {}}}, "attributes"),
    ("/choose", CHOOSE | {"attributes": {"a": [1, ["b"]]}}, "attributes.a[1]"),
    ("/choose", CHOOSE | {"attributes": {"a": [1] * 101}}, "100 items at most"),
    ("/choose", CHOOSE | {"attributes": {"a": [10**255]}}, "255 digits"),
    ("/choose", CHOOSE | {"attributes": {"a\0": 1}}, "attributes"),
    ("/choose", CHOOSE | {"attributes": dict.fromkeys(map(str, range(51)), 1)}, "50"),
    ("/choose", [], "`object`"),
    ("/choose/batch", {"requests": [CHOOSE] * 1001}, "1000"),
    ("/reward", {"unit": "u"}, "`experiment` or `event`"),
    ("/reward", CHOOSE | {"event": "e"}, "not both"),
    ("/reward", CHOOSE | {"value": 0.5}, "0, 1, true or false"),
    ("/reward", CHOOSE | {"value": "1"}, "`value`"),
    ("/reward", {"event": "test", "unit": "u", "value": 2e15}, "`value`"),
    ("/reward", CHOOSE | {"idempotency_key": "\0"}, "`idempotency_key`"),
    ("/alias", {"unit": "u"}, "`alias`"),
    (NEW, SPEC | {"key": "-a"}, "starting with a letter or digit"),
    (NEW, SPEC | {"arms": ["a"]}, "`arms`"),
    (NEW, SPEC | {"arms": [str(number) for number in range(101)]}, "100"),
    (NEW, SPEC | {"arms": ["a", {"key": "a"}]}, "`arms[1].key`: another arm is called a."),
    (NEW, SPEC | {"arms": ["a", "b/c"]}, "`arms[1]`"),
    (NEW, SPEC | {"arms": ["a", ".."]}, "not only dots"),
    (NEW, SPEC | {"arms": ["a", "b\n"]}, "printable"),
    (NEW, SPEC | {"arms": ["a", {"key": "b", "payload": "x" * 65536}]}, "64 KiB"),
    (NEW, SPEC | {"arms": ["a", {"key": "b", "payload": nested(30)}]}, "too deep"),
    (NEW, SPEC | {"policy": {"type": "ucb"}}, "`thompson`"),
    (NEW, SPEC | {"policy": {"type": "successive_elimination", "rule": "x"}}, "`phased`"),
    (NEW, SPEC | {"policy": {"type": "epsilon_greedy", "epsilon": 0}}, "`policy.epsilon`"),
    (NEW, SPEC | {"policy": {"type": "explore_then_commit"}}, "pulls_per_arm"),
    (NEW, SPEC | {"policy": {"type": "fixed", "weights": {"z": 1}}}, "weights"),
    (NEW, SPEC | {"reward": {"goal": "max"}}, "`maximize`"),
    (NEW, SPEC | {"reward": {"aggregation": "sum"}}, "`first` or `last`"),
    (NEW, SPEC | {"reward": {"window_seconds": 0.5}}, "`reward.window_seconds`"),
    (NEW, SPEC | {"reward": {"max": 5}}, "bounded"),
    (NEW, SPEC | {"reward": BOUNDED | {"max": 1}}, "above `min`"),
    (NEW, SPEC | {"reward": BOUNDED | {"default": 0}}, "between"),
    (NEW, SPEC | {"reward": BOUNDED | {"aggregation": None}}, "`aggregation`"),
    (
        NEW,
        SPEC | {"reward": {"type": "sub_gaussian", "sigma": 1, "aggregation": "sum"}},
        "`reward.default`",
    ),
    (NEW, SPEC | {"reward": {"type": "numeric", "covariates": [{"attribute": "x"}] * 2}}, "twice"),
    (NEW, SPEC | {"metrics": [{"event": "e"}, {"event": "e"}]}, "`key`"),
    (NEW, SPEC | {"metrics": [{"event": "e", "guardrail": {"margin": 0}}]}, "margin"),
    (NEW, SPEC | {"segments": list("abcd")}, "`segments`"),
    (NEW, SPEC | {"delta": 0.95}, "write 0.05 for 95%"),
    (NEW, SPEC | {"traffic": 50}, "`traffic`"),
    (NEW, SPEC | {"stop": {"min_seconds": 9, "max_seconds": 5}}, "`max_seconds`"),
    (f"{NEW}/test/conclude", {"winner": "z"}, "`a`, `b`"),
]


@pytest.fixture
def api(quick_api):
    """Whatever a test sends, nothing may have changed afterwards."""
    quick_api.create()
    before = quick_api.status(), quick_api.call("GET", "/admin/events")
    yield quick_api
    assert (quick_api.status(), quick_api.call("GET", "/admin/events")) == before


def problem(response, status):
    assert response.status_code == response.json()["status"] == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.json()


def test_a_wrong_value_is_a_422_that_names_the_field_and_the_cure(api):
    for path, body, words in WRONG_VALUES:
        assert words in problem(api.http.post(path, json=body), 422)["detail"]


def test_what_is_not_json_is_a_400(api):
    broken = [b"", b"{", b"unit=u", b'{"unit": 1.5, ', b'{"experiment": "\xff"}', b"{} {}"]
    broken += [b'{"experiment": "test", "unit": "\\ud800"}', b'{"unit": NaN}']
    for body in broken:
        assert problem(api.http.post("/choose", content=body), 400)["code"] == "invalid_json"


@pytest.mark.parametrize("path", ["/choose", "/reward/batch", NEW])
def test_extreme_json_is_refused_cleanly(api, path):
    deep = b"[" * 100_000 + b"]" * 100_000
    for inner in (deep, b"1e999", b"9" * 5000):
        body = b'{"arms": [{"payload": %b}], "unit": %b}' % (inner, inner)
        problem(api.http.post(path, content=body), 422)
    problem(api.http.post(path, content=b" " * (2**20 + 1)), 413)


def test_a_body_is_json_whatever_its_content_type_or_byte_order_mark(api):
    body = b"\xef\xbb\xbf" + json.dumps(CHOOSE | {"preview": True}).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.http.post("/choose", content=body, headers=form).json()["reason"] == "preview"


@pytest.mark.parametrize("body", [CHOOSE | {"preview": True}, CHOOSE | {"unit": ""}, None])
def test_a_browsers_request_gets_the_same_answer_as_a_plain_one(api, body):
    headers = ({}, {"Origin": "https://shop.example"})
    plain, long = (api.http.post("/choose", json=body, headers=one) for one in headers)
    assert (plain.status_code, plain.headers, plain.text) == (
        long.status_code,
        long.headers,
        long.text,
    )


def test_unknown_routes_methods_and_queries_are_problems_too(api):
    problem(api.http.get("/admin/nothing"), 404)
    problem(api.http.get(f"{NEW}/a%00b/status"), 404)
    problem(api.http.post("/reward", json=CHOOSE | {"experiment": "other"}), 404)
    assert "POST" in api.http.get("/choose").headers["Allow"]
    for query in ("limit=0", "cursor=abc", "state=done", "stat=running", f"cursor={10**30}"):
        problem(api.http.get(f"{NEW}?{query}"), 422)


def test_a_key_travels_in_either_header_and_is_held_to_its_role(api):
    def ask(path, headers):
        request = api.http.build_request("POST", path, json=CHOOSE | {"preview": True})
        del request.headers["Authorization"]
        request.headers.update(headers)
        return api.http.send(request)

    assert ask("/choose", {"X-API-Key": CLIENT_KEY}).is_success
    assert ask("/choose", {"Authorization": f"bearer {CLIENT_KEY}"}).is_success
    problem(ask(NEW, {"X-API-Key": CLIENT_KEY}), 403)
    for headers in ({}, {"X-API-Key": CLIENT_KEY[:-1]}, {"Authorization": "Bearer fm_wrong"}):
        problem(ask("/choose", headers), 401)


def test_a_422_lists_its_fields_and_so_does_an_item_of_a_batch(api):
    found = problem(api.http.post(NEW, json=SPEC | {"traffic": 50, "tags": [1]}), 422)
    assert found["errors"] == [
        {"path": "traffic", "message": "expected at most 1."},
        {"path": "tags[0]", "message": "expected `string`, got `integer`."},
    ]
    forced = problem(api.http.post("/choose", json=CHOOSE | {"force": "z"}), 422)
    assert [one["path"] for one in forced["errors"]] == ["force"]
    items = [{"unit": True}, dict.fromkeys("abcdefgh")]
    few, many = api.call("POST", "/choose/batch", {"requests": items})["results"]
    assert [one["path"] for one in few["error"]["errors"]] == ["unit", "experiment"]
    assert len(many["error"]["errors"]) == 5
