"""Over random histories, a re-analysis agrees with what the live service worked out."""

import random

import pytest

from fanmill.app.reanalysis import computation
from fanmill.app.reanalysis.batches import exits
from fanmill.app.reanalysis.from_log import LoggedRewards
from fanmill.domain.currencies import Exchange
from fanmill.storage.sql import tables
from fanmill.storage.state import experiments
from fanmill.storage.traffic import records

AMOUNT = {"type": "bounded", "min": 0, "max": 10, "event": "order"}
FIGURES = ("decisions", "rewards", "settled", "total", "mean", "observed_mean", "interval")
FIGURES += ("versus_control", "early")
RATES = {"a": 0.55, "b": 0.0, "c": 0.6, "d": 0.6}


def play(api, seed):
    """Arm b never converts, so it is eliminated. Each call comes a moment after the last."""
    chance = random.Random(seed)
    api.create(
        arms=["a", "b", "c"],
        delta=0.3,
        steer_early=chance.random() < 0.5,
        reward={"window_seconds": 20, "grace_seconds": chance.choice([0, 15]), "event": "buy"},
        metrics=[
            AMOUNT | {"key": "sum", "aggregation": "sum", "window_seconds": 30},
            AMOUNT | {"key": "last", "aggregation": "last", "default": None},
            AMOUNT | {"key": "first", "aggregation": "first", "default": 0, "grace_seconds": 5},
        ],
        segments=["plan"],
    )
    arms, keys = {}, ["k1", "k2", "k3", None, None]

    def anyone():
        return f"u{chance.randrange(max(0, len(arms) - 40), len(arms) + 5)}"

    def reward(unit):
        by = chance.choice([{"event": "order"}, {"event": "buy"}, {"experiment": "test"}])
        value = chance.choice([-4, 3, 6, 9, True, None] if "order" in by.values() else [1, 1, 0])
        if "order" not in by.values() and chance.random() > RATES[arms.get(unit, "a")]:
            value = 0
        at = {"at": api.seconds - chance.uniform(0, 40)} if chance.random() < 0.3 else {}
        key = chance.choice(keys)
        # A reward that is sent again says what it said before.
        key = key and f"{key}-{value}-{at}"
        return {"unit": unit, "value": value, "idempotency_key": key, **by, **at}

    for step in range(22):
        new = [f"u{n}" for n in range(len(arms), len(arms) + 14)]
        sent = [
            {"experiment": "test", "unit": u, "attributes": {"plan": len(u) + step % 2}}
            for u in new
        ]
        arms |= {choice["unit"]: choice["arm"] for choice in api.batch("choose", sent)}
        api.clock.advance(0.001)
        api.batch(
            "reward", [{"event": "buy", "unit": u} for u in new if chance.random() < RATES[arms[u]]]
        )
        api.clock.advance(chance.uniform(0.001, 4))
        api.batch("reward", [reward(anyone()) for _ in range(25)])
        api.clock.advance(0.001)
        api.alias(anyone(), anyone())
        api.analyse(after=chance.uniform(0.001, 6))
        if api.status()["state"] != "running":
            break
        if step == 6:
            api.call("POST", "/admin/experiments/test/arms", {"key": "d"})
        if step == 17 and seed % 2:
            api.remove_arm("c")
    if seed % 3 == 0:
        api.steer("conclude", winner="a")


def figures(report):
    tables = [report["arms"], *(metric["arms"] for metric in report["metrics"])]
    return leaves([[{name: arm[name] for name in FIGURES} for arm in arms] for arms in tables])


def leaves(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for name, one in items for k, v in leaves(one, f"{path}/{name}").items()}
    return {path: value}


