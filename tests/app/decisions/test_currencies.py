import csv

import pytest
from sqlalchemy import event

from fanmill.app.analysis import backlog
from fanmill.storage.traffic import covariate_values
from tests.storage.spooling import queue

REVENUE = {"type": "numeric", "event": "buy", "window_seconds": 60}
RATES = {"EUR": 1, "USD": 0.5, "JPY": 0.01}


def shop(api, key="test", **reward):
    api.create(key, policy={"type": "fixed"}, reward=REVENUE | reward, metrics=[{"event": "buy"}])
    api.choose("u", key)


def give_rates(api, rates):
    return api.call("PUT", "/admin/defaults", {"currencies": rates})


def buy(api, value, currency=None, **fields):
    return api.track("buy", "u", value=value, currency=currency, **fields)


def spent(api):
    return {one["experiment"]: one["decision"]["reward"] for one in api.unit("u")["enrolments"]}


def warnings(report):
    return {one["code"]: one["message"] for one in report["warnings"]}


def total(report):
    return sum(arm["mean"] or 0 for arm in report["arms"])


def test_amounts_are_converted_at_the_rates_and_kept_as_they_were_sent(api):
    shop(api)
    assert give_rates(api, {"usd": 0.5, "EUR": 1}) == {"currencies": {"USD": 0.5, "EUR": 1}}
    buy(api, 10, "usd")
    api.reward("u", value=3, currency="EUR")
    buy(api, 1)

    assert spent(api) == {"test": 9}
    sent = {(10, "USD"), (3, "EUR"), (1, None)}
    found = api.unit("u")
    for rows in (found["events"], found["enrolments"][0]["rewards"]):
        assert {(one["value"], one["currency"]) for one in rows} == sent
    for rows in ("events", "rewards"):
        text = api.http.get("/admin/experiments/test/export", params={"rows": rows}).text
        assert {row["currency"] for row in csv.DictReader(text.splitlines())} == {"USD", "EUR", ""}
    api.analyse(after=70)
    assert total(api.reanalyse(reward={"window_seconds": 61})["report"]) == total(api.status()) == 9


def test_with_no_rates_another_currency_is_a_conversion_that_adds_no_amount(api):
    api.track("buy", "somebody else", value=1, currency="USD")
    shop(api, aggregation="mean", default=0)
    amount, conversion = buy(api, 1500, "JPY")
    buy(api, 10, "USD")

    assert (amount["status"], amount["warning"]) == ("ignored", "unknown_currency")
    assert (conversion["status"], "warning" in conversion) == ("recorded", False)
    assert spent(api) == {"test": 10}
    api.analyse()
    assert "Amounts in JPY are left out" in warnings(api.status())["unknown_currency"]
    assert api.events()[-1]["detail"]["code"] == "unknown_currency"


def test_amounts_that_had_no_rate_count_in_a_reanalysis_or_when_sent_again(api):
    shop(api)
    for key, value, currency in ((1, 10, "EUR"), (2, 10, "USD"), (3, 100, "JPY")):
        buy(api, value, currency, idempotency_key=key)
    give_rates(api, {"EUR": 1, "USD": 0.5})
    assert buy(api, 10, "USD", idempotency_key=2)[0]["status"] == "recorded"
    api.analyse(after=70)
    assert "Amounts in JPY are" in warnings(api.reanalyse()["report"])["unknown_currency"]

    give_rates(api, RATES)
    assert (total(api.status()), total(api.reanalyse()["report"])) == (15, 16)
    assert "unknown_currency" not in warnings(api.status())


@pytest.mark.parametrize(
    ("rates", "first"), [({}, "USD"), ({"USD": 1}, "USD"), ({"USD": 1}, None)], ids=str
)
def test_a_test_keeps_its_currency_when_another_gets_the_rate_1(api, rates, first):
    give_rates(api, rates)
    shop(api)
    buy(api, 10, first)
    shop(api, "idle")
    give_rates(api, RATES)
    buy(api, 10, "USD")
    buy(api, 10, "EUR")

    assert spent(api) == {"test": 10 + 10 + 20, "idle": 5 + 10}


