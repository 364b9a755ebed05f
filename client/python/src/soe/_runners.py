"""Running handlers in threads, or on the program's event loop."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from ._call import to_bytes
from ._dedup_cache import IncomingCall
from ._errors import Error
from ._provider_table import CANCEL_MESSAGES
from ._request import Request
from ._services import Service
from ._stream_end import StreamEnd
from ._streams import AsyncStream, Stream
from ._threads import Handoff, WorkerPool, log, resolve_future

if TYPE_CHECKING:
    from ._engine import Engine

Step = Callable[[Any], Any]


def chain(middleware: Sequence[Callable[[Any, Any], Any]], last: Step) -> Step:
    """Wraps a step in middleware, of which the first is outermost."""
    for layer in reversed(middleware):
        last = functools.partial(_apply, layer, last)
    return last


def _apply(layer: Callable[[Any, Any], Any], next_step: Step, subject: object) -> Any:
    return layer(subject, next_step)


class _Opening:
    """The last step for a stream's opening, which only notes that the middleware reached it."""

    def __init__(self) -> None:
        self.request: Request | None = None

    def allow(self, request: Request) -> bytes:
        self.request = request
        return b""

    async def allow_async(self, request: Request) -> bytes:
        return self.allow(request)


class _BaseRunner:
    """What both runners do before and after a handler, in the handler's thread."""

    engine: Engine  # is set once the engine, which needs the runner, has been made

    def __init__(self, middleware: Sequence[Callable[[Any, Any], Any]]) -> None:
        self._middleware = middleware
        self._threads = WorkerPool("soe-handler")

    def _begin(self, call: IncomingCall, service: Service) -> Request | None:
        """Returns the request, or fails a call that must not start any more."""
        if self.engine.forked:  # The parent runs it.
            return None
        try:
            if call.cancel_code or call.deadline <= monotonic():
                code = call.cancel_code or "deadline"
                raise Error(code, CANCEL_MESSAGES[code])
            return Request(call, service.name)
        except Error as error:
            self.engine.post(self.engine.dispatcher.fail, (call, error, False))
            return None

    def _finish(self, call: IncomingCall, answer: object) -> None:
        if type(answer) is not bytes:
            answer = b"" if answer is None else to_bytes(answer, "a handler's answer")
        self.engine.post(self.engine.dispatcher.finish, (call, answer))

    def _accept(self, call: IncomingCall, opening: _Opening, service: Service) -> None:
        if opening.request is None:
            raise Error("handler_error", "the middleware did not pass the stream on")
        self.engine.post(self.engine.dispatcher.accept, (call, opening.request, service))

    def _fail(self, call: IncomingCall, request: Request, failure: BaseException) -> None:
        error = _to_error(failure, request, call.cancel_code)
        self.engine.post(self.engine.dispatcher.fail, (call, error, True))

    def _serve_stream(self, end: StreamEnd, request: Request, service: Service) -> None:
        assert service.streams is not None
        stream, error = Stream(self.engine, end), None
        try:
            service.streams.function(stream, request)
        except BaseException as failure:
            error = _to_error(failure, request, "")
        self.engine.post(self.engine.dispatcher.finish_stream, (end, error))


def _to_error(failure: BaseException, request: Request, cancel_code: str) -> Error:
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, asyncio.CancelledError):
        code = cancel_code or "canceled"
        return Error(code, CANCEL_MESSAGES[code])
    log.error("the handler of %s failed (call %s)", request.service, request.call_id,
              exc_info=failure)  # fmt: skip
    code = "handler_error" if isinstance(failure, Exception) else "panic"
    try:
        return Error(code, f"{type(failure).__name__}: {failure}")
    except Exception:  # The call must be answered even if the exception cannot be shown.
        return Error(code, type(failure).__name__)


class ThreadRunner(_BaseRunner):
    """Runs each handler, with its middleware, in a thread."""

    def start(self, job: tuple[IncomingCall, Service]) -> None:
        self._submit(self._run, *job)

    def start_stream(self, end: StreamEnd, request: Request, service: Service) -> None:
        self._submit(self._serve_stream, end, request, service)

    def _submit(self, function: Callable[..., None], *arguments: object) -> None:
        # Each handler gets an empty context, so that no context variable leaks to the next.
        self._threads.submit(functools.partial(contextvars.Context().run, function, *arguments))

    def _run(self, call: IncomingCall, service: Service) -> None:
        request = self._begin(call, service)
        if request is None:
            return
        try:
            if request.is_stream:
                opening = _Opening()
                chain(self._middleware, opening.allow)(request)
                self._accept(call, opening, service)
            else:
                assert service.calls is not None
                self._finish(call, chain(self._middleware, service.calls.function)(request))
        except BaseException as failure:
            self._fail(call, request, failure)

    def interrupt(self, call: IncomingCall) -> None:
        """A thread cannot be interrupted. Its handler has the request's cancel token."""

    def close(self) -> None:
        self._threads.close()


