import gevent
import httpx

from fanmill.web import overload
from fanmill.web.cors import Cors

SHOP = "https://shop.test"
CORS = Cors(frozenset([SHOP]))


def served(environ, start_response):
    start_response("200 OK", [])
    return [b""]


def test_a_full_writer_turns_away_only_what_would_wait_for_it():
    full = []
    transport = httpx.WSGITransport(app=overload.shed(served, lambda: bool(full), CORS))
    http = httpx.Client(transport=transport, base_url="http://fanmill.test")
    assert http.post("/choose").status_code == 200
    full.append(True)
    for path in ("/choose", "/reward/batch", "/alias", "/ofrep/v1/evaluate/flags"):
        refused = http.post(path, headers={"Origin": SHOP})
        assert (refused.status_code, refused.json()["code"]) == (503, "overloaded")
        assert refused.headers["Retry-After"] == "1"
        assert refused.headers["Access-Control-Allow-Origin"] == SHOP
        assert "Retry-After" in refused.headers["Access-Control-Expose-Headers"]
    foreign = http.post("/choose", headers={"Origin": "https://other.test"})
    assert "Access-Control-Allow-Origin" not in foreign.headers
    assert http.get("/healthz").status_code == 200
    assert http.post("/admin/experiments/test/conclude").status_code == 200


def test_the_writer_gets_its_turns_while_a_crowd_is_being_refused():
    guarded = overload.shed(served, lambda: True, CORS)
    refused, seen = [], [0]
    request = {"REQUEST_METHOD": "POST", "PATH_INFO": "/choose"}
    crowd = 10 * overload.REFUSALS
    for _ in range(crowd):
        gevent.spawn(guarded, request, lambda status, headers: refused.append(status))
    while seen[-1] < crowd:
        gevent.sleep(overload.PAUSE_SECONDS / 10)
        seen.append(len(refused))
    assert len(set(seen)) >= 5
