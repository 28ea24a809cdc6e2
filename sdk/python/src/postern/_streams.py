"""Byte streams into a sandbox, which travel as WebSocket messages."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpcore
import httpx
from wsproto import ConnectionType
from wsproto.connection import Connection
from wsproto.events import BytesMessage, CloseConnection, Ping
from wsproto.frame_protocol import CloseReason

from ._errors import UnreachableError

_CHUNK = 1 << 16


class StreamCutError(UnreachableError, httpcore.ReadError):
    """The stream ended without the sandbox's end of file. httpx takes it for a failed read."""


@contextmanager
def _watching() -> Iterator[None]:
    try:
        yield
    except httpcore.NetworkError as cause:
        raise StreamCutError(f"the stream was cut: {cause}") from cause


class _Framer:
    """The protocol's side of a stream, with no I/O."""

    def __init__(self) -> None:
        self._socket = Connection(ConnectionType.CLIENT)
        self._received = bytearray()
        self._pongs = b""
        self._end: int | None = None

    @property
    def ready(self) -> bool:
        return bool(self._received) or self._end is not None

    def feed(self, data: bytes) -> None:
        self._socket.receive_data(data or None)
        for event in self._socket.events():
            if isinstance(event, BytesMessage):
                self._received += event.data
            elif isinstance(event, Ping):
                self._pongs = self._socket.send(event.response())  # only the latest needs an answer
            elif isinstance(event, CloseConnection):
                self._end = event.code

    def take(self, size: int) -> bytes:
        if not self._received and self._end != CloseReason.NORMAL_CLOSURE:
            raise StreamCutError("the stream was cut")
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def frame(self, data: bytes) -> bytes:
        if self._end is not None:
            raise StreamCutError("the stream has ended")
        pongs, self._pongs = self._pongs, b""
        return pongs + self._socket.send(BytesMessage(data))


class Stream(httpcore.NetworkStream):
    """A TCP connection to a port inside a sandbox. It has no half-close."""

    def __init__(self, response: httpx.Response) -> None:
        self._response, self._framer = response, _Framer()
        self._wire: httpcore.NetworkStream = response.extensions["network_stream"]

    def read(self, max_bytes: int = _CHUNK, timeout: float | None = None) -> bytes:
        """Returns the next bytes, or b"" once the server has closed the connection."""
        with _watching():
            while not self._framer.ready:
                self._framer.feed(self._wire.read(_CHUNK, timeout))
        return self._framer.take(max_bytes)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Sends all of buffer."""
        with _watching():
            self._wire.write(self._framer.frame(buffer), timeout)

    def close(self) -> None:
        self._response.close()

    def get_extra_info(self, info: str) -> Any:
        return self._framer.ready or self._wire.get_extra_info(info) if info == "is_readable" else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(httpcore.AsyncNetworkStream):
    """A TCP connection to a port inside a sandbox. It has no half-close."""

    def __init__(self, response: httpx.Response) -> None:
        self._response, self._framer, self._writing = response, _Framer(), asyncio.Lock()
        self._wire: httpcore.AsyncNetworkStream = response.extensions["network_stream"]

    async def read(self, max_bytes: int = _CHUNK, timeout: float | None = None) -> bytes:
        """Returns the next bytes, or b"" once the server has closed the connection."""
        with _watching():
            while not self._framer.ready:
                self._framer.feed(await self._wire.read(_CHUNK, timeout))
        return self._framer.take(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Sends all of buffer."""
        async with self._writing:
            with _watching():
                await self._wire.write(self._framer.frame(buffer), timeout)

    async def aclose(self) -> None:
        await self._response.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._framer.ready or self._wire.get_extra_info(info) if info == "is_readable" else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
