"""The provider's table of calls: window, order keys and answers. It has no socket or clock."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Protocol

from . import _wire as wire
from ._deadlines import Deadlines
from ._dedup_cache import FINISHED, QUEUED, STARTED, CallerRecord, DedupCache, IncomingCall
from ._errors import Error, cancel_error, encode_error

_SWEEP_INTERVAL = 5.0
# An app's id passes to another app 2 s after a removal at the earliest.
_NAME_LIFETIME = 1.0
# How long after a resume the old answers are kept in place of new ones (failover rule 3).
_RESEND_PERIOD = 10.0


class ProviderHost(Protocol):
    """What the table asks of its owner. None of these calls back into the table."""

    def start_handler(self, call: IncomingCall) -> None:
        """Runs the handler. The owner later passes the call to finish, exactly once."""

    def stop_handler(self, call: IncomingCall) -> None:
        """Interrupts the handler of a call whose cancel_code has been set."""

    def look_up_caller(self, app_id: int) -> None:
        """Finds an app's name. The owner later passes it to name_caller."""


class ProviderTable:
    """Runs each call at most once, and appends the frames to send to output."""

    def __init__(
        self, output: list[bytes], host: ProviderHost, window: int, cache: DedupCache
    ) -> None:
        self.max_payload = 4 << 20
        self.unfinished: dict[IncomingCall, None] = {}
        self._output = output
        self._host = host
        self._cache = cache
        self._room = window  # how many more handlers may run
        self._connection = 0  # goes up whenever a connection is lost
        self._deadlines: Deadlines[IncomingCall] = Deadlines()
        self._next_sweep = self._resends_end = math.inf
        # A call is ready once its caller's name is known and it is first in its key's queue.
        # It stays in that queue until it has finished.
        self._key_queues: dict[bytes, OrderedDict[IncomingCall, None]] = {}
        self._unnamed: dict[int, dict[IncomingCall, None]] = {}  # by the calling app's id
        self._ready: OrderedDict[IncomingCall, None] = OrderedDict()
        self._names: dict[int, tuple[str, float]] = {}  # by app id, with when it was learned

    def on_request(self, frame: wire.Frame, now: float) -> None:
        """Takes a REQUEST or an OPEN."""
        record = self._cache.callers.get(frame.caller)
        if record is None:
            record = self._cache.callers[frame.caller] = CallerRecord()
            self._next_sweep = min(self._next_sweep, now + _SWEEP_INTERVAL)
        retried = frame.type & wire.RETRY != 0
        deadline = now + frame.timeout_ms / 1000
        last = record.slots.get(frame.slot)
        if last is not None:
            if last.frame.message_id == frame.message_id:
                self._on_copy(last)
                return
            if wire.is_before(frame.message_id, last.frame.message_id):
                self._on_overtaken(record, frame, retried)
                return
        refused_before = retried and record.has_refused(frame.message_id)
        if refused_before or (last is None and not self._cache.has_room(frame)):
            record.refuse(frame.message_id, deadline)
            message = "the provider remembers too many calls of the calling app"
            self._reject(frame, Error("overloaded", message), retried)
            return
        if last is not None and last.state != FINISHED:
            self._cancel(last, "canceled")

        call = IncomingCall(frame, deadline, self._connection, retried)
        self._cache.add(record, call, last)
        self.unfinished[call] = None
        self._deadlines.add(call, deadline)
        if frame.key:
            self._key_queues.setdefault(frame.key, OrderedDict())[call] = None
        call.app = record.app
        if call.app is None:
            self._find_name(record, call, now)
        self._start_if_ready(call)

    def _on_overtaken(self, record: CallerRecord, frame: wire.Frame, retried: bool) -> None:
        running = record.displaced.get((frame.slot, frame.message_id))
        if running is not None:
            self._on_copy(running)
        else:
            self._reject(frame, Error("canceled", "a later call has taken the slot"), retried)

    def _on_copy(self, call: IncomingCall) -> None:
        """Answers a repeated request from memory, or when its handler ends."""
        call.retried = True
        if call.state != FINISHED:
            call.copies = call.copies + 1 if call.connection == self._connection else 1
            call.connection = self._connection
        elif call.answer is None:
            message = "the call ran, but the provider had to drop its answer"
            self._reject(call.frame, Error("reply_lost", message), maybe_ran=True)
        else:
            self._output.append(wire.encode_answer(call.frame, call.answer_kind, call.answer))

    def _reject(self, frame: wire.Frame, error: Error, maybe_ran: bool) -> None:
        payload = encode_error(error, maybe_ran=maybe_ran, limit=self.max_payload)
        self._output.append(wire.encode_answer(frame, wire.ERROR, payload))

    def _find_name(self, record: CallerRecord, call: IncomingCall, now: float) -> None:
        if call.frame.type & wire.DURABLE:
            call.app = ""  # A delivery has the name in a header.
            return
        app_id = call.frame.from_id
        name, learned = self._names.get(app_id, ("", -math.inf))
        if now - learned <= _NAME_LIFETIME:
            call.app = record.app = name
        elif app_id in self._unnamed:
            self._unnamed[app_id][call] = None
        else:
            self._unnamed[app_id] = {call: None}
            self._host.look_up_caller(app_id)

    def name_caller(self, app_id: int, name: str | None, now: float) -> None:
        """Takes the result of look_up_caller. None means that the app may not call this one."""
        calls = self._unnamed.pop(app_id, {})
        if name is None:
            for call in calls:
                error = Error("not_authorized", "the router does not name the calling app")
                self.fail(call, error, ran=False)
            return
        self._names[app_id] = (name, now)
        for call in calls:
            call.app = self._cache.callers[call.frame.caller].app = name
            self._start_if_ready(call)

    def _start_if_ready(self, call: IncomingCall) -> None:
        key = call.frame.key
        if call.app is None or (key and next(iter(self._key_queues[key])) is not call):
            return
        if self._room > 0 and not self._ready:
            self._start(call)
        else:
            self._ready[call] = None

    def _start(self, call: IncomingCall) -> None:
        self._room -= 1
        call.state = STARTED
        self._host.start_handler(call)

    def finish(self, call: IncomingCall, payload: bytes) -> None:
        """Answers a call whose handler has returned."""
        if len(payload) > self.max_payload:
            message = f"the answer has {len(payload)} bytes, over the limit of {self.max_payload}"
            self.fail(call, Error("too_large", message), ran=True)
        else:
            self._answer(call, wire.RESPONSE, payload)

    def fail(self, call: IncomingCall, error: Error, *, ran: bool) -> None:
        payload = encode_error(error, maybe_ran=ran or call.retried, limit=self.max_payload)
        self._answer(call, wire.ERROR, payload)

    def _answer(self, call: IncomingCall, kind: int, payload: bytes) -> None:
        frame = call.frame
        # A call that came on an earlier connection is answered only when its RETRY comes.
        sent = call.connection == self._connection
        if sent:
            self._output.append(wire.encode_answer(frame, kind, payload) * call.copies)
        self._cache.keep_answer(call, kind, payload, sent=sent)
        del self.unfinished[call]
        self._deadlines.remove(call, call.deadline)
        if call.state == STARTED:
            self._room += 1
        else:
            self._ready.pop(call, None)
            self._unnamed.get(frame.from_id, {}).pop(call, None)
        call.state = FINISHED
        if frame.key:
            self._leave_key_queue(call)
        frame.payload = frame.headers = frame.key = b""  # The record outlives the call by minutes.
        while self._ready and self._room > 0:
            self._start(self._ready.popitem(last=False)[0])

    def _leave_key_queue(self, call: IncomingCall) -> None:
        queue = self._key_queues[call.frame.key]
        was_first = next(iter(queue)) is call
        del queue[call]
        if not queue:
            del self._key_queues[call.frame.key]
        elif was_first:
            self._start_if_ready(next(iter(queue)))

    def on_cancel(self, frame: wire.Frame) -> None:
        record = self._cache.callers.get(frame.caller)
        call = record.slots.get(frame.slot) if record else None
        if call is not None and call.frame.message_id == frame.message_id:
            self._cancel(call, "canceled")

    def _cancel(self, call: IncomingCall, code: str) -> None:
        if call.state == QUEUED:
            self.fail(call, cancel_error(code), ran=False)
        elif call.state == STARTED and not call.cancel_code:
            call.cancel_code = code
            self._host.stop_handler(call)

    def on_probe(self, frame: wire.Frame, now: float) -> None:
        """Tells the router which of the listed calls are held here (failover rule 4)."""
        size = len(frame.payload) - len(frame.payload) % wire.PROBE_ENTRY.size
        held = b"".join(
            wire.PROBE_ENTRY.pack(caller, slot, message_id)
            for caller, slot, message_id in wire.PROBE_ENTRY.iter_unpack(frame.payload[:size])
            if self._cache.holds(caller, slot, message_id, now)
        )
        answer = wire.encode_plain(wire.PROBE - 1, wire.RESPONSE, frame.message_id, held)
        self._output.append(answer)

    def next_due(self) -> float:
        return min(self._deadlines.next_due(), self._next_sweep, self._resends_end)

    def expire(self, now: float) -> None:
        for call in self._deadlines.pop_due(now):
            self._cancel(call, "deadline")
        if now >= self._resends_end:
            self._cache.stop_expecting_resends()
            self._resends_end = math.inf
        if now >= self._next_sweep:
            self._cache.sweep(now)
            self._next_sweep = now + _SWEEP_INTERVAL if self._cache.callers else math.inf

    def last_deadline(self) -> float:
        """Until when a caller may still be waiting for an answer that is remembered here."""
        records = self._cache.callers.values()
        return max((c.deadline for r in records for c in r.slots.values()), default=-math.inf)

    def resumed(self, now: float) -> None:
        """Notes a resume or a LEADER notice, after which callers resend their calls."""
        self._cache.expect_resends()
        self._resends_end = now + _RESEND_PERIOD

    def disconnected(self) -> None:
        self._resends_end = math.inf
        self._connection += 1
        self._cache.expect_resends()

    def end_session(self) -> None:
        """Cancels the handlers, starts nothing more and forgets every call (failover rule 7).

        A handler that is still running keeps its place in the window and its key.
        """
        self.disconnected()
        self._cache.clear()
        self._names.clear()
        self._ready.clear()
        # The last goes first, so that no call moves up in its key's queue and starts.
        for call in reversed(list(self.unfinished)):
            self._cancel(call, "canceled")
        self._unnamed.clear()
