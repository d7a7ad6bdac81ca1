"""A ramp's steps, against real servers that race each other and are killed."""

from itertools import count

import pytest

from testbed.faults.installation import Size, installation
from testbed.processes import wait_for

pytestmark = pytest.mark.drill

STEPS = [0.5, 0.6, 0.7, 0.8, 0.9, 1]


@pytest.mark.parametrize("postgres", [False, True], ids=["sqlite", "two nodes"])
def test_each_step_is_taken_once_through_kills(postgres):
    with installation(Size(), postgres=postgres, with_redis=postgres) as site:
        api, nodes, numbers = site.api, site.nodes, count()
        api.create(
            "release", ramp={"steps": STEPS, "step_seconds": 1}, reward={"window_seconds": 1}
        )

        def has_reached(step):
            return api.status("release")["ramp"]["step"] == step

        for step, traffic in enumerate(STEPS[:-1], start=1):
            # One call stores them all, so that none can count towards the next step.
            units = [f"u{next(numbers)}" for _ in range(round(400 / traffic))]
            nodes[step % len(nodes)].api.choose_many(units, "release")
            if step == 2:
                for analyser in (one for node in nodes for one in node.analysers()):
                    analyser.kill()
            elif step == 4:
                for node in nodes:
                    node.kill()
                for node in nodes:
                    node.start(wait=False)
                for node in nodes:
                    node.wait_until_ready()
            wait_for(lambda step=step: has_reached(step + 1))

        taken = [one["detail"] for one in api.events("release") if one["type"] == "ramp_step"]
        assert [one["traffic"] for one in taken] == STEPS[1:]
        for node in nodes:
            assert node.api.call("GET", "/admin/experiments/release")["traffic"] == 1
            assert "Traceback" not in (log := node.log.read_text()), log
