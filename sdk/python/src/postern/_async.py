"""The asyncio client."""

import ssl
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self, Unpack

import httpx

from . import _calls as calls
from ._errors import UnreachableError, error_in, reaching
from ._inside import AsyncTransport
from ._streams import AsyncStream
from ._types import Blocked, Event, Rules, SandboxInfo, load


class AsyncClient:
    """A node, at a socket's path or a URL. The defaults are POSTERN_NODE and POSTERN_TOKEN, then the local node."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        timeout: float = 30,
    ) -> None:
        node = calls.Node(address, token, tls, timeout)
        self.address = node.address
        self._http = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(**node.transport), **node.client)

    async def create(self, name: str | None = None, **options: Unpack[calls.CreateOptions]) -> "AsyncSandbox":
        """Makes a sandbox. Without a name the node picks one."""
        return AsyncSandbox(self, await self._call(calls.create(name, options)))

    async def get(self, name: str) -> "AsyncSandbox":
        return AsyncSandbox(self, await self._call(calls.get(name)))

    async def sandboxes(self, *, project: str | None = None, group: str | None = None) -> list["AsyncSandbox"]:
        return [AsyncSandbox(self, data) for data in (await self._call(calls.sandboxes(project, group)))["sandboxes"]]

    async def events(
        self, *, sandbox: str | None = None, project: str | None = None, **options: Unpack[calls.EventOptions]
    ) -> AsyncGenerator[Event, None]:
        """Yields past events, and then new ones as they happen."""
        parser = calls.EventParser()
        async with aclosing(await self._open(calls.events(sandbox, project, options))) as response:
            with reaching(self.address):
                async for data in response.aiter_bytes():
                    for event in parser.feed(data):
                        yield event
        raise UnreachableError(f"the node at {self.address} ended the event stream")

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, call: calls.Call) -> Any:
        with reaching(self.address):
            return calls.result(await self._http.send(call.build(self._http)))

    async def _open(self, call: calls.Call) -> httpx.Response:
        with reaching(self.address):
            response = await self._http.send(call.build(self._http), stream=True)
            if calls.succeeded(response):
                return response
            await response.aread()
        raise error_in(response)


class AsyncSandbox:
    """One sandbox. `info` is as of the last call on this object."""

    def __init__(self, client: AsyncClient, data: dict[str, Any]) -> None:
        self._client, self.info = client, load(SandboxInfo, data)
        self.name = self.info.name

    def __repr__(self) -> str:
        return f"AsyncSandbox({self.name!r})"

    async def refresh(self) -> SandboxInfo:
        return await self._change(calls.get(self.name))

    async def update_network(
        self, rules: Rules, replace: bool = False, *, if_revision: int | None = None
    ) -> SandboxInfo:
        """Merges rules into the sandbox's own, or replaces those. Connections that lose their rule are cut first."""
        return await self._change(calls.update_network(self.name, rules, replace, if_revision))

    async def revoke(self, rules: Rules) -> SandboxInfo:
        """Takes rules back, inherited ones too."""
        return await self._change(calls.revoke(self.name, rules))

    async def fork(self, name: str | None = None, *, network: Rules | None = None) -> "AsyncSandbox":
        """Makes a sandbox with this one's rules, unless given its own."""
        return AsyncSandbox(self._client, await self._client._call(calls.fork(self.name, name, network)))

    async def drain(self) -> int:
        """Waits up to 10 seconds for the bytes that its programs sent, and counts the unfinished connections."""
        return int((await self._client._call(calls.drain(self.name)))["unfinished"])

    async def remove(self) -> None:
        await self._client._call(calls.remove(self.name))

    async def blocked(self) -> Blocked:
        return load(Blocked, await self._client._call(calls.blocked(self.name)))

    def events(self, **options: Unpack[calls.EventOptions]) -> AsyncGenerator[Event, None]:
        return self._client.events(sandbox=self.name, **options)

    async def connect(self, port: int) -> AsyncStream:
        """Connects to a TCP port inside, whatever the egress rules say."""
        return AsyncStream(await self._client._open(calls.connect(self.name, port)))

    def http(self, port: int = 80, **options: Any) -> httpx.AsyncClient:
        """Returns an httpx client, with these options, whose every request goes to a server inside."""
        return httpx.AsyncClient(base_url=f"http://localhost:{port}", transport=AsyncTransport(self.connect), **options)

    async def _change(self, call: calls.Call) -> SandboxInfo:
        self.info = load(SandboxInfo, await self._client._call(call))
        return self.info
