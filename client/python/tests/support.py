"""Helpers that several test files share."""

import asyncio
import contextlib
import functools
import os
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

import pytest

import soe

PACKAGE = Path(__file__).parents[1]
REPOSITORY = PACKAGE.parents[1]
TIMEOUT = 30  # seconds; only a failing test waits this long


def run_async(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @functools.wraps(test)
    def run(*args: object, **kwargs: object) -> None:
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 2 * TIMEOUT))

    return run


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.005)


@contextlib.contextmanager
def raises(code: str, *, maybe_ran: bool | None = None, match: str = "") -> Iterator[None]:
    with pytest.raises(soe.Error) as caught:
        yield
    assert caught.value.code == code, caught.value
    assert maybe_ran in (None, caught.value.maybe_ran)
    assert match in caught.value.message


def echo_services() -> soe.Services:
    services = soe.Services()
    services.raw("echo")(lambda request: request.payload)
    return services


def environment(config: soe.Config) -> dict[str, str]:
    """The variables with which a child process logs in as config does."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SOE_")}
    login = {"SOE_SEEDS": ",".join(config.seeds), "SOE_APP": config.app, "SOE_KEY": config.key}
    return inherited | login


@contextlib.contextmanager
def listener(reply: bytes | None) -> Iterator[str]:
    """A local port that sends each connection reply, or with None refuses them."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        if reply is None:
            yield address
            return
        server.listen()
        server.settimeout(0.02)
        done = threading.Event()

        def serve() -> None:
            with contextlib.ExitStack() as connections:
                while not done.is_set():
                    with contextlib.suppress(OSError):
                        connections.enter_context(server.accept()[0]).sendall(reply)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield address
        finally:
            done.set()
            thread.join()
