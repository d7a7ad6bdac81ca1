import pytest

from fanmill.app.management import registration
from fanmill.domain.errors import Conflict, Unavailable
from fanmill.storage.state.experiments import all_epochs
from tests.support.command import fanmill

FILE = """\
# Café checkout
[[experiments]]
key = "button"
arms = [{ key = "blue", payload = { color = "#06c", until = 2027-03-01 } }, "grün"]
traffic = 0.5
reward = { event = "purchase" }
stop = { tolerance = 0.01 }

[[experiments.metrics]]
event = "rating"
type = "bounded"
min = 1
max = 5
aggregation = "last"
default = "null"

[[experiments]]
key = "split"
arms = ["a", "b"]
audience = { email = { suffix = "@shop.test", contains = "qa" }, roles = { not = ["staff"] } }
policy = { type = "fixed", weights = { a = 3, b = 1 } }
"""
UNCHANGED = "button: unchanged\nsplit: unchanged\n"


@pytest.fixture
def apply(commanded, tmp_path):
    def applied(*options, edits=(), content=FILE, code=0):
        for old, new in edits:
            assert old in content
            content = content.replace(old, new)
        file = tmp_path / "experiments.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return fanmill("apply", file, *options, code=code)

    return applied


def events(api):
    return api.call("GET", "/admin/events")["events"]


def definition(api, key):
    return api.call("GET", f"/admin/experiments/{key}")


def test_it_creates_and_then_changes_nothing(apply, commanded):
    assert apply("--dry-run").stdout.startswith("button: would create, with the arms blue, grün\n")
    assert events(commanded) == []

    assert apply().stdout.startswith("button: create")

    button = definition(commanded, "button")
    assert button["arms"][0]["payload"] == {"color": "#06c", "until": "2027-03-01"}
    assert (button["metrics"][0]["default"], button["stop"]["tolerance"]) == (None, 0.01)
    assert apply().stdout == UNCHANGED
    assert len(events(commanded)) == 2


def test_what_the_file_leaves_out_means_the_default(apply, commanded):
    apply()
    commanded.patch("button", description="by hand")
    edits = [("traffic = 0.5", ""), ("tolerance = 0.01", ""), (", weights = { a = 3, b = 1 }", "")]

    said = apply(edits=edits).stdout

    assert said.splitlines() == [
        'button: change description from "by hand" to ""',
        "button: change traffic from 0.5 to 1.0",
        "button: change stop.tolerance from 0.01 to null",
        'split: change policy.weights from {"a":3.0,"b":1.0} to {"a":1.0,"b":1.0}',
    ]
    assert [arm["probability"] for arm in commanded.status("split")["arms"]] == [0.5, 0.5]
    assert apply(edits=edits).stdout == UNCHANGED


def test_defaults_that_are_spelt_out_change_nothing(apply):
    apply()
    spelt = 'delta = 0.05\npolicy = { type = "successive_elimination" }\ntraffic'
    window = 'window_seconds = 3600, type = "binary", event = "p'
    assert apply(edits=[("traffic", spelt), ('event = "p', window)]).stdout == UNCHANGED


def test_arms_are_added_anywhere_after_the_control_and_unserved_payloads_change(apply, commanded):
    apply()
    edits = [('"a", "b"', '"a", "c", "b"'), ("b = 1", "b = 1, c = 4"), ("#06c", "#00f")]
    planned = apply("--dry-run", edits=edits).stdout
    assert len(events(commanded)) == 2

    assert apply(edits=edits).stdout == planned.replace("would ", "")

    assert [arm["probability"] for arm in commanded.status("split")["arms"]] == [3 / 8, 1 / 8, 0.5]
    assert definition(commanded, "button")["arms"][0]["payload"]["color"] == "#00f"
    assert apply(edits=edits).stdout == UNCHANGED


@pytest.mark.parametrize(
    ("arms", "weights", "split"),
    [
        ('"a", "b", "c"', "a = 3, b = 1, c = 0.04", [3, 1, 0.04]),
        ('"a", "b", "c"', "a = 74, b = 25, c = 1", [74, 25, 1]),
        ('"a", "c"', "a = 0.9, c = 0.1", [0.9, 0, 0.1]),
    ],
)
def test_no_step_gives_an_arm_a_share_that_nobody_asked_for(apply, commanded, arms, weights, split):
    apply()
    edits = [('"a", "b"', arms), ("a = 3, b = 1", weights)]

    apply("--remove-arms", edits=edits)

    epochs = commanded.service.database.run(lambda connection: all_epochs(connection, 2))
    wanted = pytest.approx([one / sum(split) for one in split])
    assert [served for _, served in epochs] == [[0.75, 0.25], wanted]
    assert apply(edits=edits).stdout == UNCHANGED


