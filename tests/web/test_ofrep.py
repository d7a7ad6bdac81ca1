import sqlite3
from contextlib import closing

import pytest
from openfeature import api as openfeature
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode

from testbed.api import CLIENT_KEY

FLAGS = "/ofrep/v1/evaluate/flags"


def with_payloads(*payloads):
    return [{"key": key, "payload": payload} for key, payload in zip("ab", payloads, strict=True)]


def evaluate(api, unit, key="test", **attributes):
    return api.call("POST", f"{FLAGS}/{key}", {"context": {"targetingKey": unit, **attributes}})


def bulk(api, unit, **headers):
    return api.http.post(FLAGS, json={"context": {"targetingKey": unit}}, headers=headers)


def test_evaluating_a_flag_is_a_choose(api):
    api.create()
    flag = evaluate(api, 42)
    choice = api.choose("42")
    assert choice["reason"] == "sticky"
    assert flag == {
        "key": "test",
        "value": choice["arm"],
        "variant": choice["arm"],
        "reason": "SPLIT",
        "metadata": {
            "reason": "assigned",
            "probability": 0.5,
            "epoch": 1,
            "revision": choice["revision"],
        },
    }


@pytest.mark.parametrize(
    ("payloads", "values"),
    [
        ((False, True), (False, True)),
        ((0, 3), (0, 3)),
        ((2, 2.5), (2.0, 2.5)),
        (("", "Buy"), ("", "Buy")),
        (({}, {"size": 2}), ({}, {"size": 2})),
        ((None, "Buy"), ("a", "b")),
        ((1, True), ("a", "b")),
        (([], {}), ("a", "b")),
    ],
)
def test_a_flag_has_one_type_whichever_arm_is_served(quick_api, payloads, values):
    quick_api.create(arms=with_payloads(*payloads))
    for arm, expected in zip("ab", values, strict=True):
        quick_api.steer("conclude", winner=arm)
        for flag in (evaluate(quick_api, "u"), *bulk(quick_api, "u").json()["flags"]):
            assert (flag["value"], type(flag["value"])) == (expected, type(expected))
            assert (flag["variant"], flag["reason"]) == (arm, "STATIC")


def test_a_paused_experiment_gives_the_controls_value(quick_api):
    quick_api.create(arms=with_payloads(5, 6))
    quick_api.steer("pause")
    flag = evaluate(quick_api, "u")
    assert (flag["value"], flag["reason"], flag["metadata"]) == (5, "STATIC", {"reason": "paused"})


def test_a_list_reaches_the_audience_and_is_never_dropped(quick_api):
    quick_api.create(audience={"roles": {"not": "staff"}})
    quick_api.create("other")
    lists = {"a": ["editor", "staff"], "b": [{"id": 1}, "x" * 300, "staff"], "c": ["editor"]}
    answers = [evaluate(quick_api, unit, roles=roles)["metadata"] for unit, roles in lists.items()]
    assert [one.get("why") for one in answers] == ["audience", "audience", None]

    body = {"context": {"targetingKey": "d", "roles": ["staff"] * 101}}
    refused = quick_api.http.post(f"{FLAGS}/test", json=body).json()
    assert refused["errorCode"] == "INVALID_CONTEXT"
    assert "`context.roles`: expected 100 items at most" in refused["errorDetails"]
    assert [flag["key"] for flag in quick_api.call("POST", FLAGS, body)["flags"]] == ["other"]


def test_only_the_attributes_that_the_experiment_names_are_stored(quick_api, sqlite_url):
    quick_api.create(segments=["country", "plan"], reward={"window_seconds": 1})
    extras = {f"field-{number}": {"nested": [number]} for number in range(20)}
    evaluate(quick_api, "u", country="DE", plan={"not": "scalar"}, email="a@shop.test", **extras)
    quick_api.analyse(after=5)
    assert [row["value"] for row in quick_api.status(segment="country")["segment"]["values"]] == [
        "DE"
    ]
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as database:
        everything = "".join(database.iterdump())
    assert "DE" in everything
    assert not any(word in everything for word in ("a@shop.test", "scalar", "nested"))


