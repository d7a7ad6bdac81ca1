"""Runs one experiment to its end on a live server, with nothing installed but the SDK."""

import asyncio
import time

from openfeature import api
from openfeature.evaluation_context import EvaluationContext

from fanmill_client import AdminClient, AsyncClient, ChoiceRequest, Client
from fanmill_client.openfeature import FanmillProvider

with AdminClient() as admin, Client(timeout=30, strict=True) as client:
    admin.create("smoke", ["plain", "bright"], stop={"whole_weeks": False})
    client.alias("visitor", 0)
    for choice in client.choose_many(ChoiceRequest("smoke", n, "plain") for n in range(200)):
        client.reward("smoke", choice.unit, int(choice.arm == "bright"))
    assert client.flush(30)

    deadline = time.monotonic() + 60
    while (winner := admin.status("smoke").winner) is None and time.monotonic() < deadline:
        time.sleep(0.2)
    assert winner == "bright", winner
    while client.choose("smoke", "late", default="plain").reason != "winner":
        assert time.monotonic() < deadline
        time.sleep(0.2)

    waiting = AsyncClient(timeout=30, strict=True).choose("smoke", "async", default="plain")
    assert asyncio.run(waiting).arm == "bright"
    api.set_provider_and_wait(FanmillProvider(client))
    assert api.get_client().get_string_value("smoke", "plain", EvaluationContext("u")) == "bright"