def compare_outcomes(api, connection):
    """How many outcomes with rewards were compared."""
    experiment = api.as_admin.stored(connection, "test")
    epochs = experiments.all_epochs(connection, experiment.id)
    left = exits(experiment.allocation, epochs, ended_at=experiment.ended_at)
    made = records.decisions_page(connection, experiment.id, after=0, limit=10_000)
    stored = {(0, one.id): one for one in made}
    stored |= {(o.metric, o.id): o for o in records.outcomes_of(connection, [d.id for d in made])}
    compared = 0
    # In small pages, so that a unit's decisions fall on different ones.
    for page in (made[start : start + 50] for start in range(0, len(made), 50)):
        logged = LoggedRewards(
            connection, experiment, page, heard_since={0: 0}, exchange=Exchange()
        )
        for number in range(4):
            metric = experiment.definition.metric(number)
            outcomes, _ = logged.outcomes(metric)
            for one in (d for d in page if d.at + metric.wait_millis <= left[d.arm]):
                found, own = outcomes.get(one.id), stored[number, one.id]
                recomputed = (found.value, found.rewards) if found else (None, 0)
                assert recomputed == (own.value, own.rewards), (number, one)
                compared += own.rewards > 0
    return compared


@pytest.mark.parametrize(("seed", "kind"), [(0, "postgres"), *((n, "sqlite") for n in range(1, 4))])
@pytest.mark.drill
def test_an_empty_body_gives_the_live_report_and_the_log_gives_the_stored_outcomes(
    request, open_api, monkeypatch, seed, kind
):
    monkeypatch.setattr(computation, "FIRST_PAGE", 7)
    api = open_api(request.getfixturevalue(f"{kind}_url"))
    play(api, seed)
    live, again = api.status(segment="plan"), api.reanalyse()

    assert "b" in live["eliminated"]
    assert figures(again["report"]) == pytest.approx(figures(live), abs=1e-9)
    assert leaves(again["breakdowns"][0]) == pytest.approx(leaves(live["segment"]), abs=1e-9)
    p_values = ([arm["p_value_best"] for arm in one["arms"]] for one in (again["report"], live))
    assert next(p_values) == pytest.approx(next(p_values))
    assert api.service.database.read(lambda db: compare_outcomes(api, db)) > 100


@pytest.mark.parametrize(("seed", "looks"), [(0, 0.01), (1, 0.15)])
@pytest.mark.drill
def test_the_log_gives_the_stored_outcomes_of_calls_in_any_order(quick_api, seed, looks):
    """`looks` is the analyser's chance to look after each call."""
    api, chance = quick_api, random.Random(seed)
    api.create(
        policy={"type": "fixed"},
        reward={"window_seconds": 8, "grace_seconds": 15 * seed, "event": "buy"},
        metrics=[
            AMOUNT | {"key": "sum", "aggregation": "sum", "window_seconds": 30},
            AMOUNT | {"key": "last", "aggregation": "last", "default": None},
            AMOUNT | {"key": "first", "aggregation": "first", "default": 0, "grace_seconds": 5},
        ],
    )
    for step in range(400):
        unit, other = (f"u{step // 8 + chance.randrange(10)}" for _ in range(2))
        order = {"event": "order", "value": chance.randrange(1, 9)}
        by = chance.choice([order, order, {"event": "buy"}, {"experiment": "test"}])
        at = {"at": api.seconds - chance.uniform(0, 25)} if chance.random() < 0.3 else {}
        calls = [
            ("/choose", {"experiment": "test", "unit": unit}),
            ("/alias", {"unit": unit, "alias": other}),
            ("/reward", {"unit": unit, **by, **at}),
        ]
        api.call("POST", *chance.choices(calls, weights=[2, 1, 7])[0])
        api.clock.advance(chance.choice([0.001, 0.001, 0.3, 2]))
        if chance.random() < looks:
            api.analyse()
    api.analyse(after=200)

    assert api.service.database.read(lambda db: compare_outcomes(api, db)) > 20


@pytest.mark.drill
def test_batches_of_the_first_release_give_the_live_report_too(quick_api):
    play(quick_api, 2)
    forgetting = tables.batches.update().values(active=None)
    quick_api.service.database.write(lambda connection: connection.execute(forgetting))

    again, live = (
        one | {"metrics": []} for one in (quick_api.reanalyse()["report"], quick_api.status())
    )
    assert figures(again) == pytest.approx(figures(live), abs=1e-9)
