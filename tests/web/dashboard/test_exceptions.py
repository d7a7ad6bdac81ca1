"""Giving a segment its own arm when concluding."""

import pytest

CONCLUDE = "/experiments/test/conclude"


def served(api):
    found = api.call("GET", "/admin/experiments/test")
    return found["winner"], found["exceptions"]


def rows(*pairs):
    return {"exceptions.value": [v for v, _ in pairs], "exceptions.arm": [a for _, a in pairs]}


def test_exceptions_are_given_once_kept_and_dropped(quick_api, admin):
    quick_api.create(arms=list("abc"), segments=["device"])
    form = admin.open(CONCLUDE).form("/conclude")
    for _ in range(2):
        assert "Concluded." in admin.submit(form, {"winner": "b"} | rows(("tv", "c"))).text
    assert served(quick_api) == ("b", {"tv": "c"})
    assert admin.submit(form, {"winner": "b"} | rows(("tv", "a"))).status == 409

    admin.send(CONCLUDE, "/conclude", {"winner": "a"})
    assert served(quick_api) == ("a", {"tv": "c"})
    admin.send(CONCLUDE, "/conclude", {"winner": "a"} | rows())
    assert served(quick_api) == ("a", {})


def test_a_second_press_keeps_a_colleagues_exceptions(quick_api, admin):
    quick_api.create(arms=list("abc"), segments=["device"])
    form = admin.open(CONCLUDE).form("/conclude")
    quick_api.steer("conclude", winner="c", exceptions={"tv": "a"})
    refused = admin.submit(form, {"winner": "b"})
    assert "At present: tv gets a." in refused.text
    admin.submit(refused.form("/conclude"))
    assert served(quick_api) == ("b", {"tv": "a"})


@pytest.mark.parametrize(
    ("typed", "marked"),
    [
        (rows(("tv", "a"), ("tv", "b")), "exceptions.value"),
        (rows(("", "a")), "exceptions.value"),
        (rows(("tv", "")), "exceptions.arm"),
        (rows(("tv", "z")), "exceptions.arm"),
    ],
)
def test_a_wrong_exception_is_marked(quick_api, admin, typed, marked):
    quick_api.create(segments=["device"])
    refused = admin.send(CONCLUDE, "/conclude", {"winner": "b"} | typed)
    assert (list(refused.faults), served(quick_api)) == ([marked], (None, {}))


def test_no_exception_is_offered_without_one_attribute_to_go_by(quick_api, admin):
    quick_api.create(segments=["device", "plan"])
    assert "Exceptions" not in admin.open(CONCLUDE).text
