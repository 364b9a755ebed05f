"""Passing work between threads."""

import asyncio
import concurrent.futures
import queue
import threading
from typing import Any

import pytest
from support import TIMEOUT

from soe import _threads
from soe._threads import Handoff, WorkerPool


def test_a_burst_does_not_make_its_submitter_start_threads(monkeypatch: pytest.MonkeyPatch) -> None:
    start, starters, all_running = threading.Thread.start, [], threading.Barrier(65)

    def note_starter(thread: threading.Thread) -> None:
        starters.append(threading.current_thread())
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", note_starter)
    pool = WorkerPool("test")
    for _ in range(64):
        pool.submit(lambda: all_running.wait(TIMEOUT))
    all_running.wait(TIMEOUT)
    pool.close()
    assert starters.count(threading.current_thread()) == 1


def test_a_post_that_interrupts_another_wakes_the_loop(monkeypatch: pytest.MonkeyPatch) -> None:
    loop, served = asyncio.new_event_loop(), []
    handoff = Handoff(loop)

    def signal_handler(*arguments: Any, **options: Any) -> None:
        monkeypatch.undo()
        handoff.post(served.append, "second")
        loop.run_until_complete(asyncio.sleep(0))

    monkeypatch.setattr(loop, "call_soon_threadsafe", signal_handler)
    handoff.post(served.append, "first")
    loop.close()
    assert served == ["first", "second"]


def test_waits_in_slices_end_like_others(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_threads, "_WAIT_SLICE", 0.001)
    items, future = queue.SimpleQueue(), concurrent.futures.Future()
    with pytest.raises(queue.Empty):
        _threads.wait_for_item(items, 0.005)
    threading.Timer(0.01, items.put, [1]).start()
    assert _threads.wait_for_item(items) == 1
    threading.Timer(0.01, future.set_result, [2]).start()
    assert _threads.wait_for_result(future) == 2
