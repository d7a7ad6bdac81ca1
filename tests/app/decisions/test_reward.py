import pytest
from sqlalchemy import select

from fanmill.storage.sql import tables

REVENUE = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum"}


def figure(api, field, key="test"):
    """The figure of the one arm that has a decision."""
    (arm,) = (arm for arm in api.status(key)["arms"] if arm["decisions"])
    return arm[field]


def stored(api):
    columns = tables.rewards.c["event", "value", "status"]
    found = select(*columns).order_by(tables.rewards.c.at)
    return api.service.database.run(lambda db: [tuple(row) for row in db.execute(found)])


@pytest.mark.parametrize(("sent", "mean"), [(None, 1), (1, 1), (True, 1), (0, 0), (False, 0)])
def test_a_binary_reward_shows_at_once(quick_api, sent, mean):
    quick_api.create()
    arm = quick_api.choose("u")["arm"]
    result = quick_api.reward("u", value=sent)
    assert result == {"experiment": "test", "arm": arm, "status": "recorded"}
    assert (figure(quick_api, "rewards"), figure(quick_api, "observed_mean")) == (1, mean)


def test_under_first_a_second_reward_is_a_duplicate(api):
    api.create()
    api.choose("u")
    assert [api.reward("u", value=v)["status"] for v in (0, 1)] == ["recorded", "duplicate"]
    api.analyse(after=4000)
    assert api.reward("u")["status"] == "duplicate"
    assert (figure(api, "rewards"), figure(api, "mean")) == (1, 0)


def test_a_reward_sent_twice_with_its_key_counts_once(api):
    api.create(reward=REVENUE)
    api.choose_many(["u", "v"])
    order = {"experiment": "test", "unit": "u", "value": 10, "idempotency_key": "order-1"}
    receipts = api.batch("reward", [order, order, order | {"unit": "v"}]) + api.batch(
        "reward", [order]
    )
    statuses = [receipt["results"][0]["status"] for receipt in receipts]
    assert statuses == ["recorded", "duplicate", "recorded", "duplicate"]


@pytest.mark.parametrize(
    ("aggregation", "values", "outcome"),
    [
        ("first", [30, 50], 30),
        ("last", [30, 50, 20], 20),
        ("sum", [30, 50, -20], 60),
        ("sum", [150, -80], 70),
        ("sum", [90, 90], 100),
        ("sum", [10, -30], 0),
        ("last", [], 0),
    ],
)
def test_rewards_are_aggregated_and_only_the_total_is_clipped(api, aggregation, values, outcome):
    api.create(reward=REVENUE | {"aggregation": aggregation, "default": 0})
    api.choose("u")
    for value in values:
        api.reward("u", value=value)
    assert figure(api, "observed_mean") == outcome
    api.analyse(after=3000)
    assert figure(api, "settled") == (aggregation == "first")
    api.analyse(after=601)
    assert figure(api, "mean") == pytest.approx(outcome)


def test_values_are_stored_exactly_as_sent(api):
    api.create(reward=REVENUE | {"event": "purchase"})
    api.choose("u")
    values = [59.9, 0.1 + 0.2, 1e15, -1e-300, 123456.78901234567]
    for value in values:
        api.reward("u", value=value)
        api.clock.advance(1)
    assert stored(api) == [("purchase", value, "recorded") for value in values]


def test_a_reward_after_the_window_is_kept_and_not_counted(api):
    api.create(reward=REVENUE | {"window_seconds": 10})
    api.choose("u")
    api.clock.advance(9.999)
    assert api.reward("u", value=5)["status"] == "recorded"
    api.clock.advance(0.001)
    assert api.reward("u", value=7)["status"] == "late"
    api.analyse(after=2)
    assert figure(api, "mean") == pytest.approx(5)
    assert stored(api) == [("test", 5, "recorded"), ("test", 7, "late")]


def test_a_reward_after_the_conclusion_is_kept_and_not_counted(api):
    api.create()
    winner = api.choose("u")["arm"]
    api.steer("conclude", winner=winner)
    assert api.reward("u")["status"] == "closed"
    assert api.track("test", "u") == []
    assert (figure(api, "rewards"), stored(api)) == (0, [("test", None, "closed")])


@pytest.mark.parametrize(("default", "settled", "mean"), [(3, 1, 3), (None, 0, None)])
def test_a_decision_with_no_reward_gets_the_default_or_is_left_out(api, default, settled, mean):
    api.create(reward=REVENUE | {"min": 1, "max": 5, "default": default})
    api.choose("u")
    assert figure(api, "observed_mean") == mean
    api.analyse(after=3601)
    assert (figure(api, "settled"), figure(api, "mean")) == (settled, mean)
    assert api.status()["pending"] == {"decisions": 0, "next_settles_at": None}


def test_one_purchase_reaches_a_binary_and_a_revenue_experiment_at_once(api):
    api.create("converts", reward={"event": "purchase"})
    api.create("earns", reward=REVENUE | {"event": "purchase"})
    api.create("unseen", reward={"event": "purchase"})
    api.create("clicks")
    arms = {key: api.choose("u", key)["arm"] for key in ("converts", "earns", "clicks")}
    assert api.track("purchase", "u", value=59.9, idempotency_key="order-1017") == [
        {"experiment": key, "arm": arms[key], "status": "recorded"} for key in ("converts", "earns")
    ]
    assert [figure(api, "observed_mean", key) for key in arms] == [1, 59.9, 0]


@pytest.mark.parametrize(
    ("value", "statuses"),
    [
        (None, ["recorded", "ignored"]),
        (True, ["recorded", "ignored"]),
        (0, ["ignored", "recorded"]),
        (-20, ["ignored", "recorded"]),
    ],
)
def test_an_event_that_says_nothing_to_a_reward_is_ignored(quick_api, value, statuses):
    for key, reward in (("converts", {}), ("earns", REVENUE)):
        quick_api.create(key, reward=reward | {"event": "purchase"})
        quick_api.choose("u", key)
    assert [r["status"] for r in quick_api.track("purchase", "u", value=value)] == statuses


def test_an_event_that_nothing_listens_to_is_no_error(api):
    assert api.track("purchase", "u") == []


def test_a_wrong_item_fails_only_itself(api):
    api.create()
    api.choose_many(["u", "v"])
    good = {"experiment": "test", "unit": "u"}
    sent = [good | {"value": 2}, good, good | {"experiment": "other"}, good | {"unit": "v"}]
    results = api.batch("reward", sent)
    assert [result.get("error", {}).get("status") for result in results] == [422, None, 404, None]
    assert sum(arm["rewards"] for arm in api.status()["arms"]) == 2
