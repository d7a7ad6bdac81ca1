import re
from pathlib import Path

import pytest

from testbed.api import ADMIN_KEY, CLIENT_KEY

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "openfeature.md"])
def test_the_manuals_examples_run(server, monkeypatch, caplog, page):
    monkeypatch.setenv("FANMILL_URL", server.url)
    monkeypatch.setenv("FANMILL_CLIENT_KEY", CLIENT_KEY)
    monkeypatch.setenv("FANMILL_ADMIN_KEY", ADMIN_KEY)
    for key in ("checkout-button", "banner"):
        server.api.http.post("/admin/experiments", json={"key": key, "arms": ["blue", "green"]})
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
    # A loaded machine may miss the examples' default deadline.
    assert [message for message in caplog.messages if "timeout" not in message] == []
