import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from fanmill.app.operations import webhooks
from testbed.api import ANY_DAY, only

SECRET = "whsec_" + "c2VjcmV0" * 5 + "cw"


@pytest.fixture
def notifying(open_api, receiver):
    """`notifying(database_url)` gives a node whose `deliver()` sends what is due."""

    def opened(database_url):
        api = open_api(database_url, webhook_url=receiver.url, webhook_secret=SECRET)
        # Receivers refuse a signature that is not from about now.
        api.clock.millis = int(time.time() * 1000)
        api.deliver = lambda: webhooks.deliver(api.service)
        return api

    return opened


def conclude(api, key="test", arms=("a", "b")):
    api.create(key, arms)
    api.steer("conclude", key, winner=arms[1])


def test_eliminations_conclusions_and_warnings_arrive_signed(notifying, database_url, receiver):
    api = notifying(database_url)
    api.create("late", reward={"window_seconds": 1})
    api.choose("u", "late")
    api.create(stop=ANY_DAY)
    api.visit(range(200), only("b"))
    api.clock.advance(2)
    api.reward("u", "late")
    api.analyse()

    api.deliver()
    api.deliver()

    taken = receiver.taken()
    told = [Webhook(SECRET).verify(body, headers) for headers, body in taken]
    warning, eliminated, concluded = sorted(told, key=lambda one: one["data"]["experiment"])
    assert [one["data"] for one in (eliminated, concluded)] == api.events()[1:]
    after = f"after {eliminated['data']['detail']['decisions']} decisions"
    assert eliminated["text"] == f"test: a was eliminated {after}: it is worse than b."
    assert concluded["text"] == f"test: {api.status()['summary']}"
    assert concluded["text"].startswith(f"test: b won {after}.")
    assert [one["result"] for one in (warning, eliminated, concluded)] == [None, None, "won"]
    assert warning["text"].startswith("late: 100% of rewards came after the 1 s window")
    assert [one["type"] for one in (warning, eliminated, concluded)] == [
        "experiment.warning",
        "experiment.eliminated",
        "experiment.concluded",
    ]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(taken[0][1], taken[1][0])


def test_slack_shows_an_arms_key_as_plain_text(notifying, sqlite_url, receiver):
    api = notifying(sqlite_url)
    conclude(api, arms=("a", "<!channel> & *b*"))
    api.deliver()

    ((_, body),) = receiver.taken()
    message = json.loads(body)
    assert message["mrkdwn"] is False
    assert message["text"] == (
        "test: &lt;!channel&gt; &amp; *b* was chosen by hand after 0 decisions, with no proof"
        " that it is better. admin decided so."
    )
    assert message["data"]["detail"]["winner"] == "<!channel> & *b*"


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_refusal_is_retried_later_under_the_same_id(notifying, sqlite_url, receiver, status):
    api = notifying(sqlite_url)
    conclude(api)
    receiver.status = status
    api.deliver()
    api.clock.advance(4)
    api.deliver()
    ((first, _),) = receiver.taken()

    receiver.status = 200
    api.clock.advance(1)
    api.deliver()
    api.clock.advance(86400)
    api.deliver()

    ((second, _),) = receiver.taken()
    assert second["webhook-id"] == first["webhook-id"]
    assert int(second["webhook-timestamp"]) == int(first["webhook-timestamp"]) + 5


@pytest.mark.drill
def test_after_three_days_it_gives_up_and_says_so(notifying, sqlite_url, receiver, caplog):
    api = notifying(sqlite_url)
    conclude(api)
    receiver.status, started = 503, api.clock.now()
    for wait in (0, *webhooks.RETRY_SECONDS):
        api.clock.advance(wait)
        api.deliver()

    assert len(receiver.taken()) == 1 + len(webhooks.RETRY_SECONDS)
    assert api.clock.now() - started > 3 * 86_400_000
    assert "fanmill_outbox_depth 0.0" in api.http.get("/metrics").text
    assert "never took event 2 (it answered 503)" in caplog.messages[-1]


def test_a_silent_receiver_is_left_for_later(notifying, sqlite_url, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 0.05)
    impatient = notifying(sqlite_url)
    conclude(impatient)
    receiver.may_answer.clear()
    impatient.deliver()
    assert "fanmill_outbox_depth 1.0" in impatient.http.get("/metrics").text


def test_a_client_that_cannot_be_set_up_is_a_failed_attempt_and_no_crash(
    notifying, sqlite_url, receiver, monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    api = notifying(sqlite_url)
    conclude(api)
    api.deliver()
    assert "did not take event 2 (FileNotFoundError" in caplog.messages[-1]

    monkeypatch.delenv("SSL_CERT_FILE")
    api.clock.advance(5)
    api.deliver()
    assert len(receiver.taken()) == 1


def test_one_node_sends_each_and_another_takes_over_if_it_dies(notifying, database_url, receiver):
    stalled, other = notifying(database_url), notifying(database_url)
    conclude(stalled)
    receiver.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(stalled.deliver)
            first, _ = receiver.received.get(timeout=30)
            other.deliver()
            assert receiver.taken() == []

            other.clock.advance(webhooks.LEASE_MILLIS / 1000)
            pool.submit(other.deliver)
            second, _ = receiver.received.get(timeout=30)
        finally:
            receiver.may_answer.set()

    assert second["webhook-id"] == first["webhook-id"]
    assert "fanmill_outbox_depth 0.0" in other.http.get("/metrics").text


@pytest.mark.drill
def test_racing_nodes_send_each_notification_once(notifying, database_url, receiver):
    nodes = [notifying(database_url) for _ in range(3)]
    for number in range(8):
        conclude(nodes[0], f"test-{number}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: node.deliver(), nodes))

    told = sorted(json.loads(body)["data"]["experiment"] for _, body in receiver.taken())
    assert told == sorted(f"test-{number}" for number in range(8))


@pytest.mark.drill
def test_a_first_hold_a_risk_and_a_proposal_are_each_told_once(notifying, sqlite_url, receiver):
    api = notifying(sqlite_url)
    errors = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.02}}
    stop = {"sign_off": True, "max_seconds": 600}
    api.create(reward={"window_seconds": 86400}, metrics=[errors], stop=stop)
    choices = api.choose_many(range(200))
    api.batch("reward", [{"event": "error", "unit": c["unit"]} for c in choices if c["arm"] == "b"])
    api.analyse(after=1)
    for early in (False, True):
        api.choose_many([f"{early}-{number}" for number in range(20)])
        api.patch(steer_early=early)
    api.analyse(after=700)
    api.analyse(after=1)
    api.steer("conclude", winner="a", note="<b>Agreed</b>")

    api.deliver()

    told = [json.loads(body) for _, body in receiver.taken()]
    assert [event["type"] for event in api.events()].count("held_back") == 2
    assert [one["type"].removeprefix("experiment.") for one in told] == [
        "held_back",
        "warning",
        "ready",
        "concluded",
    ]
    assert "b is held back" in told[0]["text"]
    assert told[1]["data"]["detail"]["code"] == "guardrail_at_risk"
    assert "Ending on a awaits sign-off" in told[2]["text"]
    assert told[3]["text"].endswith("admin signed it off. Note: &lt;b&gt;Agreed&lt;/b&gt;")
