"""The driver of docs/conformance.md.

It drives AsyncClient, or with --sync Client in threads. With --websocket it uses gateways.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import itertools
import json
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, timezone
from typing import Any

import soe

Json = dict[str, Any]

FEATURES = ["send", "posts", "streams", "endpoints", "steering"]


def error_json(error: BaseException) -> Json:
    if isinstance(error, ValueError) and error.__cause__ is not None:  # a bad setting
        error = error.__cause__
    if isinstance(error, soe.Error):
        return {"code": error.code, "message": error.message, "maybe_ran": error.maybe_ran}
    return {"code": "driver", "message": repr(error)}


def parse_error(command: Json) -> soe.Error | None:
    error = command.get("error")
    return soe.Error(error["code"], error.get("message", "")) if error else None


def seconds(command: Json, field: str) -> float | None:
    return command[field] / 1000 if command.get(field) else None


class Driver:
    """Runs the commands. Its state belongs to the event loop's thread."""

    def __init__(self, *, sync: bool) -> None:
        self.sync = sync
        self.loop = asyncio.get_running_loop()
        self.threads = ThreadPoolExecutor(4096)
        self.clients: dict[str, Any] = {}
        self.numbers = itertools.count(1)
        self.answers: dict[int, asyncio.Future[Json]] = {}  # for the handlers that wait
        self.streams: dict[int, Any] = {}
        self.commands: dict[int, tuple[asyncio.Task[None], soe.CancelToken]] = {}

    def emit(self, message: Json) -> None:
        print(json.dumps(message), flush=True)

    async def use(self, method: Callable[..., Any], *args: object, **options: object) -> Any:
        """Calls a method of either kind of client or stream."""
        if inspect.iscoroutinefunction(method):
            return await method(*args, **options)
        bound = functools.partial(method, *args, **options)
        return await self.loop.run_in_executor(self.threads, bound)

    def start(self, command: Json) -> None:
        self.commands[command["id"]] = (self.loop.create_task(self.run(command)), soe.CancelToken())

    async def run(self, command: Json) -> None:
        try:
            reply = await getattr(self, f"op_{command['op']}")(command) or {}
        except asyncio.CancelledError:
            # A cancelled task learns nothing more, so it must assume that the call has run.
            reply = {"error": {"code": "canceled", "maybe_ran": True}}
        except Exception as error:
            reply = {"error": error_json(error)}
        del self.commands[command["id"]]
        self.emit({"id": command["id"], **reply})

    # Handlers.

    async def wait_for_answer(self, number: int, event: Json) -> bytes:
        answer = self.answers[number] = self.loop.create_future()
        self.emit(event)
        try:
            command = await answer
        finally:
            del self.answers[number]
        if error := parse_error(command):
            raise error
        return str(command.get("payload", "")).encode()

    async def handle(self, client: str, request: soe.Request) -> bytes:
        number = next(self.numbers)
        event = {
            "event": "request",
            "client": client,
            "request": number,
            "service": request.service,
            "payload": request.payload.decode(),
            "caller": request.caller,
            "key": request.order_key,
            "headers": request.headers,
            "call_id": request.call_id,
            "attempt": request.delivery.attempt if request.delivery else 0,
        }
        try:
            return await self.wait_for_answer(number, event)
        except asyncio.CancelledError:
            self.emit({"event": "canceled", "client": client, "request": number})
            raise

    def handle_in_thread(self, client: str, request: soe.Request) -> bytes:
        answer = asyncio.run_coroutine_threadsafe(self.handle(client, request), self.loop)
        answer.add_done_callback(lambda _: request.cancel_token.cancel())
        request.cancel_token.wait()
        if answer.cancel():
            raise soe.Error("canceled", "the handler was cancelled")
        return answer.result()

    async def handle_stream(self, client: str, stream: Any, request: soe.Request) -> None:
        number = next(self.numbers)
        self.streams[number] = stream
        event = {"event": "stream", "client": client, "stream": number}
        await self.wait_for_answer(
            number, {**event, "service": request.service, "caller": request.caller}
        )

    def handle_stream_in_thread(self, client: str, stream: Any, request: soe.Request) -> None:
        self.on_loop(self.handle_stream(client, stream, request)).result()

    def renew_key(self, client: str) -> str:
        number = next(self.numbers)
        event = {"event": "renew", "client": client, "request": number}
        return str(self.on_loop(self.wait_for_answer(number, event)).result().decode())

    def on_loop(self, coroutine: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    async def op_answer(self, command: Json) -> None:
        self.end_handler(command["request"], command)

    def end_handler(self, number: int, command: Json) -> None:
        answer = self.answers.get(number)
        if answer is not None and not answer.done():
            answer.set_result(command)

    # Clients.

    async def op_connect(self, command: Json) -> None:
        name, services = command["client"], soe.Services()
        handle: Any = self.handle_in_thread if self.sync else self.handle
        handle_stream: Any = self.handle_stream_in_thread if self.sync else self.handle_stream
        for service in command.get("services", ()):
            idempotent = service in command.get("idempotent", ())
            services.raw(service, idempotent=idempotent)(functools.partial(handle, name))
        for service in command.get("streams", ()):
            services.stream(service)(functools.partial(handle_stream, name))
        config = soe.Config(
            seeds=command["seeds"],
            app=command.get("app", ""),
            key=command.get("key", ""),
            renew_key=functools.partial(self.renew_key, name) if command.get("renew") else None,
            window=command.get("window") or 256,
            heartbeat=seconds(command, "heartbeat_ms"),
            grace=seconds(command, "grace_ms"),
            labels=command.get("labels", {}),
            standby=command.get("standby", False),
            several=command.get("several", False),
        )
        client = self.clients[name] = (soe.Client if self.sync else soe.AsyncClient)(
            config, services
        )
        await self.use(client.connect, seconds(command, "timeout_ms"))

    async def op_status(self, command: Json) -> Json:
        status = self.clients[command["client"]].status
        closed = status.state == "closed"
        return {"closed": closed, "code": status.error.code if closed and status.error else ""}

    async def op_shutdown(self, command: Json) -> None:
        await self.use(self.clients[command["client"]].shutdown, seconds(command, "timeout_ms"))

    async def op_close(self, command: Json) -> None:
        if client := self.clients.get(command["client"]):
            await self.use(client.close)

    # Calls.

    async def to_target(self, method: str, command: Json, *payload: str) -> Any:
        return await self.use(
            getattr(self.clients[command["client"]], method),
            command["app"],
            command["service"],
            *(text.encode() for text in payload),
            timeout=seconds(command, "timeout_ms"),
            order_key=command.get("key", ""),
            wait=command.get("wait", False),
            instance=command.get("instance", 0),
            headers=command.get("headers", {}),
            select=command.get("select", {}),
            cancel_token=self.commands[command["id"]][1],
        )

    async def op_call(self, command: Json) -> Json:
        answer = await self.to_target("call", command, command.get("payload", ""))
        return {"payload": answer.decode()}

    async def op_cancel(self, command: Json) -> None:
        if running := self.commands.get(command["command"]):
            task, token = running
            token.cancel() if self.sync else task.cancel()

    async def op_send(self, command: Json) -> None:
        for payload in command["payloads"]:
            await self.to_target("send", command, payload)
        await self.use(self.clients[command["client"]].flush)

    async def op_post(self, command: Json) -> None:
        await self.to_target("post", command, command.get("payload", ""))

    async def op_broadcast(self, command: Json) -> Json:
        answers = await self.to_target("broadcast", command, command.get("payload", ""))
        return {
            "answers": [
                {"endpoint": a.endpoint, "error": error_json(a.error)}
                if a.error
                else {"endpoint": a.endpoint, "payload": a.payload.decode()}
                for a in answers
            ]
        }

    # Streams.

    async def op_open(self, command: Json) -> Json:
        stream = await self.to_target("open_stream", command)
        number = next(self.numbers)
        self.streams[number] = stream
        return {"stream": number}

    async def op_read(self, command: Json) -> Json:
        stream = self.streams[command["stream"]]
        data = await self.use(stream.read1 if self.sync else stream.read, 64 << 10)
        return {"data": data.decode()} if data else {"end": True}

    async def op_write(self, command: Json) -> None:
        await self.use(self.streams[command["stream"]].write, command.get("data", "").encode())

    async def op_close_write(self, command: Json) -> None:
        self.streams[command["stream"]].close_write()

    async def op_close_stream(self, command: Json) -> None:
        stream, error = self.streams[command["stream"]], parse_error(command)
        stream.abort(error) if error else stream.close()
        self.end_handler(command["stream"], {})

    # Endpoints.

    async def op_endpoint_key(self, command: Json) -> Json:
        key = soe.endpoint_key(
            command["key"],
            command["app"],
            expires=datetime.fromtimestamp(command["expires"], timezone.utc),
            may_call=command.get("may_call"),
            several=command.get("several", False),
            can_list=command.get("list", False),
        )
        return {"key": key}

    async def op_presence(self, command: Json) -> Json:
        presence = await self.use(self.clients[command["client"]].presence, command["app"])
        return {"online": presence.online, "revision": presence.revision}

    async def op_list(self, command: Json) -> Json:
        page = await self.use(
            self.clients[command["client"]].list_endpoints,
            command["app"],
            after=command.get("after", ""),
            limit=command.get("limit") or 500,
        )
        endpoints = [{"name": e.name, "online": e.online} for e in page.endpoints]
        return {"endpoints": endpoints, "revision": page.revision, "after": page.after}

    async def op_watch(self, command: Json) -> None:
        name = command["client"]
        watch = functools.partial(
            self.clients[name].watch_endpoints, command["app"], command.get("revision", 0)
        )
        changes: Iterator[soe.Presence] | Any
        changes = watch(cancel_token=self.commands[command["id"]][1]) if self.sync else watch()
        while True:
            change = await (self.use(next, changes) if self.sync else anext(changes))
            state = {"name": change.name, "online": change.online, "revision": change.revision}
            self.emit({"event": "presence", "client": name, **state})


async def main() -> None:
    sync = "--sync" in sys.argv
    driver = Driver(sync=sync)
    name = "python-sync" if sync else "python"
    transport = "websocket" if "--websocket" in sys.argv else "tcp"
    driver.emit({"event": "ready", "name": name, "transport": transport, "features": FEATURES})
    commands = asyncio.StreamReader(limit=16 << 20)
    await driver.loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(commands), sys.stdin)
    async for line in commands:
        driver.start(json.loads(line))
    await asyncio.gather(*(driver.use(client.close) for client in driver.clients.values()))


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main())
