"""Opening a connection to one address, up to its LOGIN_HELLO."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
import weakref
from collections import Counter
from typing import Any

from . import _control_messages as messages
from . import _wire as wire
from ._address import Address
from ._connection import Connection
from ._threads import WorkerPool

_DIAL_TIMEOUT = 10.0
_DNS_WAIT_WITH_FALLBACK = 0.2

_SocketAddresses = list[tuple[int, Any]]  # each with its address family


class Dialer:
    """Dials for one client, and remembers the IPs of names for when DNS is down."""

    def __init__(self, tls: ssl.SSLContext | None, server_name: str) -> None:
        self._server_name = server_name
        self._tls = tls
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._dns_threads = WorkerPool("soe-dns")
        self._lookups: dict[Address, asyncio.Future[OSError | None]] = {}
        self._known_ips: dict[Address, _SocketAddresses] = {}
        self._attempts: Counter[Address] = Counter()

    async def dial(self, address: Address) -> Connection:
        """Raises OSError or ProtocolError, or the Error that a node refuses with."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _DIAL_TIMEOUT
        connection = Connection(address)
        self._connections.add(connection)
        try:
            try:
                await asyncio.wait_for(self._open(connection), _DIAL_TIMEOUT)
            except asyncio.TimeoutError:
                raise TimeoutError("no answer") from None
            try:
                connection.hello = await _read_hello(connection, deadline)
            except TimeoutError:
                raise TimeoutError(describe_silence(address)) from None
        except BaseException:
            connection.close()
            raise
        return connection

    async def _open(self, connection: Connection) -> None:
        loop = asyncio.get_running_loop()
        address = connection.address
        ips = await self._resolve(address)
        # Each dial starts at another IP, so that one which does not answer hides no other.
        first = self._attempts[address] % len(ips)
        self._attempts[address] += 1
        began = loop.time()
        sock = await self._connect(ips[first:] + ips[:first])
        connection.round_trip = loop.time() - began
        if address.is_secure:
            await loop.create_connection(
                lambda: connection,
                sock=sock,
                ssl=self._tls,
                server_hostname=self._server_name or address.host,
            )
        else:
            await loop.create_connection(lambda: connection, sock=sock)

    async def _connect(self, ips: _SocketAddresses) -> socket.socket:
        failure = OSError()
        for family, ip in ips:
            try:
                with contextlib.ExitStack() as on_failure:
                    sock = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
                    on_failure.enter_context(sock)
                    self._sockets.add(sock)
                    sock.setblocking(False)
                    await asyncio.get_running_loop().sock_connect(sock, ip)
                    on_failure.pop_all()
                    return sock
            except ConnectionRefusedError:
                failure = ConnectionRefusedError("connection refused")
            except OSError as error:
                failure = error
        raise failure

    async def _resolve(self, address: Address) -> _SocketAddresses:
        with contextlib.suppress(socket.gaierror):
            return _get_addresses(address, socket.AI_NUMERICHOST)
        lookup = self.look_up(address)
        has_fallback = address in self._known_ips
        await asyncio.wait([lookup], timeout=_DNS_WAIT_WITH_FALLBACK if has_fallback else None)
        if address not in self._known_ips:
            raise OSError(f"the name was not found: {lookup.result()}")
        return self._known_ips[address]

    def look_up(self, address: Address) -> asyncio.Future[OSError | None]:
        """Refreshes the IPs of a name in a thread, unless that is already under way."""
        if address in self._lookups:
            return self._lookups[address]
        loop = asyncio.get_running_loop()

        def finish(result: _SocketAddresses | OSError) -> None:
            if not isinstance(result, OSError):
                self._known_ips[address] = result
            self._lookups.pop(address).set_result(result if isinstance(result, OSError) else None)

        def run() -> None:
            result: _SocketAddresses | OSError
            try:
                result = _get_addresses(address, 0)
            except OSError as error:
                result = error
            with contextlib.suppress(RuntimeError):  # The client has closed meanwhile.
                loop.call_soon_threadsafe(finish, result)

        self._lookups[address] = loop.create_future()
        try:
            self._dns_threads.submit(run)
        except RuntimeError as error:
            loop.call_soon(finish, OSError(str(error)))
        return self._lookups[address]

    def close(self) -> None:
        for connection in list(self._connections):
            connection.close()
        self._dns_threads.close()

    def release_sockets(self) -> None:
        """Closes this process's descriptors, which sends nothing while another has them open."""
        for sock in list(self._sockets):
            sock.close()


def describe_silence(address: Address) -> str:
    """A node speaks first, but an HTTP server does not, so silence may mean the wrong port."""
    if address.is_websocket:
        return "no answer"
    return "no answer (is it a node's client port? A gateway needs ws:// or wss://)"


def _get_addresses(address: Address, flags: int) -> _SocketAddresses:
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM, flags=flags)
    return [(family, ip) for family, _, _, _, ip in found]


async def _read_hello(connection: Connection, deadline: float) -> messages.Hello:
    while True:
        frame = await connection.next_frame(deadline)
        if frame.service == wire.LOGIN_HELLO:
            return messages.decode(frame.payload, messages.Hello)
        refusal = messages.decode(frame.payload, messages.Refusal)
        if refusal.code != "no_leader":
            raise refusal.error()
        if refusal.leader:  # The node waits for a first byte before it relays.
            connection.write(wire.encode_plain(wire.LOGIN_HELLO, wire.NOTICE, 0))
