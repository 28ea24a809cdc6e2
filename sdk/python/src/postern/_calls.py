"""The API's requests and replies, with no I/O, so that both clients share them."""

import base64
import ipaddress
import json
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict
from urllib.parse import quote

import httpx

from ._errors import PosternError, error_in
from ._types import Event, Kind, Rules, load


class CreateOptions(TypedDict, total=False):
    """What else a new sandbox can be given. See the API's CreateRequest."""

    network: Rules
    project: str
    group: str
    aliases: Sequence[str]
    labels: Mapping[str, str]
    kind: Kind
    netns: str
    offline: bool


class EventOptions(TypedDict, total=False):
    """Which events to yield. By default all that the node has kept, and then new ones."""

    since: datetime
    refused: bool


class Node:
    """Where a node is, and how to talk to it."""

    def __init__(self, address: str | None, token: str | None, tls: ssl.SSLContext | None, timeout: float) -> None:
        self.address = address or os.environ.get("POSTERN_NODE") or _default_socket()
        token = (token or os.environ.get("POSTERN_TOKEN", "")).strip()  # one read from a file ends in a newline
        socket = self.address.removeprefix("unix://")
        # Each stream holds a connection.
        self.transport: dict[str, Any] = {"limits": httpx.Limits(max_connections=None)}
        if "://" in socket:
            _check_url(httpx.URL(self.address))
            base, self.transport["verify"] = self.address, tls or ssl.create_default_context()
        else:
            base, self.transport["uds"] = "http://postern", socket
            self.transport["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and so loads no roots
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # No proxy from the environment: it would see the token.
        self.client: dict[str, Any] = {"base_url": base, "headers": headers, "timeout": timeout, "trust_env": False}


def _default_socket() -> str:
    uid, xdg = os.geteuid(), os.environ.get("XDG_RUNTIME_DIR", "")
    if os.path.isabs(xdg) and os.access(xdg, os.W_OK) and (uid != 0 or not re.fullmatch(r"/run/user[/\d]*", xdg)):
        return f"{xdg}/postern/node.sock"
    if uid == 0:
        return "/run/postern/node.sock"
    directory = f"/tmp/postern-{uid}"
    if os.path.lexists(directory) and os.lstat(directory).st_uid != uid:
        raise PosternError(f"{directory} belongs to another user")
    return f"{directory}/node.sock"


def _check_url(url: httpx.URL) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise PosternError(f"{url} is neither a socket's path nor an http or https URL")
    try:
        local = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        local = url.host == "localhost"
    if url.scheme == "http" and not local:
        raise PosternError(f"{url} would carry the token in the clear: use https")


@dataclass
class Call:
    """One request."""

    method: str
    path: str
    body: Any = None
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    endless: bool = False

    def build(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        timeout = httpx.Timeout(http.timeout.connect, read=None) if self.endless else http.timeout
        return http.build_request(
            self.method, self.path, json=self.body, params=_given(self.query), headers=self.headers, timeout=timeout
        )


def succeeded(response: httpx.Response) -> bool:
    return response.status_code < 300


def result(response: httpx.Response) -> Any:
    if not succeeded(response):
        raise error_in(response)
    return response.json() if response.content else None


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _path(name: str, rest: str = "") -> str:
    # A name of dots alone would be read as a step up the path.
    return f"/v1/sandboxes/{quote(name, safe='').replace('.', '%2E') or '%20'}{rest}"


def create(name: str | None, options: CreateOptions) -> Call:
    return Call("POST", "/v1/sandboxes", _given({"name": name, **options}))


def get(name: str) -> Call:
    return Call("GET", _path(name))


def sandboxes(project: str | None, group: str | None) -> Call:
    return Call("GET", "/v1/sandboxes", query={"project": project, "group": group})


def fork(source: str, name: str | None, network: Rules | None) -> Call:
    return Call("POST", _path(source, "/fork"), _given({"name": name, "network": network}))


def drain(name: str) -> Call:
    return Call("POST", _path(name, "/drain"))


def remove(name: str) -> Call:
    return Call("DELETE", _path(name))


def update_network(name: str, rules: Rules, replace: bool, if_revision: int | None) -> Call:
    headers = {} if if_revision is None else {"If-Match": f'"{if_revision}"'}
    if replace:
        return Call("PATCH", _path(name), {"network": rules}, headers=headers)
    return Call("POST", _path(name, "/network"), rules, headers=headers)


def revoke(name: str, rules: Rules) -> Call:
    return Call("POST", _path(name, "/network/revoke"), rules)


def blocked(name: str) -> Call:
    return Call("GET", _path(name, "/blocked"))


def events(sandbox: str | None, project: str | None, options: EventOptions) -> Call:
    since = options["since"].astimezone().isoformat() if "since" in options else None
    query = {"follow": True, "sandbox": sandbox, "project": project, "since": since, "refused": options.get("refused")}
    return Call("GET", "/v1/events", query=query, endless=True)


class EventParser:
    """Reads server-sent events. Lines end at LF alone: a path may hold what Unicode calls a line end."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Event]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        return [load(Event, json.loads(line.removeprefix(b"data: "))) for line in lines if line.startswith(b"data: ")]


def connect(name: str, port: int) -> Call:
    key = base64.b64encode(os.urandom(16)).decode()
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": key}
    return Call("GET", _path(name, f"/ports/{int(port)}/connect"), headers=upgrade)
