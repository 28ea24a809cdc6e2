"""What a call can raise."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpcore
import httpx


class PosternError(Exception):
    """The base of this package's errors."""


class UnreachableError(PosternError, ConnectionError):
    """No answer came, or a stream was cut. A change may or may not have been made."""


class APIError(PosternError):
    """The node refused a call. `hint`, if set, says what to do instead."""

    def __init__(self, message: str, code: str = "internal", hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.code, self.hint = message, code, hint


class InvalidError(APIError):
    """The request or its rules are wrong. Nothing has changed."""


class UnauthenticatedError(APIError):
    """The token is missing or unknown."""


class PermissionDeniedError(APIError):
    """The token's scope or project does not cover the call."""


class NotFoundError(APIError):
    """There is no such sandbox."""


class ConflictError(APIError):
    """The name is taken, or the record is in use."""


class PreconditionFailedError(APIError):
    """The sandbox has changed since the revision given."""


class TooLargeError(APIError):
    """The request is past a limit."""


class UnavailableError(APIError):
    """The node cannot do this now."""


_BY_CODE: dict[str, type[APIError]] = {
    "invalid": InvalidError,
    "unauthenticated": UnauthenticatedError,
    "permission_denied": PermissionDeniedError,
    "not_found": NotFoundError,
    "conflict": ConflictError,
    "precondition_failed": PreconditionFailedError,
    "too_large": TooLargeError,
    "unavailable": UnavailableError,
}


def error_in(response: httpx.Response) -> APIError:
    """Returns the error in a failed response, whose body has been read."""
    try:
        error = response.json()["error"]
        return _BY_CODE.get(error["code"], APIError)(error["message"], error["code"], error.get("hint"))
    except (ValueError, KeyError, TypeError):
        return APIError(f"the node answered {response.status_code} {response.reason_phrase}")


@contextmanager
def reaching(address: str) -> Iterator[None]:
    """Turns a failure of the connection to the node into an UnreachableError."""
    try:
        yield
    except (httpx.TransportError, httpcore.NetworkError) as cause:
        raise UnreachableError(f"cannot reach the node at {address}: {cause or type(cause).__name__}") from cause
