"""A real SOE node for tests. Installing the package gives pytest the fixture ``soe_node``."""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import IO, Any

from . import _wire as wire
from ._config import Config
from ._dedup_cache import IncomingCall
from ._keys import endpoint_key
from ._names import split_address
from ._request import Delivery, Request

__all__ = ["Node", "make_request"]

_STEP_TIMEOUT = 60.0  # is long because test machines are often busy

# On Windows, terminate would skip the program's cleanup, and Ctrl-Break needs a process group.
if sys.platform == "win32":
    _STOP_SIGNAL, _CREATION_FLAGS = signal.CTRL_BREAK_EVENT, subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _STOP_SIGNAL, _CREATION_FLAGS = signal.SIGTERM, 0


def make_request(
    payload: bytes = b"",
    *,
    caller: str = "test",
    service: str = "test",
    headers: Mapping[str, str] | None = None,
    order_key: str = "",
    timeout: float = 30,
    delivery: Delivery | None = None,
) -> Request:
    """Makes a Request for calling a handler without a node. caller is an app or ``NAME@APP``."""
    endpoint, app = split_address(caller)
    frame = wire.Frame(0, 0, 0, 0, 0, wire.REQUEST, 0, payload)
    call = IncomingCall(frame, time.monotonic() + timeout, connection=0, retried=False, app=app)
    request = Request(call, service)
    request.endpoint, request.order_key, request.delivery = endpoint, order_key, delivery
    request.headers = dict(headers or {})
    return request


class Node:
    """A throwaway node on loopback, which runs until ``close`` or the end of a ``with`` block.

    The program is ``$SOE_BIN``, or else ``soe`` on the ``PATH``. With ``size`` above 1, it is a
    cluster of that many nodes. Raises RuntimeError if the program is missing or does not start.

    Attributes:
        seeds: The client addresses.
        gateways: The WebSocket URLs, which can stand in for the seeds.
        pids: The process id of each node, by its name. A node that is killed starts again after
            3 s, with an id that is not listed here.
    """

    def __init__(self, size: int = 1) -> None:
        self._program = _find_program()
        self._keys: dict[str, str] = {}
        # The developer's own settings must not reach this node, or lead a command to another.
        self._environment = {n: v for n, v in os.environ.items() if not n.startswith("SOE_")}
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [self._program, "dev", f"--nodes={size}", "--any-ports", "--traffic=false", "-ojson"],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            creationflags=_CREATION_FLAGS,
            text=True,
        )
        try:
            cluster = self._wait_until_ready()
        except BaseException:
            self.close()
            raise
        self.seeds: list[str] = cluster["seeds"]
        self.gateways: list[str] = [f"ws://{node['gateway']}" for node in cluster["nodes"]]
        self.pids: dict[str, int] = {node["name"]: node["pid"] for node in cluster["nodes"]}
        self._environment["SOE_SEEDS"] = ",".join(self.seeds)
        self._environment["SOE_ADMIN_KEY"] = cluster["admin_key"]
        self._keys[cluster["app"]] = cluster["key"]

    def _wait_until_ready(self) -> Any:
        found: queue.SimpleQueue[Any] = queue.SimpleQueue()
        reader = threading.Thread(
            target=_read_json, args=(self._process.stdout, found), daemon=True
        )
        reader.start()
        try:
            cluster = found.get(timeout=_STEP_TIMEOUT)
        except queue.Empty:
            cluster = None
        if cluster is None:
            self._log.seek(0)
            raise RuntimeError(f"'{self._program} dev' did not start: {self._log.read(4096)}")
        return cluster

    def run(self, *arguments: str) -> str:
        """Runs a ``soe`` command as this node's admin, and returns its output."""
        done = subprocess.run(
            [self._program, *arguments],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_STEP_TIMEOUT,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"'soe {' '.join(arguments)}' failed: {done.stderr.strip()}")
        return done.stdout

    def config(self, app: str, *, may_call: Sequence[str] = ("*",), **settings: Any) -> Config:
        """Returns the Config of an app, or of ``NAME@APP`` with an endpoint's key of its own.

        The app is registered with ``may_call`` when it is first named.
        """
        endpoint, _, name = app.rpartition("@")
        if name not in self._keys:
            permissions = [f"--may-call={permission}" for permission in may_call]
            added = self.run("app", "add", "-ojson", *permissions, "--", name)
            self._keys[name] = json.loads(added)["key"]
        key = self._keys[name]
        if endpoint:
            several = settings.get("several", False)
            key = endpoint_key(key, app, expires=timedelta(days=1), several=several, can_list=True)
        return Config(**{"seeds": self.seeds, "app": app, "key": key, **settings})

    def close(self) -> None:
        """Stops the node and removes its data."""
        self._process.send_signal(_STOP_SIGNAL)
        try:
            self._process.wait(_STEP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _find_program() -> str:
    named = os.environ.get("SOE_BIN")
    if program := shutil.which(named or "soe"):
        return os.path.abspath(program)
    problem = f"SOE_BIN is {named!r}, which is not a program" if named else "soe is not on the PATH"
    raise RuntimeError(
        f"{problem}. Build it with 'go build ./cmd/soe' in SOE's repository, and set SOE_BIN to it."
    )


def _read_json(output: IO[str], found: queue.SimpleQueue[Any]) -> None:
    """Reports the first JSON value, or None without one, and reads on so the pipe never fills."""
    with output:
        text = ""
        for line in output:
            text += line
            try:
                found.put(json.loads(text))
                break
            except ValueError:
                continue
        found.put(None)
        for _ in output:
            pass
