import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanmill.domain.errors import Overloaded
from fanmill.storage.sql import writer as writing
from testbed.processes import wait_for


@pytest.fixture
def held(quick_api, monkeypatch):
    """A way to queue requests behind a commit that ends when the test says."""
    monkeypatch.setattr(writing, "URGENT_SECONDS", 60)
    writer, entered, release = quick_api.service.writer, threading.Event(), threading.Event()

    def take_lock(service, connection, items):
        entered.set()
        release.wait()
        return items

    with ThreadPoolExecutor(10) as pool:
        pool.submit(writer.submit, take_lock, [0])
        entered.wait()

        def queue(handler, *requests):
            futures = [pool.submit(writer.submit, handler, items) for items in requests]
            wait_for(lambda: writer._jobs.qsize() == len(requests))
            return futures

        yield queue, release.set
        release.set()


def test_what_queues_during_a_commit_is_one_group_and_each_gets_its_own_results(held):
    queue, release = held
    groups = []

    def double(service, connection, items):
        groups.append(sorted(items))
        return [2 * item for item in items]

    futures = queue(double, [1], [2, 3], [4])
    assert not any(future.done() for future in futures)
    release()
    assert [future.result() for future in futures] == [[2], [4, 6], [8]]
    assert groups == [[1, 2, 3, 4]]


def test_one_requests_fault_fails_no_other_in_its_group(held):
    queue, release = held
    good, bad, other = queue(lambda service, db, items: [6 // n for n in items], [1], [0], [2])
    release()
    assert (good.result(), other.result()) == ([6], [3])
    assert isinstance(bad.exception(), ZeroDivisionError)


def test_a_full_queue_refuses_at_once(held, quick_api, monkeypatch):
    queue, _ = held
    monkeypatch.setattr(writing, "MAX_WAITING_REQUESTS", 3)
    queue(lambda service, db, items: items, [1], [2])
    with pytest.raises(Overloaded):
        quick_api.service.writer.submit(lambda service, db, items: items, [3])


def weighed(groups):
    """A handler whose items are their own weights."""

    def handle(service, connection, items):
        writing.weigh(connection, items)
        groups.append(items)
        return [-item for item in items]

    return handle


def test_a_heavy_request_goes_in_slices_and_others_go_ahead_of_each(quick_api, monkeypatch):
    monkeypatch.setattr(writing, "SLICE_WORK", 100)
    writer, groups, light = quick_api.service.writer, [], []
    weighing = weighed(groups)

    def handle(service, connection, items):
        results = weighing(service, connection, items)
        if items != [1]:
            light.append(pool.submit(writer.submit, handle, [1]))
            wait_for(lambda: writer._jobs.qsize())
        return results

    with ThreadPoolExecutor(2) as pool:
        assert writer.submit(handle, [40, 50, 60, 300, 70]) == [-40, -50, -60, -300, -70]
        assert [future.result() for future in light] == [[-1]] * 4
    assert groups == [[40, 50], [1], [60], [1], [300], [1], [70], [1]]


def test_a_heavy_request_leaves_its_group_which_is_committed_without_it(held):
    queue, release = held
    groups = []
    futures = queue(weighed(groups), [1], [90, 90], [1])
    release()
    assert [future.result() for future in futures] == [[-1], [-90, -90], [-1]]
    assert groups == [[1, 1], [90], [90]]


def test_too_many_heavy_requests_are_refused_with_nothing_stored(quick_api, monkeypatch):
    monkeypatch.setattr(writing, "MAX_WAITING_ITEMS", 0)
    groups = []
    with pytest.raises(Overloaded):
        quick_api.service.writer.submit(weighed(groups), [90])
    assert quick_api.service.writer.submit(weighed(groups), [1]) == [-1]
    assert groups == [[1]]