def test_an_arm_is_removed_only_when_asked_and_never_comes_back(apply, commanded):
    apply()
    commanded.call("POST", "/admin/experiments/button/arms", {"key": "red?"})

    assert "`red?` is active, but not in the file" in apply(code=1).stderr
    assert "button: remove the arm red?" in apply("--remove-arms").stdout

    assert commanded.status("button")["arms"][2]["state"] == "removed"
    assert apply().stdout == UNCHANGED
    again = apply(edits=[('"grün"', '"grün", "red?"')])
    assert (again.stdout, "cannot bring it back" in again.stderr) == (UNCHANGED, True)


def test_a_file_outlives_its_experiments_conclusion(apply, commanded):
    apply()
    commanded.steer("conclude", "button", winner="grün")
    assert apply().stdout == UNCHANGED
    assert (
        "is concluded, so it cannot take the new arm"
        in apply(edits=[('"grün"', '"grün", "red"')], code=1).stderr
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('event = "purchase"', 'event = "order"', 'reward.event from "purchase" to "order"'),
        ("traffic = 0.5", "delta = 0.1", "delta from 0.05 to 0.1"),
        ("max = 5", "max = 6", "metrics from"),
        (
            '"fixed", weights = { a = 3, b = 1 }',
            '"thompson"',
            "split: You cannot change policy.type from",
        ),
        ("#06c", "#00f", "`blue` has been served"),
        ('"a", "b"', '"b", "a"', "`a` is the control"),
        ("traffic", "trafic", "experiment 1 (button): `trafic`: unknown field; the fields are"),
        ("traffic = 0.5", "traffic = 50", "`traffic`: expected at most 1."),
        ("traffic = 0.5", "traffic = 0,5", "line 5, column 12"),
        ("traffic = ", "traffic =\xa0", r"reads 'traffic =\xa00.5'"),
        ('"#06c"', "nan", "nan is no number"),
        ("a = 3, ", "", "experiment 2 (split): `policy.weights.a`: give every arm a weight"),
        ('key = "split"', 'key = "button"', "2 experiments have the key `button`"),
        ("# Café checkout", 'key = "x"', "`key` stands outside any experiment"),
    ],
)
def test_one_fault_stops_the_whole_file_and_is_named(apply, commanded, old, new, cause):
    apply()
    commanded.choose_many(range(80), "button")
    content = FILE + '\n[[experiments]]\nkey = "new"\narms = ["a", "b"]\n'

    for options in (["--dry-run"], []):
        assert cause in apply(*options, content=content, edits=[(old, new)], code=1).stderr

    assert len(events(commanded)) == 2


@pytest.mark.parametrize(
    ("refusal", "fate"), [(Conflict, "is as it was"), (Unavailable, "may have changed")]
)
def test_a_late_failure_claims_no_more_than_is_known(apply, monkeypatch, refusal, fate):
    def fail(*_, **__):
        raise refusal("It failed.")

    monkeypatch.setattr(registration, "add", fail)

    assert f"button {fate}" in apply(code=1).stderr


def test_a_dry_run_knows_that_a_policy_takes_no_new_arms(apply):
    edits = [('"fixed", weights = { a = 3, b = 1 }', '"explore_then_commit", pulls_per_arm = 9')]
    apply(edits=edits)
    refused = apply("--dry-run", edits=[*edits, ('"b"', '"b", "c"')], code=1)
    assert "split: no arm can be added" in refused.stderr


def test_a_file_from_windows_reads_the_same_or_is_refused_for_its_encoding(apply):
    apply()
    assert apply(content=FILE.replace("\n", "\r\n").encode("utf-8-sig")).stdout == UNCHANGED
    for encoding in ("cp1252", "utf-16"):
        assert "Save it as UTF-8" in apply(content=FILE.encode(encoding), code=1).stderr
    assert "no list of experiments" in apply(content="", code=1).stderr


def test_a_files_defaults_replace_the_installations_and_no_other_file_touches_them(
    commanded, apply
):
    def rates():
        return commanded.call("GET", "/admin/defaults")["currencies"]

    table = "[defaults]\ncurrencies = { eur = 1, USD = 0.92 }\n"
    assert "[defaults]: would change currencies" in apply("--dry-run", content=table).stdout
    refused = apply(content=FILE + table.replace("= 1,", "= 2,"), code=1).stderr
    assert ("[defaults]" in refused, "the rate 1" in refused, rates()) == (True, True, {})

    apply(content=table + FILE)
    assert apply(content=FILE + table).stdout == f"[defaults]: unchanged\n{UNCHANGED}"
    apply()
    assert apply(content="[defaults]\ndelta = 0.01").stdout.count("change") == 1
    assert rates() == {"EUR": 1, "USD": 0.92}
    apply(content="[defaults]\ncurrencies = {}")
    assert rates() == {}
