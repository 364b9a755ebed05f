"""The program's side of a stream, as operations that never block."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from ._errors import Error, copy_error, plain_error
from ._stream_end import INITIAL_WINDOW, StreamEnd

if TYPE_CHECKING:
    from ._engine import Engine

_MAX_WRITE = 256 << 10


class StreamHandle:
    """Each attempt returns None if it must be made again after the end has changed.

    A read that fails or is given up takes no bytes, so they are there for the next one.
    """

    def __init__(self, engine: Engine, end: StreamEnd) -> None:
        self.end = end
        self.closed = False
        self._engine = engine
        self._buffer = bytearray()
        self._searched = 0  # how much of the buffer is known to have no newline
        self._taken = self._reported = 0
        self._written = 0
        self._finished = False
        self._mid_write = False  # a write is under way, or was interrupted

    def _check_open(self) -> None:
        if self.closed or self.end.closed:
            raise Error("closed", "the stream is closed")
        if self._engine.forked:
            raise self._engine.closed_error()

    def _fill(self) -> bool | None:
        """Buffers one more chunk. Returns False at a clean end, and raises at any other."""
        end = self.end
        # These are read first, since the end sets them after it has added the last chunk.
        error, at_eof = end.error, end.at_eof
        try:
            chunk = end.chunks.popleft()
        except IndexError:
            self._check_open()
            if at_eof:
                return False
            if error is not None:
                raise copy_error(error, maybe_ran=True) from None
            return None
        self._buffer += chunk
        self._taken += len(chunk)
        if self._taken - self._reported >= INITIAL_WINDOW // 4:
            self._reported = self._taken
            self._engine.post(self._note_consumed, self._taken)
        return True

    def _take(self, size: int) -> bytes:
        data = bytes(self._buffer if size < 0 else self._buffer[:size])
        del self._buffer[: len(data)]
        self._searched = 0
        return data

    def read_some(self, size: int) -> bytes | None:
        self._check_open()
        if size and not self._buffer and self._fill() is None:
            return None
        while len(self._buffer) < size and self.end.chunks:
            self._fill()
        return self._take(size)

    def read_fully(self, size: int) -> bytes | None:
        """Reads size bytes, or up to a clean end if that comes first or size is negative."""
        self._check_open()
        while size < 0 or len(self._buffer) < size:
            more = self._fill()
            if more is None:
                return None
            if not more:
                break
        return self._take(size)

    def read_line(self, limit: int) -> bytes | None:
        self._check_open()
        while (newline := self._buffer.find(b"\n", self._searched)) < 0:
            self._searched = len(self._buffer)
            more = False if 0 <= limit <= len(self._buffer) else self._fill()
            if more is None:
                return None
            if not more:
                return self._take(limit)
        return self._take(newline + 1 if limit < 0 else min(newline + 1, limit))

    def _check_writable(self) -> None:
        self._check_open()
        if self.end.error is not None:
            raise copy_error(self.end.error, maybe_ran=True)
        if self._finished:
            raise Error("closed", "the stream is closed for writing")

    def begin_write(self) -> None:
        """Until end_write, an unknown part of the data is queued, so no clean end may follow."""
        self._check_writable()
        if self._mid_write:
            raise Error("closed", "an earlier write to the stream was interrupted")
        self._mid_write = True

    def end_write(self) -> None:
        self._mid_write = False

    @property
    def cut_error(self) -> Error | None:
        """The error that takes the place of a clean end, if a write has not finished."""
        if self._mid_write and self.end.error is None:
            return Error("canceled", "the other end stopped in the middle of a write")
        return None

    def write_some(self, data: memoryview) -> int | None:
        self._check_writable()
        piece = bytes(data[: max(min(self.end.write_limit - self._written, _MAX_WRITE), 0)])
        if data and not piece:
            return None
        self._written += len(piece)
        self._engine.post(self._write, piece)
        return len(piece)

    def has_ended(self) -> bool | None:
        return True if self.closed or self.end.closed or self.end.error is not None else None

    def close_write(self) -> None:
        if self.cut_error is not None:
            self.close(None)
        self._finished = True
        self._engine.post(self._close_write, None)

    def close(self, failure: BaseException | None) -> None:
        if self.closed:
            return
        self.closed = True
        if failure is None:
            error = self.cut_error
        elif isinstance(failure, Error):
            error = plain_error(failure)
        else:
            error = Error("canceled", "the other end has given the stream up")
        self._engine.post(self._close, error)

    def abandon(self) -> None:
        """Aborts a caller's stream that the program has dropped. A handler's has an owner."""
        if not self.end.is_provider:
            self.close(Error("canceled", "the other end has dropped the stream without closing it"))

    # The rest runs in the I/O thread.

    def _note_consumed(self, total: int) -> None:
        self.end.consumed(total, monotonic())
        self._engine.mux.streams.touch(self.end)

    def _write(self, data: bytes) -> None:
        self.end.write(data)
        self._engine.mux.streams.touch(self.end)

    def _close_write(self, _: None) -> None:
        self.end.close_write()
        self._engine.mux.streams.touch(self.end)

    def _close(self, error: Error | None) -> None:
        self.end.close(error)
        self._engine.mux.streams.touch(self.end)
