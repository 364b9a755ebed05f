"""The JSON bodies of the control frames that the router sends.

A list may be null on the wire, and unknown fields are ignored.
"""

from __future__ import annotations

from datetime import datetime
from typing import TypeVar

import msgspec

from ._errors import Error, ProtocolError

T = TypeVar("T")


def decode(body: bytes, type_: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=type_)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"an unreadable {type_.__name__}: {error}") from None


class Empty(msgspec.Struct):
    pass


class Placement(msgspec.Struct):
    node: str = ""
    address: str = ""
    weight: float = 1.0


class Hello(msgspec.Struct):
    cluster: str = ""
    node: str = ""
    term: int = 0
    nonce: bytes = b""
    leader: str = ""
    via: str = ""
    nodes: list[str] | None = None
    features: list[str] | None = None
    placement: list[Placement] | None = None


class Refusal(msgspec.Struct):
    """A GOAWAY, or the error that answers a login."""

    code: str = "unavailable"
    message: str = ""
    leader: str = ""
    retry_after_ms: int = 0
    placement: list[Placement] | None = None

    def error(self) -> Error:
        return Error(self.code, self.message)


class Pacing(msgspec.Struct):
    """The answer to a heartbeat."""

    epoch: int = 0
    spread_ms: int = 0
    active_spread_ms: int = 0
    idle_heartbeat_ms: int = 0


class NamedId(msgspec.Struct):
    name: str = ""
    id: int = 0


class Welcome(Pacing):
    """LOGIN_RESP."""

    session: int = 0
    sn: int = 0
    slots: int = 1024
    bytes: int = 16 << 20
    max_payload: int = 4 << 20
    heartbeat_ms: int = 1000
    services: list[NamedId] | None = None


class LeaderChange(msgspec.Struct):
    term: int = 0
    node: str = ""
    epoch: int = 0


class KeyRotation(msgspec.Struct):
    app_key: bytes = b""
    within_ms: int = 0


class App(NamedId):
    services: list[NamedId] | None = None
    instances: list[int] | None = None


class Directory(msgspec.Struct):
    """The answer to RELOAD."""

    apps: list[App] | None = None
    denied: list[str] | None = None
    callers: list[NamedId] | None = None
    epoch: int = 0


class EndpointState(msgspec.Struct):
    name: str = ""
    online: bool = False
    since: datetime | None = None
    revision: int = 0


class Endpoints(msgspec.Struct):
    """The answer to PRESENCE or WATCH."""

    endpoints: list[EndpointState] | None = None
    changes: list[EndpointState] | None = None
    revision: int = 0
    after: str = ""
