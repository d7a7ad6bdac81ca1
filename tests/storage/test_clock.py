import time
from types import SimpleNamespace

import psycopg
import pytest

from fanmill.app.analysis.analyse import analyse
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from fanmill.storage import clock
from tests.faults.audit import Stored
from tests.support.api import ADMIN_KEY, LocalApi


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_node_with_a_wrong_clock_keeps_the_databases_time(skew, postgres_url, monkeypatch):
    wrong = SimpleNamespace(time=lambda: time.time() + skew, monotonic=time.monotonic)
    monkeypatch.setattr(clock, "time", wrong)
    with psycopg.connect(postgres_url, autocommit=True) as connection:

        def now():
            query = "SELECT extract(epoch FROM clock_timestamp()) * 1000"
            return connection.execute(query).fetchone()[0]

        began = now()
        api = LocalApi(Service(Settings(database_url=postgres_url, admin_key=ADMIN_KEY)))
        api.create(reward={"window_seconds": 1800})
        api.choose_many(["rewarded", "open"])
        assert api.reward("rewarded")["status"] == "recorded"
        while analyse(api.service):
            pass
        api.service.close()
        ended = now()
    stored = Stored(postgres_url)
    assert all(
        began <= row.at <= ended for row in stored.rows["decisions"] + stored.rows["rewards"]
    )
    assert [row.batch for row in stored.decisions["test", "open"]] == [None]


def test_a_slow_answer_does_not_move_the_clock_but_a_change_of_the_servers_does(monkeypatch):
    ours = SimpleNamespace(seconds=0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: ours.seconds))
    following = clock.Clock()

    def follow(*, ahead, delay):
        def database_time(_):
            answer = (ours.seconds + ahead) * 1000
            ours.seconds += delay
            return answer

        monkeypatch.setattr(clock, "database_time", database_time)
        following.follow(None)
        return following.now() / 1000 - ours.seconds

    assert follow(ahead=500, delay=0) == 500
    assert follow(ahead=500, delay=2) == 500
    assert follow(ahead=490, delay=0) == 490
    assert follow(ahead=510, delay=0) == 510