class LoopRunner(_BaseRunner):
    """Runs middleware and async handlers in tasks on the program's loop, and others in threads."""

    def __init__(
        self,
        middleware: Sequence[Callable[[Any, Any], Any]],
        loop: asyncio.AbstractEventLoop,
        to_loop: Handoff,
    ) -> None:
        super().__init__(middleware)
        self._loop = loop
        self._to_loop = to_loop
        self._tasks: dict[IncomingCall | StreamEnd, asyncio.Task[None]] = {}

    def start(self, job: tuple[IncomingCall, Service]) -> None:
        self._to_loop.post(self._start_task, job)

    def _start_task(self, job: tuple[IncomingCall, Service]) -> None:
        task = self._loop.create_task(self._run(*job))
        if not task.done():  # An eager task factory may have run it already.
            self._tasks[job[0]] = task

    async def _run(self, call: IncomingCall, service: Service) -> None:
        request = None
        try:
            request = self._begin(call, service)
            if request is None:
                return
            handler = service.calls
            if request.is_stream or handler is None:
                call.interruptible, opening = True, _Opening()
                await chain(self._middleware, opening.allow_async)(request)
                self._accept(call, opening, service)
                return
            # A handler in a thread keeps its place in the window and its key until it returns,
            # so the task that waits for it is not cancelled.
            call.interruptible = handler.is_async
            step = handler.function
            if not handler.is_async:
                step = functools.partial(self._in_thread, step)
            if self._middleware:
                step = chain(self._middleware, step)
            self._finish(call, await step(request))
        except GeneratorExit:  # The loop has closed, and the task is being collected.
            raise
        except BaseException as failure:
            if request is not None:
                self._fail(call, request, failure)
            if request is None or not isinstance(failure, Exception):
                raise
        finally:
            self._tasks.pop(call, None)

    async def _in_thread(self, function: Step, request: Request) -> Any:
        done: asyncio.Future[None] = self._loop.create_future()
        context = contextvars.copy_context()
        answer: Any = None
        error: Exception | None = None

        def run() -> None:
            nonlocal answer, error
            try:
                answer = context.run(function, request)
            except Exception as failure:
                error = failure
            except BaseException as failure:  # SystemExit must not reach the program's loop.
                error = _to_error(failure, request, "")
            self._to_loop.post(resolve_future, done)

        self._threads.submit(run)
        await done
        if error is not None:
            raise error
        return answer

    def interrupt(self, call: IncomingCall) -> None:
        self._to_loop.post(self._cancel_task, call)

    def _cancel_task(self, call: IncomingCall) -> None:
        # A task that has not begun is left to see the call's cancel_code, and to answer.
        if call.interruptible and call in self._tasks:
            self._tasks[call].cancel()

    def start_stream(self, end: StreamEnd, request: Request, service: Service) -> None:
        if service.streams is not None and service.streams.is_async:
            self._to_loop.post(self._start_stream_task, (end, request, service))
        else:
            serve = functools.partial(self._serve_stream, end, request, service)
            self._threads.submit(functools.partial(contextvars.Context().run, serve))

    def _start_stream_task(self, job: tuple[StreamEnd, Request, Service]) -> None:
        task = self._tasks[job[0]] = self._loop.create_task(self._serve_async_stream(*job))
        task.add_done_callback(lambda _: self._tasks.pop(job[0]))

    async def _serve_async_stream(self, end: StreamEnd, request: Request, service: Service) -> None:
        assert service.streams is not None
        stream, error = AsyncStream(self.engine, end, self._to_loop), None
        try:
            await service.streams.function(stream, request)
        except GeneratorExit:  # The loop has closed, and the task is being collected.
            error = Error("canceled", "the provider's event loop has closed")
            raise
        except BaseException as failure:
            error = _to_error(failure, request, "")
            if not isinstance(failure, Exception):
                raise
        finally:
            self.engine.post(self.engine.dispatcher.finish_stream, (end, error))

    def close(self) -> None:
        self._threads.close()
        self._to_loop.post(self._cancel_stream_tasks, None)

    def _cancel_stream_tasks(self, _: None) -> None:
        for owner, task in self._tasks.items():
            if isinstance(owner, StreamEnd):
                task.cancel()
