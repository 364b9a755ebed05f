"""The synchronous client."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _json, _presence
from ._base_client import BaseClient, shutdown_error
from ._broadcast import Answer, read_answers
from ._call import Call, CallOptions, decode_answer, make_call, prepare
from ._call_table import OutgoingCall
from ._cancel import CancelToken
from ._config import Config, Status
from ._engine import Engine
from ._errors import Error, copy_error
from ._presence import EndpointPage, Presence
from ._request import Request
from ._runners import ThreadRunner, chain
from ._services import Services, is_async, take_services
from ._streams import Stream
from ._threads import log, wait_for_item, wait_for_result

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


class Client(BaseClient):
    """A client whose methods block. Any number of threads may share it.

    A ``with`` block connects it, and shuts it down at the end. After a fork, a client that only
    makes calls starts a session of its own in the child. A provider or an online endpoint
    raises ``closed`` there.

    Args:
        config: The settings.
        services: What it provides. Handlers run in threads.
        middleware: Functions of a Call and the next step, which wrap outgoing calls. The first
            is outermost.
        handler_middleware: Functions of a Request and the next step, which wrap handlers.
        on_status: Is told of each change, in order, in a thread of the client's.
    """

    def __init__(
        self,
        config: Config,
        services: Services | None = None,
        *,
        middleware: Sequence[Callable[[Call, Callable[[Call], bytes]], bytes]] = (),
        handler_middleware: Sequence[Callable[[Request, Callable[[Request], bytes]], bytes]] = (),
        on_status: Callable[[Status], object] | None = None,
    ) -> None:
        super().__init__(config, services, middleware, handler_middleware, on_status)
        if any(is_async(layer) for layer in (*middleware, *handler_middleware)):
            raise TypeError("async middleware needs soe.AsyncClient")
        self._start_lock = threading.Lock()  # keeps two threads from starting two engines
        self._closed = False

    def connect(self, timeout: float | None = None) -> Self:
        """Logs in, and returns the client. From then on it reconnects until it is closed.

        It keeps trying for timeout seconds, so programs can start in any order. Wrong
        credentials fail at once. A client that has failed to connect is closed.
        """
        timeout = self._timeout(timeout)
        engine = self._start_engine() if self._engine is None else self._live_engine()
        try:
            self._run(engine, lambda: engine.wait_connected(timeout))
        except BaseException:
            self.close()
            raise
        return self

    def _start_engine(self) -> Engine:
        with self._start_lock:
            if self._engine is None or self._engine.forked:
                runner = ThreadRunner(self._handler_middleware)
                self._engine = self._make_engine(runner, None, self._on_status)
                self._engine.start()
            return self._engine

    def _live_engine(self) -> Engine:
        engine = self._started_engine()
        if not engine.forked or self._closed or take_services(self._services):
            return engine
        # A second login of an online endpoint could replace the parent's.
        harmless = self._config.call_only or not self._is_endpoint()
        return self._start_engine() if harmless else engine

    def _run(
        self,
        engine: Engine,
        operation: Callable[[], Coroutine[Any, Any, T]],
        token: CancelToken | None = None,
        closed_error: Callable[[], Error] | None = None,
    ) -> T:
        future = engine.run(operation, closed_error)
        try:
            with token._listening(lambda _: future.cancel()) if token else contextlib.nullcontext():
                return wait_for_result(future)
        except concurrent.futures.CancelledError:
            raise Error("canceled", "the request was given up") from None
        finally:
            future.cancel()

    def _exchange(self, call: Call) -> OutgoingCall:
        """Submits a call and waits for its end. Ctrl-C gives it up."""
        engine, token = self._live_engine(), call.cancel_token
        outgoing = prepare(call, self._config.timeout)
        done: queue.SimpleQueue[OutgoingCall] = queue.SimpleQueue()
        outgoing.on_done = done.put
        engine.post(engine.submit, outgoing)
        try:
            if token is None:
                wait_for_item(done)
            else:
                with token._listening(lambda _: engine.post(engine.cancel, outgoing)):
                    wait_for_item(done)
        except BaseException:
            engine.post(engine.abandon, outgoing)
            raise
        call.id = outgoing.id
        if outgoing.error is not None:
            raise outgoing.error
        return outgoing

    def _payload_of(self, call: Call) -> bytes:
        return self._exchange(call).result

    def _value_of(self, call: Call, convert: Callable[[OutgoingCall], T]) -> T:
        """Passes a call whose result is not bytes through the middleware."""
        values = []

        def last_step(call: Call) -> bytes:
            values.append(convert(self._exchange(call)))
            return b""

        chain(self._middleware, last_step)(call)
        if not values:
            raise Error("bad_request", f"the middleware did not pass the {call.kind} on")
        return values[-1]

    def call(
        self, app: str, service: str, payload: bytes = b"", **options: Unpack[CallOptions]
    ) -> bytes:
        """Calls a service of an app, or of the endpoint ``NAME@APP``, and returns its answer."""
        call = make_call("call", app, service, payload, options)
        answer: bytes = chain(self._middleware, self._payload_of)(call)
        return answer

    @overload
    def invoke(
        self,
        app: str,
        service: str,
        value: object,
        returns: type[T],
        **options: Unpack[CallOptions],
    ) -> T: ...
    @overload
    def invoke(
        self,
        app: str,
        service: str,
        value: object = None,
        returns: object = ...,
        **options: Unpack[CallOptions],
    ) -> Any: ...
    def invoke(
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
        return decode_answer(call, decoder, chain(self._middleware, self._payload_of)(call))

    def send(
        self, app: str, service: str, value: object = b"", **options: Unpack[CallOptions]
    ) -> None:
        """Queues a one-way message: bytes as they are, or any other value as JSON.

        It waits while 512 messages or 32 MiB are unanswered. ``flush`` reports failures.
        """
        call = make_call("send", app, service, _json.bytes_or_json(value), options)
        chain(self._middleware, self._payload_of)(call)

    def flush(self) -> None:
        """Waits for the messages sent so far. A SendError counts the failures since the last."""
        engine = self._live_engine()
        self._run(engine, engine.outbox.flush, closed_error=engine.flush_error)

    def post(
        self, app: str, service: str, value: object = b"", **options: Unpack[CallOptions]
    ) -> None:
        """Stores a message in the app's mailbox: bytes as they are, or any other value as JSON."""
        call = make_call("post", app, service, _json.bytes_or_json(value), options)
        chain(self._middleware, self._payload_of)(call)

    def broadcast(
        self, app: str, service: str, value: object = b"", **options: Unpack[CallOptions]
    ) -> list[Answer]:
        """Calls every instance of an app, every login of ``NAME@APP``, or all of ``*@APP``.

        Bytes go as they are, and any other value as JSON.
        """
        call = make_call("broadcast", app, service, _json.bytes_or_json(value), options)
        return self._value_of(call, read_answers)

    def open_stream(self, app: str, service: str, **options: Unpack[CallOptions]) -> Stream:
        """Opens a stream to one instance or endpoint. The options hold only for the opening."""
        call = make_call("stream", app, service, b"", options)
        return self._value_of(call, lambda c: Stream(self._started_engine(), c.opened_stream))

    def _query(
        self, query: _presence.Query, timeout: float | None, token: CancelToken | None = None
    ) -> EndpointPage:
        engine = self._live_engine()
        operation = functools.partial(engine.query_presence, query, timeout)
        return _presence.read_page(self._run(engine, operation, token))

    def presence(self, address: str, *, timeout: float | None = None) -> Presence:
        """Tells whether the endpoint ``NAME@APP`` is online."""
        return self._query(_presence.presence_query(address), self._timeout(timeout)).endpoints[0]

    def list_endpoints(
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
        return self._query(query, self._timeout(timeout))

    def watch_endpoints(
        self, app: str, revision: int, *, cancel_token: CancelToken | None = None
    ) -> Iterator[Presence]:
        """Yields each change after a revision, once and in order, through any failover.

        It raises ``revision_gone`` if it falls too far behind. List the endpoints again then.
        """
        while True:
            changes = self._query(_presence.watch_query(app, revision), None, cancel_token)
            for change in changes.endpoints:
                revision = change.revision
                yield change

    def wait_closed(self) -> None:
        """Blocks until the client is closed, and raises the reason if it has closed by itself."""
        engine = self._live_engine()
        if not engine.forked:
            wait_for_result(engine.stopped)
        if engine.status.error is not None:
            raise copy_error(engine.status.error, maybe_ran=False)

    def shutdown(self, timeout: float | None = None) -> None:
        """Takes no new calls, waits for handlers, calls, messages and streams, and logs out.

        After timeout seconds it closes the client and raises ``deadline``. It raises SendError
        for failed messages. A signal handler may call it, but not a service's handler.
        """
        engine, timeout, drained = self._engine, self._timeout(timeout), True
        try:
            if engine is not None:
                with contextlib.suppress(Error):  # The client is already closed.
                    drained = self._run(engine, lambda: engine.drain(timeout))
        finally:
            error = self._stop(drained=drained)
        if error is not None:
            raise error

    def close(self) -> None:
        """Ends the session at once. Calls and streams fail, and handlers are cancelled."""
        if error := self._stop(drained=True):
            log.warning("at close: %s", error)

    def _stop(self, *, drained: bool) -> Error | None:
        engine = self._engine
        self._closed = engine is not None
        if engine is None or engine.forked:
            return None
        engine.post(engine.close, None)
        wait_for_result(engine.stopped)
        return shutdown_error(engine, drained=drained)

    def __enter__(self) -> Self:
        return self.connect()

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        try:
            self.shutdown(self._exit_timeout(exc_val))
        except Error as error:
            if exc_val is None:
                raise
            log.warning("at shutdown: %s", error)
