"""The API's records. Each field has the name that it has on the wire."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypeVar

Rules: TypeAlias = Mapping[str, Any] | str
"""A policy in any format that Postern reads, or the text of a policy file."""

Kind: TypeAlias = Literal["netns", "tap", "proxy", "run"]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One entry of the policy in force, and where it came from."""

    action: str
    rule: str
    layer: str
    set: str | None = None
    private: bool = False
    read_only: bool = False
    requests: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class SandboxInfo:
    """A sandbox as the node last described it."""

    name: str
    node: str
    kind: Kind
    created: datetime
    revision: int
    state: Literal["running", "offline", "detached"]
    mode: Literal["enforce", "ask", "audit"]
    network: Any
    """Its own rules, as they were written."""
    effective: list[Rule] = field(default_factory=list)
    project: str | None = None
    group: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    """The placeholder for each secret, to set inside the sandbox."""
    connections: int = 0
    namespace: str | None = None
    tap: str | None = None
    address: str | None = None
    gateway: str | None = None
    dns: str | None = None
    mtu: int | None = None
    proxy: str | None = field(default=None, repr=False)
    """The proxy URL with its credential. The node gives it once, to create or fork."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """A refusal, an allowed connection or an HTTP request."""

    time: datetime
    sandbox: str
    stage: Literal["dns", "connect", "request"]
    allowed: bool
    reason: str
    node: str | None = None
    project: str | None = None
    host: str | None = None
    address: str | None = None
    port: int | None = None
    protocol: str | None = None
    rule: str | None = None
    method: str | None = None
    path: str | None = None
    status: int | None = None
    bytes_sent: int = 0
    bytes_received: int = 0
    error: str | None = None
    search: bool = False


@dataclass(frozen=True, kw_only=True)
class BlockedHost:
    """The refusals of one host for one reason."""

    host: str
    reason: str
    count: int
    last: datetime
    port: int | None = None
    protocol: str | None = None
    method: str | None = None
    path: str | None = None
    passes: bool = False
    """The rules now in force allow it."""
    hint: str | None = None
    allow: dict[str, Any] | None = None
    """Rules for update_network that would allow it, if any can."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """Traffic that ask mode holds until it is allowed or denied."""

    host: str
    since: datetime
    count: int
    port: int | None = None
    protocol: str | None = None


@dataclass(frozen=True, kw_only=True)
class Blocked:
    """What a sandbox was refused, the most often first, and what waits for an answer."""

    hosts: list[BlockedHost] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)


Record = TypeVar("Record", Rule, SandboxInfo, Event, BlockedHost, Question, Blocked)


def load(kind: type[Record], data: Mapping[str, Any]) -> Record:
    """Builds a record from JSON, leaving out what a later node may add."""
    return kind(**{f.name: _convert(f.type, data[f.name]) for f in fields(kind) if data.get(f.name) is not None})


def _convert(kind: Any, value: Any) -> Any:
    if kind is datetime:
        return datetime.fromisoformat(value)
    if kind in (list[Rule], list[BlockedHost], list[Question]):
        return [load(kind.__args__[0], item) for item in value]
    return value
