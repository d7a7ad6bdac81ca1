import pytest

REVENUE = {"type": "numeric", "event": "buy"}


def test_a_key_that_comes_again_with_another_amount_is_a_conflict(api):
    api.call("PUT", "/admin/defaults", {"currencies": {"EUR": 1, "USD": 0.5}})
    api.create(reward=REVENUE)
    api.choose("u")
    tries = [(80, "EUR"), (-80, "EUR"), (80, "USD"), (80.0, "eur"), (80, None)]
    sent = [
        {"event": "buy", "unit": "u", "idempotency_key": 1, "value": value, "currency": currency}
        for value, currency in tries
    ]

    for first in ("recorded", "duplicate"):
        statuses = [answer["results"][0]["status"] for answer in api.batch("reward", sent)]
        assert statuses == [first, "conflict", "conflict", "duplicate", "duplicate"]
    assert api.reward("u", idempotency_key=1, value=5)["status"] == "conflict"
    assert api.unit("u")["enrolments"][0]["decision"]["reward"] == 80


def test_a_conversion_may_be_repeated_in_any_spelling_of_yes(quick_api):
    quick_api.create()
    quick_api.choose("u")
    answers = [quick_api.reward("u", idempotency_key=1, value=v) for v in (None, True, 1, 0)]

    assert [one["status"] for one in answers] == ["recorded", "duplicate", "duplicate", "conflict"]


@pytest.mark.parametrize("target", [{"event": "buy"}, {"experiment": "test"}], ids=str)
def test_an_undated_repeat_counts_for_no_decision_after_its_first_arrival(api, target):
    def send(key):
        body = {**target, "unit": "u", "value": 5, "idempotency_key": key, "undated": True}
        api.clock.advance(60)
        results = api.call("POST", "/reward", body)["results"]
        api.clock.advance(60)
        return [one["status"] for one in results]

    api.create(reward=REVENUE)
    send("before")
    api.choose("u")
    assert [send(key) for key in ("before", "during", "during")] == [
        ["ignored"],
        ["recorded"],
        ["duplicate"],
    ]
    api.restart()
    api.choose("u")
    assert [send(key) for key in ("during", "after")] == [["ignored"], ["recorded"]]


@pytest.mark.parametrize("fields", [{}, {"idempotency_key": 1, "at": 1_800_000_000}], ids=str)
def test_undated_needs_a_key_and_no_time(quick_api, fields):
    body = {"event": "buy", "unit": "u", "undated": True, **fields}
    status, _, detail = quick_api.refused("POST", "/reward", body)

    assert (status, "undated" in detail) == (422, True)
