"""A client's I/O thread. It runs none of the program's code, so nothing there can stall it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import importlib
import selectors
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from time import monotonic
from typing import Any, TypeVar

from . import _process
from . import _wire as wire
from ._address import parse_seeds
from ._broadcast import InstanceBroadcasts
from ._call_table import DONE, OutgoingCall
from ._config import Config, Status
from ._control_messages import Empty, Endpoints, Welcome
from ._credentials import Credentials
from ._dialer import Dialer
from ._discovery import Discovery
from ._errors import Error, SendError, cancel_error, copy_error
from ._handler_host import HandlerHost, Runner
from ._login import Login
from ._multiplexer import Multiplexer
from ._outbox import Outbox
from ._presence import Query
from ._resolver import Resolver
from ._services import Service
from ._session import Session
from ._shutdown import Shutdown, wait_until
from ._threads import Handoff, WorkerPool, log

T = TypeVar("T")

_LOGOUT_WAIT = 1.0
_CANCELED = cancel_error()


class Engine:
    """Other threads use only start, post and run, and read the public attributes.

    Every other method runs in the I/O thread. Once that has ended, a posted function runs in the
    thread that posts it, and finds the engine closed.
    """

    def __init__(
        self,
        config: Config,
        services: Mapping[str, Service],
        runner: Runner,
        renew_key: Callable[[], Awaitable[str]] | None,
        on_status: Callable[[Status], object] | None,
    ) -> None:
        self.status = Status("connecting")
        self.forked = False  # this is a copy in a child process, which has no I/O thread
        self.stopped: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.stopped.set_running_or_notify_cancel()  # No waiter can cancel it now.
        self.unreported_sends: SendError | None = None  # is set before stopped
        self._sends_may_have_run = False  # of those that failed when the engine closed

        seeds = parse_seeds(config.seeds, tls=config.tls is not None)
        needs_tls = any(seed.is_secure for seed in seeds)
        tls = config.tls or (ssl.create_default_context() if needs_tls else None)
        self._dialer = Dialer(tls, config.tls_server_name)
        if seeds[0].is_websocket:  # The import is slow, so it is kept off the I/O thread.
            importlib.import_module("._websocket", __package__)
        # Unlike epoll and kqueue, these keep no state in the kernel that a child would share.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
        self._loop = asyncio.SelectorEventLoop(selector())
        self._loop.set_exception_handler(self._on_loop_error)

        self.host = HandlerHost(services, runner)
        self.mux = self.host.mux = Multiplexer(self._loop, config, self.host)
        self._inbox = Handoff(self._loop, self.mux.flush)
        self.post = self._inbox.post
        self._calls = self.mux.calls
        self._resolver = Resolver(self.mux)
        self.outbox = Outbox(self._calls, self._start_and_flush, self._warn)
        self._broadcasts = InstanceBroadcasts(self._calls, self._resolver, self._start_and_flush)
        self._login = Login(config, {name: s.idempotent for name, s in services.items()})
        self._credentials = Credentials(config, renew_key)
        self._discovery = Discovery(seeds, self._dialer)
        self._session = Session(
            config, self._login, self._credentials, self._discovery, self.mux, self
        )
        self._provides = bool(services)
        self._runner = runner
        self._on_status = on_status
        self._callbacks = WorkerPool("soe-callbacks", max_threads=1)  # for logging and on_status
        self._tasks: set[asyncio.Task[Any]] = set()
        self._refusal: Error | None = None  # why new calls fail at once, for now
        self._closed: Error | None = None  # why they do for good
        self._stopping = asyncio.Event()
        self._shutdown: asyncio.Task[None] | None = None

    def start(self, *background: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Starts the thread. The client closes when one of the background jobs ends."""
        _process.register(self)
        threading.Thread(
            target=self._run_thread, args=background, name="soe-io", daemon=True
        ).start()

    def run(
        self,
        operation: Callable[[], Coroutine[Any, Any, T]],
        closed_error: Callable[[], Error] | None = None,
    ) -> concurrent.futures.Future[T]:
        """Runs a coroutine in the I/O thread. Cancelling the future cancels it.

        closed_error makes the future's error if the engine closes first.
        """
        make_error = closed_error or self.closed_error
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def settle(task: asyncio.Task[T]) -> None:
            failure = make_error() if task.cancelled() else task.exception()
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                if failure is None:
                    future.set_result(task.result())
                else:
                    future.set_exception(failure)

        def begin(_: None) -> None:
            if self._stopping.is_set() or self.forked:
                if future.set_running_or_notify_cancel():
                    future.set_exception(make_error())
                return
            task = self._spawn(operation())
            task.add_done_callback(settle)
            future.add_done_callback(lambda _: self.post(asyncio.Task.cancel, task))

        self.post(begin, None)
        return future

    def closed_error(self) -> Error:
        return copy_error(self._closed or Error("closed", "the client is closed"), maybe_ran=False)

    def flush_error(self) -> Error:
        """What a flush raises once the engine has closed, since messages may have run."""
        error, self.unreported_sends = self.unreported_sends, None
        return error or copy_error(self.closed_error(), maybe_ran=self._sends_may_have_run)

    def after_fork(self) -> None:
        """Cuts the child's copy off from the parent's session, without a word to the router."""
        message = "the client was connected before a fork: make a new one in this process"
        self.forked, self._closed = True, Error("closed", message)
        self.status = Status("closed", error=self._closed)
        self._inbox.abandon()
        self._dialer.release_sockets()

    # The life of the thread.

    def _run_thread(self, *background: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            self._loop.run_until_complete(self._main(background))
        finally:
            self._dialer.release_sockets()
            self._loop.close()
            self._inbox.close()
            self._runner.close()
            self._callbacks.close()
            _process.unregister(self)
            self.stopped.set_result(None)

    async def _main(self, background: tuple[Callable[[], Coroutine[Any, Any, None]], ...]) -> None:
        jobs = [self._session.run(), *(job() for job in background)]
        if self._credentials.renewable:
            renew = self._credentials.keep_renewing
            jobs.append(renew(self.mux.control, lambda: self.status.session, self._warn))
        for job in jobs:
            self._spawn(job).add_done_callback(self._on_job_end)
        await self._stopping.wait()
        await self._cancel_tasks()
        if self.mux.connection is not None:
            with contextlib.suppress(Error, asyncio.TimeoutError):
                logout = self.mux.control.request(wire.LOGOUT, {}, Empty)
                await asyncio.wait_for(logout, _LOGOUT_WAIT)
        self._dialer.close()
        await self._cancel_tasks()
        await asyncio.sleep(0)  # Transports close their sockets on the loop's next turn.

    async def _cancel_tasks(self) -> None:
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.05)

    def _spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _on_job_end(self, task: asyncio.Task[None]) -> None:
        failure = None if task.cancelled() else task.exception()
        if failure is not None and not isinstance(failure, Error):
            self._notify(lambda: log.error("the client has failed", exc_info=failure))
            failure = Error("closed", f"the client has failed: {failure!r}")
        if failure is not None or self._shutdown is None:
            self.close(failure)

    def _on_loop_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if not self.forked:
            self._notify(lambda: log.error(context["message"], exc_info=context.get("exception")))

    def _notify(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # No thread starts while the interpreter exits.
            self._callbacks.submit(callback)

    def _warn(self, message: str) -> None:
        self._notify(lambda: log.warning("%s", message))

    def close(self, reason: Error | None = None) -> None:
        """Ends the session at once. A reason says that the program did not ask for it."""
        if self._stopping.is_set() or self.forked:
            return
        self._stopping.set()
        self._closed = reason or Error("closed", "the client is closed")
        self.mux.mute()
        self.host.end_session()
        self._fail_everything(self._closed)
        self.unreported_sends = self.outbox.take_failures()
        self._sends_may_have_run = bool(self.unreported_sends and self.unreported_sends.maybe_ran)
        self._publish(dataclasses.replace(self.status, state="closed", session=0, error=reason))

    def _fail_everything(self, error: Error) -> None:
        self.mux.streams.fail_all(error)
        self._calls.fail_all(error, monotonic())
        self.mux.flush_soon()

    # What the session reports.

    def on_welcome(self, welcome: Welcome) -> None:
        self.host.on_welcome(welcome)

    def on_session_end(self, reason: str) -> None:
        error = Error("outcome_unknown", f"the client's session has ended: {reason}")
        self.host.end_session()
        self.mux.streams.fail_all(error)
        self._resolver.start_over(self._calls.end_session(error))
        self.mux.flush_soon()

    def on_status(self, status: Status) -> None:
        if self._stopping.is_set():
            return
        self._refusal = status.error if status.state == "refused" else None
        if self._refusal is not None:
            self._warn(f"the cluster refuses {self._credentials.address}: {self._refusal}")
            self.mux.control.refuse(self._refusal)
            self._fail_everything(self._refusal)
        self._publish(status)

    def _publish(self, status: Status) -> None:
        self.status = status
        if self._on_status is not None:
            self._notify(functools.partial(self._on_status, status))

    # What the program asks for.

    def submit(self, call: OutgoingCall) -> None:
        """Starts a call of any kind. Its on_done is called exactly once."""
        if refusal := self._closed or self._refusal:
            call.complete(copy_error(refusal, maybe_ran=False))
        elif call.kind == "send":
            self.outbox.submit(call)
        elif call.kind == "stream":
            self._open_stream(call)
        elif call.kind == "broadcast" and not call.target.endpoint:
            self._broadcasts.submit(call, functools.partial(self._fail_and_flush, call))
        else:
            self._start(call)

    def _start(self, call: OutgoingCall) -> None:
        now = monotonic()
        if now > self.mux.liveness.epoch_stale_at:
            self.mux.refresh_epoch(now)
        self._calls.add(call)
        self._resolver.submit(call, now)

    def _start_and_flush(self, call: OutgoingCall) -> None:
        self._start(call)
        self.mux.flush_soon()

    def _fail_and_flush(self, call: OutgoingCall, error: Error) -> None:
        self._calls.fail(call, error, monotonic())
        self.mux.flush_soon()

    def _open_stream(self, call: OutgoingCall) -> None:
        try:
            end = call.stream = self.mux.streams.open(call, monotonic())
        except Error as error:
            self._calls.add(call)
            self._calls.fail(call, error, monotonic())
            return
        tell_program = call.on_done

        def on_done(_: OutgoingCall) -> None:
            self.mux.streams.on_open_answered(end)
            if tell_program is not None:
                tell_program(call)

        call.on_done = on_done
        self._start(call)

    def cancel(self, call: OutgoingCall) -> None:
        """Gives a call up, unless it has ended."""
        if self._stopping.is_set() or self.forked:
            return
        if call.parts:
            self._broadcasts.cancel(call, _CANCELED)
        elif call.state != DONE:
            self._calls.fail(call, _CANCELED, monotonic())

    def abandon(self, call: OutgoingCall) -> None:
        """Gives up a call whose result nobody will take, which may be an open stream."""
        self.cancel(call)
        if call.stream is not None:
            call.stream.close(_CANCELED)
            self.mux.streams.touch(call.stream)

    async def wait_connected(self, timeout: float) -> None:
        try:
            await asyncio.wait_for(self.mux.control.wait_connected(), timeout)
        except asyncio.TimeoutError:
            detail = self._session.last_refusal or self._discovery.describe_failures()
            if self._credentials.key is None:
                detail = "renew_key has not returned"
            raise Error("unavailable", f"no login within {timeout:g} s: {detail}") from None

    async def query_presence(self, query: Query, timeout: float | None) -> Endpoints:
        try:
            request = self.mux.control.query(*query, Endpoints, "endpoints")
            return await asyncio.wait_for(request, timeout)
        except asyncio.TimeoutError:
            raise Error("deadline", "the deadline passed without an answer") from None

    async def drain(self, timeout: float) -> bool:
        """Shuts down gracefully, or joins the shutdown under way. Returns False on a timeout."""
        if self._shutdown is None:
            self._shutdown = self._spawn(self._leave())
        done, _ = await asyncio.wait([self._shutdown], timeout=timeout)
        return bool(done)

    async def _leave(self) -> None:
        steps = Shutdown(self.mux, self._session, self.host)
        if self._provides:
            self._login.window = 0
            await steps.stop_serving()
        self._closed = self._closed or Error("closed", "the client is shutting down")
        await steps.finish_calls()
        if self._provides:
            await steps.log_out_provider()
        self.close()

    async def finish_sending(self, timeout: float) -> None:
        """Waits for one-way messages, and for the last bytes of closed streams."""
        streams = self.mux.streams
        await wait_until(lambda: not (self.outbox.unanswered or streams.has_closing), timeout)
