"""Passing work between threads."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("soe")

_IDLE_THREAD_LIFETIME = 10.0
# Without a limit, all calls in flight travel as one batch, and the caller, the router and the
# provider take turns. Smaller batches let them work at the same time.
_MAX_BATCH = 64
# Only the main thread runs signal handlers, and a signal does not wake it from the wait for a lock
# on Windows, if it came just before the wait, or if another thread got it. So it waits in slices.
_WAIT_SLICE = 0.1


class Handoff:
    """Runs functions on an event loop in order, with one wake-up for a whole batch.

    It takes no lock, so a signal handler or a finalizer may use it. The functions see none of
    the context variables of those who post them.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, after_batch: Callable[[], None] = lambda: None
    ) -> None:
        self._loop = loop
        self._after_batch = after_batch
        self._items: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._next_batch = 0
        self._scheduled_batch = -1  # the batch for which the loop is known to have been woken
        self._closed = False

    def post(self, function: Callable[[T], object], argument: T) -> None:
        self._items.append((function, argument))
        if self._closed:
            self._run_remaining()
            return
        batch = self._next_batch
        if self._scheduled_batch != batch:
            try:
                self._loop.call_soon_threadsafe(self._run_batch, context=contextvars.Context())
            except RuntimeError:
                return  # The loop has closed, which its owner notices by other means.
            # This comes last, so a signal handler that interrupts the post wakes the loop itself.
            self._scheduled_batch = batch

    def _run_batch(self) -> None:
        self._next_batch += 1
        count = len(self._items)
        if count > _MAX_BATCH:
            count = _MAX_BATCH
            self._loop.call_soon(self._run_batch)
            self._scheduled_batch = self._next_batch
        take = self._items.popleft
        for _ in range(count):
            function, argument = take()
            try:
                function(argument)
            except Exception as error:
                context = {"message": "the SOE client has failed", "exception": error}
                self._loop.call_exception_handler(context)
        self._after_batch()

    def close(self) -> None:
        """Runs what is left. From now on, functions run in the thread that posts them."""
        self._closed = True
        self._run_remaining()

    def abandon(self) -> None:
        """Closes without running what is left, which after a fork is the parent's work."""
        self._items.clear()
        self._closed = True

    def _run_remaining(self) -> None:
        while True:
            try:
                function, argument = self._items.popleft()
            except IndexError:
                return
            function(argument)


class WorkerPool:
    """Threads that start on demand and end when idle.

    They are daemons, unlike those of ThreadPoolExecutor, so a handler or a DNS lookup that
    hangs does not keep the interpreter from exiting.

    Starting a thread waits for the GIL, which takes long while others compute. So the thread that
    takes a job starts a spare one if none is left, and submit usually starts only the first.
    """

    def __init__(self, name: str, max_threads: int | None = None) -> None:
        self._name = name
        self._max_threads = max_threads
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # guards the three fields below
        self._threads = 0
        self._idle = 0  # the threads that run no job
        self._closed = False

    def submit(self, job: Callable[[], object]) -> None:
        """Queues a job, or raises RuntimeError if it needs a thread and the system has none."""
        with self._lock:
            if self._needs_thread():
                self._start_thread()
                self._count_idle_threads(1)
            self._jobs.put(job)

    def close(self) -> None:
        """Has the threads end once the jobs are done."""
        with self._lock:
            self._closed = True
            for _ in range(self._threads):
                self._jobs.put(None)

    def _needs_thread(self) -> bool:
        return self._idle == 0 and self._threads != self._max_threads

    def _count_idle_threads(self, change: int) -> None:
        self._threads += change
        self._idle += change

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def _work(self) -> None:
        while True:
            job = None
            with contextlib.suppress(queue.Empty):
                job = self._jobs.get(timeout=0 if self._closed else _IDLE_THREAD_LIFETIME)
            if job is not None:
                self._run(job)
                continue
            with self._lock:
                is_spare = self._idle == 1 and self._threads > 1 and not self._closed
                if self._jobs.empty() and not is_spare:
                    self._count_idle_threads(-1)
                    return

    def _run(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._idle -= 1
            needs_spare = self._needs_thread()
            if needs_spare:
                self._count_idle_threads(1)
        if needs_spare:
            try:
                self._start_thread()
            except RuntimeError:  # The next submit tries again, and reports the failure.
                with self._lock:
                    self._count_idle_threads(-1)
        try:
            job()
        except BaseException:
            log.exception("a callback has failed")
        with self._lock:
            self._idle += 1


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def wait_for_item(items: queue.SimpleQueue[T], timeout: float | None = None) -> T:
    """Is items.get, during which signal handlers always get to run."""
    deadline = None if timeout is None else monotonic() + timeout
    while _on_main_thread() and (deadline is None or monotonic() + _WAIT_SLICE < deadline):
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=_WAIT_SLICE)
    return items.get(timeout=None if deadline is None else max(deadline - monotonic(), 0))


def wait_for_result(future: concurrent.futures.Future[T]) -> T:
    """Is future.result, during which signal handlers always get to run."""
    while _on_main_thread() and not future.done():
        with contextlib.suppress(concurrent.futures.TimeoutError):
            future.exception(_WAIT_SLICE)
    return future.result()


def resolve_future(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
