"""Forks, Ctrl-C and the interpreter's exit, each in a process of its own."""

import contextlib
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator

import pytest
from support import TIMEOUT, environment, wait_until

import soe
from soe.testing import Node

Connect = Callable[..., soe.Client]

PRELUDE = """
import asyncio, os, signal, sys, time, warnings
import soe
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
signal.signal(signal.SIGINT, signal.default_int_handler)
config, services = soe.Config.from_env(), soe.Services()
app = config.app.rpartition("@")[2]
"""


@contextlib.contextmanager
def program(config: soe.Config, source: str) -> Iterator[subprocess.Popen[str]]:
    """Runs a program, which must exit with 0 and write nothing to standard error."""
    command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(source)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(config), text=True, **pipes) as process:
        try:
            yield process
            _, errors = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, "")


def test_a_child_calls_in_its_own_session_and_leaves_the_parents(soe_node: Node, app: str) -> None:
    source = """
        services.raw("echo")(lambda request: request.payload)
        changes = []
        provider = soe.Client(config, services, on_status=changes.append).connect()
        caller = soe.Client(config).connect()
        before = caller.status
        if os.fork() == 0:
            assert caller.call(app, "echo", b"child") == b"child"
            assert caller.status.session not in (0, before.session)
            try:
                provider.call(app, "echo")
            except soe.Error as error:
                print(error)
            provider.shutdown()
            sys.exit()
        assert os.wait()[1] == 0
        assert caller.call(app, "echo", b"parent") == b"parent"
        assert caller.status == before and len(changes) == 1
    """
    with program(soe_node.config(app), source) as process:
        assert "before a fork" in process.stdout.readline()


def test_a_child_does_not_replace_its_parents_endpoint(soe_node: Node, app: str) -> None:
    source = """
        with soe.Client(config) as client:
            if os.fork() == 0:
                try:
                    client.presence(config.app)
                except soe.Error as error:
                    print(error.code)
                sys.exit()
            assert os.wait()[1] == 0
            assert client.presence(config.app).online
    """
    with program(soe_node.config(f"ann@{app}"), source) as process:
        assert process.stdout.readline() == "closed\n"


@pytest.mark.parametrize(
    "run",
    [
        "with soe.Client(config) as client: client.call(app, 'hang')",
        "asyncio.run(main())",
    ],
)
def test_ctrl_c_gives_a_call_up(connect: Connect, soe_node: Node, app: str, run: str) -> None:
    source = f"""
        async def main():
            async with soe.AsyncClient(config) as client:
                await client.call(app, "hang")
        try:
            {run}
        except KeyboardInterrupt:
            print("interrupted")
    """
    services, requests = soe.Services(), []

    @services.raw
    def hang(request: soe.Request) -> None:
        requests.append(request)
        request.cancel_token.wait(TIMEOUT)

    connect(services)
    with program(soe_node.config(app, timeout=3600), source) as process:
        wait_until(lambda: requests)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
    wait_until(lambda: requests[0].cancel_token.cancelled)


def test_a_signal_handler_can_shut_down(connect: Connect, soe_node: Node, app: str) -> None:
    source = """
        @services.json
        def work():
            time.sleep(0.05)  # The main thread then mostly waits already.
            signal.raise_signal(signal.SIGTERM)  # This thread gets it, which wakes no other.
            while not stopping:
                time.sleep(0.01)
            return "finished"
        stopping = []
        signal.signal(signal.SIGTERM, lambda *_: (stopping.append(1), client.shutdown()))
        client = soe.Client(config, services)
        client.connect().wait_closed()
    """
    with program(soe_node.config(app), source):
        assert connect().invoke(app, "work", wait=True) == "finished"


def test_exit_delivers_messages_and_logs_out_despite_a_stuck_handler(
    connect: Connect, soe_node: Node, app: str
) -> None:
    source = """
        @services.json
        def hang():
            hanging.append(1)
            time.sleep(3600)
        hanging = []
        client = soe.Client(config, services).connect()
        while not hanging:
            time.sleep(0.01)
        for number in range(20):
            client.send(app, "note", number, order_key="k")
    """
    services, seen = soe.Services(), []
    services.json("note")(lambda number: seen.append(number))
    client = connect(services)
    client.send(f"ann@{app}", "hang", wait=True)
    with program(soe_node.config(f"ann@{app}"), source):
        pass
    assert seen == [*range(20)]
    assert not client.presence(f"ann@{app}").online
