"""Streams as binary files."""

import contextlib
import gzip
import io
import queue
import random
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT, raises

import soe

Connect = Callable[..., soe.Client]


def copy_services() -> soe.Services:
    services = soe.Services()
    services.stream("copy")(lambda stream, request: shutil.copyfileobj(stream, stream))
    return services


def test_one_thread_writes_while_another_reads(connect: Connect, app: str) -> None:
    data = random.Random(1).randbytes(8 << 20)
    with connect(copy_services()).open_stream(app, "copy") as stream, ThreadPoolExecutor() as pool:
        echoed = pool.submit(stream.read)
        assert stream.write(data) == len(data)
        stream.close_write()
        assert echoed.result(TIMEOUT) == data


def test_the_standard_library_takes_a_stream_for_a_file(connect: Connect, app: str) -> None:
    services = soe.Services()

    @services.stream
    def unzip(stream: soe.Stream, request: soe.Request) -> None:
        with gzip.open(stream) as lines:
            stream.writelines(lines)

    stream = connect(services).open_stream(app, "unzip")
    stream.write(gzip.compress("one\ntwo\nthré\nfour".encode()))
    stream.close_write()
    assert (stream.readline(2), next(stream)) == (b"on", b"e\n")
    with io.TextIOWrapper(stream, encoding="utf-8") as text:
        assert list(text) == ["two\n", "thré\n", "four"]
    assert stream.closed


@pytest.mark.parametrize("ending", ["exception", "dropped"])
def test_an_unfinished_upload_is_not_a_clean_end(connect: Connect, app: str, ending: str) -> None:
    services, results = soe.Services(), queue.SimpleQueue()

    @services.stream
    def upload(stream: soe.Stream, request: soe.Request) -> None:
        try:
            results.put(stream.read())
        except soe.Error as error:
            results.put((error.code, stream.read1(), request.cancel_token.wait(TIMEOUT)))

    stream = connect(services).open_stream(app, "upload")
    stream.write(b"part")
    if ending == "exception":
        with contextlib.suppress(OSError), stream:
            raise OSError("the disk failed")
    del stream
    assert results.get(timeout=TIMEOUT) == ("canceled", b"part", True)


def test_a_timeout_leaves_the_stream_usable(connect: Connect, app: str) -> None:
    with connect(copy_services()).open_stream(app, "copy") as stream:
        stream.timeout = 0.01
        with pytest.raises(TimeoutError):
            stream.read(1)
        stream.timeout = None
        stream.write(b"late")
        stream.close_write()
        assert stream.read() == b"late"


def test_streams_are_limited_and_closing_makes_room(connect: Connect, app: str) -> None:
    connect(copy_services())
    client = connect(max_streams=2)
    with client.open_stream(app, "copy"):
        for _ in range(100):
            with client.open_stream(app, "copy") as stream:
                with raises("overloaded", maybe_ran=False):
                    client.open_stream(app, "copy")
                stream.close_write()
                assert stream.read() == b""
    with raises("unsupported"):
        client.call(app, "copy")


@pytest.mark.parametrize("ending", ["close", "close_write"])
def test_an_interrupted_write_is_no_clean_end(connect: Connect, app: str, ending: str) -> None:
    services, go, seen = soe.Services(), queue.SimpleQueue(), queue.SimpleQueue()

    @services.stream
    def take(stream: soe.Stream, request: soe.Request) -> None:
        go.get(timeout=TIMEOUT)
        try:
            seen.put(len(stream.read()))
        except soe.Error as error:
            seen.put(error.code)

    stream = connect(services).open_stream(app, "take")
    stream.timeout = 0.01
    with pytest.raises(TimeoutError):
        stream.write(bytes(1 << 20))
    with raises("closed", match="interrupted"):
        stream.write(b"more")
    getattr(stream, ending)()
    go.put(None)
    assert seen.get(timeout=TIMEOUT) == "canceled"


def test_a_handler_that_returns_a_coroutine_fails(connect: Connect, app: str) -> None:
    async def serve() -> None: ...

    services = soe.Services()
    services.stream("wrapped")(lambda stream, request: serve())
    with connect(services).open_stream(app, "wrapped") as stream, raises("handler_error"):
        stream.read()
