"""The manual's links lead somewhere, and it keeps up with the code's files and codes."""

import re
import tomllib
from pathlib import Path
from typing import get_args

import pytest

from fanmill.app.reports.answers import WarningCode
from fanmill.domain import audit

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("clients/*/README.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]
FOLDERS = (ROOT, ROOT / "service/fanmill")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_every_source_file_and_folder_that_is_named_exists(page):
    named = re.findall(r"`((?:\w+/)+(?:\w+\.(?:py|html))?)`", prose(page))
    named += re.findall(r"\b(?:benchmarks|tests|examples)/[\w/]+\.py", page.read_text("utf-8"))
    assert [path for path in named if not any((f / path).exists() for f in FOLDERS)] == []


def test_the_api_page_lists_every_warning_and_event():
    page = text_of("api.md")
    assert [
        name for name in (*get_args(WarningCode), *audit.TYPES) if f"`{name}`" not in page
    ] == []


def test_the_tutorials_experiment_holds_an_arm_back_and_a_week_later_proposes_a_winner(quick_api):
    (toml,) = re.findall(r"```toml\n(.*?)```", text_of("tutorial.md"), re.S)
    (spec,) = tomllib.loads(toml)["experiments"]
    key = quick_api.call("POST", "/admin/experiments", spec)["key"]
    events = {"one-page": "purchase", "express": "payment_error"}
    for first in range(0, 4000, 1000):
        asked = [{"experiment": key, "unit": first + n} for n in range(1000)]
        chosen = quick_api.call("POST", "/choose/batch", {"requests": asked})["results"]
        sent = [
            {"event": events[c["arm"]], "unit": c["unit"]} for c in chosen if c["arm"] in events
        ]
        quick_api.call("POST", "/reward/batch", {"requests": sent})

    quick_api.analyse(after=60)
    report = quick_api.status(key)
    assert [arm["key"] for arm in report["arms"] if arm["held_back"]] == ["express"]
    assert (report["eliminated"], report["proposal"]) == ([], None)

    quick_api.analyse(after=7 * 86400 + 62)
    report = quick_api.status(key)
    assert (report["state"], report["eliminated"]) == ("running", ["express"])
    assert report["proposal"]["winner"] == "one-page"


@pytest.mark.parametrize("name", ["releases.md", "winner-by-segment.md"])
def test_the_guides_experiment_can_be_created(quick_api, name):
    (body,) = re.findall(r"```http\nPOST /admin/experiments\n(.*?)```", text_of(name), re.S)
    assert quick_api.http.post("/admin/experiments", content=body).status_code == 201
