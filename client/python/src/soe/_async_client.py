"""The asyncio client."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _json, _presence
from ._base_client import BaseClient, shutdown_error
from ._broadcast import Answer, read_answers
from ._call import Call, CallOptions, decode_answer, make_call, prepare, prepare_plain
from ._call_table import OutgoingCall
from ._cancel import CancelToken
from ._config import Config, Status
from ._engine import Engine
from ._errors import Error, copy_error
from ._presence import EndpointPage, Presence
from ._request import Request
from ._runners import LoopRunner, chain
from ._services import Services
from ._streams import AsyncStream
from ._threads import Handoff, log

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")
_AsyncMiddleware = Callable[[T, Callable[[T], Awaitable[bytes]]], Awaitable[bytes]]


class AsyncClient(BaseClient):
    """A client for asyncio. It belongs to the event loop that connects it.

    An ``async with`` block connects it, and shuts it down at the end. Cancelling a task gives up
    the call that it awaits. The connection has a thread of its own, so code that blocks the loop
    delays calls but does not cost the session. After a fork, the child's copy raises ``closed``.

    Args:
        config: The settings.
        services: What it provides. Async handlers run as tasks, and others in threads.
        middleware: Async functions of a Call and the next step, which wrap outgoing calls. The
            first is outermost.
        handler_middleware: Async functions of a Request and the next step, which wrap handlers.
        on_status: Is told of each change, in order, on the event loop.
    """

    def __init__(
        self,
        config: Config,
        services: Services | None = None,
        *,
        middleware: Sequence[_AsyncMiddleware[Call]] = (),
        handler_middleware: Sequence[_AsyncMiddleware[Request]] = (),
        on_status: Callable[[Status], object] | None = None,
    ) -> None:
        super().__init__(config, services, middleware, handler_middleware, on_status)
        self._call_chain = chain(self._middleware, self._exchange)
        self._loop: asyncio.AbstractEventLoop | None = None

    async def connect(self, timeout: float | None = None) -> Self:
        """Logs in, and returns the client. From then on it reconnects until it is closed.

        It keeps trying for timeout seconds, so programs can start in any order. Wrong
        credentials fail at once. A client that has failed to connect is closed.
        """
        timeout = self._timeout(timeout)
        if self._engine is None:
            self._start_engine(asyncio.get_running_loop())
        engine = self._live_engine()
        try:
            await asyncio.wrap_future(engine.run(lambda: engine.wait_connected(timeout)))
        except BaseException:
            await self.close()
            raise
        return self

    def _start_engine(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._to_loop = loop, Handoff(loop)
        self._on_done = functools.partial(self._to_loop.post, _wake_caller)
        on_status = self._on_status and functools.partial(self._to_loop.post, self._on_status)
        runner = LoopRunner(self._handler_middleware, loop, self._to_loop)
        self._engine = self._make_engine(runner, loop, on_status)
        self._engine.start(functools.partial(_wait_for_loop_to_close, loop))

    def _live_engine(self) -> Engine:
        engine = self._started_engine()
        if engine.forked:
            raise engine.closed_error()
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("an AsyncClient works only on the event loop that connected it")
        return engine

    async def _submit(self, outgoing: OutgoingCall, token: CancelToken | None = None) -> bytes:
        """Submits a call and waits for its end."""
        engine = self._live_engine()
        done: asyncio.Future[None] = asyncio.Future(loop=self._loop)
        outgoing.on_done, outgoing.waiter = self._on_done, done
        engine.post(engine.submit, outgoing)
        try:
            if token is None:
                await done
            else:
                with token._listening(lambda _: engine.post(engine.cancel, outgoing)):
                    await done
        except BaseException:
            engine.post(engine.abandon, outgoing)
            raise
        if outgoing.error is not None:
            raise outgoing.error
        return outgoing.result

    async def _exchange(
        self, call: Call, keep: Callable[[OutgoingCall], None] | None = None
    ) -> bytes:
        """The last step after the middleware. keep is given a result that is not bytes."""
        outgoing = prepare(call, self._config.timeout)
        try:
            answer = await self._submit(outgoing, call.cancel_token)
        finally:
            call.id = outgoing.id
        if keep is None:
            return answer
        keep(outgoing)
        return b""

    async def _value_of(self, call: Call, convert: Callable[[OutgoingCall], T]) -> T:
        """Passes a call whose result is not bytes through the middleware."""
        values: list[T] = []
        last_step = functools.partial(self._exchange, keep=lambda c: values.append(convert(c)))
        await chain(self._middleware, last_step)(call)
        if not values:
            raise Error("bad_request", f"the middleware did not pass the {call.kind} on")
        return values[-1]

    async def call(
        self, app: str, service: str, payload: bytes = b"", **options: Unpack[CallOptions]
    ) -> bytes:
        """Calls a service of an app, or of the endpoint ``NAME@APP``, and returns its answer."""
        if not options and not self._middleware:
            timeout = self._config.timeout
            return await self._submit(prepare_plain("call", app, service, payload, timeout))
        answer: bytes = await self._call_chain(make_call("call", app, service, payload, options))
        return answer

    @overload
    async def invoke(
        self,
        app: str,
        service: str,
        value: object,
        returns: type[T],
        **options: Unpack[CallOptions],
    ) -> T: ...
    @overload
    async def invoke(
        self,
        app: str,
        service: str,
        value: object = None,
        returns: object = ...,
        **options: Unpack[CallOptions],
    ) -> Any: ...
    async def invoke(
        self,
        app: str,
        service: str,
        value: object = None,
        returns: object = Any,
        **options: Unpack[CallOptions],
    ) -> Any:
        """Calls with a value as JSON, and decodes the answer into the type ``returns``."""
        decoder = _json.decoder_for(returns)
        call = make_call("call", app, service, _json.encode_json(value), options)
        return decode_answer(call, decoder, await self._call_chain(call))

    async def send(
        self, app: str, service: str, value: object = b"", **options: Unpack[CallOptions]
    ) -> None:
        """Queues a one-way message: bytes as they are, or any other value as JSON.

        It waits while 512 messages or 32 MiB are unanswered. ``flush`` reports failures.
        """
        await self._call_chain(make_call("send", app, service, _json.bytes_or_json(value), options))

    async def flush(self) -> None:
        """Waits for the messages sent so far. A SendError counts the failures since the last."""
        engine = self._live_engine()
        await asyncio.wrap_future(engine.run(engine.outbox.flush, engine.flush_error))

    async def post(
        self, app: str, service: str, value: object = b"", **options: Unpack[CallOptions]
    ) -> None:
        """Stores a message in the app's mailbox: bytes as they are, or any other value as JSON."""
        await self._call_chain(make_call("post", app, service, _json.bytes_or_json(value), options))

    async def broadcast(
        self, app: str, service: str, value: object = b"", **options: Unpack[CallOptions]
    ) -> list[Answer]:
        """Calls every instance of an app, every login of ``NAME@APP``, or all of ``*@APP``.

        Bytes go as they are, and any other value as JSON.
        """
        call = make_call("broadcast", app, service, _json.bytes_or_json(value), options)
        return await self._value_of(call, read_answers)

    async def open_stream(
        self, app: str, service: str, **options: Unpack[CallOptions]
    ) -> AsyncStream:
        """Opens a stream to one instance or endpoint. The options hold only for the opening."""
        engine, call = self._live_engine(), make_call("stream", app, service, b"", options)
        return await self._value_of(
            call, lambda c: AsyncStream(engine, c.opened_stream, self._to_loop)
        )

    async def _query(self, query: _presence.Query, timeout: float | None) -> EndpointPage:
        engine = self._live_engine()
        answer = engine.run(lambda: engine.query_presence(query, timeout))
        return _presence.read_page(await asyncio.wrap_future(answer))

    async def presence(self, address: str, *, timeout: float | None = None) -> Presence:
        """Tells whether the endpoint ``NAME@APP`` is online."""
        page = await self._query(_presence.presence_query(address), self._timeout(timeout))
        return page.endpoints[0]

    async def list_endpoints(
        self,
        app: str,
        *,
        after: str = "",
        prefix: str = "",
        online_only: bool = False,
        limit: int = 500,
        timeout: float | None = None,
    ) -> EndpointPage:
        """Returns one page of an app's endpoints. Its ``after`` leads to the next."""
        query = _presence.page_query(app, after, prefix, online_only, limit)
        return await self._query(query, self._timeout(timeout))

    async def watch_endpoints(self, app: str, revision: int) -> AsyncIterator[Presence]:
        """Yields each change after a revision, once and in order, through any failover.

        It raises ``revision_gone`` if it falls too far behind. List the endpoints again then.
        """
        while True:
            changes = await self._query(_presence.watch_query(app, revision), None)
            for change in changes.endpoints:
                revision = change.revision
                yield change

    async def wait_closed(self) -> None:
        """Waits until the client is closed, and raises the reason if it has closed by itself."""
        engine = self._live_engine()
        await asyncio.wrap_future(engine.stopped)
        if engine.status.error is not None:
            raise copy_error(engine.status.error, maybe_ran=False)

    async def shutdown(self, timeout: float | None = None) -> None:
        """Takes no new calls, waits for handlers, calls, messages and streams, and logs out.

        After timeout seconds it closes the client and raises ``deadline``. It raises SendError
        for failed messages. A service's handler must not await it.
        """
        engine, timeout, drained = self._engine, self._timeout(timeout), True
        try:
            if engine is not None:
                with contextlib.suppress(Error):  # The client is already closed.
                    drained = await asyncio.wrap_future(engine.run(lambda: engine.drain(timeout)))
        finally:
            error = await self._stop(drained=drained)
        if error is not None:
            raise error

    async def close(self) -> None:
        """Ends the session at once. Calls and streams fail, and handlers are cancelled."""
        if error := await self._stop(drained=True):
            log.warning("at close: %s", error)

    async def _stop(self, *, drained: bool) -> Error | None:
        engine = self._engine
        if engine is None or engine.forked:
            return None
        engine.post(engine.close, None)
        await asyncio.wrap_future(engine.stopped)
        return shutdown_error(engine, drained=drained)

    async def __aenter__(self) -> Self:
        return await self.connect()

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        try:
            await self.shutdown(self._exit_timeout(exc_val))
        except Error as error:
            if exc_val is None:
                raise
            log.warning("at shutdown: %s", error)


def _wake_caller(call: OutgoingCall) -> None:
    if call.waiter is not None and not call.waiter.done():
        call.waiter.set_result(None)


async def _wait_for_loop_to_close(loop: asyncio.AbstractEventLoop) -> None:
    """Ends a client whose handlers could never run again. A loop does not announce its closing."""
    while not loop.is_closed():
        await asyncio.sleep(1)
