import json

import pytest
from click.testing import CliRunner

from fanmill.cli import main


def plan(*arguments):
    usual = ["plan", "--baseline", "0.05", "--lift", "0.1", "--arms", "3"]
    return CliRunner().invoke(main, [*usual, *map(str, arguments)])


@pytest.mark.drill
def test_the_table_gives_days_a_tolerance_and_a_fixed_horizon_test(tmp_path):
    result = plan("--per-day", 20_000, "--duration", "none", "--plot", tmp_path / "plan.png")
    assert '"stop": {"tolerance": 0.005}' in result.stdout
    assert "80% power takes 113,000 (5.7 days)" in result.stdout
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.drill
def test_with_traffic_the_plan_is_for_a_new_experiments_duration_and_says_so(tmp_path):
    arguments = ["plan", "--baseline", "0.05", "--per-day", "2143"]
    printed = CliRunner().invoke(main, [*arguments, "--plot", str(tmp_path / "plan.png")]).stdout
    assert "28 days at most, in whole weeks, as a new experiment would by default." in printed
    assert "four times in five is +12." in printed
    assert (tmp_path / "plan.png").exists()
    short = CliRunner().invoke(main, [*arguments, "--duration", "36h", "--minimize"]).stdout
    assert "It runs 1.5 days at most." in short
    assert "four times in five is −4" in short
    assert "too little traffic" in short


def test_without_traffic_there_are_decisions_but_no_days():
    duration = json.loads(plan("--json").stdout)["duration"]
    assert duration["median"]["decisions"] < duration["p90"]["decisions"]
    assert duration["median"]["days"] is None
    assert "days" not in plan().stdout


def test_bad_input_names_its_flag():
    assert "--baseline: expected a rate above 0 and below 1" in plan("--baseline", 5).stderr
    assert "--per-day: Expected a number >=" in plan("--per-day", 0).stderr
    assert "--arms: Expected a number >= 2" in plan("--arms", 1).stderr
    assert "--window-seconds: Expected a number >= 1" in plan("--window-seconds", 0).stderr
    assert "--max-decisions: Expected" in plan("--max-decisions", 0).stderr
    assert "--duration needs --per-day" in plan("--duration", "2w").stderr
    assert "such as 14d" in plan("--duration", "soon").stderr
    assert "and --arms is 3" in plan("--policy", "fixed:weights.a=9,weights.b=1").stderr
