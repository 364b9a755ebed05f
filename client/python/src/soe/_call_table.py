"""The caller's table of calls: slots, credit, deadlines and resends. It has no socket or clock."""

from __future__ import annotations

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from typing import Literal

import msgspec

from . import _wire as wire
from ._control_messages import Welcome
from ._deadlines import Deadlines
from ._errors import Error, copy_error, decode_error, shorten
from ._stream_end import StreamEnd

CallKind = Literal["call", "send", "post", "broadcast", "stream"]

# The states of a call, in order. An ASKING call is past its deadline, and waits for the router
# to say whether it may have run.
RESOLVING, WAITING, SENT, ASKING, DONE = range(5)

_ASK_TIMEOUT = 0.25
# The router's deadline for a call is later than the caller's by the time on the way.
_TRANSIT_TIME = 5.0
_MAX_REMEMBERED_CANCELS = 4096
_STALE_ID_CODES = ("not_found", "no_service", "not_authorized")


class Target(msgspec.Struct, frozen=True):
    """What a call is addressed to."""

    app: str
    service: str
    endpoint: bytes = b""


class OutgoingCall(msgspec.Struct, eq=False):
    """A call from its making to its result. Once submitted, only the I/O thread changes it."""

    kind: CallKind
    target: Target
    payload: bytes
    started: float
    deadline: float
    type: int = wire.REQUEST
    instance: int = 0
    key: bytes = b""
    headers: bytes = b""
    fallback: tuple[Target, int] | None = None  # with its delay in milliseconds
    fallback_header: bytes = b""  # goes before the headers, once the fallback's ids are known
    features: tuple[str, ...] = ()  # those that the leader must have
    traceparent: str = ""
    on_done: Callable[[OutgoingCall], object] | None = None
    waiter: asyncio.Future[None] | None = None  # what an AsyncClient's caller awaits

    state: int = RESOLVING
    app_id: int = 0
    service_id: int = 0
    session: int = 0  # 0 until the call has an id
    message_id: int = 0
    slot: int = 0
    epoch: int = 0
    resent: bool = False
    result: bytes = b""
    stream: StreamEnd | None = None  # the end that an opening is for
    parts: tuple[OutgoingCall, ...] = ()  # the calls of a broadcast to instances
    error: Error | None = None

    @property
    def id(self) -> str:
        return f"{self.session}-{self.message_id}" if self.session else ""

    @property
    def opened_stream(self) -> StreamEnd:
        assert self.stream is not None
        return self.stream

    def complete(self, error: Error | None) -> None:
        self.state = DONE
        if error is not None:
            error.call_id = self.id
            self.error = error
        if self.on_done is not None:
            self.on_done(self)


