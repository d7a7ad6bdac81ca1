from fanmill.app.decisions import choose as choosing
from fanmill.storage.sql import tables
from testbed.api import units_on

REVENUE = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "window_seconds": 100}


def test_a_visitor_who_logs_in_keeps_their_arm_and_their_purchase_counts(api):
    api.create(reward={"event": "purchase"})
    anonymous, user = units_on(api, "a")[0], units_on(api, "b")[0]
    before = api.choose(anonymous)
    for _ in range(2):
        assert api.alias(anonymous, user) == {"unit": anonymous, "alias": user, "joined": True}
    assert api.choose(user) == before | {"unit": user, "reason": "sticky"}
    assert api.track("purchase", user) == [{"experiment": "test", "arm": "a", "status": "recorded"}]
    assert api.reward(anonymous)["status"] == "duplicate"


def test_ids_joined_beforehand_get_one_decision_in_a_later_experiment(api):
    api.alias("anon", "user")
    api.create()
    reasons = [choice["reason"] for choice in api.choose_many(["user", "anon", "user"])]
    assert (reasons, api.status()["decisions"]) == (["assigned", "sticky", "sticky"], 1)


def test_joined_ids_are_in_or_out_of_traffic_together(quick_api):
    quick_api.create(traffic=0.5)
    before = [choice["reason"] == "assigned" for choice in quick_api.choose_many(range(40))]
    for number in range(40):
        quick_api.alias(number, f"user-{number}")
    users = [f"user-{number}" for number in range(40)]
    assert [choice["reason"] == "sticky" for choice in quick_api.choose_many(users)] == before
    quick_api.steer("conclude", winner="b")
    assert [choice["reason"] == "winner" for choice in quick_api.choose_many(users)] == before


def test_a_second_device_a_chain_and_a_cycle_are_all_one_unit(api):
    api.create()
    arm = api.choose("c")["arm"]
    for pair in ["ab", "cd", "eb", "da", "ce", "ba", "aa", "zz"]:
        assert api.alias(*pair)["joined"]
    assert {(c["arm"], c["reason"]) for c in api.choose_many("abcde")} == {(arm, "sticky")}
    assert api.choose("z")["reason"] == "assigned"


def test_four_customers_on_one_computer_stay_four_units(api):
    api.create()
    computer, *customers = units_on(api, "a")[:3] + units_on(api, "b")[:2]
    arms = [choice["arm"] for choice in api.choose_many(customers)]

    assert [api.alias(computer, one)["joined"] for one in customers] == [True, False, False, False]
    assert api.alias(computer, customers[0])["joined"]
    assert [choice["arm"] for choice in api.choose_many(customers)] == arms
    assert [api.reward(one)["status"] for one in customers] == ["recorded"] * 4


def test_a_second_device_and_an_id_that_was_repeated_as_unit_belong_to_one_person(quick_api):
    pairs = [("laptop", "ann"), ("phone", "ann"), ("phone", "bob"), ("ann", "ann")]
    pairs += [("ann", "renewed"), ("renewed", "ann"), ("renewed", "bob")]

    refused = [pair for pair in pairs if not quick_api.alias(*pair)["joined"]]

    assert refused == [("phone", "bob"), ("renewed", "bob")]
    assert quick_api.unit("bob")["ids"] == ["bob"]


def test_an_id_that_an_earlier_release_joined_belongs_to_one_person_too(quick_api):
    quick_api.alias("computer", "ann")
    unmarking = tables.aliases.update().values(owned=None)
    quick_api.service.database.write(lambda connection: connection.execute(unmarking))

    assert not quick_api.alias("computer", "bob")["joined"]
    assert quick_api.alias("ann", "her new id")["joined"]


def test_of_two_decisions_the_earliest_that_is_open_decides_and_takes_rewards(api):
    api.create(reward=REVENUE)
    early, late = units_on(api, "b")[0], units_on(api, "a")[0]
    api.choose(early)
    api.clock.advance(50)
    api.choose(late)
    api.alias(late, early)
    seen = []
    for seconds, key in [(10, "one"), (50, "one"), (0, "two"), (50, "three")]:
        api.clock.advance(seconds)
        result = api.reward(late, value=10, idempotency_key=key)
        assert api.choose(early)["arm"] == api.choose(late)["arm"] == result["arm"]
        seen.append((result["arm"], result["status"]))
    assert seen == [("b", "recorded"), ("a", "duplicate"), ("a", "recorded"), ("b", "late")]
    assert [arm["decisions"] for arm in api.status()["arms"]] == [1, 1]


def test_under_first_a_unit_with_two_decisions_is_counted_once_for_one_reward(api):
    api.create()
    api.choose_many(["anon", "user"])
    api.alias("anon", "user")
    assert [api.reward(unit)["status"] for unit in ("user", "anon")] == ["recorded", "duplicate"]


def test_a_choose_that_an_alias_overtakes_makes_no_second_decision(
    database_url, open_api, monkeypatch
):
    slow, quick = open_api(database_url), open_api(database_url)
    slow.create()
    anonymous, user = units_on(slow, "a")[0], units_on(slow, "b")[0]
    begin = choosing.transaction

    def overtaken(connection):
        monkeypatch.undo()
        quick.alias(anonymous, user)
        quick.choose(anonymous)
        return begin(connection)

    monkeypatch.setattr(choosing, "transaction", overtaken)
    choice = slow.choose(user)
    assert (choice["arm"], choice["reason"], slow.status()["decisions"]) == ("a", "sticky", 1)


def test_a_placeholder_id_cannot_join_everyone(quick_api, monkeypatch):
    monkeypatch.setattr("fanmill.app.decisions.alias.MAX_IDS", 3)
    sent = [{"unit": f"anon-{number}", "alias": "undefined"} for number in (1, 2, 3, 1)]
    assert [quick_api.http.post("/alias", json=b).status_code for b in sent] == [200, 200, 409, 200]


def test_a_slow_metric_counts_for_the_arm_that_the_joined_unit_is_served(quick_api):
    slow = {"event": "error", "window_seconds": 1000}
    quick_api.create(reward={"window_seconds": 10}, metrics=[slow])
    early, late = units_on(quick_api, "a")[0], units_on(quick_api, "b")[0]
    quick_api.choose(early)
    quick_api.clock.advance(20)
    quick_api.choose(late)
    quick_api.alias(early, late)
    assert quick_api.choose(early)["arm"] == quick_api.track("error", early)[0]["arm"] == "b"
