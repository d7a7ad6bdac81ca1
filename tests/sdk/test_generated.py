"""The SDK's admin types follow the service's OpenAPI document."""

import copy

import msgspec
import pytest

from clients.python.generate import PACKAGE, Generator


@pytest.fixture
def document(service):
    return copy.deepcopy(service.call("GET", "/openapi.json"))


def test_the_generated_files_are_up_to_date(document):
    for path, source in Generator(document).files().items():
        assert path.read_text("utf-8") == source, "Run `python clients/python/generate.py`."


def test_a_new_field_of_an_experiment_needs_no_edit_by_hand(document):
    schemas = document["components"]["schemas"]
    time = {"anyOf": [{"type": "string", "format": "date-time"}, {"type": "null"}]}
    for name in ("ExperimentSpec", "Change", "Restart", "ExperimentView"):
        schemas[name]["properties"]["review_at"] = time

    files = Generator(document).files()

    results, keywords = {"__name__": "results"}, {"__name__": "keywords"}
    exec(files[PACKAGE / "results.py"], results)
    exec(files[PACKAGE / "_keywords.py"], keywords)
    assert "review_at" in [field.name for field in msgspec.structs.fields(results["Experiment"])]
    for name in ("Create", "Update", "Restart"):
        assert "review_at" in keywords[name].__annotations__
    assert "review_at" in keywords["CLEARABLE"]
