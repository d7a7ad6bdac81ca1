"""The configuration: each field is the environment variable FANMILL_<FIELD>."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from dotenv import dotenv_values
from msgspec import Meta, Struct

from fanmill.domain.access import KEY_PREFIX
from fanmill.domain.errors import Invalid

KEYS_FILE = "keys.env"
KEY_VARIABLES = ("FANMILL_ADMIN_KEY", "FANMILL_CLIENT_KEY")

_ORIGIN = r"\s*(\*|https?://[^/\s,]+)\s*"
_BASE64 = r"([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3})?=*"
Secret = Annotated[str, Meta(pattern=r"^[!-~]+\Z")]


class Settings(Struct, frozen=True, kw_only=True):
    data_dir: str = "fanmill-data"
    database_url: Annotated[str, Meta(pattern=r"^(sqlite:///.|postgres(ql)?(\+psycopg)?://)")] = ""
    redis_url: Annotated[str, Meta(pattern=r"^(rediss?|unix)://")] | None = None
    admin_key: Secret | None = None
    client_key: Secret | None = None
    sqlite_synchronous: Literal["NORMAL", "FULL"] = "NORMAL"
    spool_limit: Annotated[int, Meta(ge=1)] = 1_000_000
    cors_origins: Annotated[str, Meta(pattern=rf"^{_ORIGIN}(,{_ORIGIN})*\Z")] = ""
    trusted_proxies: Annotated[int, Meta(ge=0, le=10)] = 0
    webhook_url: Annotated[str, Meta(pattern=r"^https?://[^/\s]\S*\Z")] | None = None
    webhook_secret: Annotated[str, Meta(pattern=rf"^(whsec_)?{_BASE64}\Z")] | None = None
    retention_days: Annotated[float, Meta(gt=0, le=36500)] | None = None
    log_format: Literal["text", "json"] = "text"

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{Path(self.data_dir).resolve() / 'fanmill.db'}"

    @property
    def origins(self) -> frozenset[str]:
        return frozenset(filter(None, map(str.strip, self.cors_origins.split(","))))


# A wrong value is never echoed, since it may hold a password.
_EXPECTED = {
    "data_dir": "a directory",
    "database_url": "postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE",
    "redis_url": "redis://HOST:PORT/DB, or the same with rediss://",
    "admin_key": "printable ASCII with no spaces",
    "client_key": "printable ASCII with no spaces",
    "sqlite_synchronous": "NORMAL or FULL",
    "spool_limit": "a whole number of rewards, 1 or more",
    "cors_origins": "origins such as https://shop.example, with no path, between commas; or *",
    "trusted_proxies": "the number of proxies in front of the service, 0 to 10",
    "webhook_url": "an http:// or https:// URL",
    "webhook_secret": "whsec_ and then the output of `openssl rand -base64 32`",
    "retention_days": "a number of days above 0",
    "log_format": "text or json",
}


def read_settings(environ: Mapping[str, str]) -> Settings:
    """An empty variable counts as unset. Keys that are not set come from the data directory."""
    folder = Path(environ.get("FANMILL_DATA_DIR") or Settings().data_dir)
    stored = {} if all(map(environ.get, KEY_VARIABLES)) else dotenv_values(folder / KEYS_FILE)
    values = {}
    for field in msgspec.structs.fields(Settings):
        variable = f"FANMILL_{field.name.upper()}"
        if text := environ.get(variable) or stored.get(variable):
            try:
                values[field.name] = msgspec.convert(text, field.type, strict=False)
                if variable.endswith("_URL") and not text.startswith("sqlite"):
                    # Reading the port is what checks it.
                    _ = urlsplit(text).port
            except (msgspec.ValidationError, ValueError):
                raise Invalid(f"{variable} must be {_EXPECTED[field.name]}.") from None
    settings = Settings(**values)
    if settings.admin_key and settings.admin_key == settings.client_key:
        raise Invalid("FANMILL_CLIENT_KEY must differ from FANMILL_ADMIN_KEY.")
    if settings.webhook_url and not settings.webhook_secret:
        raise Invalid(f"FANMILL_WEBHOOK_SECRET must be set too: {_EXPECTED['webhook_secret']}.")
    return settings


def prepare_data_dir(environ: Mapping[str, str]) -> Settings:
    """Make the data directory where it is needed, and any key that has not been set."""
    try:
        settings = read_settings(environ)
        keys = dict(zip(KEY_VARIABLES, (settings.admin_key, settings.client_key), strict=True))
        missing = [variable for variable, key in keys.items() if key is None]
        if missing or not settings.database_url:
            Path(settings.data_dir).mkdir(mode=0o700, parents=True, exist_ok=True)
        if missing:
            _generate_keys(Path(settings.data_dir) / KEYS_FILE, missing)
        return read_settings(environ)
    except OSError as error:
        raise Invalid(f"FANMILL_DATA_DIR must be a directory that we can write: {error}") from None


def _generate_keys(file: Path, variables: list[str]) -> None:
    lines = "".join(f"{name}={KEY_PREFIX}{secrets.token_urlsafe(32)}\n" for name in variables)
    if file.exists():
        with file.open("a") as keys:
            keys.write(f"\n{lines}")
        return
    # Linked whole into place, with mode 0600: of nodes that start together, one's keys win.
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        draft.write(lines)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, file)
