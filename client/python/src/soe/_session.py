"""Keeping a session: logging in, resuming after a failover, and starting anew when it ends."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import random
from time import monotonic
from typing import Protocol

from ._config import Config, State, Status
from ._connection import Connection
from ._control_messages import Hello, LeaderChange, Refusal, Welcome
from ._credentials import Credentials
from ._discovery import Discovery, discard_dial
from ._errors import Error, ProtocolError
from ._login import Login
from ._multiplexer import Multiplexer

_GOAWAY_ENDS_SESSION = ("expired", "kicked", "banned", "revoked", "key_expired")
_KEY_REFUSALS = ("bad_credentials", "key_expired", "revoked")
_LASTING_REFUSALS = (*_KEY_REFUSALS, "banned", "replaced", "conflict", "unsupported", "bad_request")

_FIRST_LOGIN_STAGGER = 0.25
_MIN_LOGIN_TIMEOUT, _MAX_LOGIN_TIMEOUT = 2.0, 10.0


class SessionListener(Protocol):
    def on_welcome(self, welcome: Welcome) -> None:
        """Is told of a login before any frame that follows it is read."""

    def on_session_end(self, reason: str) -> None: ...

    def on_status(self, status: Status) -> None: ...


class Session:
    """The loop that gets the multiplexer a connection whenever it lacks a good one."""

    def __init__(
        self,
        config: Config,
        login: Login,
        credentials: Credentials,
        discovery: Discovery,
        mux: Multiplexer,
        listener: SessionListener,
    ) -> None:
        self.status = Status("connecting")
        self.leaving = False  # once set, no new session follows this one
        self.last_refusal = ""
        self._grace = config.grace
        self._login = login
        self._credentials = credentials
        self._discovery = discovery
        self._mux = mux
        self._listener = listener
        self._failures = 0  # logins in a row that failed or did not last
        self._key_is_new = False  # the key was fetched after a refusal, and has not worked yet
        self._login_timeout = _MAX_LOGIN_TIMEOUT / 2
        self._search_began = math.inf
        self._path_replaced_at = -math.inf  # when it last left a connection for the same leader
        mux.on_leader = self._on_leader
        mux.on_key_rotation = credentials.on_rotation

    @property
    def _is_first_login(self) -> bool:
        return self.status.state == "connecting"

    async def run(self) -> None:
        """Returns if the session ends while leaving. Raises the Error that closes the client."""
        if self._credentials.key is None:
            await self._credentials.replace()
            self._key_is_new = True
        if "@" in self._credentials.address:
            self._discovery.endpoint = self._credentials.address
        successor = None
        while not (self.leaving and not self.status.session):
            connection = successor or await self._find_leader()
            successor = None
            if connection is not None and await self._log_in(connection):
                began = monotonic()
                successor = await self._watch_connection()
                self._failures = self._failures + 1 if monotonic() - began < 1 else 0
                if successor is None:
                    await self._on_connection_lost(connection)

    async def _find_leader(self) -> Connection | None:
        try:
            return await self._discovery.find(self._stagger(), first=self._is_first_login)
        except Error as error:
            if self._is_first_login:
                raise
            await self._on_refusal(Refusal(error.code, error.message))
            return None

    def _stagger(self) -> float:
        """Instances and callers dial all nodes at once, unless they are part of a crowd."""
        if self._is_first_login:
            return _FIRST_LOGIN_STAGGER * min(4**self._failures, 16)
        stagger = 1.5 * self._mux.liveness.spread(monotonic())
        if self._grace is not None:
            stagger = min(stagger, self._grace / 2)
        return max(stagger, 0.1 if self._discovery.endpoint else 0)

    async def _wait_for_turn(self) -> None:
        """Waits for a random part of the crowd's spread, which shrinks if calls are made."""
        began, part = monotonic(), random.random()
        limit = self._grace / 3 if self._grace else float("inf")
        while monotonic() - began < part * min(self._mux.liveness.spread(monotonic()), limit):
            await asyncio.sleep(0.02)

    async def _log_in(self, connection: Connection) -> bool:
        assert self._credentials.key is not None
        self._discovery.note_hello(connection.hello)
        resumed = self._login.resume
        answer: Welcome | Refusal
        try:
            answer = await self._login.attempt(
                connection, self._credentials.address, self._credentials.key, self._login_timeout
            )
        except (OSError, ProtocolError) as error:
            answer = Refusal("unavailable", f"the login at {connection.address} failed: {error}")
            if isinstance(error, TimeoutError):
                self._login_timeout = min(2 * self._login_timeout, _MAX_LOGIN_TIMEOUT)
        if isinstance(answer, Refusal):
            connection.close()
            if answer.code == "overloaded" and self._discovery.endpoint:
                self._discovery.avoid(connection.address)
            await self._on_refusal(answer)
            return False
        self._key_is_new, self.last_refusal = False, ""
        self._login_timeout = _MAX_LOGIN_TIMEOUT if answer.spread_ms else _MIN_LOGIN_TIMEOUT
        self._discovery.note_login()
        self._listener.on_welcome(answer)
        self._publish(Status("connected", answer.session, answer.sn, connection.hello.node))
        self._mux.attach(connection, answer, resumed=resumed)
        return True

    async def _watch_connection(self) -> Connection | None:
        """Returns None when the connection is lost, or else a connection that replaces it."""
        mux = self._mux
        search: asyncio.Future[Connection] | None = None
        try:
            while mux.connection is not None:
                mux.changed.clear()
                if search is not None and search.done():
                    successor, search = search.result(), None
                    if self._is_successor(successor.hello):
                        self._leave_for(successor.hello)
                        return successor
                    successor.close()
                if mux.in_doubt and search is None:
                    search = asyncio.ensure_future(self._find_successor())
                    search.add_done_callback(lambda _: mux.changed.set())
                elif not mux.in_doubt and search is not None:
                    discard_dial(search)
                    search = None
                await mux.changed.wait()
            return None
        finally:
            if search is not None:
                discard_dial(search)

    async def _find_successor(self) -> Connection:
        self._search_began = monotonic()
        await self._wait_for_turn()
        return await self._discovery.find(self._stagger(), wanted=self._is_successor)

    def _is_successor(self, hello: Hello) -> bool:
        """Whether it is a newer leader, or the same one while the old path to it seems dead."""
        if self._discovery.is_current(hello):
            liveness = self._mux.liveness
            return liveness.path_seems_dead(monotonic(), self._search_began, self._path_replaced_at)
        return self._discovery.is_newer(hello)

    def _leave_for(self, hello: Hello) -> None:
        reason = "there is a newer leader"
        if self._discovery.is_current(hello):
            reason, self._path_replaced_at = "the connection has gone silent", monotonic()
        self._mux.drop(reason)
        self._change_state("reconnecting", Error("unavailable", reason))

    async def _on_connection_lost(self, connection: Connection) -> None:
        goaway = self._mux.goaway
        if goaway is not None and goaway.code == "replaced":
            raise goaway.error()
        self._change_state("reconnecting", Error("unavailable", self._mux.lost_reason))
        if goaway is not None and goaway.code in _GOAWAY_ENDS_SESSION:
            self._end_session(goaway)
            if goaway.code in _LASTING_REFUSALS:
                await self._on_refusal(goaway)
        elif goaway is not None and goaway.placement:
            self._discovery.note_placement(goaway.placement)
            self._discovery.avoid(connection.address)
        else:
            await self._wait_for_turn()
        if self._failures > 2:
            await self._back_off(0.25)

    async def _on_refusal(self, refusal: Refusal) -> None:
        """Acts on a failed login, and returns when it is time for the next."""
        code, error = refusal.code, refusal.error()
        self.last_refusal = str(error)
        self._failures += 1
        at_limit = code == "limit" and not refusal.retry_after_ms
        fails_first_login = self._is_first_login and (code in _LASTING_REFUSALS or at_limit)
        if code == "session_expired":
            self._end_session(refusal)
        elif code in _KEY_REFUSALS and self._credentials.renewable:
            await self._replace_key(error)
        elif code in ("replaced", "key_expired") or fails_first_login:
            raise error
        elif code in _LASTING_REFUSALS:
            if code in ("bad_credentials", "banned", "revoked"):
                self._end_session(refusal)
            self._change_state("refused", error)
            await asyncio.sleep(random.uniform(1.5, 3))
        elif refusal.retry_after_ms:
            await asyncio.sleep(refusal.retry_after_ms / 1000 * random.uniform(1, 1.5))
        else:
            await self._back_off(1)

    async def _replace_key(self, error: Error) -> None:
        """Gets another key. The token stays, since a new session could replace a newer login."""
        if self._key_is_new:
            if self._is_first_login:
                raise error
            self._change_state("refused", error)
            await asyncio.sleep(min(2 ** min(self._failures, 8) / 8, 20) * random.uniform(0.5, 1))
        self._key_is_new = True
        try:
            await self._credentials.replace()
        except Error as failure:
            if self._is_first_login:
                raise
            self._change_state("refused", Error(error.code, f"{error.message}; {failure.message}"))

    async def _back_off(self, longest: float) -> None:
        pause = min(0.01 * 2 ** min(self._failures, 10), longest)
        await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _end_session(self, reason: Refusal) -> None:
        self._login.start_over()
        if self.status.session:
            self._listener.on_session_end(str(reason.error()))
            self._publish(dataclasses.replace(self.status, session=0, instance=0))

    def _on_leader(self, change: LeaderChange) -> None:
        self._discovery.note_term(change.term)
        self._publish(dataclasses.replace(self.status, leader=change.node))

    def _change_state(self, state: State, error: Error) -> None:
        old = self.status
        if old.state != state or old.error is None or old.error.code != error.code:
            self._publish(dataclasses.replace(old, state=state, error=error))

    def _publish(self, status: Status) -> None:
        self.status = status
        self._listener.on_status(status)
