"""The gateway's WebSocket, as a plain stream of bytes."""

from __future__ import annotations

import logging
from collections.abc import Callable

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from ._address import Address

_MESSAGE_SIZE = 64 << 10

# This logger has no parent. The program's log handlers may block, and the library's debug
# messages quote payloads, so neither may be reached from the I/O thread.
_SILENT_LOG = logging.Logger("soe.websocket", logging.CRITICAL)  # noqa: LOG001


class WebSocketFraming:
    """Starts the handshake when it is made. Nothing may be sent before the first bytes come."""

    def __init__(self, address: Address, write: Callable[[bytes], object]) -> None:
        self.end_reason = ""
        self._write = write
        self._protocol = ClientProtocol(parse_uri(address.url), logger=_SILENT_LOG)
        self._protocol.send_request(self._protocol.connect())
        self._flush()

    def receive(self, data: bytes) -> bytes:
        """Returns the bytes that data carries, and sets end_reason if the WebSocket is over."""
        self._protocol.receive_data(data)
        pieces = []
        for event in self._protocol.events_received():
            if not isinstance(event, Frame):
                continue
            if event.opcode in (Opcode.BINARY, Opcode.CONT):
                pieces.append(event.data)
            elif event.opcode in (Opcode.TEXT, Opcode.CLOSE):
                self.end_reason = "the gateway ended the WebSocket"
                break
        if failure := self._protocol.handshake_exc or self._protocol.parser_exc:
            self.end_reason = f"the WebSocket failed: {failure}"
        self._flush()
        return b"".join(pieces)

    def send(self, data: bytes) -> None:
        if self._protocol.state is State.OPEN:
            for start in range(0, len(data), _MESSAGE_SIZE):
                self._protocol.send_binary(data[start : start + _MESSAGE_SIZE])
            self._flush()

    def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            self._write(data)
