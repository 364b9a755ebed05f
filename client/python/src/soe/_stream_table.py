"""A client's streams: opening, accepting and routing segments. It has no socket or clock."""

from __future__ import annotations

import math
from collections import Counter

from . import _wire as wire
from ._call_table import OutgoingCall
from ._errors import Error, copy_error
from ._stream_end import StreamBudget, StreamEnd

_REPORT_DELAY = 0.02


class StreamTable:
    """Keeps the ends of streams, and appends the frames to send to output."""

    def __init__(self, output: list[bytes], max_streams: int) -> None:
        self._output = output
        self._max_streams = max_streams
        self._budget = StreamBudget()
        self._session = 0
        self._connected = False
        self._last_number = 0
        # The streams that have not ended: opened by number, and accepted by caller and number.
        self._opened: dict[int, StreamEnd] = {}
        self._accepted: dict[tuple[int, int], StreamEnd] = {}
        self._opening: dict[StreamEnd, OutgoingCall] = {}
        # An end counts against the limits until it has both ended and been closed.
        self._counted: set[StreamEnd] = set()
        self._opened_count = 0
        self._accepted_counts: Counter[int] = Counter()  # by the calling app's id
        self._changed: dict[StreamEnd, None] = {}
        self._owing_reports: set[StreamEnd] = set()
        self.next_due = math.inf

    @property
    def is_busy(self) -> bool:
        return bool(self._opened or self._accepted)

    @property
    def has_accepted(self) -> bool:
        return bool(self._accepted)

    @property
    def has_closing(self) -> bool:
        """Whether the last bytes of a closed stream are still on their way."""
        return any(end.closed for end in self._live())

    def _live(self) -> list[StreamEnd]:
        return [*self._opened.values(), *self._accepted.values()]

    def open(self, call: OutgoingCall, now: float) -> StreamEnd:
        """Makes the caller's end for an OPEN, and fills in the call's payload."""
        if self._opened_count >= self._max_streams:
            self.emit(now)  # A stream that was closed in this same batch makes room.
        if self._opened_count >= self._max_streams:
            raise Error("overloaded", f"the client has {self._max_streams} streams open")
        self._last_number += 1
        end = StreamEnd(self._last_number, self._budget, is_provider=False)
        call.payload = wire.OPEN_PREFIX.pack(end.number, 0)
        self._opened[end.number] = end
        self._opening[end] = call
        self._counted.add(end)
        self._opened_count += 1
        return end

    def on_open_answered(self, end: StreamEnd) -> None:
        """Takes the result of an OPEN, and sets the call's error if the answer is unusable."""
        call = self._opening.pop(end)
        if call.error is None:
            provider = int.from_bytes(call.result, "big")
            if len(call.result) != 8 or not provider or end.provider not in (0, provider):
                call.error = Error("bad_answer", "a stream's acceptance is wrong", maybe_ran=True)
            elif not end.provider:
                _join(end, call, provider)
        if call.error is not None:
            if not end.provider:
                end.fail(call.error)
            end.close(call.error)
        self.touch(end)

    def accept(self, frame: wire.Frame, now: float) -> StreamEnd:
        """Makes the provider's end for an OPEN, or raises the error to refuse it with."""
        data = frame.payload[wire.OPEN_PREFIX.size :]
        if len(frame.payload) < wire.OPEN_PREFIX.size or len(data) > wire.MAX_SEGMENT_DATA:
            raise Error("bad_request", "the opening of the stream is malformed")
        number, flags = wire.OPEN_PREFIX.unpack_from(frame.payload)
        if (frame.caller, number) in self._accepted:
            raise Error("bad_request", "the stream's number is in use")
        app_is_full = self._accepted_counts[frame.from_id] >= self._max_streams
        if app_is_full or len(self._counted) - self._opened_count >= 2 * self._max_streams:
            raise Error("overloaded", "the provider has too many streams open")
        end = StreamEnd(number, self._budget, is_provider=True)
        end.caller, end.provider = frame.caller, self._session
        end.service, end.peer_app = frame.service, frame.from_id
        end.take_data(0, data, flags & wire.FIN, now)
        end.speak()
        self._accepted[frame.caller, number] = end
        self._counted.add(end)
        self._accepted_counts[frame.from_id] += 1
        self.touch(end)
        return end

    def on_frame(self, frame: wire.Frame, now: float) -> None:
        segment = wire.decode_segment(frame.payload)
        end = self._find(frame, segment)
        if end is not None and end.error is None:
            end.on_segment(segment, now)
            self.touch(end)
        elif segment.op != wire.RESET:  # An unknown stream gets RESET (stream rule 6).
            flags = ~segment.flags & wire.FROM_PROVIDER
            reset = wire.Segment(
                wire.RESET, flags, segment.caller, segment.provider, segment.number
            )
            self._output.append(wire.encode_segment(frame.service, reset))

    def _find(self, frame: wire.Frame, segment: wire.Segment) -> StreamEnd | None:
        if not segment.flags & wire.FROM_PROVIDER:
            end = self._accepted.get((segment.caller, segment.number))
        else:
            end = self._opened.get(segment.number)
            if end is not None and not end.provider:
                # The provider's segments may overtake its answer (stream rule 1).
                call = self._opening.get(end)
                sender = (segment.caller, frame.from_id, frame.service)
                if call is not None and (call.session, call.app_id, call.service_id) == sender:
                    _join(end, call, segment.provider)
        named = (segment.caller, segment.provider, frame.service)
        return end if end and (end.caller, end.provider, end.service) == named else None

    def touch(self, end: StreamEnd) -> None:
        """Notes that an end may have something to send, or may be over."""
        self._changed[end] = None

    def emit(self, now: float) -> None:
        """Appends the segments that are due, and forgets the streams that are over."""
        if now >= self.next_due:
            for end in self._owing_reports:
                if end.owes_report:
                    end.speak()
                    self.touch(end)
            self._owing_reports.clear()
            self.next_due = math.inf
        for end in self._changed:
            if self._connected and end.provider:
                end.emit(self._output, now)
            if end.error is not None:
                self._forget(end)
            elif self._connected and end.owes_report:
                self._owing_reports.add(end)
                self.next_due = min(self.next_due, now + _REPORT_DELAY)
        self._changed.clear()

    def _forget(self, end: StreamEnd) -> None:
        if not end.is_provider:
            self._opened.pop(end.number, None)
        elif self._accepted.get((end.caller, end.number)) is end:
            del self._accepted[end.caller, end.number]
        if end.closed and end in self._counted:
            self._counted.remove(end)
            end.release_window()
            if end.is_provider:
                self._accepted_counts[end.peer_app] -= 1
            else:
                self._opened_count -= 1

    def connected(self, session: int, *, supported: bool) -> None:
        self._session, self._connected = session, True
        if supported:
            self.replay()
        else:
            self.fail_all(Error("unsupported", "the leader's release lacks streams"))

    def disconnected(self) -> None:
        self._connected = False

    def replay(self) -> None:
        for end in self._live():
            end.replay()
            self.touch(end)

    def fail_all(self, error: Error) -> None:
        """Ends every stream. One whose provider is not yet known shares the fate of its OPEN."""
        for end in self._live():
            if end.provider:
                end.fail(copy_error(error, maybe_ran=True))
                self.touch(end)


def _join(end: StreamEnd, call: OutgoingCall, provider: int) -> None:
    end.caller, end.provider, end.service = call.session, provider, call.service_id
    end.speak()
