"""The page, the list, the terminal and the webhook all give the report's one verdict."""

import csv
import html
import json
import re
from itertools import count
from typing import get_args

import msgspec
import pytest

from fanmill.app.operations.webhooks import notification
from fanmill.app.reports.endings import CAUSES
from fanmill.domain.allocation import Basis
from fanmill.domain.verdict import Result
from fanmill.storage.sql import tables
from fanmill.storage.state.audit import Event
from fanmill.web.dashboard.display.words import RESULTS
from testbed.api import ANY_DAY
from tests.support.command import fanmill
from tests.web.dashboard.conftest import signed_in

# A full stop in a key must not end a sentence.
OLD, NEW = "Mr. Old", "Dr. No"
FIXED = {"type": "fixed"}
COMMIT = {"type": "explore_then_commit", "pulls_per_arm": 30}
GUARDRAIL = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.005}}
SIGN_OFF = ANY_DAY | {"sign_off": True}
TOLERANCE = ANY_DAY | {"tolerance": 0.4}
ON_THE_LEADER = {"default_arm": None}
# In tenths: how often each arm converts.
CLEAR, CLOSE, LEVEL = {OLD: 1, NEW: 9}, {OLD: 4, NEW: 5}, {OLD: 0, NEW: 0}
AHEAD, WORSE = {OLD: 4, NEW: 6}, {OLD: 9, NEW: 1}


@pytest.fixture
def api(commanded):
    return commanded


def run(api, rates=CLEAR, **spec):
    """Up to 200 visitors. Stops at the first verdict, so that the page knows nothing newer."""
    api.create(arms=[OLD, NEW], steer_early=False, **spec)
    seen = {OLD: count(), NEW: count()}
    for first in range(0, 200 if rates else 0, 10):
        units = range(first, first + 10)
        api.visit(units, lambda one: int(next(seen[one["arm"]]) * 3 % 10 < rates[one["arm"]]))
        api.analyse(after=3700)
        if api.events()[-1]["type"] in ("ready", "concluded"):
            return


def sent(event):
    return html.unescape(notification(msgspec.convert(event, Event)).text).removeprefix("test: ")


def agreed_verdict(api):
    """The report's verdict, once every surface is seen to give it."""
    report, visitor = api.status(), signed_in(api)
    verdict, summary = report["verdict"], report["summary"]
    assert summary == " ".join([verdict["headline"], *verdict["sentences"]])
    terminal = fanmill("status", "test").stdout
    assert summary in terminal
    assert verdict["result"] == (report["proposal"] or report)["result"]
    assert verdict["result"] == "won" or not verdict["proven"]
    if verdict["result"] != "won":
        assert not re.search(r"\bwon\b|the winner|so quote", summary) or verdict["kind"] == "best"

    page = html.unescape(visitor.http.get("/experiments/test").text)
    assert f">{verdict['headline']}</h2>" in page
    assert summary in visitor.open("/experiments/test").text
    has_won = (verdict["kind"], verdict["result"]) == ("concluded", "won")
    assert ("emblem won" in page) == ("badge won" in page) == has_won

    if verdict["kind"] in ("best", "proposed", "concluded"):
        event = [one for one in api.events() if one["type"] in ("ready", "concluded")][-1]
        assert event["detail"]["verdict"] == verdict
        assert sent(event).startswith(summary)
        assert notification(msgspec.convert(event, Event)).result == verdict["result"]
        assert sent(event) in visitor.open("/experiments/test/events").text
    if verdict["kind"] == "concluded":
        assert verdict["headline"] in visitor.open("/").text
        assert f"Result: {verdict['result']}\n" in terminal
        (row,) = csv.DictReader(api.http.get("/admin/experiments?format=csv").text.splitlines())
        best = report["best_case"] or {}
        assert (row["summary"], row["result"]) == (summary, verdict["result"])
        assert row["best_case"].lstrip("'") == str(best.get("difference", ""))
        assert ("dot won" in page) == has_won
        assert ("badge won" in visitor.http.get("/").text) == verdict["proven"]
    return verdict


