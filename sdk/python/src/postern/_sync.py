"""The blocking client."""

import ssl
from collections.abc import Generator
from contextlib import closing
from typing import Any, Self, Unpack

import httpx

from . import _calls as calls
from ._errors import UnreachableError, error_in, reaching
from ._inside import Transport
from ._streams import Stream
from ._types import Blocked, Event, Rules, SandboxInfo, load


class Client:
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
        self._http = httpx.Client(transport=httpx.HTTPTransport(**node.transport), **node.client)

    def create(self, name: str | None = None, **options: Unpack[calls.CreateOptions]) -> "Sandbox":
        """Makes a sandbox. Without a name the node picks one."""
        return Sandbox(self, self._call(calls.create(name, options)))

    def get(self, name: str) -> "Sandbox":
        return Sandbox(self, self._call(calls.get(name)))

    def sandboxes(self, *, project: str | None = None, group: str | None = None) -> list["Sandbox"]:
        return [Sandbox(self, data) for data in self._call(calls.sandboxes(project, group))["sandboxes"]]

    def events(
        self, *, sandbox: str | None = None, project: str | None = None, **options: Unpack[calls.EventOptions]
    ) -> Generator[Event, None, None]:
        """Yields past events, and then new ones as they happen."""
        parser = calls.EventParser()
        with closing(self._open(calls.events(sandbox, project, options))) as response, reaching(self.address):
            for data in response.iter_bytes():
                yield from parser.feed(data)
        raise UnreachableError(f"the node at {self.address} ended the event stream")

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: calls.Call) -> Any:
        with reaching(self.address):
            return calls.result(self._http.send(call.build(self._http)))

    def _open(self, call: calls.Call) -> httpx.Response:
        with reaching(self.address):
            response = self._http.send(call.build(self._http), stream=True)
            if calls.succeeded(response):
                return response
            response.read()
        raise error_in(response)


class Sandbox:
    """One sandbox. `info` is as of the last call on this object."""

    def __init__(self, client: Client, data: dict[str, Any]) -> None:
        self._client, self.info = client, load(SandboxInfo, data)
        self.name = self.info.name

    def __repr__(self) -> str:
        return f"Sandbox({self.name!r})"

    def refresh(self) -> SandboxInfo:
        return self._change(calls.get(self.name))

    def update_network(self, rules: Rules, replace: bool = False, *, if_revision: int | None = None) -> SandboxInfo:
        """Merges rules into the sandbox's own, or replaces those. Connections that lose their rule are cut first."""
        return self._change(calls.update_network(self.name, rules, replace, if_revision))

    def revoke(self, rules: Rules) -> SandboxInfo:
        """Takes rules back, inherited ones too."""
        return self._change(calls.revoke(self.name, rules))

    def fork(self, name: str | None = None, *, network: Rules | None = None) -> "Sandbox":
        """Makes a sandbox with this one's rules, unless given its own."""
        return Sandbox(self._client, self._client._call(calls.fork(self.name, name, network)))

    def drain(self) -> int:
        """Waits up to 10 seconds for the bytes that its programs sent, and counts the unfinished connections."""
        return int(self._client._call(calls.drain(self.name))["unfinished"])

    def remove(self) -> None:
        self._client._call(calls.remove(self.name))

    def blocked(self) -> Blocked:
        return load(Blocked, self._client._call(calls.blocked(self.name)))

    def events(self, **options: Unpack[calls.EventOptions]) -> Generator[Event, None, None]:
        return self._client.events(sandbox=self.name, **options)

    def connect(self, port: int) -> Stream:
        """Connects to a TCP port inside, whatever the egress rules say."""
        return Stream(self._client._open(calls.connect(self.name, port)))

    def http(self, port: int = 80, **options: Any) -> httpx.Client:
        """Returns an httpx client, with these options, whose every request goes to a server inside."""
        return httpx.Client(base_url=f"http://localhost:{port}", transport=Transport(self.connect), **options)

    def _change(self, call: calls.Call) -> SandboxInfo:
        self.info = load(SandboxInfo, self._client._call(call))
        return self.info
