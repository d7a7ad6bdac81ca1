"""What other tests rely on in the fixtures."""

from contextlib import ExitStack

import psycopg
import pytest


@pytest.fixture
def teardown():
    with ExitStack() as stack:
        yield stack


def test_a_schema_outlives_a_fixture_that_was_asked_for_before_it(teardown, postgres_url):
    """As `start_server` may be: dropping tables under a running server deadlocks with it."""

    @teardown.callback
    def read():
        with psycopg.connect(postgres_url) as connection:
            assert connection.execute("SELECT count(*) FROM decisions").fetchone() == (0,)