class CallTable:
    """Keeps each call until it is answered, and appends the frames to send to output."""

    def __init__(self, output: list[bytes]) -> None:
        self.epoch = 0  # the newest that the session has seen
        self.count = 0  # the calls that have been added and are not done
        self.on_unresolved_end: Callable[[OutgoingCall], None] = lambda call: None
        self.on_stale_ids: Callable[[OutgoingCall], None] = lambda call: None
        self._output = output
        self._deadlines: Deadlines[OutgoingCall] = Deadlines()
        self._waiting: OrderedDict[OutgoingCall, None] = OrderedDict()
        self._sent: dict[int, OutgoingCall] = {}  # by slot, in the order of their first sending
        # The last freed slot is used first, which keeps the providers' memory of slots small.
        self._free_slots: list[int] = []
        self._free_bytes = 0
        # No answer confirms a CANCEL, so each is kept with its call's deadline for a resume.
        self._cancels: deque[tuple[float, bytes]] = deque(maxlen=_MAX_REMEMBERED_CANCELS)
        self._welcome = Welcome()
        self._features: Collection[str] = ()
        self._last_message_id = 0
        self._connected = False
        self._paused = False

    def add(self, call: OutgoingCall) -> None:
        """Starts a call's deadline. It is passed to send once its ids are known."""
        self.count += 1
        self._deadlines.add(call, call.deadline)

    def remove(self, call: OutgoingCall) -> None:
        """Undoes add, for a call that other calls will be sent for."""
        self.count -= 1
        self._deadlines.remove(call, call.deadline)

    def send(self, call: OutgoingCall, now: float) -> None:
        """Sends a call, or queues it behind those that wait for a connection or for credit."""
        if self._waiting or not self._try_send(call, now):
            call.state = WAITING
            self._waiting[call] = None

    def _send_waiting(self, now: float) -> None:
        while self._waiting:
            call = self._waiting.popitem(last=False)[0]
            if not self._try_send(call, now):
                self._waiting[call] = None
                self._waiting.move_to_end(call, last=False)
                return

    def _try_send(self, call: OutgoingCall, now: float) -> bool:
        """Sends a call for the first time, or fails it. Returns False if it must wait."""
        if not self._connected or self._paused or not self._free_slots:
            return False
        size = len(call.payload)
        suspect = call.features or call.deadline <= now or size > self._welcome.max_payload
        if suspect and (error := self.obstacle(call, now)):
            self._fail_unsent(call, error, now)
            return True
        if size > self._free_bytes:
            return False
        self._assign_id(call)
        call.state = SENT
        call.epoch = self.epoch
        call.slot = slot = self._free_slots.pop()
        self._free_bytes -= size
        self._sent[slot] = call
        self._write(call, call.type, now)
        return True

    def obstacle(self, call: OutgoingCall, now: float) -> Error | None:
        """Returns the error that keeps a call from being sent to this leader, if any."""
        for feature in call.features:
            if feature not in self._features:
                return Error("unsupported", f"the leader's release lacks the feature {feature}")
        size, limit = len(call.payload), self._welcome.max_payload
        if size > limit:
            return Error("too_large", f"the payload has {size} bytes, over the limit of {limit}")
        if call.deadline <= now:
            return Error("deadline", "the deadline passed before the call was sent")
        return None

    def _assign_id(self, call: OutgoingCall) -> None:
        self._last_message_id = call.message_id = (self._last_message_id + 1) & 0xFFFFFFFF
        call.session = self._welcome.session

    def _write(self, call: OutgoingCall, type_: int, now: float) -> None:
        timeout_ms = math.ceil((call.deadline - now) * 1000)
        self._output.append(
            wire.encode_request(
                call.app_id, call.instance, call.service_id, type_, call.message_id, call.slot,
                call.epoch, timeout_ms, call.payload, call.key,
                call.fallback_header + call.headers, call.target.endpoint,
            )
        )  # fmt: skip

    def on_answer(self, frame: wire.Frame, now: float) -> None:
        if frame.epoch > self.epoch:
            self.epoch = frame.epoch
        call = self._sent.get(frame.slot)
        if call is None or call.message_id != frame.message_id:
            return
        error = None
        if frame.type & wire.KIND_MASK == wire.ERROR:
            error = self._read_error(call, frame)
        else:
            call.result = frame.payload
        if call.state == ASKING and (error is None or error.code != "deadline"):
            error = _unanswered(maybe_ran=error is None or error.maybe_ran)
        self._finish_sent(call, error)
        if self._waiting:
            self._send_waiting(now)

    def _read_error(self, call: OutgoingCall, frame: wire.Frame) -> Error:
        error = decode_error(frame.payload)
        from_router = frame.service < 0
        if call.kind == "post" and error.code == "mailbox_full":
            error.maybe_ran = False
        elif call.resent:
            error.maybe_ran = True
        if from_router and error.code == "no_service":
            error.message += f": {call.target.service}"  # The router knows it only by its id.
        if from_router and error.code in _STALE_ID_CODES:
            self.on_stale_ids(call)
        return error

    def fail(self, call: OutgoingCall, error: Error, now: float) -> None:
        """Gives a call up. Its error is a copy of error that says whether it may have run."""
        self._give_up(call, error, now)
        self._send_waiting(now)

    def fail_all(self, error: Error, now: float) -> None:
        for call in self._deadlines.items():
            self._give_up(call, error, now)

    def _give_up(self, call: OutgoingCall, error: Error, now: float) -> None:
        if call.state in (SENT, ASKING):
            if call.state == SENT:
                self._cancel(call)
            self._finish_sent(call, copy_error(error, maybe_ran=True))
        elif call.state != DONE:
            self._waiting.pop(call, None)
            if call.state == RESOLVING:
                self.on_unresolved_end(call)
            self._fail_unsent(call, copy_error(error, maybe_ran=False), now)

    def _cancel(self, call: OutgoingCall, payload: bytes = b"") -> None:
        frame = wire.encode_request(
            call.app_id, call.instance, call.service_id, wire.CANCEL, call.message_id, call.slot,
            call.epoch, 1, payload,
        )  # fmt: skip
        self._cancels.append((call.deadline, frame))
        if self._connected:
            self._output.append(frame)

    def _finish_sent(self, call: OutgoingCall, error: Error | None) -> None:
        del self._sent[call.slot]
        self._free_slots.append(call.slot)
        self._free_bytes += len(call.payload)
        self.remove(call)
        call.complete(error)

    def _fail_unsent(self, call: OutgoingCall, error: Error, now: float) -> None:
        if self._connected:
            self._assign_id(call)
            self._output.append(_unsent_notice(call, error, now))
        self.remove(call)
        call.complete(error)

    def next_due(self) -> float:
        return self._deadlines.next_due()

    def expire(self, now: float) -> None:
        """Ends the calls whose deadlines have passed, after asking the router where it can."""
        for call in self._deadlines.pop_due(now):
            if call.state == SENT and self._can_ask_about(call):
                self._cancel(call, b"deadline")
                call.state, call.deadline = ASKING, now + _ASK_TIMEOUT
                self._deadlines.add(call, call.deadline)
            elif call.state in (SENT, ASKING):
                self._give_up(call, _unanswered(maybe_ran=True), now)
            else:
                waited_for = "its turn or its ids" if self._connected else "a leader"
                message = f"the deadline passed while the call waited for {waited_for}"
                self._give_up(call, Error("deadline", message), now)
        self._send_waiting(now)

    def _can_ask_about(self, call: OutgoingCall) -> bool:
        sent_here = self._connected and not call.resent
        return sent_here and call.kind != "post" and "expiry" in self._features

    def pause(self) -> None:
        """Holds new calls back until note_epoch."""
        self._paused = True

    def note_epoch(self, epoch: int, now: float) -> None:
        self.epoch = max(self.epoch, epoch)
        self._paused = False
        self._send_waiting(now)

    def connected(self, welcome: Welcome, features: Collection[str], now: float) -> None:
        """Resends unanswered calls in their first order, before any new one (failover rule 2)."""
        for call in [call for call in self._sent.values() if call.deadline <= now]:
            self._give_up(call, _unanswered(maybe_ran=True), now)
        self._welcome, self._features, self._connected = welcome, features, True
        self._free_slots = [n for n in reversed(range(welcome.slots)) if n not in self._sent]
        self._free_bytes = welcome.bytes - sum(len(c.payload) for c in self._sent.values())
        self._output += [
            frame for deadline, frame in self._cancels if deadline + _TRANSIT_TIME > now
        ]
        for call in list(self._sent.values()):
            if call.features and (error := self.obstacle(call, now)):
                self._give_up(call, error, now)
            else:
                call.resent = True
                self._write(call, call.type | wire.RETRY, now)
        self.note_epoch(welcome.epoch, now)

    def disconnected(self) -> None:
        self._connected = False
        for call in [call for call in self._sent.values() if call.state == ASKING]:
            self._finish_sent(call, _unanswered(maybe_ran=True))

    def end_session(self, error: Error) -> list[OutgoingCall]:
        """Fails the calls that were sent, and returns the rest, whose ids may have changed."""
        self.disconnected()
        for call in list(self._sent.values()):
            self._finish_sent(call, copy_error(error, maybe_ran=True))
        self._cancels.clear()
        self.epoch = 0
        unsent = list(self._waiting)
        self._waiting.clear()
        for call in unsent:
            call.state = RESOLVING
        return unsent


def _unanswered(*, maybe_ran: bool) -> Error:
    return Error("deadline", "the deadline passed without an answer", maybe_ran=maybe_ran)


def _unsent_notice(call: OutgoingCall, error: Error, now: float) -> bytes:
    """Tells the router of a call that failed here, so that its log and counters have it."""
    report = {
        "message_id": call.message_id,
        "kind": "call" if call.kind == "send" else call.kind,
        "app": call.target.app,
        "endpoint": call.target.endpoint.decode(),
        "service": call.target.service,
        "code": error.code,
        "message": shorten(error.message, 255),
        "bytes": len(call.payload),
        "waited_ms": int((now - call.started) * 1000) if error.code == "deadline" else 0,
        "traceparent": shorten(call.traceparent, 255),
    }
    return wire.encode_plain(wire.UNSENT, wire.NOTICE, 0, msgspec.json.encode(report))
