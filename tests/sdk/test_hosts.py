"""A client with default settings inside the real RQ, Celery, uWSGI and uvicorn."""

import os
import signal
import sys
import sysconfig
import textwrap
import threading
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest

import fanmill_client
from testbed.processes import Process, find_program, free_port, wait_for
from tests.sdk.stubs import eventually, hangs, healthy

JOBS = """
    from fanmill_client import Client

    client = Client()

    def convert(unit):
        client.reward("button", unit)
"""
SITE = """
    {at_start}
    import uwsgi

    def application(environ, start_response):
        if unit := environ["QUERY_STRING"]:
            import jobs
            jobs.convert(unit)
        start_response("200 OK", [("Content-Length", "1")])
        return [b"%d" % uwsgi.has_threads]
"""


class Host(Process):
    def __init__(self, folder, stub):
        self.folder, self.log = folder, folder / "log"
        self.env = os.environ | {"FANMILL_URL": stub.url, "FANMILL_CLIENT_KEY": "key"}
        # uWSGI brings its own Python, which knows nothing of this environment.
        packages = [folder, Path(fanmill_client.__file__).parents[1], sysconfig.get_path("platlib")]
        self.env["PYTHONPATH"] = os.pathsep.join(map(str, packages))

    def write(self, module, *parts):
        (self.folder / f"{module}.py").write_text("".join(map(textwrap.dedent, parts)))

    def start(self, *command):
        self.spawn(command, self.log, env=self.env, cwd=self.folder)


@pytest.fixture
def host(tmp_path, stub):
    running = Host(tmp_path, stub)
    running.write("jobs", JOBS)
    yield running
    running.kill()


@pytest.fixture
def start_uwsgi(host):
    """Gives a browser. Before 2.0.27, as in Debian 12, uWSGI runs no threads unless asked."""
    program = find_program("uwsgi", "uwsgi-core uwsgi-plugin-python3")
    plugin = "python{}{}".format(*sys.version_info)
    packaged = Path(program).resolve().name == "uwsgi-core"
    if packaged and not Path(f"/usr/lib/uwsgi/plugins/{plugin}_plugin.so").exists():
        pytest.skip(f"uWSGI lacks {plugin}: `apt-get install uwsgi-plugin-python3` or the like")
    address = f"127.0.0.1:{free_port()}"
    with httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False) as browser:

        def started(*options, at_start="import jobs"):
            host.write("website", SITE.format(at_start=at_start))
            plugins = ["--plugin", plugin] if packaged else []
            serving = ["--http-socket", address, "--module", "website", "--need-app"]
            host.start(program, *plugins, *serving, "--add-header", "Connection: close", *options)
            wait_for(answers, ignoring=[httpx.TransportError])
            return browser

        def answers():
            assert host.process.poll() is None, host.log.read_text()
            return browser.get("/")

        yield started


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"run `pip install {package}`")


def units(stub):
    return {item["unit"] for item in stub.rewards()}


def unsteady(stub):
    """Only a process that stays to retry gets a reward through. Gives the units that do."""
    tried, stored = set(), set()

    def behaviour(path, body):
        sent = {item["unit"] for item in body["requests"]}
        if not sent <= tried:
            tried.update(sent)
            raise ConnectionResetError
        stored.update(sent)
        return healthy(path, body)

    stub.behaviour = behaviour
    return stored


@needs("rq")
@pytest.mark.parametrize("worker", ["Worker", "SpawnWorker"])
def test_an_rq_job_may_end_with_a_reward(host, stub, redis_url, worker):
    stored = unsteady(stub)
    script = f"""
        import redis, rq.cli
        queue = rq.Queue(connection=redis.Redis.from_url({redis_url!r}))
        for unit in "ab":
            queue.enqueue("jobs.convert", unit)
        rq.cli.main()
    """
    options = ["--url", redis_url, "--worker-class", f"rq.{worker}"]
    host.start(sys.executable, "-c", textwrap.dedent(script), "worker", *options)
    eventually(lambda: stored == set("ab"))