def test_a_test_whose_currency_loses_its_rate_takes_no_other(quick_api):
    shop(quick_api)
    buy(quick_api, 10, "GBP")
    give_rates(quick_api, RATES)
    buy(quick_api, 10, "EUR")
    buy(quick_api, 1, "GBP")

    assert spent(quick_api) == {"test": 11}
    assert "no rate from them to GBP" in warnings(quick_api.status())["unknown_currency"]


def test_amounts_with_no_rate_are_not_taken_for_silence(quick_api):
    give_rates(quick_api, RATES)
    shop(quick_api)
    quick_api.choose_many(range(100))
    buy(quick_api, 10, "GBP")
    quick_api.analyse(after=700)

    assert list(warnings(quick_api.status())) == ["unknown_currency"]


def test_amounts_that_arrive_before_their_decision_are_converted_too(api):
    give_rates(api, RATES)
    api.create(reward=REVENUE)
    buy(api, 10, "USD")
    buy(api, 10, "GBP")
    api.clock.advance(1)
    api.choose("u")
    api.analyse(after=15)

    assert (spent(api), list(warnings(api.status()))) == ({"test": 5}, ["unknown_currency"])


@pytest.mark.drill
def test_two_nodes_agree_on_the_first_currency(postgres_url, redis_url, open_api):
    one, other = (open_api(postgres_url, redis_url=redis_url) for _ in range(2))
    shop(one)
    buy(one, 10, "USD", idempotency_key="k")
    buy(other, 7, "EUR")
    for value, currency, key in ((5, "USD", "new"), (9, "EUR", "euros"), (99, "USD", "k")):
        queued = queue(other, value, "u", currency=currency, idempotency_key=key)
        assert queued.json()["results"][0]["status"] == "queued"
    one.analyse()

    assert (spent(one), one.service.spool.depth()) == ({"test": 15}, 0)


def test_a_covariate_sums_history_in_one_currency_whatever_the_base_becomes(api, monkeypatch):
    give_rates(api, RATES)
    for value, currency in ((10, "EUR"), (10, "USD"), (999, "GBP")):
        api.track("past", "u", value=value, currency=currency)
    api.clock.advance(7200)
    shop(api, covariates=[{"event": "past", "days": 7}])
    give_rates(api, {"EUR": 2, "USD": 1})
    read, attach = [], covariate_values.attach

    def watched(*arguments, **options):
        read.append(attach(*arguments, **options))
        return read[-1]

    monkeypatch.setattr(backlog.covariate_values, "attach", watched)
    api.analyse(after=70)
    assert [one.covariates.tolist() for one in read if hasattr(one, "covariates")] == [[[15]]]


def test_a_currency_costs_no_statement_after_its_first_amount(quick_api):
    shop(quick_api, aggregation="sum")
    buy(quick_api, 1, "USD")
    statements = []
    engine = quick_api.service.database.engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    buy(quick_api, 1)
    plain = len(statements)
    buy(quick_api, 1, "USD")

    assert len(statements) == 2 * plain > 0


@pytest.mark.parametrize(
    ("rates", "words"),
    [
        ({"USD": 0.9}, "give the rate 1"),
        ({"EUR": 1, "eur": 2}, "EUR is listed twice"),
        ({"EUR": 1, "USD": 0}, "currencies"),
        ({"EURO": 1}, "currencies"),
    ],
)
def test_wrong_rates_are_refused_and_change_nothing(quick_api, rates, words):
    give_rates(quick_api, RATES)
    status, _, detail = quick_api.refused("PUT", "/admin/defaults", {"currencies": rates})

    assert (status, words in detail) == (422, True), detail
    assert quick_api.call("GET", "/admin/defaults") == {"currencies": RATES}


def test_a_change_of_the_defaults_is_audited_once(quick_api):
    for _ in range(2):
        give_rates(quick_api, RATES)

    (changed,) = quick_api.call("GET", "/admin/events")["events"]
    assert (changed["type"], changed["actor"]) == ("defaults_changed", "admin")
    assert changed["detail"] == {"changes": {"currencies": {"from": {}, "to": RATES}}}
