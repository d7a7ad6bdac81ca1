import json
import random
from types import SimpleNamespace

import httpx
import pytest

from fanmill.cli.lab import replay_live
from tests.support.command import LOCAL_URL, cells, fanmill, route

pytestmark = pytest.mark.drill

COUNTS = ("--arm", "arm", "--trials", "users", "--successes", "won")
ROWS = ("--arm", "arm", "--reward", "won")
QUICK = ("--runs", 2, "--jobs", 1)


@pytest.fixture
def counts(tmp_path):
    def save(users=2000, **rates):
        path = tmp_path / "Spring test.csv"
        rows = (f"{arm},{users},{round(rate * users)}\n" for arm, rate in rates.items())
        path.write_text("arm,users,won\n" + "".join(rows))
        return path

    return save


@pytest.fixture
def local(quick_api, monkeypatch):
    """A service in this process, whose analyser looks only while the replay waits for it."""
    route(monkeypatch, httpx.WSGITransport(app=quick_api.app))
    clock = SimpleNamespace(
        monotonic=lambda: quick_api.clock.now() / 1000,
        sleep=lambda seconds: quick_api.analyse(after=1),
    )
    monkeypatch.setattr(replay_live, "time", clock)
    return quick_api


def live(*arguments, **options):
    return fanmill("replay", *arguments, "--url", LOCAL_URL, **options)


def test_a_real_service_drops_the_worse_arms_of_a_past_test(server, counts):
    file = counts(none=0.05, women=0.4, men=0.9)
    result = fanmill("replay", file, *COUNTS, "--url", server.url, "--key", "replayed", "--json")
    report = json.loads(result.stdout)
    assert (report["winner"], report["conclusion"]["basis"]) == ("men", "last_arm")
    assert sorted(report["eliminated"]) == ["none", "women"]
    assert server.api.status("replayed")["conclusion"] == report["conclusion"]


def test_no_row_is_used_twice_and_all_are_folded_when_an_arm_runs_out(local, tmp_path):
    file = tmp_path / "orders.csv"
    file.write_text("arm;won\n" + "".join(f"{arm};{n},5\n" for arm in "ab" for n in range(-5, 25)))
    result = live(file, *ROWS, "--key", "test", "--control", "b", "--policy", "fixed")
    report = local.status()
    assert [arm["key"] for arm in report["arms"]] == ["b", "a"]
    assert all(arm["decisions"] == arm["rewards"] == arm["settled"] for arm in report["arms"])
    spent = max(report["arms"], key=lambda arm: arm["decisions"])
    assert (spent["decisions"], spent["mean"]) == (30, pytest.approx(295 / 30))
    assert (
        f"Sent {report['decisions']} of the file's 60 users; then an arm ran out" in result.stdout
    )


def test_it_waits_for_the_analyser_and_gives_up_on_one_that_has_stopped(local, counts):
    replay_live.time.sleep = lambda seconds: local.clock.advance(10)
    result = live(counts(a=0.1, b=0.2), *COUNTS, "--key", "test", code=1)
    assert "1,000 decisions waiting for the analyser" in result.stderr
    assert local.status()["decisions"] == 1000


def test_it_stops_when_someone_pauses_the_experiment(local, counts):
    replay_live.time.sleep = lambda seconds: local.steer("pause")
    result = live(counts(a=0.1, b=0.2), *COUNTS, "--key", "test")
    assert "Sent 1,000 of the file's 4,000 users; then the experiment was paused" in result.stdout


def test_a_second_replay_never_feeds_an_experiment_that_exists(local, counts):
    file, key = counts(10, a=0.5, b=0.5), "replay-spring-test-won"
    first = json.loads(live(file, *COUNTS, "--json").stdout)
    second = json.loads(live(file, *COUNTS, "--json").stdout)
    assert (first["experiment"], second["experiment"]) == (key, f"{key}-2")
    assert "give another --key" in live(file, *COUNTS, "--key", key, code=1).stderr
    assert local.status(key)["decisions"] == first["decisions"]


