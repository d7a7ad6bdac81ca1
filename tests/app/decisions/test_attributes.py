import pytest

PLAN = {"plan": "free"}
SENT = {**PLAN, "country": "DE", "basket": 3, "beta": True, "mail": "someone@example.org"}


def stored(api, unit):
    return api.unit(unit)["enrolments"][-1]["decision"]["attributes"]


@pytest.fixture
def page(quick_api):
    quick_api.create("q1", policy={"type": "fixed"}, audience={"beta": False})
    reward = {"type": "numeric", "covariates": [{"attribute": "basket"}]}
    quick_api.create(audience=PLAN, segments=["country"], reward=reward, holdout="q1")
    return quick_api.holding("browser", experiments=["test"])


def test_a_browser_key_stores_only_what_the_test_or_its_holdout_uses(quick_api, page):
    junk = {f"junk-{n}": "x" * 256 for n in range(45)}
    page.choose("direct", attributes=SENT | junk)
    page.choose_many(["batched"], attributes=SENT)
    shown = page.choose("previewed", preview=True, attributes=SENT)
    page.choose("previewed", ticket=shown["ticket"], attributes=SENT)
    quick_api.choose("from-a-server", attributes=SENT)

    for unit in ("direct", "batched", "previewed"):
        assert stored(quick_api, unit) == {**PLAN, "country": "DE", "basket": 3, "beta": True}
    assert stored(quick_api, "from-a-server") == SENT


def test_attributes_of_over_eight_kilobytes_are_refused_and_fail_only_their_own_item(quick_api):
    quick_api.create()
    # An emoji takes four bytes.
    sizes = {"fits": 7, "too-big": 8}
    requests = [
        {"experiment": "test", "unit": unit, "attributes": dict.fromkeys(range(size), "😀" * 256)}
        for unit, size in sizes.items()
    ]

    fits, too_big = quick_api.batch("choose", requests)

    assert fits["reason"] == "assigned"
    assert too_big["error"]["status"] == 422
    assert "`attributes`: expected 8,192 bytes of JSON at most" in too_big["error"]["detail"]
    assert quick_api.unit("too-big")["enrolments"] == []
