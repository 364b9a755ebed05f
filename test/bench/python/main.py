"""The benchmark's caller and provider in Python, for SOE and for NATS.

The Go harness in the folder above describes the job in BENCH_JOB, writes commands to standard
input, and reads one line of JSON for each from standard output.
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter

import nats
from nats.aio.msg import Msg

import soe

TIMEOUT = 30

Echo = Callable[[bytes], Awaitable[bytes | Msg]]


@asynccontextmanager
async def connect_soe(role: str, address: str, key: str) -> AsyncIterator[Echo]:
    services = soe.Services()
    if role == "provider":

        @services.raw
        async def echo(request: soe.Request) -> bytes:
            return request.payload

    config = soe.Config(seeds=address, app=role, key=key, timeout=TIMEOUT)
    client = await soe.AsyncClient(config, services).connect()
    try:
        yield partial(client.call, "provider", "echo")
    finally:
        await client.close()


@asynccontextmanager
async def connect_nats(role: str, address: str, _key: str) -> AsyncIterator[Echo]:
    client = await nats.connect(address)
    if role == "provider":

        async def echo(message: Msg) -> None:
            await client.publish(message.reply, message.data)

        await client.subscribe("echo", queue="provider", cb=echo)
        await client.flush()
    try:
        yield partial(client.request, "echo", timeout=TIMEOUT)
    finally:
        await client.close()


class Load:
    """Keeps calls in flight, checks each answer, and records how long each took."""

    def __init__(self, echo: Echo, in_flight: int, size: int) -> None:
        self.echo = echo
        self.running = True
        self.latencies: list[float] = []
        self.began = perf_counter()
        self.workers = asyncio.gather(*(self.work(n, size) for n in range(in_flight)))
        self.workers.add_done_callback(exit_on_failure)

    async def work(self, worker: int, size: int) -> None:
        number = worker << 40
        while self.running:
            number += 1
            payload = number.to_bytes(8, "big").ljust(size, b".")
            sent = perf_counter()
            answer = await self.echo(payload)
            self.latencies.append(perf_counter() - sent)
            if (answer if isinstance(answer, bytes) else answer.data) != payload:
                raise ValueError("an answer differs from its request")

    async def obey(self, command: str) -> dict[str, float]:
        if command == "start":
            self.latencies, self.began = [], perf_counter()
        elif command == "stop":
            seconds, latencies = perf_counter() - self.began, sorted(self.latencies)
            count = len(latencies)
            p50, p99 = (round(latencies[int(count * share)] * 1e6) for share in (0.5, 0.99))
            return {"Count": count, "Seconds": seconds, "P50": p50, "P99": p99}
        elif command == "finish":
            self.running = False
            await self.workers
        return {}


def exit_on_failure(workers: asyncio.Future[list[None]]) -> None:
    if not workers.cancelled() and (failure := workers.exception()):
        print(f"a call failed: {failure!r}", file=sys.stderr, flush=True)
        os._exit(1)  # An ordinary exit would wait for the thread that reads standard input.


async def main() -> None:
    job = json.loads(os.environ["BENCH_JOB"])
    role, server, shape = job["Role"], job["Server"], job["Shape"]
    connect = {"soe": connect_soe, "nats": connect_nats}[job["System"]]
    address = server["Providers" if role == "provider" else "Callers"]
    async with connect(role, address, server.get("Key", "")) as echo:
        load = Load(echo, shape["InFlight"] if role == "caller" else 0, shape["Size"])
        print("{}", flush=True)
        while command := (await asyncio.to_thread(sys.stdin.readline)).strip():
            reply = await load.obey(command) if role == "caller" else {}
            print(json.dumps(reply), flush=True)
        await load.obey("finish")


if __name__ == "__main__":
    asyncio.run(main())
