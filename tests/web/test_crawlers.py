"""Known crawlers are not enrolled through a browser key, and people always are."""

import pytest

from fanmill.web.crawlers import is_crawler

WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
ANDROID = f"Mozilla/5.0 (Linux; Android 14; Pixel 8) {WEBKIT} Chrome/140.0.0.0 Mobile Safari/537.36"
GOOGLEBOT = f"{ANDROID} (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
CRAWLERS = [
    GOOGLEBOT,
    f"Mozilla/5.0 {WEBKIT} (compatible; bingbot/2.0) Chrome/116.0.1938.76 Safari/537.36",
    f"Mozilla/5.0 (X11; Linux x86_64) {WEBKIT} HeadlessChrome/140.0.0.0 Safari/537.36",
    f"{ANDROID} Chrome-Lighthouse",
    "Sogou web spider/4.0(+http://www.sogou.com/docs/help/webmasters.htm#07)",
    f"Mozilla/5.0 (Windows NT 6.1; WOW64) {WEBKIT} BingPreview/1.0b",
]
PEOPLE = [
    "",
    ANDROID,
    ANDROID.replace("Pixel 8", "CUBOT X30"),
    ANDROID.replace("Pixel 8", "RMX3944 Build/AP3A.240617.008; wv"),
    ANDROID.replace("Pixel 8", "ViewSonic A8+"),
    f"{ANDROID} SogouMSE,SogouMobileBrowser/5.28.12",
    f"{ANDROID} [FB_IAB/FB4A;FBAV/450.0.0.0;] MetaIAB Facebook",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "okhttp/4.12.0",
    "Shop/12 CFNetwork/1490.0.4 Darwin/23.2.0",
    "Dart/3.4 (dart:io)",
]


def test_crawlers_are_told_from_browsers_and_phone_apps():
    assert [agent for agent in CRAWLERS + PEOPLE if is_crawler(agent)] == CRAWLERS


@pytest.fixture
def crawler(quick_api):
    quick_api.create("q1", policy={"type": "fixed"})
    quick_api.create(holdout="q1", overrides={"tester": "b"})
    page = quick_api.holding("browser", experiments=["test"])
    page.http.headers["User-Agent"] = GOOGLEBOT
    return page


def test_a_crawler_gets_the_control_with_the_reason_and_nothing_is_stored(quick_api, crawler):
    tickets = [
        {"experiment": "test", "unit": one["unit"], "ticket": one["ticket"]}
        for one in quick_api.choose_many(range(20), preview=True)
    ]
    evaluate = {"context": {"targetingKey": "u"}}

    answers = crawler.choose_many(range(20)) + crawler.choose_many(range(20), defer=True)
    previews = crawler.choose_many(range(20), preview=True)
    crawler.batch("choose", tickets)
    flag = crawler.call("POST", "/ofrep/v1/evaluate/flags/test", evaluate)

    assert {one["reason"] for one in answers} == {"not_enrolled"}
    assert {(c["arm"], c["why"], c["ticket"]) for c in answers + previews} == {
        ("a", "crawler", None)
    }
    assert flag["metadata"]["why"] == "crawler"
    assert quick_api.status()["decisions"] == quick_api.status("q1")["decisions"] == 0


def test_a_crawler_gets_an_override_and_the_winner(quick_api, crawler):
    assert crawler.choose("tester")["arm"] == "b"
    quick_api.steer("conclude", winner="b")
    assert {(c["arm"], c["reason"]) for c in crawler.choose_many(range(20))} == {("b", "winner")}


def test_a_servers_own_user_agent_plays_no_part(quick_api):
    quick_api.create()
    quick_api.http.headers["User-Agent"] = GOOGLEBOT
    assert quick_api.choose("u")["reason"] == "assigned"
