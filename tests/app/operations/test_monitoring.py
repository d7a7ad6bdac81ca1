from testbed.processes import free_port
from testbed.scraping import scrape


def test_requests_decisions_and_rewards_are_counted_with_no_users_text_in_a_label(quick_api):
    api = quick_api
    api.create("private")
    before = scrape(api.http)
    api.choose_many(["private-1", "private-2", "private-1"], "private")
    for _ in range(3):
        api.reward("private-1", "private")
    api.status("private")
    api.http.request("PRIVATE", "/private")

    after = scrape(api.http)

    expected = {
        ("fanmill_decisions_total", "assigned"): 2,
        ("fanmill_decisions_total", "sticky"): 1,
        ("fanmill_rewards_total", "recorded"): 1,
        ("fanmill_rewards_total", "duplicate"): 2,
        ("fanmill_requests_total", "GET", "/admin/experiments/<key>/status", "200"): 1,
        ("fanmill_requests_total", "other", "unknown", "404"): 1,
        ("fanmill_request_seconds_count", "/reward"): 3,
    }
    assert {name: after[name] - before.get(name, 0) for name in expected} == expected
    assert "private" not in str(after).lower()
    assert after["fanmill_experiments", "running"] == 1


def test_the_lag_grows_until_an_analyser_looks(api):
    api.create()
    api.analyse()
    api.choose("u")
    api.clock.advance(42)
    assert scrape(api.http)["fanmill_analyser_lag_seconds",] == 42
    api.analyse()
    assert scrape(api.http)["fanmill_analyser_lag_seconds",] == 0


def test_during_an_outage_it_shows_the_spool_and_leaves_out_the_lag(
    sqlite_url, redis_url, open_api
):
    api = open_api(sqlite_url, redis_url=redis_url)
    api.create()
    api.service.database.available = False
    assert api.reward("u")["status"] == "queued"

    found = scrape(api.http)

    gauges = [found[f"fanmill_{name}",] for name in ("database_up", "redis_up", "spool_depth")]
    assert gauges == [0, 1, 1]
    assert ("fanmill_analyser_lag_seconds",) not in found


def test_with_redis_down_the_spools_depth_is_unknown_not_zero(sqlite_url, open_api):
    found = scrape(open_api(sqlite_url, redis_url=f"redis://127.0.0.1:{free_port()}").http)
    assert found["fanmill_redis_up",] == 0
    assert ("fanmill_spool_depth",) not in found
