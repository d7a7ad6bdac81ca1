import pytest

from fanmill.domain.values import to_datetime
from testbed.api import arms_by_key

AMOUNT = {"type": "bounded", "min": 0, "max": 100, "default": 0, "window_seconds": 60}
HOUR = 3600


def stored(api, unit):
    return api.unit(unit)["enrolments"][0]["decision"]


def test_a_nightly_upload_counts_within_the_grace_and_the_outcome_waits_for_it(api):
    api.create(reward={"window_seconds": HOUR, "grace_seconds": 24 * HOUR})
    arm, chosen = api.choose("u")["arm"], api.seconds
    api.choose("outside")
    api.choose("too-late")
    api.analyse(after=20 * HOUR)
    assert api.status()["pending"]["decisions"] == 3

    assert api.reward("u", at=chosen + HOUR - 1)["status"] == "recorded"
    assert api.reward("outside", at=chosen + HOUR)["status"] == "late"
    api.clock.advance(5 * HOUR)
    assert api.reward("too-late", at=chosen + 1)["status"] == "late"

    api.analyse(after=2)
    assert api.status()["pending"]["decisions"] == 0
    assert arms_by_key(api.status())[arm]["total"] == 1


def test_further_metrics_inherit_the_grace_unless_they_set_their_own(quick_api):
    metrics = [{"event": "error"}, {"event": "refund", "grace_seconds": 0}]
    made = quick_api.create(reward={"grace_seconds": 600}, metrics=metrics)

    assert [metric["grace_seconds"] for metric in made["metrics"]] == [600, 0]


def test_last_goes_by_when_it_happened_and_first_by_arrival(quick_api):
    metrics = [AMOUNT | {"event": "test", "aggregation": "first"}]
    quick_api.create(reward=AMOUNT | {"aggregation": "last"}, metrics=metrics)
    quick_api.choose("u")
    began = quick_api.seconds
    quick_api.clock.advance(30)

    for value, offset in ((1, -11), (2, 20), (3, 25), (4, 5)):
        quick_api.track("test", "u", value=value, at=began + offset)

    decision = stored(quick_api, "u")
    assert (decision["reward"], decision["metrics"]["test"]["reward"]) == (3, 2)


def test_a_reward_from_before_the_decision_is_ignored_beyond_ten_seconds(quick_api):
    quick_api.create()
    quick_api.choose("u")

    assert quick_api.reward("u", at=quick_api.seconds - 10.001)["status"] == "ignored"
    assert quick_api.reward("u", at=quick_api.seconds - 10)["status"] == "recorded"


def test_an_offset_is_honoured_and_a_time_slightly_ahead_counts_as_now(quick_api):
    quick_api.create()
    quick_api.track("visit", "u", at="2027-01-15T08:30:00.250+05:30")
    quick_api.track("visit", "u", at=quick_api.seconds + 300)

    times = [event["at"] for event in quick_api.unit("u")["events"]]
    assert times == ["2027-01-15T03:00:00.250000Z", "2027-01-15T08:00:00Z"]


def test_the_senders_clock_is_taken_out(quick_api):
    quick_api.create()
    wrong = quick_api.seconds + 5 * HOUR
    quick_api.track("visit", "u", at=wrong - 7, sent_at=wrong)

    expected = to_datetime(quick_api.clock.now() - 7000)
    assert quick_api.unit("u")["events"][0]["at"] == f"{expected:%Y-%m-%dT%H:%M:%SZ}"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"at": 1_800_000_301}, "time zone"),
        ({"at": 1_799_999_000_000}, "milliseconds: send seconds, such as 1799999000.000"),
        ({"at": "2027-01-15T07:00:00"}, "with its offset"),
        ({"at": "yesterday"}, "with its offset"),
        ({"at": "1969-01-01T00:00:00Z"}, "before 1970"),
        ({"at": -1}, "`at`"),
        ({"sent_at": 1_800_000_000}, "send both"),
        ({"at": 1_799_999_999_800, "sent_at": 1_800_000_000_000}, "`sent_at` looks like milli"),
        ({"at": 1_800_000_000, "sent_at": 1_800_000_000_000}, "such as 1800000000.000"),
    ],
)
def test_a_wrong_time_is_refused_alone_and_leaves_no_trace(quick_api, fields, words):
    sent = [{"event": "e", "unit": "wrong", **fields}, {"event": "e", "unit": "right"}]

    wrong, right = quick_api.batch("reward", sent)

    assert (wrong["error"]["status"], right) == (422, {"results": []})
    assert words in wrong["error"]["detail"]
    assert quick_api.unit("wrong")["events"] == []


def test_a_reward_that_waits_in_the_spool_keeps_both_its_times(database_url, redis_url, open_api):
    api = open_api(database_url, redis_url=redis_url)
    api.create(reward={"window_seconds": 60, "grace_seconds": 60})
    api.choose("u")
    api.clock.advance(100)
    api.service.database.available = False
    assert api.reward("u", at=api.seconds - 70)["status"] == "queued"

    api.clock.advance(HOUR)
    api.service.poll()
    api.analyse()

    (event,) = api.unit("u")["events"]
    assert (event["at"], event["arrived_at"]) == ("2027-01-15T08:00:30Z", "2027-01-15T08:01:40Z")
    assert stored(api, "u")["outcome"] == 1
