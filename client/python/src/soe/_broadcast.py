"""Broadcasts: one call to each instance, or one call that the router fans out to endpoints."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar, overload

import msgspec

from . import _wire as wire
from ._call_table import DONE, CallTable, OutgoingCall
from ._errors import Error, ProtocolError, copy_error, decode_error
from ._json import decode_json
from ._resolver import Resolver, missing_service

T = TypeVar("T")


@dataclass(frozen=True)
class Answer:
    """One instance's or endpoint's answer to a broadcast.

    Attributes:
        payload: The answer, if there is no error.
        error: Why there is no answer. One without an endpoint or an instance counts the
            endpoints that were not reached in time, or whose answers did not fit.
        instance: The instance's number, in a broadcast to an app.
        endpoint: The endpoint's name, in a broadcast to endpoints.
    """

    payload: bytes = b""
    error: Error | None = None
    instance: int = 0
    endpoint: str = ""

    @overload
    def decode(self, returns: type[T]) -> T: ...
    @overload
    def decode(self, returns: object = ...) -> Any: ...
    def decode(self, returns: object = Any) -> Any:
        """Returns the JSON payload as the type ``returns``, or raises the error."""
        if self.error is not None:
            raise self.error
        return decode_json(self.payload, returns)


def read_answers(call: OutgoingCall) -> list[Answer]:
    """Returns the answers to a broadcast that has succeeded."""
    if not call.target.endpoint:
        return [Answer(part.result, part.error, part.instance) for part in call.parts]
    try:
        results = wire.decode_broadcast(call.result)
    except ProtocolError as error:
        raise Error("bad_answer", str(error), maybe_ran=True) from None
    return [
        Answer(body, endpoint=name)
        if kind == wire.RESPONSE
        else Answer(error=decode_error(body), endpoint=name)
        for kind, name, body in results
    ]


class InstanceBroadcasts:
    """Looks up an app's instances, and makes a call to each."""

    def __init__(
        self, calls: CallTable, resolver: Resolver, start: Callable[[OutgoingCall], None]
    ) -> None:
        self._calls = calls
        self._resolver = resolver
        self._start = start
        self._tasks: set[asyncio.Task[None]] = set()

    async def _fan_out(self, call: OutgoingCall, fail: Callable[[Error], None]) -> None:
        target = call.target
        try:
            lookup = self._resolver.look_up(target.app, target.service, create=False)
            app = await asyncio.wait_for(lookup, call.deadline - monotonic())
            if not app.instances:
                raise missing_service(app, target.service)
        except asyncio.TimeoutError:
            return  # The call table ends the call at its deadline.
        except Error as error:
            fail(error)
            return
        if call.state == DONE:
            return

        def on_answer(_: OutgoingCall) -> None:
            if call.state != DONE and all(part.state == DONE for part in call.parts):
                call.complete(None)

        self._calls.remove(call)
        call.parts = tuple(
            msgspec.structs.replace(call, kind="call", instance=number, on_done=on_answer)
            for number in app.instances
        )
        for part in call.parts:
            self._start(part)

    def submit(self, call: OutgoingCall, fail: Callable[[Error], None]) -> None:
        self._calls.add(call)
        task = asyncio.ensure_future(self._fan_out(call, fail))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def cancel(self, call: OutgoingCall, error: Error) -> None:
        """Gives up a broadcast whose calls have been made."""
        if call.state != DONE:
            call.complete(copy_error(error, maybe_ran=True))
            for part in call.parts:
                self._calls.fail(part, error, monotonic())
