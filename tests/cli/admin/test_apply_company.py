"""A file with shared metrics, teams and defaults."""

import pytest

from tests.support.command import fanmill

FILE = """\
[[experiments]]
key = "cart-button"
arms = ["a", "b"]
reward = "purchase"

[[experiments]]
key = "q1"
arms = ["held-out", "rest"]
policy = { type = "fixed" }

[defaults]
metrics = ["rating"]
holdout = "q1"
stop = { duration_seconds = "null", sign_off = true }

[[metrics]]
key = "purchase"
window_seconds = 60

[[metrics]]
event = "rating"
type = "numeric"
aggregation = "mean"
default = "null"

[[teams]]
key = "cart"
experiments = ["cart-*"]
webhook_url_env = "CART_WEBHOOK"
"""
NAMES = ["team cart", "metric purchase", "metric rating", "q1", "[defaults]", "cart-button"]
UNCHANGED = "".join(f"{name}: unchanged\n" for name in NAMES)
ADDRESS = "http://127.0.0.1:9/secret-path"


@pytest.fixture
def apply(commanded, tmp_path):
    def applied(*options, edit=("", ""), **more):
        assert edit[0] in FILE
        file = tmp_path / "company.toml"
        file.write_text(FILE.replace(*edit, 1))
        return fanmill("apply", file, *options, **more)

    return applied


def events(api):
    return api.call("GET", "/admin/events")["events"]


def test_one_file_sets_up_an_empty_installation_and_then_changes_nothing(apply, commanded):
    rehearsed = apply("--dry-run").stdout
    assert events(commanded) == []

    assert apply().stdout == rehearsed.replace("would ", "")

    test = commanded.call("GET", "/admin/experiments/cart-button")
    assert (test["reward"]["window_seconds"], test["metrics"][0]["default"]) == (60, None)
    assert (test["holdout"], test["stop"]["duration_seconds"]) == ("q1", None)
    viewer, done = commanded.issue("viewer"), events(commanded)
    assert apply().stdout == apply("--dry-run", FANMILL_ADMIN_KEY=viewer).stdout == UNCHANGED
    assert events(commanded) == done


def test_an_edit_of_a_metric_or_a_default_leaves_the_files_running_tests_alone(apply):
    apply()
    said = apply(edit=("= 60", "= 90")).stdout
    assert said == UNCHANGED.replace(
        "purchase: unchanged", "purchase: change window_seconds from 60.0 to 90.0"
    )
    said = apply(edit=("sign_off = true", "sign_off = false")).stdout
    assert "[defaults]: change stop.sign_off from true to false\ncart-button: unchanged" in said


def test_a_webhooks_address_is_never_printed_and_its_secret_only_once(apply):
    first, second = (apply(CART_WEBHOOK=ADDRESS).stdout for _ in range(2))
    assert ("set the webhook" in first, "whsec_" in first, ADDRESS in first) == (True, True, False)
    assert second == apply().stdout == UNCHANGED
    line = 'webhook_url_env = "CART_WEBHOOK"'
    assert "secret-path" not in apply(edit=(line, f"webhook_url = {ADDRESS}"), code=1).stderr
    assert "remove the webhook" in apply(edit=(line, 'webhook_url = "null"')).stdout


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (('reward = "purchase"', 'reward = "purchas"'), "The nearest is `purchase`"),
        (('["rating"]', '["ratings"]'), "[defaults]: `metrics[0]`: there is no shared metric"),
        (('event = "rating"', 'event = "purchase"'), "2 metrics have the key `purchase`"),
        (("window_seconds", "window"), "metric 1 (purchase): `window`: unknown field"),
        (('["cart-*"]', "[]"), "team 1 (cart): `experiments`"),
        (('"CART_WEBHOOK"', '"https://x"'), "name of an environment variable"),
        (("[[teams]]", "[teams]"), "Begin each team with the line [[teams]]"),
        (("[defaults]", "[[defaults]]"), "one table of defaults"),
    ],
)
def test_a_fault_anywhere_changes_nothing(apply, commanded, edit, words):
    assert words in apply(edit=edit, code=1).stderr
    assert events(commanded) == []
