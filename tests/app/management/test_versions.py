import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanmill.storage.state import evidence
from testbed.api import ANY_DAY, only

PATH = "/admin/experiments/test"
CHANGES = [
    ("PATCH", "", {"traffic": 0.5}),
    ("POST", "/pause", None),
    ("POST", "/conclude", {"winner": "b"}),
    ("POST", "/archive", None),
    ("POST", "/arms", "d"),
    ("DELETE", "/arms/c", None),
]


def etag(api):
    return api.http.get(PATH).headers["ETag"]


def send(api, method, path, body, tag):
    return api.http.request(method, PATH + path, json=body, headers={"If-Match": tag})


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_with_the_present_etag_is_made_and_gives_the_next(quick_api, change):
    body = {"key": "test", "arms": ["a", "b", "c"]}
    first = quick_api.http.post("/admin/experiments", json=body).headers["ETag"]

    answer = send(quick_api, *change, first)

    assert answer.is_success
    assert first != answer.headers["ETag"] == etag(quick_api)


@pytest.mark.parametrize("change", [*CHANGES, ("POST", "/resume", None), ("DELETE", "", None)])
def test_a_change_with_a_stale_etag_is_refused_and_changes_nothing(quick_api, change):
    quick_api.create(arms=["a", "b", "c"])
    stale = etag(quick_api)
    quick_api.patch(description="Theirs")

    answer = send(quick_api, *change, stale)

    assert (answer.status_code, answer.json()["code"]) == (412, "stale")
    assert [event["type"] for event in quick_api.events()] == ["created", "changed"]


def test_a_put_with_an_etag_overwrites_no_other_version_and_creates_nothing(quick_api):
    spec = {"key": "test", "arms": ["a", "b"], "description": "Mine"}
    assert send(quick_api, "PUT", "", spec, '"deleted"').status_code == 404
    quick_api.call("PUT", PATH, spec)
    stale = etag(quick_api)
    quick_api.patch(description="Theirs")

    assert send(quick_api, "PUT", "", spec, stale).status_code == 412
    assert quick_api.call("GET", PATH)["description"] == "Theirs"
    assert send(quick_api, "PUT", "", spec, etag(quick_api)).status_code == 200
    assert quick_api.call("GET", PATH)["description"] == "Mine"


@pytest.mark.parametrize(
    ("form", "status"), [("*", 200), ('"other", {}', 200), ("W/{}", 200), ("", 412), ('"', 412)]
)
def test_if_match_takes_any_version_a_list_or_a_tag_that_a_proxy_weakened(quick_api, form, status):
    quick_api.create()
    tag = form.format(etag(quick_api))
    assert send(quick_api, "POST", "/pause", None, tag).status_code == status


@pytest.mark.drill
def test_the_etag_holds_while_a_policy_moves_traffic_but_not_once_it_drops_an_arm(quick_api):
    tags = {}
    for policy in ("thompson", "successive_elimination"):
        quick_api.create(arms=["a", "b", "c"], policy={"type": policy})
        before = etag(quick_api)
        quick_api.visit(range(300), only("a", "b"))
        quick_api.analyse(after=61)
        assert quick_api.status()["arms"][2]["probability"] < 0.1
        assert quick_api.status()["state"] == "running"
        tags[policy] = etag(quick_api) == before
        quick_api.steer("archive")
        quick_api.call("DELETE", PATH)
    assert tags == {"thompson": True, "successive_elimination": False}


def test_the_etag_changes_when_a_winner_is_proposed(quick_api):
    quick_api.create(stop=ANY_DAY | {"sign_off": True})
    before = etag(quick_api)
    quick_api.visit(range(200), only("b"))
    quick_api.analyse(after=61)
    assert send(quick_api, "POST", "/conclude", {"winner": "a"}, before).status_code == 412


def test_of_two_changes_that_both_found_their_etag_current_one_is_made(
    postgres_url, open_api, monkeypatch
):
    nodes = [open_api(postgres_url) for _ in range(2)]
    nodes[0].create()
    tag, claim, both_have_read = etag(nodes[0]), evidence.claim, threading.Barrier(2)

    def held_up(*arguments):
        both_have_read.wait(30)
        claim(*arguments)

    def conclude(node, winner):
        return send(node, "POST", "/conclude", {"winner": winner}, tag).status_code

    monkeypatch.setattr(evidence, "claim", held_up)
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(conclude, nodes, "ab")) == [200, 412]