def test_names_that_cannot_be_keys_become_distinct_keys(local, counts):
    file = counts(5, **{"/new": 0.2, "x" * 120 + "1": 0.2, "x" * 120 + "2": 0.2, "..": 0.2})
    arms = json.loads(live(file, *COUNTS, "--json").stdout)["arms"]
    assert [arm["key"][-6:] for arm in arms] == ["∕new", "x… (2)", "x… (3)", ".… (4)"]


def test_without_url_each_policy_is_replayed_even_if_a_service_is_configured(counts):
    file = counts(300, **{"[b]old": 0.1, "new": 0.9})
    lines = cells(fanmill("replay", file, *COUNTS, *QUICK, FANMILL_URL="unused").stdout)
    assert "[b]old 300 10.00%" in lines
    assert "thompson none in 100% –" in lines
    assert any(line.startswith("successive_elimination new in 100%") for line in lines)
    assert any(line.startswith("explore_then_commit:horizon=600 new in 100%") for line in lines)


def replayed(file, *rules):
    options = ("--policy", "successive_elimination", "--json", *QUICK)
    return json.loads(fanmill("replay", file, *COUNTS, *options, *rules).stdout)["policies"][0]


def test_a_duration_covers_the_file_and_a_tie_has_no_winner(counts):
    tie = replayed(counts(a=0.5, b=0.5), "--duration", "7d")
    assert (tie["results"], tie["winners"]) == ({"flat": 1}, {})
    assert tie["days"]["mean"] == pytest.approx(7, abs=0.01)
    assert 3700 < tie["decisions"]["mean"] <= 4000
    lines = cells(
        fanmill("replay", counts(200, a=0.5, b=0.5), *COUNTS, *QUICK, "--duration=7").stdout
    )
    assert any(line.startswith("successive_elimination no winner in 100%") for line in lines)


def test_a_covering_duration_is_over_when_the_arms_that_are_left_run_out(counts):
    assert replayed(counts(500, a=0.5, b=0.5, c=0), "--duration", "7d")["results"] == {"flat": 1}


def test_at_a_given_pace_a_replay_gets_the_defaults_and_may_run_out_of_rows(counts):
    file = counts(500, a=0.1, b=0.9)
    weekly = replayed(file, "--per-day", 100)
    assert (weekly["results"], weekly["decisions"]["mean"]) == ({"won": 1}, 700)
    assert replayed(file, "--per-day", 1000)["results"] == {}


def test_a_live_replay_spreads_its_users_over_the_duration_and_waits_for_the_end(local, counts):
    rules = ("--duration", "100s", "--default-arm", "/b", "--key", "test", "--json")
    began = local.clock.now()
    report = json.loads(live(counts(60, **{"a": 0.5, "/b": 0.6}), *COUNTS, *rules).stdout)
    assert (report["result"], report["winner"]) == ("flat", "∕b")
    assert 25_000 < local.clock.now() - began < 110_000


