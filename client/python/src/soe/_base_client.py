"""What the two clients have in common."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from ._config import Config, Status, check_range
from ._engine import Engine
from ._errors import Error
from ._keys import Key
from ._runners import LoopRunner, ThreadRunner
from ._services import Service, Services, is_async, take_services
from ._threads import WorkerPool

# How long a with block that raised, as after Ctrl-C, waits for handlers, calls and streams.
_DRAIN_AFTER_EXCEPTION = 5.0


class BaseClient:
    def __init__(
        self,
        config: Config,
        services: Services | None,
        middleware: Sequence[Callable[[Any, Any], Any]],
        handler_middleware: Sequence[Callable[[Any, Any], Any]],
        on_status: Callable[[Status], object] | None,
    ) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"a client takes a soe.Config, not {type(config).__name__}")
        if services is not None and not isinstance(services, Services):
            raise TypeError(f"services is a soe.Services, not {type(services).__name__}")
        if on_status is not None and is_async(on_status):
            raise TypeError("on_status is a plain function, not an async one")
        self._config = config
        self._services = services
        self._middleware = tuple(middleware)
        self._handler_middleware = tuple(handler_middleware)
        self._on_status = on_status
        self._engine: Engine | None = None

    @property
    def status(self) -> Status:
        """How the client stands with its cluster now. It is closed until ``connect``."""
        return Status("closed") if self._engine is None else self._engine.status

    def _started_engine(self) -> Engine:
        if self._engine is None:
            raise Error("closed", "the client is not connected: call connect(), or use 'with'")
        return self._engine

    def _timeout(self, timeout: float | None) -> float:
        if timeout is None:
            return self._config.timeout
        check_range("timeout", timeout, 0, float("inf"))
        return timeout

    def _exit_timeout(self, failure: BaseException | None) -> float:
        timeout = self._config.timeout
        return timeout if failure is None else min(timeout, _DRAIN_AFTER_EXCEPTION)

    def _is_endpoint(self) -> bool:
        config = self._config
        return "@" in config.app or not config.key or bool(Key(config.key).certificate)

    def _make_engine(
        self,
        runner: ThreadRunner | LoopRunner,
        loop: asyncio.AbstractEventLoop | None,
        on_status: Callable[[Status], object] | None,
    ) -> Engine:
        services = take_services(self._services)
        self._check_services(services, has_loop=loop is not None)
        renew_key = self._config.renew_key
        ask = None if renew_key is None else functools.partial(_ask_for_key, renew_key, loop)
        runner.engine = Engine(self._config, services, runner, ask, on_status)
        return runner.engine

    def _check_services(self, services: dict[str, Service], *, has_loop: bool) -> None:
        config = self._config
        for service in services.values():
            if not has_loop and any(h and h.is_async for h in (service.calls, service.streams)):
                raise TypeError(f"the handler of {service.name} is async: use soe.AsyncClient")
        if services and config.call_only:
            raise ValueError("a client with call_only provides no services")
        is_instance = services and not self._is_endpoint()
        if not is_instance and (config.standby or config.slow_start or config.instance):
            message = "standby, slow_start and instance need services, and no endpoint takes them"
            raise ValueError(message)


def shutdown_error(engine: Engine, *, drained: bool) -> Error | None:
    """Returns what a shutdown has to report, once the engine has stopped."""
    error, engine.unreported_sends = engine.unreported_sends, None
    if error is None and not drained:
        message = "handlers, calls or streams were still under way, and the client was closed"
        return Error("deadline", message, maybe_ran=True)
    return error


async def _ask_for_key(
    renew_key: Callable[[], str | Awaitable[str]], loop: asyncio.AbstractEventLoop | None
) -> str:
    """Calls renew_key in a thread, and awaits its result on the program's loop if it is async."""
    key: concurrent.futures.Future[str] = concurrent.futures.Future()
    key.set_running_or_notify_cancel()

    async def wait_for(pending: Awaitable[str]) -> str:
        return await pending

    def ask() -> None:
        try:
            result = renew_key()
            if inspect.isawaitable(result):
                if loop is None:
                    raise TypeError("an async renew_key needs soe.AsyncClient")
                result = asyncio.run_coroutine_threadsafe(wait_for(result), loop).result()
            key.set_result(result)
        except BaseException as failure:
            key.set_exception(RuntimeError(repr(failure)))

    with contextlib.closing(WorkerPool("soe-renew-key")) as thread:
        thread.submit(ask)
    return await asyncio.wrap_future(key)
