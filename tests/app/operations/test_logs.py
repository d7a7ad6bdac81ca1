import json
import logging
import re
import sys

import pytest

from fanmill.app.operations.logs import Formatter
from fanmill.app.settings import Settings

SECRETS = {
    "admin_key": "a+dmin(key",
    "client_key": "a+dmin(key-too",
    "webhook_url": "https://hooks.example/T0/B0/xyz",
    "webhook_secret": "whsec_" + "c2VjcmV0" * 4,
}


def formatted(message, *, error=None, **settings):
    record = logging.LogRecord("fanmill.test", logging.WARNING, "", 0, "%s", (message,), error)
    return Formatter(Settings(**settings)).format(record)


def test_a_text_line_gives_the_time_level_process_and_source():
    line = formatted("100% {sure}")
    assert re.fullmatch(r"[-\d]{10}T[:.\d]{12}Z warning \[\d+\] fanmill.test: 100% {sure}", line)


def test_a_json_line_stays_one_line_with_its_traceback():
    try:
        raise ValueError("two\nlines \udcff")
    except ValueError:
        line = formatted("failed", error=sys.exc_info(), log_format="json")

    assert "\n" not in line
    found = json.loads(line)
    assert list(found) == ["time", "level", "pid", "logger", "message"]
    assert found["message"].endswith("ValueError: two\nlines \\udcff")


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_secrets_are_masked_wherever_they_turn_up(log_format):
    quoted = [*SECRETS.values(), "fm_" + "a-B_" * 11, "postgresql://user:password@host/db"]
    line = formatted(", ".join(quoted), log_format=log_format, **SECRETS)
    assert "[secret], " * 5 + "postgresql://[secret]@host/db" in line
