"""Every test here runs the package as a user gets it: packed, and installed in another folder."""

import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from testbed.processes import Server, find_program

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "clients/js"
TOOLS = PACKAGE / "node_modules"


class App:
    """A folder outside the checkout, with the package and the scripts of these tests."""

    def __init__(self, folder):
        self.folder = folder
        self.node = find_program("node", "nodejs")

    def run(self, *command, **options):
        options = {"cwd": self.folder, "timeout": 120} | options
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def script(self, source, **constants):
        """Runs a module in Node to its natural end. Each keyword is a constant in it."""
        head = "".join(f"const {name} = {json.dumps(v)};\n" for name, v in constants.items())
        return self.run(self.node, "--input-type=module", input=head + source)

    def bundle(self, *arguments):
        return self.run(TOOLS / ".bin/esbuild", "--bundle", "--format=esm", *arguments).stdout

    def examples(self, page, language="js"):
        text = (ROOT / "docs" / page).read_text("utf-8")
        return re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.fixture(scope="session")
def starting(tmp_path_factory):
    """The service, which starts while the package is being built."""
    folder = tmp_path_factory.mktemp("service")
    shared = Server(folder, workers=1, cors_origins="*", browser_rate=100_000)
    try:
        yield shared.start(wait=False)
    finally:
        shared.remove()


@pytest.fixture(scope="session")
def app(tmp_path_factory, starting):
    made, npm = App(tmp_path_factory.mktemp("app")), find_program("npm", "npm")
    if not TOOLS.exists():
        pytest.skip("the JavaScript tools are missing: `make test` installs them")
    source = tmp_path_factory.mktemp("package")
    built = shutil.ignore_patterns("node_modules", "dist", "*.tgz")
    shutil.copytree(PACKAGE, source, ignore=built, dirs_exist_ok=True)
    (source / "node_modules").symlink_to(TOOLS)
    made.run(npm, "pack", "--offline", cwd=source)
    (made.folder / "package.json").write_text('{"type": "module"}')
    made.run(npm, "install", "--offline", "--no-audit", "--no-fund", *source.glob("*.tgz"))
    for name in ("react", "react-dom", "@openfeature", "@types"):
        (made.folder / "node_modules" / name).symlink_to(TOOLS / name)
    for name in ("node", "pages"):
        shutil.copytree(Path(__file__).with_name(name), made.folder / name)
    return made


@pytest.fixture(scope="session")
def service(starting):
    """A real server that answers pages. With one worker, a change is seen by the next request."""
    starting.wait_until_ready()
    return starting


@pytest.fixture
def experiment(service):
    """The key of a new experiment that sums rewards, in which every new unit gets green."""
    key = f"js-{secrets.token_hex(4)}"
    service.api.create(
        key,
        ["blue", {"key": "green", "payload": {"color": "#0a0"}}],
        policy={"type": "fixed", "weights": {"blue": 1e-9, "green": 1}},
        reward={"type": "bounded", "min": 0, "max": 1000, "aggregation": "sum"},
    )
    return key
