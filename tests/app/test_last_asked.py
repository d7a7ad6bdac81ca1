from datetime import datetime

PATH = "/admin/experiments/test"


def last_asked(api):
    api.analyse()
    (listed,) = api.call("GET", "/admin/experiments")["experiments"]
    (moment,) = {one["last_asked_at"] for one in (listed, api.call("GET", PATH), api.status())}
    return moment and datetime.fromisoformat(moment).timestamp()


def test_an_ended_test_tells_the_hour_in_which_it_was_last_asked_for(api):
    api.create()
    api.steer("conclude", winner="b")
    assert last_asked(api) is None
    api.clock.advance(1000)
    api.choose("u")
    hour = api.seconds // 3600 * 3600
    assert last_asked(api) == hour
    api.clock.advance(7200)
    assert last_asked(api) == hour
    api.choose("u", preview=True)
    assert last_asked(api) == hour + 7200


def test_being_asked_for_is_no_change_to_the_experiment(quick_api):
    api = quick_api
    api.create()
    read = api.http.get(PATH)
    api.choose("u")
    assert last_asked(api)
    sent = api.http.patch(PATH, json=read.json(), headers={"If-Match": read.headers["ETag"]})
    assert sent.status_code == 200
    revision = api.service.catalog.view.revision
    api.choose("v")
    api.analyse()
    assert api.service.catalog.view.revision == revision
