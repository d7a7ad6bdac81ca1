"""Exits and forks, each in a Python of its own."""

import os
import ssl
import subprocess
import sys
import textwrap

import pytest
import trustme

from tests.sdk.stubs import Stub, hangs_up, http, sound

START = "import os, sys\nfrom fanmill_client import Client\nclient = Client(timeout=30)\n"


@pytest.fixture
def run(stub):
    def run(script):
        settings = {"FANMILL_URL": f"http://localhost:{stub.port}", "FANMILL_CLIENT_KEY": "key"}
        command = [sys.executable, "-c", START + textwrap.dedent(script)]
        done = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def units(stub):
    return sorted(item["unit"] for item in stub.rewards())


def test_rewards_are_flushed_at_exit_even_if_the_client_is_gone(stub, run):
    stub.script = [hangs_up]
    run("client.reward('button', 'last words'); del client")
    assert units(stub) == ["last words"] * 2


def test_a_reward_from_an_apps_own_exit_hook_is_delivered(stub, run):
    run("""
        import atexit
        atexit.register(client.reward, "button", "from the hook")
        client.reward("button", "before")
    """)
    assert units(stub) == ["before", "from the hook"]


def test_an_async_client_works_in_an_apps_own_exit_hook(stub, run):
    printed = run("""
        import asyncio, atexit
        from fanmill_client import AsyncClient

        async def last_words(client):
            async with client:
                print((await client.choose("button", "u", default="blue")).arm)
                await client.reward("button", "from the hook")

        atexit.register(asyncio.run, last_words(AsyncClient(timeout=30)))
    """)
    assert (printed, units(stub)) == ("green\n", ["from the hook"])


def test_forked_children_share_neither_the_queue_nor_a_connection(stub, run):
    run("""
        client.choose("button", "parent", default="blue")
        client.reward("button", "parent")
        for child in range(3):
            if os.fork() == 0:
                if child:
                    assert client.choose(f"e{child}", "u", default="blue").arm == "green"
                    client.reward("button", child)
                sys.exit()
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
        assert client.choose("button", "parent", default="blue").reason == "assigned"
    """)
    assert units(stub) == ["1", "2", "parent"]
    assert len(stub.connections) >= 3


def test_under_gevent_a_forked_child_has_a_cache_and_a_poll_of_its_own(stub, run):
    both = {"revision": "r1", "revisions": {"button": "r1"}}
    stub.behaviour = lambda path, body: [http((sound(path, body) or {}) | both)]
    run("""
        import gevent.monkey, threading
        from fanmill_client import _revisions
        _revisions.POLL_SECONDS, _revisions.FRESH_SECONDS = 0, 60
        client = Client(timeout=30, cache_size=10)
        client.choose("button", "u", default="blue")
        if os.fork() == 0:
            gevent.monkey.patch_all()
            reasons = [client.choose("button", "u", default="blue").reason for _ in range(2)]
            assert reasons == ["assigned", "sticky"]
            [thread.join() for thread in threading.enumerate() if thread.name == "fanmill-poll"]
            sys.exit()
        assert os.wait()[1] == 0
    """)
    assert stub.paths() == ["/choose", "/choose", "/revisions?experiments=button"]


def test_https_works_where_gevent_patches_after_the_client_is_made(run, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(serving)
    with Stub(serving) as secure:
        printed = run(f"""
            client = Client("https://localhost:{secure.port}", timeout=30, strict=True)
            from gevent import monkey
            monkey.patch_all()
            print(client.choose("button", "u", default="blue").arm)
            client.reward("button", "u")
        """)
        assert (printed, units(secure)) == ("green\n", ["u"])


def test_a_multiprocessing_worker_flushes_as_it_ends(stub, run):
    run("""
        import multiprocessing
        worker = multiprocessing.get_context("fork").Process(target=client.reward, args=("e", "w"))
        worker.start()
        worker.join()
    """)
    assert units(stub) == ["w"]


def test_a_process_that_leaves_by_os_exit_flushes_and_keeps_its_status(stub, run):
    run("""
        client.reward("button", "parent")
        if os.fork() == 0:
            client.reward("button", "child")
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        os._exit(0)
    """)
    assert units(stub) == ["child", "parent"]


def test_a_raised_signal_flushes_only_if_it_ends_the_process(stub, run):
    stub.script = [hangs_up]
    run("""
        import signal
        from fanmill_client import _session
        if os.fork() == 0:
            client.reward("button", "child")
            signal.signal(signal.SIGTERM, lambda *_: None)
            signal.raise_signal(signal.SIGTERM)
            assert not _session._this_process.get().has_ended
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
    """)
    assert units(stub) == ["child"] * 2


def test_os_exit_gets_out_even_if_the_flush_is_stuck(run):
    run("""
        import threading
        from fanmill_client._process import at_exit
        at_exit(threading.Event().wait, seconds=-0.9, needed=lambda: True)
        os._exit(0)
    """)


def test_with_nothing_to_send_os_exit_is_as_it_was(run):
    printed = run("""
        import gevent.monkey, pickle
        gevent.monkey.patch_all()
        client.reward("button", "u")
        assert client.flush() and pickle.loads(pickle.dumps(os._exit)) is os._exit
        gevent.spawn(print, "ran on", flush=True)
        os._exit(0)
    """)
    assert printed == ""


def test_the_workers_of_a_pool_deliver_before_they_are_killed(stub, run):
    run("""
        import multiprocessing

        def convert(unit):
            client.reward("button", unit)

        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(convert, "abcd")
    """)
    assert units(stub) == list("abcd")


def test_on_lambda_a_call_delivers_and_says_so_unless_it_was_asked_to(run, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "shop")
    printed = run("""
        import logging
        logging.basicConfig(stream=sys.stdout)
        for synchronous in (True, False):
            client = Client(timeout=30, synchronous=synchronous)
            for sent, unit in enumerate("ab", 1):
                client.reward("button", unit)
                assert client.stats.delivered == sent
            print("done")
    """)
    asked, unasked, _ = printed.split("done")
    assert asked == ""
    assert unasked.count("ERROR") == unasked.count("synchronous=True") == 1


def test_the_client_imports_nothing_heavy(run):
    loaded = set(run("print(*sys.modules)").split())
    assert "fanmill_client" in loaded
    assert not loaded & {"fanmill", "flask", "numpy", "sqlalchemy", "openfeature"}
