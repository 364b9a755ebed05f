"""Leaving a cluster without failing a call."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic

from . import _wire as wire
from ._connection import Connection
from ._control_messages import Empty
from ._errors import Error
from ._handler_host import HandlerHost
from ._multiplexer import Multiplexer
from ._session import Session

_POLL_INTERVAL = 0.005
_RETRY_PAUSE = 0.05
_RECONNECT_WAIT = 5.0
_STAY_AFTER_RESUME = 1.0
_CONFIRMATION_WAIT_MS = 3000


async def wait_until(condition: Callable[[], object], timeout: float = float("inf")) -> bool:
    """Polls, which spares every call the cost of announcing its end."""
    deadline = monotonic() + timeout
    while not condition():
        if monotonic() >= deadline:
            return False
        await asyncio.sleep(_POLL_INTERVAL)
    return True


class Shutdown:
    """The steps under Leaving in the protocol."""

    def __init__(self, mux: Multiplexer, session: Session, host: HandlerHost) -> None:
        self._mux = mux
        self._session = session
        self._host = host
        self._window_closed_on: Connection | None = None
        self._reconnect_wait = _RECONNECT_WAIT

    def _is_serving(self) -> bool:
        mux = self._mux
        handlers = mux.provider.unfinished or self._host.stream_handlers
        return bool(handlers) or mux.streams.has_accepted

    def _is_idle(self) -> bool:
        return not (self._is_serving() or self._mux.calls.count or self._mux.streams.is_busy)

    async def _wait_connected(self) -> bool:
        """Waits for the session to resume, unless an earlier step has already waited in vain."""
        mux, session = self._mux, self._session
        await wait_until(lambda: mux.connection or not session.status.session, self._reconnect_wait)
        self._reconnect_wait = _RECONNECT_WAIT if mux.connection else 0
        return mux.connection is not None

    async def _close_window(self) -> bool:
        """Returns True once the router has promised that no new call follows."""
        connection = self._mux.connection
        if connection is not self._window_closed_on:
            try:
                await self._mux.control.request(wire.WINDOW, {"window": 0}, Empty)
            except Error:
                return False
            self._window_closed_on = connection
        return True

    async def stop_serving(self) -> None:
        """Waits for the handlers, which may still make calls. Later logins must state window 0."""
        while await self._wait_connected() and not await self._close_window():
            await asyncio.sleep(_RETRY_PAUSE)
        await wait_until(lambda: not self._is_serving())

    async def finish_calls(self) -> None:
        await wait_until(self._is_idle)

    async def log_out_provider(self) -> None:
        """Stays until the callers have their answers, and starts over if the connection is lost."""
        mux, session = self._mux, self._session
        while True:
            await wait_until(self._is_idle)
            # While a caller may lack an answer, only the shutdown's own timeout ends the wait.
            wanted_for = mux.provider.last_deadline() - monotonic()
            self._reconnect_wait = max(self._reconnect_wait, wanted_for)
            if not await self._wait_connected():
                return
            session.leaving = True
            if await self._close_window():
                await wait_until(lambda: monotonic() >= mux.resumed_at + _STAY_AFTER_RESUME)
                if self._is_idle() and mux.connection is self._window_closed_on:
                    with contextlib.suppress(Error):
                        body = {"wait_ms": _CONFIRMATION_WAIT_MS}
                        await mux.control.request(wire.LOGOUT, body, Empty)
                        mux.drop("the client has logged out")
                        return
            await asyncio.sleep(_RETRY_PAUSE)