def test_counts_and_rows_of_one_test_give_one_result(counts, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("arm,won\n" + "a,yes\nb,no\na,no\nb,no\n" * 100)
    options = ("--policy", "successive_elimination", "--minimize", "--json", *QUICK)
    result = json.loads(fanmill("replay", rows, *ROWS, *options).stdout)
    assert result["policies"][0]["winners"] == {"b": 1}
    assert result["warnings"] == []
    assert (
        json.loads(fanmill("replay", counts(200, a=0.5, b=0), *COUNTS, *options).stdout) == result
    )


def test_an_uneven_split_is_warned_of_beside_the_json(tmp_path):
    file = tmp_path / "uneven.csv"
    file.write_text("arm,users,won\na,400,40\nb,100,10\n")
    result = fanmill("replay", file, *COUNTS, *QUICK, "--policy", "fixed", "--json")
    assert "split is not even: a has 400 users and b has 100" in result.stderr
    assert [one["code"] for one in json.loads(result.stdout)["warnings"]] == ["uneven_split"]


def test_page_views_are_warned_of_and_give_no_verdict_once_users_count_once(tmp_path):
    file = tmp_path / "views.csv"
    users = "".join(f"a{n},a,{int(n < 4)}\nb{n},b,{int(n < 6)}\n" for n in range(10))
    file.write_text("user_id,arm,won\n" + users * 50)
    options = (*ROWS, *QUICK, "--policy", "successive_elimination", "--json")
    result = fanmill("replay", file, *options)
    assert "'user_id' repeats" in result.stderr
    assert [one["code"] for one in json.loads(result.stdout)["warnings"]] == ["repeated_units"]
    once = json.loads(fanmill("replay", file, *options, "--unit", "user_id").stdout)
    assert (once["users"], once["warnings"], once["policies"][0]["winners"]) == (20, [], {})


def test_an_export_whose_split_changed_is_replayed_by_its_probabilities(local, tmp_path):
    def visit(units, **rates):
        local.visit(units, lambda choice: int(draw.random() < rates[choice["arm"]]))

    draw = random.Random(1)
    local.create(policy={"type": "fixed", "weights": {"a": 4, "b": 1}})
    visit(range(750), a=0.6, b=0.9)
    local.patch(policy={"type": "fixed", "weights": {"a": 1, "b": 4}})
    visit(range(750, 1500), a=0, b=0.3)
    local.analyse(after=61)
    results = []
    for file in (tmp_path / "export.csv", tmp_path / "export.jsonl"):
        fanmill("export", "test", "-o", file, "--url", LOCAL_URL)
        options = ("--reward", "outcome", "--policy", "successive_elimination", "--json", *QUICK)
        results.append(json.loads(fanmill("replay", file, "--arm", "arm", *options).stdout))
    result, from_json_lines = results
    assert result == from_json_lines
    # Pooled, a would have 48% and b 42%.
    means = {arm["key"]: arm["mean"] for arm in result["arms"]}
    assert means == pytest.approx({"a": 0.3, "b": 0.6}, abs=0.08)
    assert result["policies"][0]["winners"] == {"b": 1}
    assert [one["code"] for one in result["warnings"]] == ["split_changed"]


def test_the_plot_is_drawn(counts, tmp_path):
    file, picture = counts(20, a=0.1, b=0.9), tmp_path / "replay.png"
    fanmill("replay", file, *COUNTS, *QUICK, "--policy", "thompson", "--plot", picture)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("--arm", "arm"), 2, "Give --reward"),
        ((*COUNTS, "--reward", "won"), 2, "Give --reward"),
        (ROWS, 1, "for counts, give --trials"),
        ((*COUNTS, "--unit", "arm"), 2, "--unit goes with --reward"),
        ((*ROWS, "--aggregation", "sum"), 2, "needs --unit"),
        ((*COUNTS, "--key", "k"), 2, "needs --url"),
        ((*COUNTS, "--url", LOCAL_URL, "--runs", 3), 2, "--runs does not go with --url"),
        ((*COUNTS, "--url", LOCAL_URL, "--policy=fixed", "--policy=thompson"), 2, "one --policy"),
        ((*COUNTS, "--url", LOCAL_URL, "--duration", "14d"), 2, "runs in real time"),
        ((*COUNTS, "--whole-weeks"), 2, "needs --per-day"),
        ((*COUNTS, "--default-arm", "c"), 1, "one of the file's arms: 'a', 'b'"),
        ((*COUNTS, "--where", "arm"), 2, "COLUMN=VALUE"),
        ((*COUNTS, "--control", "c"), 1, "The file has 'a', 'b'"),
        ((*COUNTS, "--delta", "nan"), 1, "--delta"),
        ((*COUNTS, "--min", 2), 1, "--min below --max"),
        ((*COUNTS, "--max", 2, "--sigma", 1), 1, "either --sigma"),
        ((*COUNTS, "--policy", "fixed:weights.c=1"), 1, "weights"),
    ],
)
def test_a_mistake_is_named_with_its_cure(local, counts, arguments, code, message):
    assert message in fanmill("replay", counts(a=0.1, b=0.2), *arguments, code=code).stderr