@pytest.mark.parametrize(
    ("rates", "spec", "expected", "headline"),
    [
        (None, {"draft": True}, ("not_started", None, None, False), "This is a draft"),
        (None, {}, ("no_leader", None, None, False), "There are no decisions yet."),
        (LEVEL, {}, ("no_leader", None, None, False), "No arm leads"),
        (CLOSE, {}, ("no_leader", None, None, False), "No arm leads: any gap between Mr. Old and"),
        (AHEAD, {"stop": ANY_DAY}, ("leading", NEW, None, False), "Dr. No leads."),
        (CLEAR, {}, ("leading", NEW, "whole_weeks", False), "Dr. No leads."),
        (CLEAR, {"stop": {"min_seconds": 99999}}, ("leading", NEW, "min_seconds", False), "Dr. No"),
        (CLEAR, {"policy": FIXED}, ("best", NEW, None, False), "Dr. No is the best arm."),
        (
            CLEAR,
            {"policy": FIXED, "metrics": [GUARDRAIL]},
            ("best", NEW, "uncleared", False),
            "Dr. No is best on the reward, but",
        ),
        (CLEAR, {"stop": SIGN_OFF}, ("proposed", NEW, None, True), "Dr. No is proposed as the"),
        (CLEAR, {"stop": ANY_DAY}, ("concluded", NEW, None, True), "Dr. No won after"),
        (WORSE, {}, ("concluded", OLD, None, False), "No winner. Keep Mr. Old: Dr. No is worse."),
        (
            WORSE,
            {"stop": SIGN_OFF},
            ("proposed", OLD, None, False),
            "No winner. Keeping Mr. Old awaits sign-off: Dr. No is worse.",
        ),
        (
            CLOSE,
            {"stop": TOLERANCE},
            ("concluded", OLD, None, False),
            "No winner. Keep Mr. Old: Dr. No is at most ",
        ),
        (
            CLOSE,
            {"stop": TOLERANCE | SIGN_OFF},
            ("proposed", OLD, None, False),
            "No winner. Keeping Mr. Old awaits sign-off: Dr. No is at most ",
        ),
        (
            CLOSE,
            {"stop": TOLERANCE | ON_THE_LEADER},
            ("concluded", NEW, "tie", False),
            "Dr. No was chosen after",
        ),
        (
            CLOSE,
            {"stop": TOLERANCE | ON_THE_LEADER | SIGN_OFF},
            ("proposed", NEW, "tie", False),
            "Dr. No is proposed with no proof",
        ),
        (CLOSE, {"policy": COMMIT}, ("concluded", NEW, None, False), "Dr. No was chosen after"),
        (CLOSE, {"stop": {"max_decisions": 150}}, ("concluded", OLD, None, False), "No winner."),
        (LEVEL, {"stop": {"max_decisions": 150}}, ("concluded", OLD, None, False), "Too little"),
    ],
)
@pytest.mark.drill
def test_every_surface_gives_the_same_verdict(api, rates, spec, expected, headline):
    run(api, rates, **spec)
    verdict = agreed_verdict(api)
    assert (verdict["kind"], verdict["arm"], verdict["caveat"], verdict["proven"]) == expected
    assert verdict["headline"].startswith(headline)


@pytest.mark.drill
def test_a_person_who_overrules_the_leader_is_named_after_the_verdict(api):
    run(api, policy=FIXED)
    api.steer("conclude", winner=OLD, note="Cheaper.")
    verdict, made = agreed_verdict(api), api.status()["decisions"]
    assert (verdict["arm"], verdict["caveat"], verdict["proven"]) == (OLD, "overruled", False)
    assert verdict["headline"] == (
        f"The experiment was stopped by hand after {made} decisions, on Mr. Old."
    )
    assert verdict["sentences"][0] == "Dr. No was shown to be the best."
    assert sent(api.events()[-1]).endswith("admin decided so. Note: Cheaper.")


