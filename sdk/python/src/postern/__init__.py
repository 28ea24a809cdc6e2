"""The client for a Postern node.

>>> with postern.Client() as node:
...     box = node.create("job", network={"allow": ["pypi"]})
...     box.update_network({"allow": ["github.com"]})
"""

from ._async import AsyncClient, AsyncSandbox
from ._errors import (
    APIError,
    ConflictError,
    InvalidError,
    NotFoundError,
    PermissionDeniedError,
    PosternError,
    PreconditionFailedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnreachableError,
)
from ._streams import AsyncStream, Stream
from ._sync import Client, Sandbox
from ._types import Blocked, BlockedHost, Event, Question, Rule, Rules, SandboxInfo

__all__ = [
    "APIError",
    "AsyncClient",
    "AsyncSandbox",
    "AsyncStream",
    "Blocked",
    "BlockedHost",
    "Client",
    "ConflictError",
    "Event",
    "InvalidError",
    "NotFoundError",
    "PermissionDeniedError",
    "PosternError",
    "PreconditionFailedError",
    "Question",
    "Rule",
    "Rules",
    "Sandbox",
    "SandboxInfo",
    "Stream",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnreachableError",
]
