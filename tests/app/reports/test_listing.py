import csv

import pytest

from testbed.api import ANY_DAY, only

PATH = "/admin/experiments"


@pytest.fixture
def programme(quick_api):
    quick_api.create("old", tags=["checkout", "Q1"], hypothesis="Grüne Knöpfe sell", stop=ANY_DAY)
    quick_api.clock.advance(86400)
    quick_api.create("new", tags=["checkout"], layer={"key": "cart", "share": 0.5})
    quick_api.create("planned", tags=["checkout"], draft=True)
    return quick_api


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ({"tag": "checkout"}, ["old", "new"]),
        ({"tag": "check"}, []),
        ({"since": "2027-01-16"}, ["new"]),
        ({"since": "2027-01-15T09:00:00+01:00", "drafts": True}, ["old", "new", "planned"]),
        ({"q": "KNÖPFE q1"}, ["old"]),
        ({"layer": "cart"}, ["new"]),
    ],
)
def test_the_list_filters(programme, query, keys):
    assert [one["key"] for one in programme.call("GET", PATH, **query)["experiments"]] == keys


def test_a_date_that_could_be_two_is_refused(quick_api):
    assert "such as 2026-01-31" in quick_api.refused("GET", PATH, since="01/02/2027")[2]


def test_the_record_has_each_winner_lift_and_interval_and_keeps_notes_as_text(programme):
    programme.visit(range(600), lambda c: int(only("b")(c) or int(c["unit"]) % 2), "old")
    programme.analyse(after=62)
    programme.steer("archive", "old")
    programme.patch("old", tags=["=1+1"], learning='@SUM(A1)\n"quoted"')

    answer = programme.http.get(PATH, params={"format": "csv"})

    old, new = csv.DictReader(answer.text.splitlines(keepends=True))
    versus = programme.status("old")["arms"][1]["versus_control"]
    assert (old["winner"], old["tags"], old["learning"]) == ("b", "'=1+1", '\'@SUM(A1)\n"quoted"')
    assert [float(old[name]) for name in ("lift", "lift_low", "lift_high")] == [
        versus["lift"],
        *versus["lift_interval"],
    ]
    assert (new["key"], new["winner"], new["lift"]) == ("new", "", "")
