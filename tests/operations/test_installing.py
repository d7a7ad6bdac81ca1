"""Fanmill as users get it: installed, with nothing but what it declares, outside the checkout.

The dependencies are linked in from this environment, so the tests need no network.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from dotenv import dotenv_values
from packaging.requirements import Requirement

from testbed.api import ANY_DAY, only
from testbed.processes import Server, find_program, wait_for

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link(requirements, folder):
    """Put these distributions into `folder`, with all that they require and no more."""
    waiting, seen = [(Requirement(line), {""}) for line in requirements], set()
    while waiting:
        wanted, extras = waiting.pop()
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in extras)
        if not applies or wanted in seen:
            continue
        seen.add(wanted)
        found = distribution(wanted.name)
        waiting += [(Requirement(line), {"", *wanted.extras}) for line in found.requires or ()]
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(found.locate_file(top))


def wheel_from_sdist(scratch):
    # Asked for neither, `build` makes the sdist, and then the wheel from that alone.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, CHECKOUT)
    (wheel,) = scratch.glob("*.whl")
    return wheel


def git_url(scratch):
    """A repository of the working tree, which lacks whatever git ignores."""
    for name in ("service", "migrations"):
        shutil.copytree(CHECKOUT / name, scratch / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, scratch)
    git = [find_program("git", "git"), "-c", "user.name=test", "-c", "user.email=test@example.org"]
    plain = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    for step in (["init"], ["add", "."], ["commit", "--message", "Release"]):
        run(*git, *step, cwd=scratch, env=plain)
    return f"git+{scratch.as_uri()}"


def install(package, folder):
    """Give the `fanmill` command of a new environment."""
    home, tools = folder / "venv", folder / "build-tools"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    link(PROJECT["project"]["dependencies"], packages)
    tools.mkdir()
    link(["pip", *PROJECT["build-system"]["requires"]], tools)
    pip = [home / "bin" / "python", "-m", "pip", "--isolated", "install", "--no-index"]
    options = ["--no-build-isolation", "--no-cache-dir", "--no-compile"]
    run(*pip, *options, package, cwd=folder, env=os.environ | {"PYTHONPATH": str(tools)})
    return home / "bin" / "fanmill"


def sign_in(browser, key):
    (csrf,) = re.findall(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)
    browser.post("/sign-in", data={"key": key, "csrf": csrf}).raise_for_status()


@pytest.mark.parametrize("package", [wheel_from_sdist, git_url])
@pytest.mark.drill
def test_an_installation_runs_an_experiment_to_its_conclusion(package, tmp_path, request):
    fanmill = install(package(tmp_path / "package"), tmp_path)
    server = Server(tmp_path / "home", workers=1, admin_key="", client_key="")
    request.addfinalizer(server.remove)
    server.env.pop("PYTHONPATH", None)
    server.command[:3] = [fanmill]
    api = server.start().api
    key = dotenv_values(server.folder / "data" / "keys.env")["FANMILL_ADMIN_KEY"]
    api.http.headers["Authorization"] = f"Bearer {key}"

    api.create(arms=["plain", "bright"], stop=ANY_DAY)
    api.visit(range(200), only("bright"))
    # Listing the commands imports every one of them.
    assert "serve" in run(fanmill, "--help", env=server.env, cwd=server.folder)

    script = CHECKOUT / "service/fanmill/web/fanmill.js"
    assert api.http.get("/fanmill.js").content == script.read_bytes()
    assert wait_for(lambda: api.status()["winner"]) == "bright"
    with httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False) as browser:
        browser.timeout = 60
        sign_in(browser, key)
        page = browser.get("/experiments/test").raise_for_status()
        assert (page.url.path, "bright" in page.text) == ("/experiments/test", True)
        assets = re.findall(r'(?:src|href)="(/static/[^"]+)"', page.text)
        assert {browser.get(asset).status_code for asset in assets} == {200}
    assert "Traceback" not in server.log.read_text()
