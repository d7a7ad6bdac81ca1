"""CSV files for a spreadsheet, and the reasons that "Try a unit" explains."""

from codecs import BOM_UTF8
from typing import get_args

import pytest

from fanmill.engine.participation import Why
from fanmill.web.dashboard.pages.try_a_unit import STEPS


@pytest.mark.parametrize(
    ("page", "route"),
    [
        ("/experiments/test/export", "/admin/experiments/test/export"),
        ("/experiments.csv", "/admin/experiments?format=csv"),
    ],
)
def test_only_the_dashboards_csv_is_marked_for_excel(quick_api, admin, page, route):
    quick_api.create(arms=["thé", "café"])
    quick_api.choose("zoë")
    plain = quick_api.http.get(route).content
    assert not plain.startswith(BOM_UTF8)
    assert admin.http.get(page).content == BOM_UTF8 + plain


def test_json_lines_are_not_marked(quick_api, admin):
    quick_api.create()
    quick_api.choose("zoë")
    assert admin.http.get("/experiments/test/export?format=jsonl").content.startswith(b"{")


def test_every_reason_for_leaving_a_unit_out_has_its_step():
    assert set(get_args(Why)) <= STEPS.keys()


@pytest.mark.parametrize(
    ("who", "unit", "words"),
    [("crawler", "bot", "It is a known crawler"), ("no_id", "", "It has no id")],
)
def test_a_crawler_and_a_visitor_with_no_id_get_only_a_winner(quick_api, admin, who, unit, words):
    quick_api.create()
    text = admin.open("/experiments/test/try", unit=unit, who=who).text
    assert f"It gets a Your app would be given the reason not_enrolled, with {who} as why" in text
    assert words in text
    quick_api.steer("conclude", winner="b")
    assert "It gets b" in admin.open("/experiments/test/try", unit=unit, who=who).text
