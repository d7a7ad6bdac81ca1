"""A PATCH that was read and sent back has both `ramp` and `traffic`. The edited one counts."""

import pytest

PATH = "/admin/experiments/test"
RAMP = {"steps": [0.25, 0.5, 1], "step_seconds": 60}


def test_a_read_from_before_a_step_does_not_end_the_ramp(quick_api):
    api = quick_api
    read = api.create(ramp=RAMP)
    api.choose_many([f"u{n}" for n in range(1400)])
    api.analyse(after=70)
    status, _, detail = api.refused("PATCH", PATH, read | {"description": "A note"})
    assert (status, api.status()["ramp"]["step"]) == (409, 2)
    assert "The ramp has raised `traffic`" in detail
    assert api.patch(traffic=0.25)["ramp"] is None


@pytest.mark.parametrize("draft", [False, True])
def test_whichever_of_the_ramp_and_the_traffic_was_edited_counts(quick_api, draft):
    api = quick_api
    read = api.create(ramp=RAMP, draft=draft)
    read = api.call("PATCH", PATH, read | {"ramp": RAMP | {"steps": [0.1, 0.5, 1]}})
    assert read["ramp"]["steps"] == [0.1, 0.5, 1]
    after = api.call("PATCH", PATH, read | {"traffic": 0.5})
    assert (after["ramp"], after["traffic"]) == (None, 0.5)
