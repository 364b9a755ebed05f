"""Which endpoints are online."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from . import _control_messages as messages
from . import _wire as wire
from ._config import check_range
from ._names import check_app, split_endpoint_address

# A watch that was given up keeps its place at the router for this long.
_WATCH_WAIT_MS = 15_000

Query = tuple[int, Mapping[str, object]]  # a control code and its request


@dataclass(frozen=True)
class Presence:
    """Whether an endpoint is online.

    Attributes:
        name: The endpoint's name, without its app.
        online: Whether it has a session, connected or not.
        since: When it came online, or else was last seen. None if the cluster does not know it.
        revision: The number of its last change, among those of its app.
    """

    name: str
    online: bool
    since: datetime | None
    revision: int


@dataclass(frozen=True)
class EndpointPage:
    """One page of an app's endpoints, in order of name.

    Attributes:
        endpoints: May be empty even though another page follows.
        revision: Watch from that of the first page to miss no change.
        after: Gives the next page, or is empty on the last.
    """

    endpoints: list[Presence]
    revision: int
    after: str


def presence_query(address: str) -> Query:
    endpoint, app = split_endpoint_address(address)
    return wire.PRESENCE, {"app": app, "names": [endpoint]}


def page_query(app: str, after: str, prefix: str, online_only: bool, limit: int) -> Query:
    check_app(app)
    check_range("limit", limit, 1, 5000, whole=True)
    body = {"app": app, "after": after, "prefix": prefix, "online_only": online_only}
    return wire.PRESENCE, {**body, "limit": limit}


def watch_query(app: str, revision: int) -> Query:
    check_app(app)
    check_range("revision", revision, 0, 2**63, whole=True)
    return wire.WATCH, {"app": app, "after": revision, "wait_ms": _WATCH_WAIT_MS}


def read_page(answer: messages.Endpoints) -> EndpointPage:
    """Converts the answer to any of the three queries."""
    states = answer.endpoints or answer.changes or ()
    endpoints = [Presence(s.name, s.online, s.since, s.revision) for s in states]
    return EndpointPage(endpoints, answer.revision, answer.after)
