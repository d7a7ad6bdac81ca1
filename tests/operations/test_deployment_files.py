import re
from pathlib import Path

import pytest

from fanmill.app.settings import Settings

ROOT = Path(__file__).parents[2]
VARIABLES = {f"FANMILL_{field.upper()}" for field in Settings.__struct_fields__}


@pytest.mark.parametrize(
    ("file", "left_out"),
    [
        ("docs/deployment.md", set()),
        ("docker-compose.yml", {"FANMILL_DATA_DIR", "FANMILL_SQLITE_SYNCHRONOUS"}),
    ],
)
def test_the_manual_and_the_compose_file_name_each_setting_and_no_other(file, left_out):
    named = set(re.findall(r"FANMILL_[A-Z_]+", (ROOT / file).read_text()))
    assert named - {"FANMILL_LISTEN"} == VARIABLES - left_out
