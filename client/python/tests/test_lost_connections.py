"""Connections that go silent or break, through a proxy in front of the node."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import pytest
from support import echo_services, raises, run_async

import soe
from soe import _shutdown
from soe.testing import Node


class Proxy:
    def __init__(self, target: str) -> None:
        self.seed = ""
        self.refusing = False
        self.writers: list[asyncio.StreamWriter] = []
        self.silenced: list[asyncio.StreamWriter] = []
        self.tasks: list[asyncio.Task] = []
        self._target = urlsplit(target)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.tasks.append(asyncio.current_task())
        if self.refusing:
            writer.close()
            return
        answers, to_node = await asyncio.open_connection(self._target.hostname, self._target.port)
        self.writers += [writer, to_node]
        await asyncio.gather(self._copy(reader, to_node), self._copy(answers, writer))

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                if writer not in self.silenced:
                    writer.write(data)

    def cut(self) -> None:
        self.refusing = True
        for writer in self.writers:
            writer.close()


@contextlib.asynccontextmanager
async def proxy_to(node: Node) -> AsyncIterator[Proxy]:
    """A WebSocket client uses only its seeds, so it cannot go around the proxy."""
    proxy = Proxy(node.gateways[0])
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        proxy.seed = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield proxy
        finally:
            proxy.cut()
            await asyncio.gather(*proxy.tasks)


@run_async
async def test_a_dead_path_is_replaced_within_the_same_term(soe_node: Node, app: str) -> None:
    async with proxy_to(soe_node) as proxy:
        config, statuses = soe_node.config(app, seeds=proxy.seed), []
        async with soe.AsyncClient(config, echo_services(), on_status=statuses.append) as client:
            proxy.silenced += proxy.writers
            assert await client.call(app, "echo", b"hi") == b"hi"
            reasons = [status.error.message for status in statuses if status.error]
            assert reasons[0] == "the connection has gone silent"


@run_async
async def test_an_unanswered_query_starts_a_search(soe_node: Node, app: str) -> None:
    async with proxy_to(soe_node) as proxy:
        config = soe_node.config(f"ann@{app}", seeds=proxy.seed, heartbeat=60)
        async with soe.AsyncClient(config) as client:
            dials = len(proxy.tasks)
            proxy.silenced += proxy.writers
            query = asyncio.ensure_future(client.presence(f"ann@{app}"))
            while len(proxy.tasks) == dials and not query.done():
                await asyncio.sleep(0.01)
            assert not query.done()
            query.cancel()
            proxy.silenced.clear()


@run_async
async def test_a_shutdown_that_may_lose_answers_says_so(
    soe_node: Node, app: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_shutdown, "_RECONNECT_WAIT", 0.01)
    async with proxy_to(soe_node) as proxy:
        config = soe_node.config(app, seeds=proxy.seed)
        client = await soe.AsyncClient(config, echo_services()).connect()
        await client.call(app, "echo")
        proxy.cut()
        with raises("deadline"):
            await client.shutdown(0.3)
