from uuid import uuid4

import pytest

from fanmill_client import AdminClient, Invalid
from fanmill_client.testing import FakeClient, SentReward
from testbed.api import ADMIN_KEY, CLIENT_KEY
from tests.sdk.kinds import both_clients


@both_clients
def test_amounts_are_converted_and_those_that_do_not_count_are_logged(server, connect, caplog):
    key = uuid4().hex
    with AdminClient(server.url, ADMIN_KEY) as admin:
        assert admin.set_defaults(currencies={"EUR": 1, "USD": 0.5}) == admin.defaults()
        admin.create(key, ["a", "b"], reward={"type": "numeric"})
        server.api.choose(key, key)
        client = connect(server.url, CLIENT_KEY)
        client.reward(key, key, 10, currency="usd", idempotency_key=1)
        client.track(key, key, -10, currency="USD", idempotency_key=1)
        client.track(key, key, 1500, currency="JPY")
        assert client.flush()
        # Other tests share the server.
        assert admin.set_defaults(currencies={}).currencies == {}
        (enrolment,) = admin.look_up_unit(key).enrolments

    assert (enrolment.decision.reward, enrolment.rewards[0].currency) == (5, "USD")
    assert "[conflict]" in caplog.text
    assert "[unknown_currency]" in caplog.text


def test_the_fake_keeps_the_currency_and_logs_a_key_with_two_amounts(caplog):
    fake = FakeClient(strict=True)
    for _ in range(2):
        fake.track("buy", "u", 80, currency="eur", idempotency_key=1)
    assert caplog.text == ""
    fake.track("buy", "u", -80, currency="EUR", idempotency_key=1)

    assert fake.rewards == [SentReward(event="buy", unit="u", value=80, currency="EUR")]
    assert "[conflict]" in caplog.text
    with pytest.raises(Invalid, match="three letters"):
        fake.track("buy", "u", 80, currency="€")
