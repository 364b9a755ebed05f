"""What happens to open clients at a fork and at the interpreter's exit."""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import os
from typing import TYPE_CHECKING

from ._threads import log

if TYPE_CHECKING:
    from ._engine import Engine

_EXIT_WAIT = 2.0

_open: set[Engine] = set()
# A child never lets go of its copies, since their finalizers would run the parent's cleanup.
_inherited: list[Engine] = []


def register(engine: Engine) -> None:
    _open.add(engine)


def unregister(engine: Engine) -> None:
    _open.discard(engine)


def _after_fork() -> None:
    for engine in _open:
        engine.after_fork()
    _inherited.extend(_open)
    _open.clear()


def _at_exit() -> None:
    """Gives queued messages and bytes a moment, and logs out so that nobody waits for a grace."""
    engines = list(_open)
    sending = [e.run(functools.partial(e.finish_sending, _EXIT_WAIT)) for e in engines]
    concurrent.futures.wait(sending, _EXIT_WAIT)
    for engine in engines:
        engine.post(engine.close, None)
    concurrent.futures.wait([engine.stopped for engine in engines], _EXIT_WAIT)
    for engine in engines:
        if engine.unreported_sends is not None:
            log.warning("at exit: %s", engine.unreported_sends)


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
