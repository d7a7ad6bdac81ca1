"""An attempt to sign in at the provider.

Nothing is stored meanwhile. The browser keeps one secret, from which any node can work out the
`state`, the `nonce` and the PKCE verifier.
"""

import hmac

from msgspec import Struct

CALLBACK_PATH = "/sign-in/callback"


class Attempt(Struct, frozen=True):
    """One visit to the provider. The provider and the address bar never see the `secret`."""

    secret: str

    @property
    def state(self) -> str:
        return self._derived("state")

    @property
    def nonce(self) -> str:
        return self._derived("nonce")

    @property
    def verifier(self) -> str:
        return self._derived("verifier")

    def _derived(self, purpose: str) -> str:
        return hmac.new(self.secret.encode(), purpose.encode(), "sha256").hexdigest()
