import json
import socket

import httpx
import pytest

from testbed.api import ADMIN_KEY, ANY_DAY, CLIENT_KEY
from tests.support.command import LOCAL_URL, cells, fanmill, route


@pytest.fixture
def local(quick_api, monkeypatch):
    route(monkeypatch, httpx.WSGITransport(app=quick_api.app))
    return quick_api


def status(*arguments, **options):
    return fanmill("status", *arguments, "--url", LOCAL_URL, **options)


def test_an_experiment_with_no_outcomes_has_a_table(local):
    local.create(arms=["[red]a", "b"])
    lines = cells(status("test").stdout)
    assert lines[0] == "test: running, 0 decisions"
    assert any(line.startswith("[red]a active 50% 0 0 1") for line in lines)


def test_json_is_the_report_as_the_service_gives_it(local):
    local.create()
    local.visit(range(20), lambda choice: 1)
    assert json.loads(status("test", "--json").stdout) == local.status()


def test_a_verdict_is_shown_with_its_evidence(local):
    local.create(stop=ANY_DAY)
    local.visit(range(100), lambda choice: choice["arm"] == "b")
    local.analyse(after=2)
    report, output = local.status(), status("test").stdout
    decisions = report["conclusion"]["decisions"]
    assert report["summary"] in output
    assert f"Eliminated: a after {decisions} decisions, −100.0 pp (" in output
    assert f"b won after {decisions} decisions" in output
    assert any(
        line.startswith(f"b {report['arms'][1]['settled']} 100.00% (") for line in cells(output)
    )


def test_metrics_guardrails_segments_forecast_and_warnings_are_shown(local):
    local.create(
        reward={"type": "bounded", "min": 0, "max": 10, "aggregation": "first", "default": 0},
        metrics=[
            {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.005}},
            {"event": "signup"},
        ],
        segments=["country"],
    )
    local.choose_many(range(60), attributes={"country": "[b]DE"})
    local.batch("reward", [{"experiment": "test", "unit": u, "value": 50} for u in range(60)])
    local.analyse(after=4000)
    report = local.status()
    output = status("test", "--segment", "country").stdout
    lines, (a, b) = cells(output), report["arms"]
    assert "Guardrail error: minimize, margin 0.5 pp" in lines
    assert any(line.startswith("b ") and line.endswith(" pending") for line in lines)
    assert "Metric signup: maximize" in lines
    assert any(line.startswith(f"[b]DE a {a['settled']} 10.00 (") for line in lines)
    assert any(line.startswith(f"b active, not cleared 50% {b['decisions']}") for line in lines)
    assert f"Forecast: {report['forecast']['message']}" in output
    (clipped,) = (one for one in report["warnings"] if one["code"] == "clipped_rewards")
    assert f"Warning (clipped_rewards): {clipped['message']}" in output


def test_the_key_comes_from_the_environment_or_else_the_data_directory(local, tmp_path):
    local.create()
    folder = {"FANMILL_DATA_DIR": str(tmp_path), "FANMILL_URL": LOCAL_URL}
    missing = fanmill("status", "test", code=1, FANMILL_ADMIN_KEY=None, **folder)
    assert f"No admin key in FANMILL_ADMIN_KEY or {tmp_path}/keys.env" in missing.stderr
    (tmp_path / "keys.env").write_text(f"FANMILL_ADMIN_KEY={ADMIN_KEY}\n")
    assert "running" in fanmill("status", "test", FANMILL_ADMIN_KEY=None, **folder).stdout
    refused = fanmill("status", "test", code=1, FANMILL_ADMIN_KEY=CLIENT_KEY, **folder)
    assert "refused the key from FANMILL_ADMIN_KEY" in refused.stderr


@pytest.mark.parametrize(
    ("key", "url", "message"),
    [
        ("nope", LOCAL_URL, "no experiment `nope`"),
        ("../keys", LOCAL_URL, "cannot be an experiment's key"),
        ("test", "fanmill.test:8123", "--url must be an address"),
    ],
)
def test_a_mistake_gets_one_line(local, key, url, message):
    (line,) = fanmill("status", key, "--url", url, code=1).stderr.splitlines()
    assert message in line


def test_a_service_that_is_down_gets_one_line_without_the_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = fanmill("status", "test", "--url", f"http://me:secret@{address}", code=1)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"Error: Cannot reach http://{address} ")


@pytest.mark.parametrize(("code", "message"), [(200, "did not answer as"), (502, "answered 502")])
def test_another_programs_answer_gets_one_line(monkeypatch, code, message):
    route(monkeypatch, httpx.MockTransport(lambda request: httpx.Response(code, text="<html>")))
    (line,) = status("test", code=1).stderr.splitlines()
    assert message in line
