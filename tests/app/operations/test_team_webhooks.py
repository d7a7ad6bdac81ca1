import json
import threading
import time

import httpx
import pytest
from standardwebhooks import Webhook

from fanmill.app.analysis import analyser
from fanmill.app.operations import webhooks
from fanmill.storage.state.audit import ALARM_QUIET_MILLIS
from testbed.processes import wait_for
from tests.app.operations.test_webhooks import SECRET, conclude
from tests.support.people import team
from tests.support.receiver import Receiver

PUBLIC = "https://example.com/fanmill"


@pytest.fixture
def teams_receiver(receiver):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def node(open_api, receiver):
    def opened(database_url, **settings):
        main = {"webhook_url": receiver.url, "webhook_secret": SECRET, "public_url": f"{PUBLIC}/"}
        api = open_api(database_url, **main | settings)
        # Receivers refuse a signature that is not from about now.
        api.clock.millis = int(time.time() * 1000)
        api.deliver = lambda *queues: [webhooks.deliver(api.service, one) for one in queues]
        return api

    return opened


def told(receiver, secret=SECRET):
    return [Webhook(secret).verify(body, headers) for headers, body in receiver.taken()]


def waiting(api):
    return float(api.http.get("/metrics").text.split("\nfanmill_outbox_depth ")[1].split()[0])


def test_a_team_hears_of_its_own_tests_with_a_link(node, database_url, receiver, teams_receiver):
    api = node(database_url)
    assert team(api, "web", webhook_url=teams_receiver.url)["webhook_secret"] is None
    conclude(api, "web-1")
    conclude(api, "pay-1")

    api.deliver("", "web", "", "web")

    main = told(receiver)
    assert told(teams_receiver) == main[:1]
    assert [one["url"] for one in main] == [f"{PUBLIC}/experiments/{k}" for k in ("web-1", "pay-1")]
    assert all(one["text"].endswith(f"\n{one['url']}") for one in main)
    assert waiting(api) == 0


def test_with_no_main_webhook_a_team_gets_a_secret_of_its_own(node, sqlite_url, teams_receiver):
    api = node(sqlite_url, webhook_url=None, webhook_secret=None)
    secret = team(api, "web", webhook_url=f"{teams_receiver.url}/old")["webhook_secret"]
    team(api, "web", webhook_url=teams_receiver.url)
    conclude(api, "web-1")
    api.deliver("web")
    assert [one["result"] for one in told(teams_receiver, secret)] == ["chosen"]


def test_a_team_gets_a_secret_once_the_installations_is_gone(node, sqlite_url, teams_receiver):
    team(node(sqlite_url), "web", webhook_url=teams_receiver.url)
    api = node(sqlite_url, webhook_url=None, webhook_secret=None)
    conclude(api, "web-1")
    api.deliver("web")

    secret = team(api, "web", webhook_url=teams_receiver.url)["webhook_secret"]
    api.deliver("web")

    assert [one["result"] for one in told(teams_receiver, secret)] == ["chosen"]


def test_a_refusal_is_retried_for_that_team_alone(node, database_url, receiver, teams_receiver):
    api = node(database_url)
    team(api, "web", webhook_url=teams_receiver.url)
    conclude(api, "web-1")
    teams_receiver.status = 500
    for wait in (0, 4, 1):
        api.clock.advance(wait)
        api.deliver("", "web")
    first, second = (headers["webhook-id"] for headers, _ in teams_receiver.taken())
    assert (first, len(receiver.taken())) == (second, 1)

    # A corrected address is tried at once.
    team(api, "web", webhook_url=receiver.url)
    api.deliver("web")
    assert [headers["webhook-id"] for headers, _ in receiver.taken()] == [first]


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_what_waits_for_a_webhook_goes_with_it(node, sqlite_url, teams_receiver, method):
    api = node(sqlite_url)
    team(api, "web", webhook_url=teams_receiver.url)
    conclude(api, "web-1")
    assert waiting(api) == 2
    api.call(method, "/admin/teams/web", {"webhook_url": None})
    assert waiting(api) == 1


def test_a_silent_webhook_delays_no_other(node, sqlite_url, receiver, teams_receiver):
    api = node(sqlite_url)
    team(api, "dead", "*", webhook_url=teams_receiver.url)
    team(api, "web", webhook_url=receiver.url)
    teams_receiver.may_answer.clear()
    couriers = webhooks.Couriers(api.service)

    for number in (1, 2):
        conclude(api, f"web-{number}")
        wait_for(lambda left=number: couriers.dispatch() or waiting(api) == left)
    wait_for(teams_receiver.received.qsize)

    assert (len(receiver.taken()), len(teams_receiver.taken())) == (4, 1)
    teams_receiver.may_answer.set()
    wait_for(lambda: waiting(api) == 0)


def test_the_log_names_the_team_and_no_part_of_the_address(node, sqlite_url, monkeypatch, caplog):
    def fail(method, url, **options):
        raise httpx.ConnectError(f"{url} failed: HUSH-HOST.test has no path '/hush-path'")

    monkeypatch.setattr(httpx, "stream", fail)
    api = node(sqlite_url)
    team(api, "web", webhook_url="https://hush-host.test/hush-path?token=hush-token")
    conclude(api, "web-1")
    api.deliver("web")
    assert "Team web's webhook did not take event 3 (ConnectError" in caplog.text
    assert "hush" not in caplog.text.lower()


def test_each_webhook_hears_once_that_the_analyser_is_behind(
    node, database_url, receiver, teams_receiver, monkeypatch
):
    # Each look then leaves its experiment due, as a backlog does.
    monkeypatch.setattr(analyser.schedule, "postpone", lambda *given, **options: None)
    api = node(database_url)
    team(api, "web", webhook_url=teams_receiver.url)

    def fall_behind(*keys):
        for key in keys:
            api.create(key)
        api.analyse(after=60)
        api.deliver("", "web")
        assert [api.events(key)[-1]["detail"]["code"] for key in keys] == ["analyser_behind"] * 3
        return [[json.loads(body) for _, body in one.taken()] for one in (receiver, teams_receiver)]

    (main,), (own,) = fall_behind("pay-1", "web-1", "web-2")
    assert "The analyser is" in main["text"]
    assert "concerns the whole installation" in main["text"]
    assert own["data"]["experiment"].startswith("web-")
    assert fall_behind("pay-2", "web-3", "web-4") == [[], []]
    api.clock.millis += ALARM_QUIET_MILLIS
    assert list(map(len, fall_behind("pay-3", "web-5", "web-6"))) == [1, 1]


@pytest.mark.drill
def test_a_real_server_with_no_main_webhook_notifies_a_team(start_server, receiver):
    server = start_server(workers=1, public_url=PUBLIC)
    secret = team(server.api, "web", webhook_url=receiver.url)["webhook_secret"]
    conclude(server.api, "web-1")
    headers, body = receiver.received.get(timeout=60)
    assert Webhook(secret).verify(body, headers)["url"] == f"{PUBLIC}/experiments/web-1"
    assert "private-path" not in server.log.read_text()
