"""One end of a stream: offsets, windows, replay and closing. It has no socket or clock."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

from . import _wire as wire
from ._errors import Error, decode_error, encode_error

INITIAL_WINDOW = 64 << 10
MAX_WINDOW = 8 << 20
_MAX_ROUND_TRIP = 1.0


class StreamBudget:
    """The bytes that all of a client's streams may hold beyond their initial windows."""

    def __init__(self, limit: int = 64 << 20) -> None:
        self.limit = limit
        self.sending = 0  # written and not yet acknowledged
        self.receiving = 0  # by how much the windows have grown


class StreamEnd:
    """The state of one end. Only the I/O thread calls its methods.

    The program's thread takes from chunks, reads at_eof, error and write_limit, and adds to
    waiters. The end sets at_eof and error only after the last chunk has been appended.
    """

    def __init__(self, number: int, budget: StreamBudget, *, is_provider: bool) -> None:
        self.number = number
        self.is_provider = is_provider
        self.caller = self.provider = 0  # the two sessions; 0 until the caller's end knows them
        self.service = 0
        self.peer_app = 0

        self.chunks: deque[bytes] = deque()
        self.at_eof = False  # FIN has come
        self.error: Error | None = None  # why the stream has ended, cleanly or not
        self.waiters: set[Callable[[None], object]] = set()  # are called after each change
        self.closed = False  # the program has closed this end

        self._budget = budget
        self._buffer = bytearray()  # the bytes from _acknowledged on
        self._acknowledged = 0
        self._sent = 0  # where the next segment starts, which a replay takes back
        self._highest_sent = 0
        self._peer_limit = INITIAL_WINDOW
        self._finished = False  # the program has written its last byte
        self._close_body = b""
        self._fin_sent = self._close_sent = False
        self._must_speak = False  # a segment is due even if there is nothing to say
        self._reset_body: bytes | None = None  # a RESET that is due

        self._received = self._reported = 0
        self._consumed = 0
        self._window = self._limit = INITIAL_WINDOW
        # The round trip is at most the time from a grant to the first byte that needed it.
        self._round_trip: float | None = None
        self._timed_grant: tuple[int, float] | None = None  # the limit before it, and its time
        self._window_began = (0, math.inf)  # the bytes consumed then, and the time

    @property
    def write_limit(self) -> int:
        """The offset up to which the program may write."""
        floor = self._acknowledged + INITIAL_WINDOW
        if self._budget.sending >= self._budget.limit:
            return floor
        return max(floor, min(self._peer_limit, self._acknowledged + MAX_WINDOW))

    @property
    def owes_report(self) -> bool:
        return self._received > self._reported

    def write(self, data: bytes) -> None:
        if self.error is None and not self._finished and not self.closed:
            self._buffer += data
            self._budget.sending += len(data)

    def close_write(self) -> None:
        self._finished = self._finished or not self.closed

    def close(self, error: Error | None) -> None:
        """Closes after the bytes written so far. An error keeps that from being a clean end."""
        if self.closed:
            return
        if error is None:
            self._finished = True
        else:
            self._close_body = encode_error(error, maybe_ran=False, limit=wire.MAX_SEGMENT_DATA)
        self.closed = True
        self.chunks.clear()
        self._consumed = self._received
        self._wake()

    def consumed(self, total: int, now: float) -> None:
        """Notes how much the program has read, and doubles a window that holds the sender up."""
        self._consumed = max(self._consumed, total)
        began_at, began = self._window_began
        if began > now:
            self._window_began = (self._consumed, now)
        elif self._consumed - began_at >= self._window:
            self._window_began = (self._consumed, now)
            read_quickly = now - began < max(2 * (self._round_trip or 0), 0.005)
            affordable = self._budget.receiving + self._window <= self._budget.limit
            if read_quickly and affordable and self._window < MAX_WINDOW and self.error is None:
                self._budget.receiving += self._window
                self._window *= 2

    def release_window(self) -> None:
        self._budget.receiving -= self._window - INITIAL_WINDOW
        self._window = INITIAL_WINDOW

    def speak(self) -> None:
        self._must_speak = True

    def replay(self) -> None:
        """Sends again all that has not been acknowledged (stream rule 3)."""
        self._sent = self._acknowledged
        self._fin_sent = self._close_sent = False
        self._must_speak = True

    def on_segment(self, segment: wire.Segment, now: float) -> None:
        if segment.op == wire.REPLAY:
            self.replay()
        elif segment.op == wire.RESET:
            self.fail(_peer_error(segment.data, "the other end has reset the stream"))
        elif segment.received > self._highest_sent:
            self._violate("acknowledged bytes that were never sent")
        else:
            self._take_acknowledgement(segment)
            if segment.op == wire.CLOSE:
                self._take_close(segment)
            elif segment.offset <= self._received:
                self.take_data(segment.offset, segment.data, segment.flags, now)
            self._wake()

    def _take_acknowledgement(self, segment: wire.Segment) -> None:
        count = segment.received - self._acknowledged
        if count > 0:
            del self._buffer[:count]
            self._budget.sending -= count
            self._acknowledged = segment.received
            self._sent = max(self._sent, segment.received)
        self._peer_limit = max(self._peer_limit, segment.limit)

    def take_data(self, offset: int, data: bytes, flags: int, now: float) -> None:
        """Takes the bytes that are new, of a segment that leaves no gap (stream rule 2)."""
        end = offset + len(data)
        if end > self._received:
            if self.at_eof or end > self._limit:
                self._violate("sent bytes after its end or beyond its limit")
                return
            if self.closed:
                # Room is still granted, or two closed ends could wait for each other for ever.
                self._consumed = end
            else:
                self.chunks.append(data[self._received - offset :])
            self._received = end
            if self._timed_grant is not None and end > self._timed_grant[0]:
                sample = now - self._timed_grant[1]
                self._round_trip = min(self._round_trip or _MAX_ROUND_TRIP, sample)
                self._timed_grant = None
        if flags & wire.FIN and end == self._received:
            self.at_eof = True
        if flags & wire.ASK:
            self._must_speak = True

    def _take_close(self, segment: wire.Segment) -> None:
        if segment.offset > self._received and not self.closed:
            return
        if segment.flags & wire.FIN and segment.offset == self._received:
            self.at_eof = True
        self._reset_body = b""
        self.fail(_peer_error(segment.data, "the other end has closed the stream"))

    def _violate(self, what: str) -> None:
        error = Error("protocol", f"an end of the stream {what}", maybe_ran=True)
        self._reset_body = encode_error(error, maybe_ran=False, limit=wire.MAX_SEGMENT_DATA)
        self.fail(error)

    def fail(self, error: Error) -> None:
        """Ends the stream. The program can still read the bytes that came."""
        if self.error is None:
            self.error = error
            self._budget.sending -= len(self._buffer)
            self._buffer.clear()
            self._wake()

    def _wake(self) -> None:
        for wake in tuple(self.waiters):
            wake(None)

    def emit(self, output: list[bytes], now: float) -> None:
        """Appends the segments that are due."""
        if self.error is not None:
            if self._reset_body is not None:
                reset = self._segment(wire.RESET, 0, self._reset_body)
                output.append(wire.encode_segment(self.service, reset))
                self._reset_body = None
            return
        self._grant(now)
        written = self._acknowledged + len(self._buffer)
        sendable = min(written, self._peer_limit)
        while self._sent < sendable:
            end = min(sendable, self._sent + wire.MAX_SEGMENT_DATA)
            data = bytes(self._buffer[self._sent - self._acknowledged : end - self._acknowledged])
            out_of_memory = end == written and written >= self.write_limit
            self._send(output, wire.DATA, wire.ASK if out_of_memory else 0, data)
            self._sent = end
        self._highest_sent = max(self._highest_sent, self._sent)
        if self._sent == written and self.closed and not self._close_sent:
            self._close_sent = self._fin_sent = True
            self._send(output, wire.CLOSE, wire.FIN if self._finished else 0, self._close_body)
        elif self._sent == written and self._finished and not self._fin_sent:
            self._fin_sent = True
            self._send(output, wire.DATA, wire.FIN, b"")
        elif self._must_speak:
            self._send(output, wire.DATA, 0, b"")

    def _grant(self, now: float) -> None:
        """Raises the limit and reports the bytes received, a quarter of the window at a time."""
        step = self._window // 4
        if self._consumed + self._window - self._limit >= step and not self.at_eof:
            self._timed_grant = self._timed_grant or (self._limit, now)
            self._limit = self._consumed + self._window
            self._must_speak = True
        elif self._received - self._reported >= step:
            self._must_speak = True

    def _send(self, output: list[bytes], op: int, flags: int, data: bytes) -> None:
        segment = self._segment(op, flags, data)
        segment.offset, segment.received, segment.limit = self._sent, self._received, self._limit
        output.append(wire.encode_segment(self.service, segment))
        self._reported, self._must_speak = self._received, False

    def _segment(self, op: int, flags: int, data: bytes) -> wire.Segment:
        flags |= wire.FROM_PROVIDER if self.is_provider else 0
        return wire.Segment(op, flags, self.caller, self.provider, self.number, data=data)


def _peer_error(body: bytes, default_message: str) -> Error:
    error = decode_error(body) if body else Error("reset", default_message)
    error.maybe_ran = True
    return error
