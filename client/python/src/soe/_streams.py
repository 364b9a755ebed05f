"""Streams as the program uses them: a binary file, or an async iterator."""

from __future__ import annotations

import asyncio
import functools
import io
import queue
import threading
from collections.abc import Callable
from time import monotonic
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

from ._errors import Error
from ._stream_end import StreamEnd
from ._stream_handle import StreamHandle
from ._threads import Handoff, resolve_future, wait_for_item

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from ._engine import Engine

T = TypeVar("T")

_CHUNK = 64 << 10


class Stream(io.BufferedIOBase):
    """A two-way stream as a binary file. One thread may read while others write.

    Reading gives ``b""`` only at a clean end. A stream that was cut raises Error instead.
    Leaving a ``with`` block closes it, or aborts it if the block raised.

    Attributes:
        timeout: Seconds after which a read or a write that waits raises TimeoutError. After
            such a write, further writes fail, and closing aborts the stream.
    """

    def __init__(self, engine: Engine, end: StreamEnd) -> None:
        """Only the client makes streams."""
        self.timeout: float | None = None
        self._handle = StreamHandle(engine, end)
        self._write_lock = threading.Lock()  # keeps the bytes of one write together

    def _wait(self, attempt: Callable[[], T | None]) -> T:
        if (result := attempt()) is not None:
            return result
        deadline = None if self.timeout is None else monotonic() + self.timeout
        changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        waiters = self._handle.end.waiters
        try:
            waiters.add(changes.put)
            while (result := attempt()) is None:
                wait_for_item(changes, deadline and deadline - monotonic())
        except queue.Empty:
            raise TimeoutError("the stream has made no progress in time") from None
        finally:
            waiters.discard(changes.put)
        return result

    def readable(self) -> bool:
        """Returns True."""
        return True

    def writable(self) -> bool:
        """Returns True."""
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        """Reads size bytes, or by default all. It returns fewer only at a clean end."""
        return self._wait(lambda: self._handle.read_fully(-1 if size is None else size))

    def read1(self, size: int = -1, /) -> bytes:
        """Reads up to size bytes, and waits only if there are none."""
        return self._wait(lambda: self._handle.read_some(_CHUNK if size < 0 else size))

    def readline(self, size: int | None = -1, /) -> bytes:
        """Reads through the next newline, or up to size bytes."""
        return self._wait(lambda: self._handle.read_line(-1 if size is None else size))

    def write(self, data: ReadableBuffer, /) -> int:
        """Queues all of data, and waits while the other end does not read. It needs no flush."""
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._write_lock:
            self._handle.begin_write()
            while rest:
                written = self._wait(functools.partial(self._handle.write_some, rest))
                rest = rest[written:]
            self._handle.end_write()
        return size

    def close_write(self) -> None:
        """Ends this side's bytes cleanly. The stream can still be read."""
        self._handle.close_write()

    def close(self) -> None:
        """Ends both directions cleanly, after the bytes written so far. It does not wait."""
        self._handle.close(None)
        super().close()

    def abort(self, error: Error | None = None) -> None:
        """Closes so that the other end reads error, or ``canceled``, after the bytes."""
        self._handle.close(error or Exception())
        super().close()

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        self._handle.close(exc_val)
        super().close()

    def __del__(self) -> None:
        # A file would close here, which the other end would take for a clean end.
        self._handle.abandon()


class AsyncStream:
    """A two-way stream for asyncio. Iterating gives its bytes in pieces, as they come.

    Reading gives ``b""`` only at a clean end. A stream that was cut raises Error instead. A read
    that is cancelled loses no bytes. Leaving an ``async with`` block closes the stream, or aborts
    it if the block raised. After a cancelled write, further writes fail, and closing aborts.
    """

    def __init__(self, engine: Engine, end: StreamEnd, to_loop: Handoff) -> None:
        """Only the client makes streams."""
        self._handle = StreamHandle(engine, end)
        self._to_loop = to_loop
        self._write_lock = asyncio.Lock()  # keeps the bytes of one write together

    async def _wait(self, attempt: Callable[[], T | None]) -> T:
        waiters = self._handle.end.waiters
        while (result := attempt()) is None:
            changed = asyncio.get_running_loop().create_future()
            wake = functools.partial(self._wake, changed)
            waiters.add(wake)
            try:
                if (result := attempt()) is not None:  # The end may have changed just before.
                    break
                await changed
            finally:
                waiters.discard(wake)
        return result

    def _wake(self, changed: asyncio.Future[None], _: None) -> None:
        self._to_loop.post(resolve_future, changed)

    async def read(self, size: int = -1) -> bytes:
        """Reads up to size bytes, waiting only if there are none. By default it reads all."""
        read = self._handle.read_fully if size < 0 else self._handle.read_some
        return await self._wait(lambda: read(size))

    async def readexactly(self, size: int) -> bytes:
        """Reads size bytes, or raises asyncio.IncompleteReadError at a clean end before that."""
        if size < 0:
            raise ValueError("the size cannot be negative")
        data = await self._wait(lambda: self._handle.read_fully(size))
        if len(data) < size:
            raise asyncio.IncompleteReadError(data, size)
        return data

    async def readline(self, size: int = -1) -> bytes:
        """Reads through the next newline, or up to size bytes."""
        return await self._wait(lambda: self._handle.read_line(size))

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        """Queues all of data, and waits while the other end does not read."""
        rest = memoryview(data).cast("B")
        async with self._write_lock:
            self._handle.begin_write()
            while rest:
                written = await self._wait(functools.partial(self._handle.write_some, rest))
                rest = rest[written:]
            self._handle.end_write()

    def close_write(self) -> None:
        """Ends this side's bytes cleanly. The stream can still be read."""
        self._handle.close_write()

    def close(self) -> None:
        """Ends both directions cleanly, after the bytes written so far. It does not wait."""
        self._handle.close(None)

    def abort(self, error: Error | None = None) -> None:
        """Closes so that the other end reads error, or ``canceled``, after the bytes."""
        self._handle.close(error or Exception())

    async def wait_ended(self) -> None:
        """Waits until either end has closed the stream, or it has failed."""
        await self._wait(self._handle.has_ended)

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> bytes:
        if data := await self.read(_CHUNK):
            return data
        raise StopAsyncIteration

    async def __aenter__(self) -> AsyncStream:
        return self

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        self._handle.close(exc_val)

    def __del__(self) -> None:
        self._handle.abandon()
