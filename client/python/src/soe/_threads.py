"""Passing work between threads."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("soe")

_IDLE_THREAD_LIFETIME = 10.0
# Without a limit, all calls in flight travel as one batch, and the caller, the router and the
# provider take turns. Smaller batches let them work at the same time.
_MAX_BATCH = 64


class Handoff:
    """Runs functions on an event loop in order, with one wake-up for a whole batch.

    It takes no lock, so a signal handler or a finalizer may use it.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, after_batch: Callable[[], None] = lambda: None
    ) -> None:
        self._loop = loop
        self._after_batch = after_batch
        self._items: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._scheduled = False
        self._closed = False

    def post(self, function: Callable[[T], object], argument: T) -> None:
        self._items.append((function, argument))
        if self._closed:
            self._run_remaining()
        elif not self._scheduled:
            try:
                self._scheduled = True
                self._loop.call_soon_threadsafe(self._run_batch)
            except RuntimeError:
                pass  # The loop has closed, which its owner notices by other means.
            except BaseException:  # After Ctrl-C, the next post must wake the loop.
                self._scheduled = False
                raise

    def _run_batch(self) -> None:
        self._scheduled = False
        count = len(self._items)
        if count > _MAX_BATCH:
            count, self._scheduled = _MAX_BATCH, True
            self._loop.call_soon(self._run_batch)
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
    """

    def __init__(self, name: str, max_threads: int | None = None) -> None:
        self._name = name
        self._max_threads = max_threads
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # guards the three fields below
        self._threads = 0
        self._unfinished = 0
        self._closed = False

    def submit(self, job: Callable[[], object]) -> None:
        """Queues a job, or raises RuntimeError if it needs a thread and the system has none."""
        with self._lock:
            if self._unfinished >= self._threads and self._threads != self._max_threads:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._jobs.put(job)

    def close(self) -> None:
        """Has the threads end once the jobs are done."""
        with self._lock:
            self._closed = True
            for _ in range(self._threads):
                self._jobs.put(None)

    def _work(self) -> None:
        while True:
            job = None
            with contextlib.suppress(queue.Empty):
                job = self._jobs.get(timeout=0 if self._closed else _IDLE_THREAD_LIFETIME)
            if job is not None:
                try:
                    job()
                except BaseException:
                    log.exception("a callback has failed")
            with self._lock:
                if job is not None:
                    self._unfinished -= 1
                elif self._threads > self._unfinished:
                    self._threads -= 1
                    return


def resolve_future(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
