from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest


@pytest.fixture
def together():
    """`together(*functions)` starts them at one moment, and gives their results."""

    def run(*functions):
        start = Barrier(len(functions))

        def started(function):
            start.wait()
            return function()

        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(started, functions))

    return run