def test_an_arm_whose_rival_harmed_a_guardrail_is_not_said_to_have_won(api):
    run(api, None, metrics=[GUARDRAIL])
    harmed = [one["unit"] for one in api.choose_many(range(200)) if one["arm"] == NEW]
    api.batch("reward", [{"event": "error", "unit": unit} for unit in harmed])
    api.analyse(after=3700)
    verdict = agreed_verdict(api)
    assert verdict["headline"] == "No winner. Keep Mr. Old: Dr. No harmed the guardrail error."
    assert (verdict["caveat"], verdict["proven"]) == ("unopposed", False)


def test_an_event_keeps_the_verdict_of_its_own_time(api):
    run(api, stop=SIGN_OFF)
    then = api.status()["summary"]
    api.steer("conclude", winner=NEW)
    ready, concluded = (one for one in api.events() if one["type"] in ("ready", "concluded"))
    assert sent(ready) == then
    assert sent(concluded) == f"{api.status()['summary']} admin signed it off."


@pytest.mark.parametrize(
    ("rates", "spec", "words"),
    [
        (WORSE, {}, r"The experiment ended on Mr. Old after \d+ decisions. Every other .* out."),
        (
            WORSE,
            {"stop": SIGN_OFF},
            "Mr. Old is proposed, and awaits sign-off. Every other .* out.",
        ),
        (CLOSE, {"stop": TOLERANCE | ON_THE_LEADER}, "The experiment ended on Dr. No .* the best."),
    ],
)
def test_an_event_stored_without_a_verdict_claims_no_win(api, rates, spec, words):
    run(api, rates, **spec)
    event = api.events()[-1]
    del event["detail"]["verdict"]
    storing = tables.events.update().where(tables.events.c.id == event["id"])
    storing = storing.values(detail=json.dumps(event["detail"]))
    api.service.database.write(lambda connection: connection.execute(storing))

    assert re.fullmatch(words, sent(event))
    assert sent(event) in signed_in(api).open("/experiments/test/events").text


def test_a_reached_target_stored_without_a_verdict_names_the_guardrail(api):
    run(api, policy=FIXED, metrics=[GUARDRAIL])
    (event,) = (one for one in api.events() if one["type"] == "ready")
    del event["detail"]["verdict"]
    assert sent(event).startswith("Dr. No has reached the confidence target after ")
    assert sent(event).endswith(", but has not cleared the guardrail error.")


def test_an_ending_from_a_newer_release_is_told_in_its_own_words(api):
    run(api, stop=ANY_DAY)
    event = api.events()[-1]
    event["detail"]["basis"] = "coin"
    event["detail"]["verdict"] |= {"kind": "tossed", "headline": "Heads.", "sentences": []}
    assert sent(event) == "Heads."


def test_a_reanalysis_concludes_nothing(api):
    run(api, stop=ANY_DAY)
    report = api.reanalyse(metrics=[{"event": "signup"}])["report"]
    verdict = report["verdict"]
    assert (verdict["kind"], verdict["arm"], verdict["proven"]) == ("exploratory", NEW, False)
    assert verdict["sentences"][0] == "On it, Dr. No is the best arm."
    assert report["summary"] in fanmill("reanalyse", "test", "--id", "1").stdout
    page = signed_in(api).open("/experiments/test/reanalyses/1").text
    assert report["summary"] in page
    assert "Winner" not in page


def test_a_reanalysis_stored_without_a_verdict_gains_one(api):
    run(api, stop=ANY_DAY)
    report = api.reanalyse()["report"]
    old = {name: value for name, value in report.items() if name != "verdict"}
    storing = tables.reanalyses.update().values(result=json.dumps({"version": 1, "report": old}))
    api.service.database.write(lambda connection: connection.execute(storing))

    read = api.call("GET", "/admin/experiments/test/analyses/1")["report"]

    whole = [" ".join(report["verdict"]["sentences"])]
    assert read == report | {"verdict": report["verdict"] | {"sentences": whole}}


def test_every_basis_and_every_result_has_its_words():
    assert set(CAUSES) == set(get_args(Basis))
    assert set(RESULTS) == set(get_args(Result))
