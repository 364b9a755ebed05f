"""The settings of a client, and the status that it reports."""

from __future__ import annotations

import codecs
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ._address import parse_seeds
from ._errors import Error, as_value_error, quote
from ._keys import Key
from ._names import check_labels, split_address

_SERVER_NAME = r"[A-Za-z0-9_:-]{1,63}(\.[A-Za-z0-9_-]{1,63}){0,126}"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a client. Times are in seconds. A bad one raises ValueError.

    Attributes:
        seeds: Nodes as ``host:port`` or ``tls://host:port``, or else gateways as ``ws://`` or
            ``wss://`` URLs. A str is split at its commas.
        app: The app to log in as, or ``NAME@APP``. It may be empty with an endpoint's key.
        key: The app's key, or an endpoint's. It may be empty with ``renew_key``.
        renew_key: Gives an endpoint's next key, when about a third of a key's life is left or
            the cluster refuses it. It runs in a thread, and may be async with an AsyncClient.
            If it takes longer than ``timeout``, it is called again.
        tls: The context for TLS, which turns it on. By default, secure seeds trust the
            system's certificates.
        tls_server_name: The name that certificates must have, in place of the host that is
            dialed. Set it if the nodes advertise IPs that their certificates lack.
        timeout: The default for calls, for connecting and for shutting down.
        window: How many handlers run at once.
        max_streams: How many streams the client opens, and accepts from one app. It accepts
            twice as many in all.
        labels: Steer calls to this instance. The label ``zone`` also steers its own calls.
        standby: The instance gets calls only while no other can take them.
        slow_start: The time in which the instance's share of the calls grows to the whole.
        instance: The instance number to ask for, from 1 to 255. 0 takes the lowest free one.
        name: Is shown in the console.
        heartbeat: The time between heartbeats, in place of the cluster's choice.
        grace: How long the session outlives its connection, in place of the cluster's choice.
        several: With the app's key, an endpoint stands beside other such logins of its name.
        call_only: An endpoint makes calls without being online or replacing a login.
    """

    seeds: str | Sequence[str] = "127.0.0.1:7420"
    app: str = ""
    key: str = field(default="", repr=False)
    renew_key: Callable[[], str | Awaitable[str]] | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    tls_server_name: str = ""
    timeout: float = 30.0
    window: int = 256
    max_streams: int = 16384
    labels: Mapping[str, str] = field(default_factory=dict)
    standby: bool = False
    slow_start: float | None = None
    instance: int = 0
    name: str = ""
    heartbeat: float | None = None
    grace: float | None = None
    several: bool = False
    call_only: bool = False

    def __post_init__(self) -> None:
        if self.tls is not None and not isinstance(self.tls, ssl.SSLContext):
            raise TypeError("tls is an ssl.SSLContext, as from ssl.create_default_context()")
        if self.renew_key is not None and not callable(self.renew_key):
            raise TypeError("renew_key is a function that returns a key")
        with as_value_error():
            self._check_values()

    def _check_values(self) -> None:
        seeds = parse_seeds(self.seeds, tls=self.tls is not None)
        if self.tls_server_name and not seeds[0].is_secure:
            raise Error("bad_request", "tls_server_name needs tls, or tls:// or wss:// seeds")
        if self.tls_server_name and not re.fullmatch(_SERVER_NAME, self.tls_server_name):
            raise Error("bad_request", "tls_server_name is not a host's name in ASCII")
        check_labels(self.labels, 16)
        check_range("timeout", self.timeout, 0.001, float("inf"))
        check_range("window", self.window, 1, 65535, whole=True)
        check_range("max_streams", self.max_streams, 1, 1 << 30, whole=True)
        check_range("instance", self.instance, 0, 255, whole=True)
        for name, low, high in (("slow_start", 1, 3600), ("heartbeat", 0.1, 60), ("grace", 1, 60)):
            if (value := getattr(self, name)) is not None:
                check_range(name, value, low, high)
        if len(self.name.encode()) > 256:
            raise Error("bad_request", "name has at most 256 bytes")
        self._check_login()

    def _check_login(self) -> None:
        if not self.key and self.renew_key is None:
            raise Error("bad_request", "a key is needed: set key, or SOE_KEY for from_env")
        key_address = Key(self.key).address if self.key else ""
        if "\n" in (self.key or "").strip():
            message = "the key has several lines: give the key alone, not all of 'soe app add'"
            raise Error("bad_request", message)
        if self.app and key_address and self.app not in (key_address, key_address.split("@")[-1]):
            raise Error("bad_credentials", f"the key is for {key_address}, not {quote(self.app)}")
        address = key_address or self.app
        if not address and self.key:
            raise Error("bad_request", "an app is needed: set app, or SOE_APP for from_env")
        endpoint = split_address(address)[0] if address else ""
        if self.key and not endpoint and (self.several or self.call_only or self.renew_key):
            raise Error("bad_request", "several, call_only and renew_key are for endpoints")

    @classmethod
    def from_env(cls, **settings: Any) -> Config:
        """Reads the variables that ``soe dev`` prints. The given settings override them.

        They are ``SOE_SEEDS``, ``SOE_APP``, and ``SOE_KEY`` or ``SOE_KEY_FILE``.
        """
        found: dict[str, Any] = {}
        for name in ("seeds", "app", "key"):
            if value := os.environ.get(f"SOE_{name.upper()}"):
                found[name] = value
        if "key" not in settings and (path := os.environ.get("SOE_KEY_FILE")):
            found["key"] = _read_key_file(path)
        return cls(**(found | settings))


def _read_key_file(path: str) -> str:
    data = Path(path).read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as from PowerShell
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8")
    except UnicodeDecodeError:
        raise ValueError(f"the key file {path} is not text in UTF-8 or UTF-16") from None


def check_range(name: str, value: float, low: float, high: float, *, whole: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)):
        raise TypeError(f"{name} is {'an int' if whole else 'a number'}, not {quote(value)}")
    if not low <= value <= high:
        allowed = f"at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise Error("bad_request", f"{name} must be {allowed}, not {value}")


State = Literal["connecting", "connected", "reconnecting", "refused", "closed"]


@dataclass(frozen=True)
class Status:
    """How a client stands with its cluster.

    Attributes:
        state: While ``"connecting"`` or ``"reconnecting"``, calls wait. While ``"refused"``, as
            under a ban, they fail at once and the client keeps trying. It is ``"closed"``
            before ``connect``, in a forked child until it is used, and once it has ended.
        session: The id of the session, or 0 without one.
        instance: The client's instance number, or 0 if it is not an instance.
        leader: The name of the last known leader.
        error: Why the client is reconnecting, was refused, or has closed by itself.
    """

    state: State
    session: int = 0
    instance: int = 0
    leader: str = ""
    error: Error | None = None
