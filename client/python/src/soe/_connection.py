"""A connection that carries frames over TCP, TLS or a WebSocket."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from . import _wire as wire
from ._address import Address
from ._control_messages import Hello
from ._errors import ProtocolError
from ._threads import resolve_future

if TYPE_CHECKING:
    from ._websocket import WebSocketFraming


class Connection(asyncio.Protocol):
    """Frames are first read one by one, for the login, and then passed on as they come."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.hello = Hello()
        self.round_trip = 0.0  # the time that TCP took to connect
        self.reader = wire.FrameReader(wire.MAX_LENGTH_BEFORE_LOGIN)
        self._transport: asyncio.Transport | None = None
        self._websocket: WebSocketFraming | None = None
        self._early_frames: deque[wire.Frame] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._on_frames: Callable[[list[wire.Frame]], None] | None = None
        self._on_lost: Callable[[str], None] | None = None
        self._lost_reason = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.address.is_websocket:
            # The engine has loaded it. It takes a while to import, and most programs never do.
            from ._websocket import WebSocketFraming  # noqa: PLC0415

            self._websocket = WebSocketFraming(self.address, self._transport.write)

    def data_received(self, data: bytes) -> None:
        if self._lost_reason:
            return
        try:
            frames = self.reader.feed(self._websocket.receive(data) if self._websocket else data)
            if self._on_frames is not None:
                self._on_frames(frames)
            else:
                self._early_frames += frames
                self._wake_reader()
        except ProtocolError as error:
            self.close(str(error))
        if self._websocket and self._websocket.end_reason:
            self.close(self._websocket.end_reason)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(str(exc or "") or "the other side closed the connection")

    def close(self, reason: str = "the client closed the connection") -> None:
        """Closes at once, and passes on no further frame."""
        if self._lost_reason:
            return
        self._lost_reason = reason
        if self._transport is not None:
            self._transport.abort()
        self._wake_reader()
        if self._on_lost is not None:
            self._on_lost(reason)

    def write(self, data: bytes) -> None:
        if self._transport is None or self._transport.is_closing():
            return
        if self._websocket is not None:
            self._websocket.send(data)
        else:
            self._transport.write(data)

    async def next_frame(self, deadline: float = math.inf) -> wire.Frame:
        """Returns the next frame, or raises TimeoutError or ConnectionError."""
        loop = asyncio.get_running_loop()
        while not self._early_frames:
            if self._lost_reason:
                raise ConnectionError(self._lost_reason)
            if loop.time() >= deadline:
                raise TimeoutError("no answer")
            self._arrival = loop.create_future()
            await asyncio.wait([self._arrival], timeout=min(deadline - loop.time(), 60))
        return self._early_frames.popleft()

    def _wake_reader(self) -> None:
        if self._arrival is not None:
            resolve_future(self._arrival)

    def attach(
        self, on_frames: Callable[[list[wire.Frame]], None], on_lost: Callable[[str], None]
    ) -> None:
        """Passes on all that has not been read yet, and all that follows."""
        already_lost = self._lost_reason
        self._on_frames, self._on_lost = on_frames, on_lost
        frames = list(self._early_frames)
        self._early_frames.clear()
        try:
            on_frames(frames)
        except ProtocolError as error:
            self.close(str(error))
        if already_lost:
            on_lost(already_lost)
