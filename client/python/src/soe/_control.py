"""Control requests and their answers."""

from __future__ import annotations

import asyncio
import contextlib
import random
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import msgspec

from . import _control_messages as messages
from . import _wire as wire
from ._errors import Error, ProtocolError, copy_error, decode_error

T = TypeVar("T")

# The router allows 16 unanswered requests. A few are kept for logging out and renewing a key.
_MAX_QUERIES = 12


class Control:
    """Matches answers to requests on the current connection."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self.awaited = 0  # the unanswered requests other than WATCH, whose answer may take long
        self._send = send
        self._features: Collection[str] = ()
        self._refusal: Error | None = None
        self._settled = asyncio.Event()  # is set while connected or refused
        self._pending: dict[int, asyncio.Future[wire.Frame | None]] = {}
        self._last_id = 0
        self._queries = asyncio.Semaphore(_MAX_QUERIES)

    def next_id(self) -> int:
        self._last_id = self._last_id % 0xFFFFFFFF + 1  # 0 marks an answer that was not asked for.
        return self._last_id

    async def wait_connected(self) -> None:
        while not self._settled.is_set():
            await self._settled.wait()
        if self._refusal is not None:
            raise copy_error(self._refusal, maybe_ran=False)

    async def request(
        self, code: int, body: Mapping[str, object], type_: type[T], feature: str = ""
    ) -> T:
        """Sends a request once there is a connection. Losing that raises unavailable."""
        await self.wait_connected()
        if feature and feature not in self._features:
            raise Error("unsupported", f"the leader's release lacks the feature {feature}")
        message_id = self.next_id()
        answer = self._pending[message_id] = asyncio.get_running_loop().create_future()
        weight = 0 if code == wire.WATCH else 1
        self.awaited += weight
        self._send(wire.encode_plain(code, wire.REQUEST, message_id, msgspec.json.encode(body)))
        try:
            frame = await answer
        finally:
            del self._pending[message_id]
            self.awaited -= weight
        if frame is None:
            raise Error("unavailable", "the connection was lost")
        if frame.type & wire.KIND_MASK == wire.ERROR:
            raise copy_error(decode_error(frame.payload), maybe_ran=False)
        try:
            return messages.decode(frame.payload, type_)
        except ProtocolError as error:
            raise Error("bad_answer", str(error)) from None

    async def query(
        self, code: int, body: Mapping[str, object], type_: type[T], feature: str = ""
    ) -> T:
        """Repeats a request through failovers and overload, until it is cancelled."""
        pause = 0.01
        while True:
            try:
                async with contextlib.nullcontext() if code == wire.WATCH else self._queries:
                    return await self.request(code, body, type_, feature)
            except Error as error:
                if error.code not in ("unavailable", "overloaded"):
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 0.5)

    def on_answer(self, frame: wire.Frame) -> None:
        answer = self._pending.get(frame.message_id)
        if answer is not None and not answer.done():
            answer.set_result(frame)

    def connected(self, features: Collection[str]) -> None:
        self._features, self._refusal = features, None
        self._settled.set()

    def refuse(self, error: Error) -> None:
        self._refusal = error
        self._settled.set()

    def disconnected(self) -> None:
        self._settled.clear()
        for answer in self._pending.values():
            if not answer.done():
                answer.set_result(None)
