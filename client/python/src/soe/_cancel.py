"""Cancellation for code that runs in threads."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable

from ._threads import wait_for_item


class CancelToken:
    """Gives calls up from any thread, and tells a handler that its call was given up.

    Pass one as a call's ``cancel_token``. A handler finds its own in ``Request.cancel_token``,
    and can pass that on to the calls that it makes.
    """

    def __init__(self) -> None:
        self._cancelled = False
        self._listeners: set[Callable[[None], object]] = set()

    @property
    def cancelled(self) -> bool:
        """Whether ``cancel`` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Fails the calls that have this token with ``canceled``, now and later."""
        self._cancelled = True
        for listener in tuple(self._listeners):
            listener(None)

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until the token is cancelled or timeout seconds pass, and returns which."""
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()
        with self._listening(woken.put), contextlib.suppress(queue.Empty):
            wait_for_item(woken, timeout)
        return self._cancelled

    def _listening(self, listener: Callable[[None], object]) -> contextlib.ExitStack:
        """Has listener called at least once on cancellation, until the returned block ends."""
        block = contextlib.ExitStack()
        block.callback(self._listeners.discard, listener)
        self._listeners.add(listener)
        if self._cancelled:
            listener(None)
        return block
