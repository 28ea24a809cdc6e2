"""httpx transports whose connections are streams into a sandbox."""

from collections.abc import Awaitable, Callable
from typing import Any

import httpcore
import httpx

from ._streams import AsyncStream, Stream

# httpx has no argument for a network backend, so each transport sets the pool that its base class uses.


class Transport(httpx.HTTPTransport, httpcore.NetworkBackend):
    def __init__(self, connect: Callable[[int], Stream]) -> None:
        self._connect, self._pool = connect, httpcore.ConnectionPool(network_backend=self, max_connections=None)

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> Stream:
        return self._connect(port)


class AsyncTransport(httpx.AsyncHTTPTransport, httpcore.AsyncNetworkBackend):
    def __init__(self, connect: Callable[[int], Awaitable[AsyncStream]]) -> None:
        self._connect, self._pool = connect, httpcore.AsyncConnectionPool(network_backend=self, max_connections=None)

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> AsyncStream:
        return await self._connect(port)
