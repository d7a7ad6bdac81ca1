"""A visitor with no id, as before consent, is never enrolled, and still gets what has shipped."""

GERMAN = {"country": "DE"}


def ask(api, **fields):
    answer = api.call("POST", "/choose", {"experiment": "test", "no_id": True} | fields)
    assert (answer["unit"], answer["ticket"]) == ("", None)
    return answer["arm"], answer["why"] or answer["reason"]


def test_a_visitor_with_no_id_gets_the_control_and_enters_no_test_or_holdout(quick_api):
    quick_api.create("q1", policy={"type": "fixed"})
    quick_api.create(holdout="q1", policy={"type": "fixed", "weights": {"a": 1e-9, "b": 1}})

    answers = {ask(quick_api, **way) for way in ({}, {"preview": True}, {"defer": True})}
    quick_api.analyse()

    assert answers == {("a", "no_id")}
    assert quick_api.status()["decisions"] == quick_api.status("q1")["decisions"] == 0
    assert quick_api.status()["turned_away"]["no_id"] == 3


def test_a_visitor_with_no_id_gets_a_winner_once_their_whole_audience_does(quick_api):
    quick_api.create(audience=GERMAN, traffic=0.999)
    quick_api.steer("conclude", winner="b")
    assert ask(quick_api, attributes=GERMAN) == ("a", "no_id")

    quick_api.patch(traffic=1)
    assert ask(quick_api, attributes=GERMAN) == ("b", "winner")
    assert ask(quick_api, attributes={"country": "FR"}) == ("a", "no_id")


def test_no_id_cannot_go_with_a_unit(quick_api):
    quick_api.create()
    body = {"experiment": "test", "no_id": True, "unit": "maria"}
    assert quick_api.refused("POST", "/choose", body)[0] == 422
