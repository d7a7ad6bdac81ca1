"""A winner by segment in the form, and the pages that must follow a conclusion's exceptions."""

import pytest

PAGE = "/experiments/test"
BY_DEVICE = {"by_segment": {"device": ["phone", "desktop"]}}
ATTRIBUTE, VALUES = "stop.by_segment", "stop.by_segment_values"


@pytest.mark.parametrize(
    ("typed", "marked"),
    [
        ({VALUES: "phone, phone"}, VALUES),
        ({VALUES: ""}, VALUES),
        ({ATTRIBUTE: ""}, ATTRIBUTE),
        ({"stop.tolerance": "1"}, "stop.tolerance"),
        ({"stop.duration_unit": "none"}, "stop.duration_seconds"),
    ],
)
def test_a_fault_is_marked(shared_admin, blank_form, typed, marked):
    sound = {"key": "refused", "arms.key": ["a", "b"], ATTRIBUTE: "device", VALUES: "phone, tv"}
    assert list(shared_admin.submit(blank_form, sound | typed).faults) == [marked]


def test_the_duration_can_change_and_the_values_only_by_a_restart(quick_api, admin):
    quick_api.create(stop=BY_DEVICE)
    quick_api.choose("u")
    quick_api.analyse(after=10)
    card = admin.open(f"{PAGE}/settings").form("/stop")
    assert not {ATTRIBUTE, "stop.tolerance", "stop.max_decisions"} & card.fields.keys()
    admin.submit(card, {"stop.duration_seconds": "14"})
    admin.send(PAGE, "/extend")
    stop = quick_api.call("GET", "/admin/experiments/test")["stop"]
    assert stop == stop | BY_DEVICE | {"duration_seconds": 21 * 86400}
    assert "phone Not decided yet" in admin.open(f"{PAGE}/segments").text

    page = admin.send(f"{PAGE}/restart", "/restart", {VALUES: "tv"})
    assert "Winner by segment went from device (phone, desktop) to device (tv)." in page.text


def test_every_page_follows_the_exceptions(quick_api, admin):
    quick_api.create(stop=BY_DEVICE, audience={"plan": "pro"})
    quick_api.steer("conclude", winner="a", exceptions={"desktop": "b"})
    rule = "Units whose device is desktop get b."
    attributes = {"attributes.name": ["plan", "device"], "attributes.value": ["pro", "desktop"]}

    results = admin.open(PAGE).text
    assert "Everyone else who takes part now gets a." in results
    assert "Exception For units whose device is desktop Some" in results
    assert rule in admin.open("/").text
    assert "phone a desktop b Exception Any other" in admin.open(f"{PAGE}/segments").text
    assert '"device": "desktop"' in admin.open(f"{PAGE}/code").snippets[0]
    tried = admin.open(f"{PAGE}/try", unit="u", **attributes).text
    assert "It gets b" in tried
    assert "Its device is desktop, which is an exception" in tried
    assert rule in admin.open(f"{PAGE}/archive").text
    quick_api.steer("archive")
    assert rule in admin.open(f"{PAGE}/delete").text


def test_a_pin_to_a_removed_arm_is_said_to_be_ignored(quick_api, admin):
    quick_api.create(arms=list("abc"), overrides={"qa": "c"})
    quick_api.call("DELETE", "/admin/experiments/test/arms/c")
    assert "Its pin to c is ignored" in admin.open(f"{PAGE}/try", unit="qa").text


def test_the_code_sends_a_shares_value_as_it_is_measured(quick_api, admin):
    quick_api.create(metrics=[{"event": "latency", "type": "share", "over": 500}])
    assert '"value": 501' in admin.open(f"{PAGE}/code").snippets[0]