@pytest.mark.parametrize("path", [FLAGS, f"{FLAGS}/test"])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "PARSE_ERROR"),
        (b"{}", "TARGETING_KEY_MISSING"),
        (b'{"context": {"targetingKey": ""}}', "TARGETING_KEY_MISSING"),
        (b'{"context": []}', "INVALID_CONTEXT"),
        (b'{"context": {"targetingKey": true}}', "INVALID_CONTEXT"),
        (b'{"context": {"targetingKey": "a\\u0000"}}', "INVALID_CONTEXT"),
        (b'{"context": {"targetingKey": 1%s}}' % (b"0" * 300), "INVALID_CONTEXT"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_request_gets_ofreps_error(quick_api, path, body, code):
    quick_api.create()
    response = quick_api.http.post(path, content=body)
    assert (response.status_code, response.json()["errorCode"]) == (400, code)
    assert response.json()["errorDetails"]


@pytest.mark.parametrize("key", ["missing", "not a key", "team/flag"])
def test_an_unknown_flag_is_not_found(quick_api, key):
    response = quick_api.http.post(f"{FLAGS}/{key}", json={"context": {"targetingKey": "u"}})
    failure = response.json()
    assert (response.status_code, failure["errorCode"]) == (404, "FLAG_NOT_FOUND")
    assert failure["key"] == key


def test_the_bulk_route_shows_each_units_arms_and_enrols_nobody(api):
    assert bulk(api, "u").json() == {"flags": []}
    api.create("first")
    api.create("second")
    for unit in range(8):
        flags = bulk(api, unit).json()["flags"]
        choices = [api.choose(unit, key) for key in ("first", "second")]
        assert [(f["key"], f["variant"]) for f in flags] == [
            (choice["experiment"], choice["arm"]) for choice in choices
        ]
        assert {choice["reason"] for choice in choices} == {"assigned"}


def test_the_bulk_etag_holds_until_a_value_or_a_ticket_changes(quick_api):
    quick_api.clock.advance(1)
    quick_api.create()
    with_a_ticket = bulk(quick_api, "u").headers["ETag"]
    quick_api.clock.advance(1)
    assert bulk(quick_api, "u", **{"If-None-Match": with_a_ticket}).status_code == 304
    quick_api.choose("u")
    tag = bulk(quick_api, "u").headers["ETag"]
    for sent in (tag, f"W/{tag}", f'"other", {tag}'):
        response = bulk(quick_api, "u", **{"If-None-Match": sent})
        assert (response.status_code, response.content, response.headers["ETag"]) == (304, b"", tag)
    quick_api.steer("conclude", winner="b")
    response = bulk(quick_api, "u", **{"If-None-Match": tag})
    assert response.json()["flags"][0]["value"] == "b"
    assert response.headers["ETag"] != tag


def test_the_stock_python_provider_works_against_the_real_server(server):
    provider = OFREPProvider(
        server.url, headers_factory=lambda: {"X-API-Key": CLIENT_KEY}, timeout=30
    )
    provider.session.trust_env = False
    openfeature.set_provider_and_wait(provider, "stock")
    flags, user = openfeature.get_client("stock"), EvaluationContext("user-42", {"country": "DE"})
    kinds = {
        "boolean": (False, True),
        "string": ("Buy", "Order"),
        "integer": (1, 2),
        "float": (1, 1.5),
        "object": ({"size": 1}, {"size": 2}),
    }
    with provider.session:
        for kind, payloads in kinds.items():
            server.api.create(f"stock-{kind}", with_payloads(*payloads))
            default = type(payloads[1])()
            details = getattr(flags, f"get_{kind}_details")(f"stock-{kind}", default, user)
            choice = server.api.choose("user-42", f"stock-{kind}")
            assert (details.value, details.variant) == (choice["payload"], choice["arm"])
            assert (details.reason, choice["reason"]) == ("SPLIT", "sticky")
        unknown = flags.get_string_details("stock-missing", "default", user)
        nobody = flags.get_string_details("stock-string", "default")
    assert (unknown.value, unknown.error_code) == ("default", ErrorCode.FLAG_NOT_FOUND)
    assert (nobody.value, nobody.error_code) == ("default", ErrorCode.TARGETING_KEY_MISSING)
