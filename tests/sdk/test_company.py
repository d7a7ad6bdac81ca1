"""`AdminClient` sets up a company, and reads its record."""

from datetime import date

import pytest

from fanmill_client import AdminClient, NotFound
from testbed.api import ADMIN_KEY


@pytest.fixture(scope="module")
def admin(server):
    with AdminClient(server.url, ADMIN_KEY) as client:
        yield client


def test_shared_metrics_defaults_and_the_summary(admin):
    saved = admin.set_metric("sdk-score", type="numeric", aggregation="mean", default=None)
    assert (saved.event, saved.default) == ("sdk-score", None)
    assert saved == admin.metric("sdk-score") in admin.metrics()
    try:
        assert admin.set_defaults(reward="sdk-score", tags=["sdk"]) == admin.defaults()
        assert admin.create("sdk-record", ["a", "b"]).reward.event == "sdk-score"
    finally:
        # Other tests share the server.
        admin.set_defaults()
    admin.archive("sdk-record")

    summary = admin.summary(tag="sdk", since=date(2020, 1, 1))
    assert (summary.results["stopped"], summary.rewards[0].metric) == (1, "sdk-score")
    assert admin.metric_effects("sdk-score") == summary.effects
    assert len(admin.experiments(tag="sdk", result="stopped")) == 1
    assert admin.experiments(tag="sdk", until=date(2020, 1, 1)) == []
    admin.delete_metric("sdk-score")
    with pytest.raises(NotFound):
        admin.metric("sdk-score")


def test_teams_and_grants(admin, server):
    saved = admin.set_team("sdk", ["sdk-none-*"], webhook_url=f"{server.url}/healthz")
    assert saved.webhook_secret not in repr(saved)
    assert admin.set_team("sdk", ["sdk-none-*"], events=["buy"]).has_webhook
    assert not admin.set_team("sdk", ["sdk-none-*"], webhook_url=None).has_webhook
    assert admin.team("sdk") in admin.teams()
    assert (admin.experiments(team="sdk"), admin.summary(team="sdk").ended) == ([], 0)

    grant = admin.grant("editor", group="sdk", team="sdk")
    assert grant in admin.grants()
    assert admin.revoke_grant(grant.id) == grant not in admin.grants()
    admin.delete_team("sdk")
    assert "sdk" not in [team.key for team in admin.teams()]
