"""Running handlers in threads, or on the program's event loop."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from ._call import to_bytes
from ._dedup_cache import IncomingCall
from ._errors import Error, cancel_error, plain_error
from ._handler_host import StreamJob
from ._request import Request
from ._services import Service
from ._stream_end import StreamEnd
from ._stream_handle import StreamHandle
from ._streams import AsyncStream, Stream
from ._threads import Handoff, WorkerPool, log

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
        self.context = contextvars.Context()  # what the middleware has set, for the handler

    def allow(self, request: Request) -> bytes:
        self.request, self.context = request, contextvars.copy_context()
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
                raise cancel_error(call.cancel_code or "deadline")
            return Request(call, service.name)
        except Error as error:
            self.engine.post(self.engine.host.fail, (call, error, False))
            return None

    def _finish(self, call: IncomingCall, answer: object) -> None:
        if type(answer) is not bytes:
            answer = b"" if answer is None else to_bytes(answer, "a handler's answer")
        self._report(self.engine.host.finish, (call, answer))

    def _accept(self, call: IncomingCall, opening: _Opening, service: Service) -> None:
        if opening.request is None:
            raise Error("handler_error", "the middleware did not pass the stream on")
        job = StreamJob(opening.request, service, opening.context)
        self.engine.post(self.engine.host.accept, (call, job))

    def start_stream(self, end: StreamEnd, job: StreamJob) -> None:
        serve = functools.partial(self._serve_stream, end, job.request, job.service)
        self._threads.submit(functools.partial(job.context.run, serve))

    def _fail(self, call: IncomingCall, request: Request, failure: BaseException) -> None:
        error = _to_error(failure, request, call.cancel_code)
        self._report(self.engine.host.fail, (call, error, True))

    def _report(self, function: Callable[[Any], None], result: tuple[Any, ...]) -> None:
        """Passes a result, which starts with its call, to the I/O thread."""
        self.engine.post(function, result)

    def _serve_stream(self, end: StreamEnd, request: Request, service: Service) -> None:
        assert service.streams is not None
        stream, error = Stream(self.engine, end), None
        try:
            result = service.streams.function(stream, request)
            if inspect.iscoroutine(result):
                result.close()
            if inspect.isawaitable(result):
                raise TypeError("the handler returned an awaitable: declare it with async def")
        except BaseException as failure:
            error = _to_error(failure, request, "")
        self._end_stream(stream._handle, error)

    def _end_stream(self, handle: StreamHandle, error: Error | None) -> None:
        result = (handle.end, error or handle.cut_error)
        self.engine.post(self.engine.host.finish_stream, result)


def _to_error(failure: BaseException, request: Request, cancel_code: str) -> Error:
    if isinstance(failure, Error):
        return plain_error(failure)
    if isinstance(failure, asyncio.CancelledError):
        return cancel_error(cancel_code or "canceled")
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
        # Each handler gets an empty context, so that no context variable leaks to the next.
        self._threads.submit(functools.partial(contextvars.Context().run, self._run, *job))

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
        # The def handlers that are running, each as a future that ends when it does.
        self._in_threads: dict[IncomingCall, set[asyncio.Future[None]]] = {}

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
                step = functools.partial(self._in_thread, call, step)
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

    def _report(self, function: Callable[[Any], None], result: tuple[Any, ...]) -> None:
        # Middleware may stop waiting for a thread, but the call keeps its key until that ends.
        running = self._in_threads.get(result[0])
        if running:
            next(iter(running)).add_done_callback(lambda _: self._report(function, result))
        else:
            self.engine.post(function, result)

    async def _in_thread(self, call: IncomingCall, function: Step, request: Request) -> Any:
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
            self._to_loop.post(note_end, None)

        def note_end(_: None) -> None:
            self._in_threads[call].remove(done)
            if not self._in_threads[call]:
                del self._in_threads[call]
            done.set_result(None)

        self._threads.submit(run)
        self._in_threads.setdefault(call, set()).add(done)
        await asyncio.shield(done)
        if error is not None:
            raise error
        return answer

    def interrupt(self, call: IncomingCall) -> None:
        self._to_loop.post(self._cancel_task, call)

    def _cancel_task(self, call: IncomingCall) -> None:
        # A task that has not begun is left to see the call's cancel_code, and to answer.
        if call.interruptible and call in self._tasks:
            self._tasks[call].cancel()

    def start_stream(self, end: StreamEnd, job: StreamJob) -> None:
        if job.service.streams is not None and job.service.streams.is_async:
            self._to_loop.post(functools.partial(self._start_stream_task, end), job)
        else:
            super().start_stream(end, job)

    def _start_stream_task(self, end: StreamEnd, job: StreamJob) -> None:
        serving = self._serve_async_stream(end, job.request, job.service)
        task = self._tasks[end] = job.context.run(self._loop.create_task, serving)
        task.add_done_callback(lambda _: self._tasks.pop(end))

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
            self._end_stream(stream._handle, error)

    def close(self) -> None:
        self._threads.close()
        self._to_loop.post(self._cancel_stream_tasks, None)

    def _cancel_stream_tasks(self, _: None) -> None:
        for owner, task in self._tasks.items():
            if isinstance(owner, StreamEnd):
                task.cancel()
