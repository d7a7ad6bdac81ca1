"""The file for a script tag. `tests/js` runs it, and checks that it is up to date."""

from pathlib import Path

import pytest

from fanmill.web.dashboard.display.page_snippet import STYLE


@pytest.mark.parametrize(("accepted", "encoding"), [("br, gzip", "gzip"), ("identity", None)])
def test_anyone_gets_the_script_and_need_not_fetch_it_twice(quick_api, accepted, encoding):
    del quick_api.http.headers["Authorization"]
    headers = {"Accept-Encoding": accepted}

    response = quick_api.http.get("/fanmill.js", headers=headers)
    again = quick_api.http.get(
        "/fanmill.js", headers=headers | {"If-None-Match": response.headers["ETag"]}
    )

    assert response.headers["Content-Type"] == "text/javascript; charset=utf-8"
    assert response.headers.get("Content-Encoding") == encoding
    assert "data-fanmill-experiment" in response.text
    assert again.status_code == 304


def test_the_code_tab_and_the_manual_have_the_same_style():
    assert STYLE in (Path(__file__).parents[2] / "docs/script-tag.md").read_text("utf-8")
