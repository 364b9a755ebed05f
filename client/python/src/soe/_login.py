"""One login on one connection."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping

import msgspec

from . import _control_messages as messages
from . import _wire as wire
from ._config import Config
from ._connection import Connection
from ._keys import Key

SDK = "python/0.1.0"
_FEATURES = ("pacing", "receipts", "trunks", "streams", "endpoints")


class Login:
    """What a client states at each login."""

    def __init__(self, config: Config, services: Mapping[str, bool]) -> None:
        """Takes the names of the services, each with whether it is idempotent."""
        self.window = config.window
        self.resume = False
        self._token = secrets.token_hex(16)
        self._steers = bool(config.labels or config.standby or config.slow_start)
        optional = {
            "name": config.name,
            "sn": config.instance,
            "labels": dict(config.labels),
            "standby": bool(config.standby),
            "slow_start_ms": round((config.slow_start or 0) * 1000),
            "heartbeat_ms": round((config.heartbeat or 0) * 1000),
            "grace_ms": round((config.grace or 0) * 1000),
            "several": bool(config.several),
            "call_only": bool(config.call_only),
            "services": [{"name": n, "idempotent": flag} for n, flag in services.items()],
        }
        self._settings = {name: value for name, value in optional.items() if value}

    def start_over(self) -> None:
        """Makes the next login that of a new session."""
        self.resume = False
        self._token = secrets.token_hex(16)

    async def attempt(
        self, connection: Connection, address: str, key: Key, timeout: float
    ) -> messages.Welcome | messages.Refusal:
        """Returns the router's answer, or raises OSError or ProtocolError."""
        endpoint, _, app = address.rpartition("@")
        for feature, needed in (("endpoints", endpoint), ("steering", self._steers)):
            if needed and feature not in (connection.hello.features or ()):
                message = f"the leader's release lacks the feature {feature}"
                return messages.Refusal("unsupported", message)
        body: dict[str, object] = {
            "version": 1,
            "app": app,
            "signature": key.sign_login(address, connection.hello.nonce),
            "token": self._token,
            "resume": self.resume,
            "window": self.window,
            "sdk": SDK,
            "features": _FEATURES,
            **self._settings,
        }
        if endpoint:
            body["endpoint"] = endpoint
        if key.certificate:
            body["certificate"] = key.certificate
        # The first calls may come in the same read as the answer, so the limit is raised now.
        connection.reader.max_length = wire.MAX_LENGTH
        connection.write(wire.encode_plain(wire.LOGIN, wire.REQUEST, 1, msgspec.json.encode(body)))
        deadline = time.monotonic() + timeout
        while True:
            frame = await connection.next_frame(deadline)
            if frame.service == wire.LOGIN - 1 and frame.type & wire.KIND_MASK == wire.RESPONSE:
                self.resume = True
                return messages.decode(frame.payload, messages.Welcome)
            if frame.service in (wire.LOGIN - 1, wire.GOAWAY):
                return messages.decode(frame.payload, messages.Refusal)
