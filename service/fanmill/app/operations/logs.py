"""How every process of the service logs: to stderr, as text or JSON, with secrets masked."""

import logging
import re
from datetime import UTC, datetime

import msgspec

from fanmill.app.settings import Settings
from fanmill.domain.access import KEY_PREFIX

MASK = "[secret]"

_ISSUED_KEY = rf"{KEY_PREFIX}[\w-]{{20,}}"
_PASSWORD_IN_URL = r"(?<=://)[^/\s@]+(?=@)"


class Formatter(logging.Formatter):
    """Masks the finished text, since libraries quote what they were sent and so do tracebacks."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"
        secrets = (
            settings.admin_key,
            settings.client_key,
            settings.webhook_url,
            settings.webhook_secret,
            settings.oidc_client_secret,
        )
        # Match the longest secret first, in case one secret begins with another.
        known = sorted(filter(None, secrets), key=len, reverse=True)
        patterns = [rf"(?<![A-Za-z0-9]){re.escape(one)}(?![A-Za-z0-9])" for one in known]
        self._secret = re.compile("|".join([*patterns, _ISSUED_KEY, _PASSWORD_IN_URL]))

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": at.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "logger": record.name,
            "message": self._masked(super().format(record)),
        }
        if self._as_json:
            return msgspec.json.encode(fields).decode()
        return "{time} {level} [{pid}] {logger}: {message}".format_map(fields)

    def _masked(self, text: str) -> str:
        return self._secret.sub(MASK, text).encode(errors="backslashreplace").decode()


def configure_logs(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("fanmill").setLevel(logging.INFO)
