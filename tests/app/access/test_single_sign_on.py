"""A provider that answers, but not as the protocol specifies. The drills use a sound one."""

import threading

import pytest
from msgspec.json import encode
from werkzeug import Response
from werkzeug.serving import make_server

from fanmill.app.access.attempts import Attempt
from fanmill.app.access.single_sign_on import identify, provider_address
from fanmill.app.settings import Settings
from fanmill.domain.errors import Unavailable
from tests.support.people import WITH_PROVIDER

ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


@pytest.mark.parametrize("listed", range(len(ENDPOINTS) + 1))
def test_a_provider_that_leaves_out_an_endpoint_or_its_keys_is_blamed(listed, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    answer = {"access_token": "a", "token_type": "Bearer", "id_token": "a.b.c"}
    server = make_server("127.0.0.1", 0, lambda *asked: Response(encode(answer))(*asked))
    issuer = f"http://127.0.0.1:{server.port}"
    answer |= dict.fromkeys(("issuer", *ENDPOINTS[:listed]), issuer)
    settings, attempt = Settings(**WITH_PROVIDER | {"oidc_issuer": issuer}), Attempt("secret")

    def sign_in():
        provider_address(settings, attempt)
        identify(settings, attempt, {"code": "any"})

    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        with pytest.raises(Unavailable, match="not answering properly"):
            sign_in()
    finally:
        server.shutdown()
        server.server_close()
