"""The I/O thread's side of providing: it hands calls to a runner and takes their results."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple, Protocol

from . import _control_messages as messages
from . import _wire as wire
from ._dedup_cache import IncomingCall
from ._errors import Error, cancel_error
from ._multiplexer import Multiplexer
from ._request import Request
from ._services import Service
from ._stream_end import StreamEnd


class StreamJob(NamedTuple):
    """A stream that the middleware has let through, with the context that it left."""

    request: Request
    service: Service
    context: contextvars.Context


class Runner(Protocol):
    """Runs handlers away from the I/O thread. It may raise RuntimeError if it cannot."""

    def start(self, job: tuple[IncomingCall, Service]) -> None:
        """Ends by posting the call to the host's finish, fail or accept."""

    def interrupt(self, call: IncomingCall) -> None: ...

    def start_stream(self, end: StreamEnd, job: StreamJob) -> None:
        """Ends by posting to the host's finish_stream."""

    def close(self) -> None: ...


class HandlerHost:
    """Starts and stops handlers for the provider table, and brings their results back to it."""

    mux: Multiplexer  # is set once the multiplexer, which needs the host, has been made

    def __init__(self, services: Mapping[str, Service], runner: Runner) -> None:
        self.stream_handlers: set[StreamEnd] = set()  # the streams whose handlers are running
        self._services = services
        self._runner = runner
        self._services_by_id: dict[int, Service] = {}
        self._session = 0
        self._name_lookups: dict[int, asyncio.Task[None]] = {}

    def on_welcome(self, welcome: messages.Welcome) -> None:
        self._session = welcome.session
        for entry in welcome.services or ():
            if entry.name in self._services:
                self._services_by_id[entry.id] = self._services[entry.name]

    def end_session(self) -> None:
        self.mux.provider.end_session()
        self._services_by_id.clear()
        for lookup in self._name_lookups.values():
            lookup.cancel()

    def start_handler(self, call: IncomingCall) -> None:
        service = self._services_by_id.get(call.frame.service)
        is_stream = call.frame.type & wire.KIND_MASK == wire.OPEN
        if service is None:
            error = Error("no_service", "the instance does not provide the service")
        elif (service.streams if is_stream else service.calls) is None:
            lacking = "streams" if is_stream else "calls"
            error = Error("unsupported", f"the service {service.name} takes no {lacking}")
        else:
            try:
                self._runner.start((call, service))
            except RuntimeError as failure:
                error = _cannot_start(failure)
            else:
                return
        asyncio.get_running_loop().call_soon(self._refuse, call, error)

    def _refuse(self, call: IncomingCall, error: Error) -> None:
        self.fail((call, error, False))
        self.mux.flush_soon()

    def stop_handler(self, call: IncomingCall) -> None:
        if call.cancel_token is not None:
            call.cancel_token.cancel()
        self._runner.interrupt(call)

    def look_up_caller(self, app_id: int) -> None:
        if earlier := self._name_lookups.get(app_id):
            earlier.cancel()
        self._name_lookups[app_id] = asyncio.ensure_future(self._name_caller(app_id))

    async def _name_caller(self, app_id: int) -> None:
        try:
            body = {"callers": [app_id]}
            found = await self.mux.control.query(wire.RELOAD, body, messages.Directory)
            name = next((app.name for app in found.callers or () if app.id == app_id), None)
        except Error:
            name = None
        del self._name_lookups[app_id]
        self.mux.provider.name_caller(app_id, name, monotonic())
        self.mux.flush_soon()

    def finish(self, result: tuple[IncomingCall, bytes]) -> None:
        call, payload = result
        self.mux.provider.finish(call, b"" if call.frame.type & wire.DURABLE else payload)

    def fail(self, result: tuple[IncomingCall, Error, bool]) -> None:
        call, error, ran = result
        self.mux.provider.fail(call, error, ran=ran)

    def accept(self, opening: tuple[IncomingCall, StreamJob]) -> None:
        """Accepts a stream that the middleware has let through, and starts its handler."""
        call, job = opening
        try:
            if call.cancel_code:
                raise cancel_error(call.cancel_code)
            end = self.mux.streams.accept(call.frame, monotonic())
        except Error as error:
            self.fail((call, error, False))
            return
        token = job.request.cancel_token
        end.waiters.add(lambda _: token.cancel() if end.error is not None else None)
        self.finish((call, self._session.to_bytes(8, "big")))
        self.stream_handlers.add(end)
        try:
            self._runner.start_stream(end, job)
        except RuntimeError as failure:
            self.finish_stream((end, _cannot_start(failure)))

    def finish_stream(self, result: tuple[StreamEnd, Error | None]) -> None:
        end, error = result
        self.stream_handlers.discard(end)
        end.close(error)
        end.waiters.clear()
        self.mux.streams.touch(end)


def _cannot_start(failure: RuntimeError) -> Error:
    return Error("overloaded", f"the handler cannot be started: {failure}")
