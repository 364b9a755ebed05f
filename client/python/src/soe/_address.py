"""The addresses of seeds and nodes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from ._errors import Error, quote

_DEFAULT_PORTS = {"tcp": 7420, "tls": 7420, "ws": 80, "wss": 443}


class Address(NamedTuple):
    scheme: str  # tcp, tls, ws or wss
    host: str
    port: int
    path: str = ""  # only for a WebSocket

    @property
    def is_websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def is_secure(self) -> bool:
        return self.scheme in ("tls", "wss")

    def __str__(self) -> str:
        prefix = "" if self.scheme == "tcp" else f"{self.scheme}://"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{prefix}{host}:{self.port}{self.path.partition('?')[0]}"

    @property
    def url(self) -> str:
        """The address with its query, which messages leave out since it may hold a secret."""
        return str(self) + "".join(self.path.partition("?")[1:])


def parse_address(text: str, default_scheme: str = "tcp") -> Address:
    try:
        return _parse(text.strip(), default_scheme)
    except ValueError as error:
        forms = "host:port, tls://host:port, ws://host or wss://host"
        shown = re.sub(r"[^/]*@", "...@", text.partition("?")[0])
        raise Error("bad_request", f"the seed {quote(shown)} is not {forms}: {error}") from None


def _parse(text: str, default_scheme: str) -> Address:
    if not text.isprintable() or " " in text:
        raise ValueError("it has white space or a control character")
    url = urlsplit(text if "://" in text else f"{default_scheme}://{text}")
    if url.scheme not in _DEFAULT_PORTS:
        raise ValueError("its scheme is unknown")
    if not url.hostname or url.port == 0 or "@" in url.netloc or url.fragment:
        raise ValueError("it needs a host and a port above 0, and takes no user or fragment")
    host = url.hostname.encode("idna").decode()
    address = Address(url.scheme, host, url.port or _DEFAULT_PORTS[url.scheme])
    path = "" if url.path == "/" else url.path
    query = f"?{url.query}" if url.query else ""
    if address.is_websocket:
        return address._replace(path=(path or "/ws") + query)
    if path or query:
        raise ValueError("only a WebSocket has a path")
    return address


def parse_seeds(seeds: str | Sequence[str], *, tls: bool) -> list[Address]:
    """Parses the seeds. If one node is reached over TLS, or tls is set, all of them are."""
    texts = seeds.split(",") if isinstance(seeds, str) else list(seeds)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("each seed is a str, such as 'host:7420'")
    addresses = [parse_address(text) for text in texts]
    schemes = {address.scheme for address in addresses}
    if not addresses:
        raise Error("bad_request", "there are no seeds")
    if len({address.is_websocket for address in addresses}) > 1:
        raise Error("bad_request", "the seeds must be all nodes or all WebSockets")
    if {"ws", "wss"} <= schemes:
        raise Error("bad_request", "a ws:// seed beside a wss:// one is not encrypted: use wss://")
    if tls and "ws" in schemes:
        raise Error("bad_request", "tls is set, but a ws:// seed is not encrypted: use wss://")
    if not addresses[0].is_websocket and (tls or "tls" in schemes):
        addresses = [address._replace(scheme="tls") for address in addresses]
    return list(dict.fromkeys(addresses))
