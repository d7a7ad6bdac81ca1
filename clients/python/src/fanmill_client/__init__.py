"""The Python client for Fanmill: choose arms and send rewards without risking the app."""

from fanmill_client._admin import AdminClient
from fanmill_client._async_client import AsyncClient
from fanmill_client._client import Client
from fanmill_client._endpoint import VERSION
from fanmill_client._errors import (
    ConfigurationError,
    Conflict,
    DeadlineExceeded,
    FanmillError,
    FieldError,
    Invalid,
    NotFound,
    Refused,
    Unauthorized,
    Unavailable,
)
from fanmill_client._values import Choice, ChoiceRequest, Stats

__version__ = VERSION

__all__ = [
    "AdminClient",
    "AsyncClient",
    "Choice",
    "ChoiceRequest",
    "Client",
    "ConfigurationError",
    "Conflict",
    "DeadlineExceeded",
    "FanmillError",
    "FieldError",
    "Invalid",
    "NotFound",
    "Refused",
    "Stats",
    "Unauthorized",
    "Unavailable",
]
