"""The asyncio client against a real node."""

import asyncio
import contextvars
import json
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT, echo_services, raises, run_async, wait_until

import soe
from soe.testing import Node

Proceed = Callable[[soe.Request], Awaitable[bytes]]


@run_async
async def test_more_calls_than_slots_run_in_the_order_made(soe_node: Node, app: str) -> None:
    services, seen = soe.Services(), []

    @services.json("first")
    @services.json("second")
    async def note(number: int) -> int:
        await asyncio.sleep(0)
        seen.append(number)
        return number

    async with soe.AsyncClient(soe_node.config(app), services) as client:
        await client.invoke(app, "second", -1)  # Only the other name must still be looked up.
        names = ("first", "second")
        calls = (client.invoke(app, names[n % 2], n, int, order_key="k") for n in range(1500))
        assert await asyncio.gather(*calls) == seen[1:] == [*range(1500)]


@run_async
async def test_cancelling_a_task_cancels_the_handler(soe_node: Node, app: str) -> None:
    services, started, stopped = soe.Services(), asyncio.Event(), asyncio.Event()

    @services.json
    async def hang() -> None:
        started.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    async with soe.AsyncClient(soe_node.config(app), services) as client:
        call = asyncio.ensure_future(client.call(app, "hang"))
        await started.wait()
        call.cancel()
        await stopped.wait()
        assert call.cancelled()


@run_async
async def test_a_plain_handler_runs_in_a_thread_and_holds_its_key(soe_node: Node, app: str) -> None:
    services, user, events = soe.Services(), contextvars.ContextVar[str]("user"), []
    release = threading.Event()

    @services.raw
    def work(request: soe.Request) -> None:
        events.append(f"start {user.get()}")
        if user.get() == "ann":
            request.cancel_token.wait(TIMEOUT)
            events.append("cancelled")
            release.wait(TIMEOUT)
        events.append("end")

    async def identify(request: soe.Request, proceed: Callable[..., Awaitable[bytes]]) -> bytes:
        user.set(request.payload.decode())
        return await proceed(request)

    config = soe_node.config(app)
    async with soe.AsyncClient(config, services, handler_middleware=[identify]) as client:
        first = asyncio.ensure_future(client.call(app, "work", b"ann", order_key="k"))
        await asyncio.to_thread(wait_until, lambda: events)
        first.cancel()
        await asyncio.to_thread(wait_until, lambda: "cancelled" in events)
        second = asyncio.ensure_future(client.call(app, "work", b"bob", order_key="k"))
        await client.call(app, "work", b"eve")
        release.set()
        await second
    assert events == ["start ann", "cancelled", "start eve", "end", "end", "start bob", "end"]


@run_async
async def test_a_stream_is_an_async_iterator(soe_node: Node, app: str) -> None:
    services = soe.Services()

    @services.stream
    async def shout(stream: soe.AsyncStream, request: soe.Request) -> None:
        async for data in stream:
            await stream.write(data.upper())
        raise soe.Error("hoarse")

    async with (
        soe.AsyncClient(soe_node.config(app), services) as client,
        await client.open_stream(app, "shout") as stream,
    ):
        await stream.write(b"a\nb")
        assert await stream.readline() == b"A\n"
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stream.readexactly(2), 0.01)
        await stream.write(b"cd")
        stream.close_write()
        await stream.wait_ended()
        assert await stream.readexactly(3) == b"BCD"
        with raises("hoarse", maybe_ran=True):
            await anext(stream)


@run_async
async def test_an_async_function_can_give_the_key(soe_node: Node, app: str) -> None:
    async def fetch_key() -> str:
        return soe_node.config(f"ann@{app}").key

    async with soe.AsyncClient(soe.Config(seeds=soe_node.seeds, renew_key=fetch_key)) as client:
        page = await client.list_endpoints(app)
        assert [(p.name, p.online) for p in page.endpoints] == [("ann", True)]


def test_a_client_closes_when_its_loop_has(soe_node: Node, app: str) -> None:
    client = asyncio.run(soe.AsyncClient(soe_node.config(app), echo_services()).connect())
    with pytest.raises(RuntimeError, match="event loop"):
        asyncio.run(client.call(app, "echo"))
    wait_until(lambda: client.status.state == "closed")


@run_async
async def test_a_blocked_loop_keeps_its_session_through_a_failover() -> None:
    services, runs = soe.Services(), []

    @services.json
    async def block() -> str:
        runs.append(provider.status)
        os.kill(cluster.pids[runs[0].leader], signal.SIGKILL)
        wait_until(lambda: provider.status.leader != runs[0].leader)
        time.sleep(3)  # noqa: ASYNC251 - This outlasts three heartbeats and the grace.
        return "done"

    with Node(size=3) as cluster, ThreadPoolExecutor() as threads:
        config = cluster.config("billing", heartbeat=0.2, grace=2)
        async with soe.AsyncClient(config, services) as provider:
            with soe.Client(cluster.config("shop")) as caller:
                answer = await asyncio.wrap_future(threads.submit(caller.call, "billing", "block"))
            assert (json.loads(answer), len(runs)) == ("done", 1)
            assert provider.status.session == runs[0].session


@run_async
async def test_a_handler_sees_only_its_own_middlewares_context(soe_node: Node, app: str) -> None:
    services, user = soe.Services(), contextvars.ContextVar("user", default=b"")

    @services.raw
    async def swap(request: soe.Request) -> bytes:
        inherited = user.get()
        user.set(request.payload)
        return inherited

    @services.stream
    async def in_task(stream: soe.AsyncStream, request: soe.Request) -> None:
        await stream.write(user.get())

    @services.stream
    def in_thread(stream: soe.Stream, request: soe.Request) -> None:
        stream.write(user.get())

    async def identify(request: soe.Request, proceed: Proceed) -> bytes:
        if request.is_stream:
            user.set(b"ann")
        return await proceed(request)

    config = soe_node.config(app)
    async with soe.AsyncClient(config, services, handler_middleware=[identify]) as client:
        calls = [client.call(app, "swap", b"bob", order_key="k") for _ in range(5)]
        assert await asyncio.gather(*calls) == [b""] * 5
        for name in ("in_task", "in_thread"):
            async with await client.open_stream(app, name) as stream:
                assert await stream.read() == b"ann"


@run_async
async def test_a_thread_keeps_its_key_when_middleware_gives_up(soe_node: Node, app: str) -> None:
    services, events, release = soe.Services(), [], threading.Event()
    services.raw("echo")(lambda request: request.payload)

    @services.raw
    def work(request: soe.Request) -> None:
        events.append("start")
        release.wait(TIMEOUT)
        events.append("end")

    async def give_up(request: soe.Request, proceed: Proceed) -> bytes:
        if request.payload != b"first":
            return await proceed(request)
        handling = asyncio.ensure_future(proceed(request))
        await asyncio.to_thread(wait_until, lambda: events)
        handling.cancel()
        gave_up.set()
        return b"late"

    gave_up, config = asyncio.Event(), soe_node.config(app)
    async with soe.AsyncClient(config, services, handler_middleware=[give_up]) as client:
        calls = asyncio.gather(
            *(client.call(app, "work", p, order_key="k") for p in (b"first", b""))
        )
        await gave_up.wait()
        await client.call(app, "echo")  # By now a second handler would have started.
        release.set()
        assert await calls == [b"late", b""]
    assert events == ["start", "end", "start", "end"]
