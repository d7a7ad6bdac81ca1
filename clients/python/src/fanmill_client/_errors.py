"""The SDK's errors. Only a strict client and `AdminClient` let them reach the caller."""

from collections.abc import Iterable

from msgspec import Struct


class FieldError(Struct, frozen=True):
    """One mistake in a request. `path` names the field, as in `reward.window_seconds`."""

    path: str
    message: str


class FanmillError(Exception):
    """The base of this package's errors.

    `code` is a stable name for the cause. `status` is the HTTP status, if there was an answer.
    `errors` lists the wrong fields, if the service refused the call with a 422.
    """

    def __init__(
        self,
        detail: str,
        *,
        code: str = "error",
        status: int | None = None,
        errors: Iterable[FieldError] = (),
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code
        self.status = status
        self.errors = list(errors)


class ConfigurationError(FanmillError, ValueError):
    """A client was made with a missing or wrong setting."""


class Unavailable(FanmillError):
    """No usable answer came. The same call may work later, `retry_after` seconds on if known."""

    retry_after: float | None = None


class DeadlineExceeded(Unavailable):
    """The time ran out. The service may still have done what was asked."""


class Refused(FanmillError):
    """The service understood the call and said no, so repeating it will not help."""


class Unauthorized(Refused):
    """The key is unknown, or its role does not allow the call."""


class NotFound(Refused):
    """There is no such experiment or arm."""


class Conflict(Refused):
    """The call does not fit the present state, its `if_match` is stale, or the key is taken."""


class Invalid(Refused):
    """A value is wrong or too large."""


_REFUSALS: dict[int, type[Refused]] = {
    400: Invalid,
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    409: Conflict,
    412: Conflict,
    413: Invalid,
    422: Invalid,
}


def error_for(status: int, code: str, detail: str, errors: Iterable[FieldError]) -> FanmillError:
    """The error for a problem that Fanmill itself reported."""
    if status in (408, 429) or not 400 <= status < 500:
        return Unavailable(detail, code=code, status=status)
    return _REFUSALS.get(status, Refused)(detail, code=code, status=status, errors=errors)
