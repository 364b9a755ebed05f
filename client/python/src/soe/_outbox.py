"""One-way messages: calls whose answers are awaited in the background."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable

import msgspec

from ._call_table import CallTable, OutgoingCall
from ._errors import Error, SendError

# Half of a session's slots, so that messages leave room for calls.
_MAX_MESSAGES = 512
_MAX_BYTES = 32 << 20


class Outbox:
    """Admits messages while few are unanswered, and counts those that fail."""

    def __init__(
        self, calls: CallTable, start: Callable[[OutgoingCall], None], warn: Callable[[str], None]
    ) -> None:
        self.unanswered: dict[OutgoingCall, int] = {}  # with their numbers, in order
        self._calls = calls
        self._start = start
        self._warn = warn
        self._waiting: OrderedDict[OutgoingCall, None] = OrderedDict()
        self._bytes = 0
        self._admitted = 0
        self._answered = asyncio.Event()
        self._failed = 0
        self._first_failure: Error | None = None
        self._first_target = ""

    def submit(self, call: OutgoingCall) -> None:
        """Completes the call as soon as a copy of it has been started."""
        self._calls.add(call)
        self._waiting[call] = None
        self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self.unanswered) < _MAX_MESSAGES and self._bytes < _MAX_BYTES:
            call = self._waiting.popitem(last=False)[0]
            if call.error is not None:  # It was given up while it waited.
                continue
            message = msgspec.structs.replace(call, on_done=self._on_answer, waiter=None)
            self._admitted += 1
            self.unanswered[message] = self._admitted
            self._bytes += len(message.payload)
            self._start(message)
            self._calls.remove(call)
            call.complete(None)

    def _on_answer(self, message: OutgoingCall) -> None:
        del self.unanswered[message]
        self._bytes -= len(message.payload)
        if message.error is not None:
            self._failed += 1
            if self._first_failure is None:
                self._first_failure = message.error
                self._first_target = f"{message.target.app}/{message.target.service}"
                self._warn(f"a message to {self._first_target} failed: {message.error}")
            self._first_failure.maybe_ran |= message.error.maybe_ran
        self._answered.set()
        if self._waiting:  # The call table is in the middle of a change, so this must wait.
            asyncio.get_running_loop().call_soon(self._admit)

    async def flush(self) -> None:
        """Waits for the messages admitted so far, and raises SendError if any have failed."""
        last = self._admitted
        while next(iter(self.unanswered.values()), last + 1) <= last:
            self._answered.clear()
            await self._answered.wait()
        if error := self.take_failures():
            raise error

    def take_failures(self) -> SendError | None:
        first, failed = self._first_failure, self._failed
        self._first_failure, self._failed = None, 0
        if first is None:
            return None
        message = f"{failed} of the one-way messages failed, the first to {self._first_target}"
        message += f": {first.message}"
        error = SendError(first.code, message, maybe_ran=first.maybe_ran)
        error.failed, error.call_id, error.__cause__ = failed, first.call_id, first
        return error
