"""What a provider remembers, so that a resent call does not run twice (failover rule 3)."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

import msgspec

from . import _wire as wire

if TYPE_CHECKING:
    from ._cancel import CancelToken

# The states of an incoming call. A STARTED one has been handed to the handlers' threads or loop.
QUEUED, STARTED, FINISHED = range(3)

_REMEMBER_AFTER_DEADLINE = 60.0
_REMEMBER_PROBED_REFUSALS = 61 * 60.0
# An answer of this size costs less than its record, so it is never dropped. That covers the
# two which must not be: the empty answer to a delivery, and the acceptance of a stream.
_SMALL_ANSWER = 256


class IncomingCall(msgspec.Struct, eq=False):
    """A call that the provider has read."""

    frame: wire.Frame
    deadline: float
    connection: int  # the number of the connection that last brought it
    retried: bool  # a copy came with RETRY, so another instance may have run it
    copies: int = 1  # how many copies came on that connection
    state: int = QUEUED
    app: str | None = None  # the calling app's name, once it is known
    remembered: bool = True
    answer_kind: int = 0
    answer: bytes | None = None  # None until it has finished, and once it is dropped

    # These are shared with the thread that runs the handler.
    cancel_code: str = ""  # "canceled" or "deadline", once the handler should stop
    cancel_token: CancelToken | None = None
    interruptible: bool = False  # its task has begun, and may be cancelled


class CallerRecord:
    """The calls of one calling session."""

    __slots__ = ("app", "displaced", "refused", "refused_until", "slots")

    def __init__(self) -> None:
        self.app: str | None = None
        self.slots: dict[int, IncomingCall] = {}  # the last call on each
        # Calls that still run although a later one has their slot, by slot and message id.
        self.displaced: dict[tuple[int, int], IncomingCall] = {}
        self.refused: tuple[int, int] | None = None  # the first and the last refused message id
        self.refused_until = 0.0

    def has_refused(self, message_id: int) -> bool:
        if self.refused is None:
            return False
        first, last = self.refused
        return not wire.is_before(message_id, first) and not wire.is_before(last, message_id)

    def refuse(self, message_id: int, deadline: float) -> None:
        first, last = self.refused or (message_id, message_id)
        self.refused = (
            message_id if wire.is_before(message_id, first) else first,
            message_id if wire.is_before(last, message_id) else last,
        )
        self.refused_until = max(self.refused_until, deadline + _REMEMBER_AFTER_DEADLINE)


class DedupCache:
    """Records of calls and their answers, within a count for each app and a size for all."""

    def __init__(self, max_calls: int = 262_144, max_answer_bytes: int = 64 << 20) -> None:
        self.callers: dict[int, CallerRecord] = {}
        self._max_calls = max_calls
        self._max_answer_bytes = max_answer_bytes
        # Records by app id and name: b"" for instances and consumers, b"*" for all endpoints
        # together, and each endpoint's own name.
        self._counts: dict[tuple[int, bytes], int] = {}
        self._answer_bytes = 0
        # Large answers in the order in which they are dropped, each queue from its oldest. Awaited
        # ones are from before a reconnect and may be asked for. Unsent ones surely will be.
        self._recent_answers: OrderedDict[IncomingCall, None] = OrderedDict()
        self._awaited_answers: OrderedDict[IncomingCall, None] = OrderedDict()
        self._unsent_answers: OrderedDict[IncomingCall, None] = OrderedDict()

    def has_room(self, frame: wire.Frame) -> bool:
        if not frame.name:
            return self._counts.get((frame.from_id, b""), 0) < self._max_calls
        used = self._counts.get((frame.from_id, b"*"), 0)
        own = self._counts.get((frame.from_id, frame.name), 0)
        within_share = used < self._max_calls // 2 or own < max(self._max_calls // 256, 1)
        return used < self._max_calls and within_share

    def add(self, record: CallerRecord, call: IncomingCall, last: IncomingCall | None) -> None:
        """Remembers a call in place of the last one on its slot."""
        record.slots[call.frame.slot] = call
        if last is None:
            self._count(call.frame, 1)
            return
        last.remembered = False
        if last.state != FINISHED:
            record.displaced[last.frame.slot, last.frame.message_id] = last
        if last.answer is not None and len(last.answer) > _SMALL_ANSWER:
            self._drop_answer(last)
        if last.frame.from_id != call.frame.from_id:  # Deliveries of all apps share their slots.
            self._count(last.frame, -1)
            self._count(call.frame, 1)

    def _count(self, frame: wire.Frame, change: int) -> None:
        for name in (b"*", frame.name) if frame.name else (b"",):
            key = (frame.from_id, name)
            self._counts[key] = self._counts.get(key, 0) + change
            if not self._counts[key]:
                del self._counts[key]

    def keep_answer(self, call: IncomingCall, kind: int, answer: bytes, *, sent: bool) -> None:
        if not call.remembered:
            if record := self.callers.get(call.frame.caller):
                record.displaced.pop((call.frame.slot, call.frame.message_id), None)
            return
        call.answer_kind, call.answer = kind, answer
        if len(answer) <= _SMALL_ANSWER:
            return
        (self._recent_answers if sent else self._unsent_answers)[call] = None
        self._answer_bytes += len(answer)
        while self._answer_bytes > self._max_answer_bytes:
            answers = self._recent_answers or self._awaited_answers or self._unsent_answers
            self._drop_answer(next(iter(answers)))

    def _drop_answer(self, call: IncomingCall) -> None:
        if call.answer is not None and len(call.answer) > _SMALL_ANSWER:
            self._answer_bytes -= len(call.answer)
            self._recent_answers.pop(call, None)
            self._awaited_answers.pop(call, None)
            self._unsent_answers.pop(call, None)
            call.answer = None

    def expect_resends(self) -> None:
        """Makes the answers kept so far the last to be dropped."""
        self._awaited_answers.update(self._recent_answers)
        self._recent_answers.clear()

    def stop_expecting_resends(self) -> None:
        """Makes the answers from before the reconnect the first to be dropped again."""
        self._recent_answers = self._awaited_answers | self._unsent_answers | self._recent_answers
        self._awaited_answers.clear()
        self._unsent_answers.clear()

    def holds(self, caller: int, slot: int, message_id: int, now: float) -> bool:
        """Answers one entry of a PROBE."""
        record = self.callers.get(caller)
        if record is None:
            return False
        call = record.slots.get(slot)
        if call is not None and call.frame.message_id == message_id:
            return True
        if (slot, message_id) in record.displaced:
            return True
        if not record.has_refused(message_id):
            return False
        record.refused_until = max(record.refused_until, now + _REMEMBER_PROBED_REFUSALS)
        return True

    def sweep(self, now: float) -> None:
        """Drops answers at their deadlines, and records a minute later."""
        for caller, record in list(self.callers.items()):
            for call in [c for c in record.slots.values() if c.deadline < now]:
                self._drop_answer(call)
                if call.state == FINISHED and call.deadline + _REMEMBER_AFTER_DEADLINE < now:
                    del record.slots[call.frame.slot]
                    self._count(call.frame, -1)
            if record.refused_until < now:
                record.refused = None
            if not record.slots and not record.displaced and record.refused is None:
                del self.callers[caller]

    def clear(self) -> None:
        for record in self.callers.values():
            for call in record.slots.values():
                call.remembered = False
        self.callers.clear()
        self._counts.clear()
        self._recent_answers.clear()
        self._awaited_answers.clear()
        self._unsent_answers.clear()
        self._answer_bytes = 0