@needs("celery")
def test_a_celery_child_that_is_replaced_after_each_task_delivers(host, stub, redis_url):
    stored = unsteady(stub)
    tasks = f"""
        from celery import Celery, signals

        app = Celery(broker={redis_url!r})
        convert = app.task(convert)

        @signals.worker_ready.connect
        def enqueue(**_):
            for unit in "abcd":
                convert.delay(unit)
    """
    host.write("jobs", JOBS, tasks)
    options = ["--concurrency=4", "--max-tasks-per-child=1", "--without-mingle", "--without-gossip"]
    host.start(sys.executable, "-m", "celery", "--app=jobs", "worker", *options)
    eventually(lambda: stored == set("abcd"))


@pytest.mark.parametrize("options", [[], ["--master", "--lazy-apps"], ["--enable-threads"]])
def test_under_uwsgi_a_reward_leaves_at_once_and_the_visitor_does_not_wait(
    start_uwsgi, host, stub, options
):
    answered = threading.Event()
    stub.behaviour = lambda path, body: answered.wait() and healthy(path, body)
    # A visitor who waited for the service would wait for all of this.
    host.write("jobs", JOBS.replace("Client()", "Client(timeout=60)"))
    browser = start_uwsgi(*options)

    try:
        browser.get("/?a").raise_for_status()
    finally:
        answered.set()

    eventually(lambda: units(stub) == {"a"})
    assert "Fanmill" not in host.log.read_text()


def test_under_uwsgi_the_apps_own_hook_still_runs(start_uwsgi, host, stub):
    hook = "import uwsgi; uwsgi.after_req_hook = lambda: print('own hook', flush=True); import jobs"
    start_uwsgi(at_start=hook).get("/?a")
    eventually(lambda: units(stub) == {"a"} and host.log.read_text().count("own hook") == 2)


@pytest.mark.parametrize("at_start", ["", "import jobs, uwsgi; uwsgi.after_req_hook = int"])
def test_where_uwsgi_leaves_no_other_way_the_call_delivers_and_says_so_once(
    start_uwsgi, host, stub, at_start
):
    browser = start_uwsgi(at_start=at_start)
    (has_threads,) = {browser.get(f"/?{unit}").json() for unit in "abc"}
    eventually(lambda: units(stub) == set("abc"))
    assert host.log.read_text().count("--enable-threads`") == (0 if has_threads else 1)


def test_a_hung_service_does_not_cost_uwsgi_a_wait_for_each_request(start_uwsgi, host, stub):
    stub.behaviour = hangs
    host.write("jobs", JOBS.replace("Client()", "Client(timeout=0.1)"))
    browser = start_uwsgi("--master")
    for unit in range(50):
        browser.get(f"/?{unit}").raise_for_status()
    assert len(stub.requests) < 25

    stub.behaviour = healthy
    eventually(lambda: browser.get("/") and len(units(stub)) == 50)


def test_a_uwsgi_worker_that_stops_delivers_what_is_left(start_uwsgi, host, stub):
    stored = unsteady(stub)
    start_uwsgi("--master", "--enable-threads").get("/?a")
    host.process.send_signal(signal.SIGHUP)
    eventually(lambda: stored == {"a"})


FASTAPI = """
    from fastapi import FastAPI
    from fanmill_client import AsyncClient

    app, client = FastAPI(), AsyncClient()

    @app.get("/")
    async def convert(unit: str = ""):
        if unit:
            await client.reward("button", unit)
"""


@needs("uvicorn")
@needs("fastapi")
@pytest.mark.drill
@pytest.mark.parametrize("workers", ["1", "2"])
def test_uvicorn_delivers_its_queue_on_sigterm(host, stub, workers):
    is_back, stored, port = threading.Event(), set(), str(free_port())

    def behaviour(path, body):
        if not is_back.is_set():
            raise ConnectionResetError
        stored.update(item["unit"] for item in body["requests"])
        return healthy(path, body)

    stub.behaviour = behaviour
    host.write("shop", FASTAPI)
    host.start(sys.executable, "-m", "uvicorn", "shop:app", "--port", port, "--workers", workers)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as browser:
        wait_for(lambda: browser.get("/"), ignoring=[httpx.TransportError])
        for unit in range(20):
            browser.get("/", params={"unit": unit}).raise_for_status()
    host.process.terminate()
    wait_for(lambda: "Finished server process" in host.log.read_text())
    # The service is back only once uvicorn has done all that it does.
    is_back.set()
    host.process.wait(60)
    assert stored == set(map(str, range(20))), host.log.read_text()
