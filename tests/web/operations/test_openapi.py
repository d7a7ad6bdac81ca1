import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import schemathesis

from fanmill.app.access.keys import KeySpec
from fanmill.app.data.units import UnitQuery
from fanmill.domain.field_docs import field_docs
from testbed.api import ADMIN_KEY, only
from testbed.scraping import scrape
from tests.web.dashboard.visitor import Visitor

HERE = Path(__file__).parent
# For a longer search, set this to such as "--phases coverage,fuzzing --max-examples 200".
EFFORT = os.environ.get("FANMILL_TEST_SCHEMATHESIS", "--phases fuzzing --max-examples 8")
EVERYTHING = {
    "arms": ["a", "b", {"key": "c", "payload": {"size": 1}}],
    "metrics": [{"event": "error", "goal": "minimize", "guardrail": {"margin": 0.9}}],
    "segments": ["country"],
}


@pytest.fixture
def specification(quick_api):
    return quick_api.app.test_client().get("/openapi.json").json


def test_it_is_valid_openapi_and_lists_every_api_route(quick_api, specification):
    schemathesis.openapi.from_dict(specification).validate()
    views = quick_api.app.view_functions.values()
    operations = [one for path in specification["paths"].values() for one in path.values()]
    names = {operation["operationId"] for operation in operations}
    assert len(names) == len(operations) == sum(hasattr(view, "endpoint") for view in views)
    assert all(operation["summary"] for operation in operations)


def test_a_change_to_an_experiment_is_described_with_its_precondition(specification):
    operation = specification["paths"]["/admin/experiments/{key}/conclude"]["post"]
    assert "If-Match" in [parameter["name"] for parameter in operation["parameters"]]
    assert "412" in operation["responses"]
    assert "ETag" in operation["responses"]["200"]["headers"]


def test_a_batchs_items_are_described_as_the_single_requests_are(specification):
    body = specification["paths"]["/reward/batch"]["post"]["requestBody"]
    schema = body["content"]["application/json"]["schema"]
    fits = jsonschema_rs.validator_for(
        schema | {"components": specification["components"]}
    ).is_valid
    assert fits({"requests": [{"event": "purchase", "unit": 7}]})
    assert not fits({"requests": [{"event": "purchase"}]})
    assert not fits({"requests": [{"event": "purchase", "unit": 7, "valeu": 1}]})


def test_an_answer_promises_the_fields_that_are_always_there_and_may_gain_more(specification):
    schemas = specification["components"]["schemas"]
    assert schemas["Choice"]["required"] == list(schemas["Choice"]["properties"])
    assert schemas["RewardResult"]["required"] == ["experiment", "arm", "status"]
    assert (schemas["Arm"]["required"], schemas["ArmInput"]["required"]) == (
        ["key", "payload"],
        ["key"],
    )
    assert "additionalProperties" not in schemas["Arm"]


def test_a_fields_docstring_is_its_description_here_and_in_the_dashboard(quick_api, specification):
    words = field_docs(KeySpec)["role"]
    assert (
        specification["components"]["schemas"]["KeySpec"]["properties"]["role"]["description"]
        == words
    )
    parameters = specification["paths"]["/admin/units"]["get"]["parameters"]
    assert {one["name"]: one["description"] for one in parameters} == field_docs(UnitQuery)
    visitor = Visitor(quick_api)
    visitor.sign_in()
    assert words.replace("`", "") in visitor.open("/reference").text


def test_a_time_in_an_answer_is_marked_as_one(specification):
    fields = specification["components"]["schemas"]["ExperimentView"]["properties"]
    assert fields["created_at"]["format"] == "date-time"
    assert [option.get("format") for option in fields["started_at"]["anyOf"]] == ["date-time", None]


def test_answers_about_a_whole_experiment_keep_to_it(quick_api, specification):
    """Generated requests never take an experiment this far."""
    api, described = quick_api, schemathesis.openapi.from_dict(specification)
    api.create(**EVERYTHING, reward={"window_seconds": 60})
    api.choose_many(range(300), attributes={"country": "DE"})
    api.visit(range(300), only("a", "b"))
    api.analyse(after=130)
    assert api.status()["eliminated"] == ["c"]
    asked = {
        "/admin/experiments/{key}/status": {"segment": "country"},
        "/admin/experiments/{key}/history": {},
        "/admin/experiments/{key}/events": {},
        "/admin/units": {"unit": 1},
    }
    for _ in ("running", "concluded"):
        for path, query in asked.items():
            response = api.http.get(path.format(key="test"), params=query).raise_for_status()
            described[path]["GET"].validate_response(response)
        api.steer("conclude", winner="b")


@pytest.mark.drill
def test_generated_requests_get_no_500_and_no_answer_off_the_specification(start_server, tmp_path):
    server = start_server(workers=1)
    server.api.create("running", **EVERYTHING)
    server.api.create("disposable", policy={"type": "fixed"})
    server.api.visit(range(50), only("a", "b"), "running")
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "--config-file",
        HERE / "schemathesis.toml",
    ]
    command += ["run", f"{server.url}/openapi.json", "--header", f"X-API-Key: {ADMIN_KEY}"]
    command += EFFORT.split()
    env = os.environ | {"SCHEMATHESIS_HOOKS": str(HERE / "schemathesis_hooks.py"), "NO_PROXY": "*"}

    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in server.log.read_text()
    assert ("fanmill_requests_total", "POST", "/choose", "200") in scrape(server.api.http)
