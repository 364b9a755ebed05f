"""Finding a node to log in at, among the seeds and the nodes that they have named."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import math
import random
import ssl
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from ._address import Address, parse_address
from ._connection import Connection
from ._control_messages import Hello, Placement
from ._dialer import Dialer, describe_silence
from ._errors import Error, ProtocolError

_MAX_DIALS_PER_ADDRESS = 4
_REDIAL_AFTER = 1.0  # while the earlier dial has had no answer
_DIRECT_DIAL_WAIT = 0.5
_FAILURE_MEMORY = 600.0
_MAX_NODES = 128

_Dialed = TypeVar("_Dialed", Connection, Connection | None)
_Filter = Callable[[Hello], bool]


def placement_score(endpoint: str, node: Placement) -> float:
    digest = hashlib.sha256(f"{endpoint}\n{node.address}".encode()).digest()
    return node.weight / -math.log((int.from_bytes(digest[:4], "big") + 0.5) / 2**32)


@dataclass
class _Candidate:
    """An address during one search."""

    address: Address
    due: float = 0.0
    open_dials: int = 0
    pause: float = 0.025


class Discovery:
    """Knows the cluster's addresses and its highest term."""

    def __init__(self, seeds: list[Address], dialer: Dialer) -> None:
        self.endpoint = ""  # NAME@APP, if the client is an endpoint
        self._seeds = seeds
        self._dialer = dialer
        self._nodes: list[Address] = []
        self._scores: dict[Address, float] = {}
        self._cluster = ""
        self._terms: dict[str, int] = {}  # the highest seen, by cluster id
        self._avoided_until: dict[Address, float] = {}
        self._failures: dict[Address, Exception] = {}  # the last at each, since the last login

    def note_hello(self, hello: Hello) -> None:
        self._cluster = hello.cluster
        self.note_term(hello.term)
        self._nodes = self._parse(hello.nodes or ())
        self.note_placement(hello.placement)

    def note_term(self, term: int) -> None:
        self._terms[self._cluster] = max(term, self._terms.get(self._cluster, 0))

    def note_placement(self, placement: list[Placement] | None) -> None:
        if self.endpoint and placement:
            self._scores = {
                address: placement_score(self.endpoint, node)
                for node in placement[:_MAX_NODES]
                for address in self._parse([node.address])
            }

    def note_login(self) -> None:
        """Looks names up in advance, so that a failover does not need DNS."""
        self._failures.clear()
        for address in self._addresses():
            if ":" not in address.host and not address.host.replace(".", "").isdigit():
                self._dialer.look_up(address)

    def avoid(self, address: Address) -> None:
        """Has an address dialed last, and never waited for."""
        now = time.monotonic()
        self._avoided_until = {a: t for a, t in self._avoided_until.items() if t > now}
        self._avoided_until[address] = now + _FAILURE_MEMORY

    def _is_avoided(self, address: Address) -> bool:
        return self._avoided_until.get(address, 0) > time.monotonic()

    def _parse(self, texts: Iterable[str]) -> list[Address]:
        """Parses the addresses of nodes, which are of no use to a WebSocket client."""
        addresses = []
        for text in () if self._seeds[0].is_websocket else texts:
            with contextlib.suppress(Error):
                addresses.append(parse_address(text)._replace(scheme=self._seeds[0].scheme))
        return addresses[:_MAX_NODES]

    def _addresses(self) -> list[Address]:
        known = dict.fromkeys([*self._seeds, *self._nodes, *self._scores])
        return sorted(known, key=lambda a: (self._is_avoided(a), -self._scores.get(a, 0)))

    def is_newer(self, hello: Hello) -> bool:
        return hello.cluster == self._cluster and hello.term > self._terms[self._cluster]

    def is_current(self, hello: Hello) -> bool:
        return hello.cluster == self._cluster and hello.term == self._terms[self._cluster]

    def _is_stale(self, hello: Hello) -> bool:
        """Whether logging in there would go backwards (failover rule 1)."""
        return hello.term < self._terms.get(hello.cluster, 0)

    def describe_failures(self) -> str:
        return "; ".join(f"{a}: {self._failures.get(a, describe_silence(a))}" for a in self._seeds)

    async def find(
        self, stagger: float, *, first: bool = False, wanted: _Filter | None = None
    ) -> Connection:
        """Dials until a leader answers, and returns the best connection to it.

        Args:
            stagger: How long a dial gets before another address is dialed beside it.
            first: It is the client's first login, which does not wait out a lasting refusal.
            wanted: Chooses among the leaders, while the client still has a connection.
        """
        connection = await self._first_hello(stagger, first, wanted)
        preferred = self._preferred_address(connection, first)
        if preferred is None or self._is_avoided(preferred):
            return connection
        dial = asyncio.ensure_future(self._dial(preferred))
        try:
            wait = min(max(_DIRECT_DIAL_WAIT, stagger, 8 * connection.round_trip), 5)
            await asyncio.wait([dial], timeout=wait)
        except BaseException:
            connection.close()
            discard_dial(dial)
            raise
        direct = dial.result() if dial.done() else None
        relayed = connection.hello
        if direct and direct.hello.cluster == relayed.cluster and direct.hello.term >= relayed.term:
            connection.close()
            return direct
        discard_dial(dial)
        self.avoid(preferred)
        return connection

    def _preferred_address(self, connection: Connection, first: bool) -> Address | None:
        """The leader in place of a relay, or for a new endpoint its node by placement."""
        hello = connection.hello
        if not self.endpoint:
            better = self._parse([hello.leader] if hello.via else [])
        elif first and hello.placement:
            best = max(hello.placement, key=lambda node: placement_score(self.endpoint, node))
            better = self._parse([] if best.node == (hello.via or hello.node) else [best.address])
        else:
            better = []
        return better[0] if better and better[0] != connection.address else None

    async def _dial(self, address: Address) -> Connection | None:
        try:
            return await self._dialer.dial(address)
        except (OSError, ProtocolError, Error) as error:
            self._failures[address] = error
            return None

    async def _first_hello(self, stagger: float, first: bool, wanted: _Filter | None) -> Connection:
        candidates = [_Candidate(address) for address in self._addresses()]
        dials: dict[asyncio.Future[Connection | None], _Candidate] = {}
        next_dial = 0.0
        try:
            while True:
                now = time.monotonic()
                free = [c for c in candidates if c.open_dials < _MAX_DIALS_PER_ADDRESS]
                candidate = min(free, key=lambda c: c.due, default=None)
                due = max(candidate.due, next_dial) if candidate else now + _REDIAL_AFTER
                if candidate and due <= now:
                    candidate.open_dials += 1
                    candidate.due = now + max(stagger, _REDIAL_AFTER * candidate.open_dials)
                    dials[asyncio.ensure_future(self._dial(candidate.address))] = candidate
                    next_dial = now + stagger
                    continue
                if not dials:
                    await asyncio.sleep(due - now)
                    continue
                done, _ = await asyncio.wait(
                    dials, timeout=due - now, return_when="FIRST_COMPLETED"
                )
                for dial in done:
                    candidate, connection = dials.pop(dial), dial.result()
                    if connection and self._accept(connection, wanted):
                        return connection
                    if wanted is None:
                        self._raise_lasting_refusal(candidate.address, first)
                    candidate.open_dials -= 1
                    candidate.pause = min(candidate.pause * 1.5, max(0.4, stagger))
                    candidate.due = time.monotonic() + candidate.pause * random.uniform(0.7, 1.3)
                    next_dial = 0.0
        finally:
            for dial in dials:
                discard_dial(dial)

    def _accept(self, connection: Connection, wanted: _Filter | None) -> bool:
        hello = connection.hello
        if wanted(hello) if wanted else not self._is_stale(hello):
            return True
        connection.close()
        self._failures[connection.address] = OSError(f"its leader has the old term {hello.term}")
        return False

    def _raise_lasting_refusal(self, address: Address, first: bool) -> None:
        """Raises a ban, or at the first login a refusal that every seed has given."""
        failure = self._failures.get(address)
        if isinstance(failure, Error) and failure.code == "banned":
            raise self._failures.pop(address)
        at_seeds = [self._failures.get(seed) for seed in self._seeds]
        if first and all(isinstance(f, Error) and f.code == "limit" for f in at_seeds):
            raise Error("limit", self.describe_failures())
        if first and all(isinstance(f, ssl.SSLCertVerificationError) for f in at_seeds):
            raise Error("unavailable", self.describe_failures())


def discard_dial(dial: asyncio.Future[_Dialed]) -> None:
    """Ends a dial, and closes its connection if it has made one or still does."""

    def close(done: asyncio.Future[_Dialed]) -> None:
        if not done.cancelled() and (connection := done.result()):
            connection.close()

    dial.cancel()
    dial.add_done_callback(close)
