"""Settings and values as callers really give them."""

import inspect
import math
from decimal import Decimal
from enum import Enum
from string import ascii_letters
from unittest.mock import ANY
from uuid import UUID

import numpy as np
import pytest

from fanmill_client import AsyncClient, Client, ConfigurationError, Invalid
from tests.sdk.kinds import both_clients
from tests.sdk.stubs import http, says


class Experiment(str, Enum):  # noqa: UP042
    BUTTON = "button"


def test_the_environment_configures_a_client(stub, monkeypatch):
    monkeypatch.setenv("FANMILL_URL", f"{stub.url}/behind/a/proxy/")
    monkeypatch.setenv("FANMILL_CLIENT_KEY", "read-from-a-file\n")
    with Client(timeout=30) as client:
        assert client.choose("button", default="blue").arm == "green"
    assert stub.paths() == ["/behind/a/proxy/choose"]
    assert stub.headers["Authorization"] == "Bearer read-from-a-file"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"url": None}, "FANMILL_URL"),
        ({"api_key": None}, "FANMILL_CLIENT_KEY"),
        ({"api_key": "two\nlines"}, "api_key"),
        ({"url": "fanmill.test:80"}, "url"),
        ({"url": "http://fanmill.test:port"}, "url"),
        ({"url": "http://me:secret@fanmill.test"}, "url"),
        ({"url": "http://fanmill.test/\ud800"}, "url"),
        ({"url": 8000}, "url"),
        ({"api_key": b"key"}, "api_key"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": None}, "timeout"),
        ({"queue_size": -1}, "queue_size"),
        ({"cache_size": -1}, "cache_size"),
        ({"cache_size": True}, "cache_size"),
    ],
)
def test_a_bad_setting_is_named_when_the_client_is_made(monkeypatch, settings, named):
    monkeypatch.delenv("FANMILL_URL", raising=False)
    monkeypatch.delenv("FANMILL_CLIENT_KEY", raising=False)
    with pytest.raises(ConfigurationError, match=named):
        Client(**{"url": "http://fanmill.test", "api_key": "key"} | settings)


def test_an_apps_own_types_are_understood(stub, connect):
    client = connect(stub.url, strict=True, synchronous=True)
    client.reward(Experiment.BUTTON, UUID(int=7), Decimal("59.90"), idempotency_key=1017)
    unit = "00000000-0000-0000-0000-000000000007"
    assert stub.rewards() == [
        {"experiment": "button", "unit": unit, "value": 59.9, "idempotency_key": "1017"}
        | {"at": ANY, "sent_at": ANY}
    ]


@pytest.mark.parametrize(
    ("unit", "value", "named"),
    [
        (None, 1, "unit"),
        ("", 1, "unit"),
        (True, 1, "unit"),
        (4.2, 1, "unit"),
        ("x" * 257, 1, "unit"),
        ("nul\0", 1, "unit"),
        ("\ud800", 1, "unit"),
        ("u", float("nan"), "value"),
        ("u", Decimal("sNaN"), "value"),
        ("u", 10**400, "value"),
        ("u", "59.9", "value"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_bad_reward_is_refused_alone(stub, connect, caplog, unit, value, named):
    client = connect(stub.url)
    client.reward("button", unit, value)
    client.reward("button", "good")
    client.flush(30)
    assert [item["unit"] for item in stub.rewards()] == ["good"]
    assert client.stats.refused == 1
    assert f"`{named}`" in caplog.text
    with pytest.raises(Invalid, match=named):
        connect(stub.url, strict=True).reward("button", unit, value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"experiment": ["x"]},
        {"unit": object()},
        {"attributes": "DE"},
        {"force": 3},
        {"unit": "u", "ticket": 3},
        {"ticket": "with no unit"},
        {"unit": "u", "ticket": "t", "preview": True},
    ],
)
def test_a_bad_question_gives_the_default(stub, connect, arguments):
    client = connect(stub.url, cache_size=10)
    choice = client.choose(**{"experiment": "e", "default": "blue"} | arguments)
    assert (choice.arm, choice.reason, stub.requests) == ("blue", "fallback", [])


def test_a_bad_attribute_is_left_out_and_the_unit_still_enrolled(stub, connect, caplog):
    good = {"country": "DE", "age": 41, "score": 0.5, "member": True, "plan": None, "note": ""}
    attributes = {
        "agent": "x" * 257,
        "tags": {"a": 1},
        **good,
        **dict.fromkeys(ascii_letters, 1),
    }
    connect(stub.url).choose("button", "u", default="blue", attributes=attributes)
    assert stub.requests[0][1]["attributes"] == good | dict.fromkeys(ascii_letters[:44], 1)
    assert "attributes.agent" in caplog.text
    with pytest.raises(Invalid, match=r"attributes\.agent"):
        connect(stub.url, strict=True).choose("button", "u", default="a", attributes=attributes)


def test_attributes_may_be_of_an_apps_own_types(stub, connect):
    attributes = {"new": np.True_, "age": np.int64(41), "cart": Decimal("9.5"), "shop": UUID(int=7)}
    connect(stub.url, strict=True).choose("button", "u", default="blue", attributes=attributes)
    sent = stub.requests[0][1]["attributes"]
    assert sent == {"new": True, "age": 41, "cart": 9.5, "shop": str(UUID(int=7))}
    assert [type(value) for value in sent.values()] == [bool, int, float, str]


@both_clients
@pytest.mark.parametrize("timeout", [math.inf, 1e12, Decimal(30), np.float32(30), None], ids=repr)
def test_any_number_serves_as_a_calls_timeout(stub, connect, timeout):
    client = connect(stub.url, strict=True)
    assert client.choose("button", "u", default="blue", timeout=timeout).arm == "green"
    client.reward("button", "u")
    assert client.flush(timeout)


@both_clients
@pytest.mark.parametrize("timeout", ["0.5", math.nan])
def test_a_timeout_that_is_no_number_gives_way_to_the_usual_one(stub, connect, caplog, timeout):
    client = connect(stub.url)
    assert client.choose("button", "u", default="blue", timeout=timeout).arm == "green"
    client.reward("button", "u")
    client.close(timeout)
    assert client.stats.delivered == 1
    assert "`timeout`" in caplog.text
    with pytest.raises(Invalid, match="timeout"):
        connect(stub.url, strict=True).choose("button", "u", default="blue", timeout=timeout)


def test_a_newer_services_fields_and_reasons_are_tolerated(stub, connect):
    answer = {"experiment": "button", "unit": "u", "arm": "red", "reason": "novel", "more": {}}
    stub.behaviour = says(http(answer))
    assert connect(stub.url).choose("button", "u", default="blue").reason == "novel"


def test_both_clients_take_the_same_arguments():
    def surface(client):
        members = inspect.getmembers(client, inspect.isfunction)
        return {name: inspect.signature(f) for name, f in members if not name.startswith("_")}

    assert surface(AsyncClient) == surface(Client)
