import re

from tests.web.dashboard.visitor import Visitor, new_key


def save(admin, **rates):
    typed = {"currencies.code": list(rates), "currencies.rate": list(rates.values())}
    return admin.send("/defaults", "/defaults", typed)


def test_an_admin_gives_the_rates_and_a_viewer_reads_them(quick_api, admin):
    assert "Saved" in save(admin, eur="1", IDR="0.000058", **{"": ""}).text
    admin.send("/defaults", "/defaults")
    assert quick_api.call("GET", "/admin/defaults") == {"currencies": {"EUR": 1, "IDR": 0.000058}}
    viewer = Visitor(quick_api)
    viewer.sign_in(new_key(quick_api, "viewer"))
    assert "EUR 1, IDR" in viewer.open("/defaults").text


def test_wrong_rates_are_marked_where_they_were_typed(quick_api, admin):
    wrong = save(admin, EUR="1", eur="2", EURO="3", USD="0,92", GBP="0").response.text
    marked = re.findall(r'id="wrong-currencies%5B(\d)%5D\.(\w+)"', wrong)
    assert marked == [("1", "code"), ("2", "code"), ("3", "rate"), ("4", "rate")]
    assert "the rate 1" in save(admin, USD="0.92").text
    assert quick_api.call("GET", "/admin/defaults") == {"currencies": {}}


def test_the_pages_name_the_currencies_of_amounts(quick_api, admin):
    save(admin, EUR="1", USD="0.5")
    metrics = [{"event": "latency", "type": "numeric"}]
    quick_api.create(reward={"type": "numeric"}, metrics=metrics)
    quick_api.choose("u")
    for currency in ("USD", "JPY"):
        quick_api.reward("u", value=10, currency=currency)

    status, results = quick_api.status(), admin.open("/experiments/test").text
    assert (status["currency"], status["metrics"][0]["currency"]) == ("EUR", None)
    assert results.count(", in EUR") == 1
    assert "Amounts in JPY are left out" in results
    assert admin.open("/units", unit="u").text.count("10 USD") == 2
