"""The binary layouts of docs/protocol.md: frames, envelopes, headers and segments."""

from __future__ import annotations

import struct
from collections.abc import Iterable

import msgspec

from ._errors import ProtocolError

# Kinds of frame, in the low three bits of the type.
REQUEST, RESPONSE, ERROR, CANCEL, NOTICE, OPEN, STREAM = range(1, 8)
KIND_MASK = 0x07

# Flags, in the rest of the type.
NAMED, RETRY, WAIT, DURABLE = 0x08, 0x10, 0x20, 0x40

# Control codes. The answer to a request has the next lower code.
LOGIN_HELLO = -1
LOGIN = -2
LOGOUT = -4
RELOAD = -6
HEARTBEAT = -8
WINDOW = -10
PROBE = -12
GOAWAY = -14
LEADER = -15
RENEW = -20
PRESENCE = -22
WATCH = -24
UNSENT = -26
LOWEST_CONTROL_CODE = -100

# Operations and flags of a stream's segments.
DATA, CLOSE, RESET, REPLAY = range(1, 5)
FROM_PROVIDER, FIN, ASK = 0x01, 0x02, 0x04

BROADCAST_INSTANCE = 255
MAX_SEGMENT_DATA = 32768
MAX_LENGTH_BEFORE_LOGIN = 65536
MAX_LENGTH = (64 << 20) + 131072  # with the highest max_payload that a node can have

PROBE_ENTRY = struct.Struct(">QHI")
OPEN_PREFIX = struct.Struct(">QB")

_HEADER = struct.Struct(">IHBHBhBI")
_HEADER_AND_ENVELOPE = struct.Struct(">IHBHBhBIQHIIBH")
_LENGTH = struct.Struct(">I")
_AFTER_LENGTH = struct.Struct(">HBHBhBIQHIIBH")
_ENVELOPE_END = _HEADER_AND_ENVELOPE.size
_CALL_KINDS = frozenset((REQUEST, RESPONSE, ERROR, CANCEL, OPEN))
_SEGMENT = struct.Struct(">BBQQQQQQ")
_LIMITER = b"\r\n"
_MIN_LENGTH = 15
_MIN_CALL_LENGTH = 36


class Frame(msgspec.Struct, gc=False):
    """A decoded frame. One without an envelope has its whole body in payload."""

    from_id: int
    from_sn: int
    to_id: int
    to_sn: int
    service: int
    type: int
    message_id: int
    payload: bytes = b""
    caller: int = 0
    slot: int = 0
    epoch: int = 0
    timeout_ms: int = 0
    key: bytes = b""
    headers: bytes = b""
    name: bytes = b""


class FrameReader:
    """Cuts a stream of bytes into frames."""

    def __init__(self, max_length: int = MAX_LENGTH) -> None:
        self.max_length = max_length
        self._pieces: list[bytes] = []  # the start of a frame that is not yet whole
        self._missing = 0  # how many more bytes are needed to make progress

    def feed(self, data: bytes) -> list[Frame]:
        """Returns the frames that data completes, or raises ProtocolError."""
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return []
            data = b"".join(self._pieces)
            self._pieces.clear()
        frames = []
        start, size, max_length = 0, len(data), self.max_length
        while start < size:
            end = start + 4
            if end <= size:
                (length,) = _LENGTH.unpack_from(data, start)
                if not _MIN_LENGTH <= length <= max_length:
                    raise ProtocolError(f"not an SOE frame: {data[start : start + 16]!r}")
                end += length
            if end > size:
                self._pieces.append(data[start:])
                self._missing = end - size
                break
            frames.append(_decode(data, start, end - 2))
            start = end
        return frames


def _decode(data: bytes, start: int, end: int) -> Frame:
    """Decodes the frame whose limiter is at end."""
    if data[end] != 0x0D or data[end + 1] != 0x0A:
        raise ProtocolError("a frame does not end with its limiter")
    at = start + _ENVELOPE_END
    if at > end:
        return _decode_plain(data, start, end)
    (from_id, from_sn, to_id, to_sn, service, type_, id_,
     caller, slot, epoch, timeout_ms, key_size, headers_size,
    ) = _AFTER_LENGTH.unpack_from(data, start + 4)  # fmt: skip
    if type_ & KIND_MASK not in _CALL_KINDS or LOWEST_CONTROL_CODE <= service < 0:
        return _decode_plain(data, start, end)
    key = headers = name = b""
    if key_size or headers_size:
        key = data[at : at + key_size]
        at += key_size
        headers = data[at : at + headers_size]
        at += headers_size
    if type_ & NAMED and type_ & KIND_MASK in (REQUEST, OPEN):
        name_size = data[at] if at < end else 0
        name = data[at + 1 : at + 1 + name_size]
        at += 1 + name_size
    if at > end:
        raise ProtocolError("an envelope does not fit its frame")
    return Frame(
        from_id, from_sn, to_id, to_sn, service, type_, id_, data[at:end],
        caller, slot, epoch, timeout_ms, key, headers, name,
    )  # fmt: skip


def _decode_plain(data: bytes, start: int, end: int) -> Frame:
    """Decodes a frame without an envelope."""
    _, from_id, from_sn, to_id, to_sn, service, type_, id_ = _HEADER.unpack_from(data, start)
    if type_ & KIND_MASK == 0:
        raise ProtocolError("a frame has an unknown kind")
    if type_ & KIND_MASK in _CALL_KINDS and not LOWEST_CONTROL_CODE <= service < 0:
        raise ProtocolError("an envelope does not fit its frame")
    body = data[start + _HEADER.size : end]
    return Frame(from_id, from_sn, to_id, to_sn, service, type_, id_, body)


def encode_plain(service: int, kind: int, message_id: int, body: bytes = b"") -> bytes:
    """Encodes a frame without an envelope or addresses: a control frame, or a segment."""
    header = _HEADER.pack(_MIN_LENGTH + len(body), 0, 0, 0, 0, service, kind, message_id)
    return b"".join((header, body, _LIMITER))


def encode_request(
    to_id: int,
    to_sn: int,
    service: int,
    type_: int,
    message_id: int,
    slot: int,
    epoch: int,
    timeout_ms: int,
    payload: bytes,
    key: bytes = b"",
    headers: bytes = b"",
    name: bytes = b"",
) -> bytes:
    """Encodes a caller's REQUEST, OPEN or CANCEL. The router fills in who sent it."""
    variable = key + headers
    if name:
        type_ |= NAMED
        variable += bytes((len(name),)) + name
    fixed = _HEADER_AND_ENVELOPE.pack(
        _MIN_CALL_LENGTH + len(variable) + len(payload), 0, 0, to_id, to_sn, service, type_,
        message_id, 0, slot, epoch, timeout_ms, len(key), len(headers),
    )  # fmt: skip
    return b"".join((fixed, variable, payload, _LIMITER))


def encode_answer(request: Frame, kind: int, payload: bytes) -> bytes:
    """Encodes a provider's RESPONSE or ERROR."""
    fixed = _HEADER_AND_ENVELOPE.pack(
        _MIN_CALL_LENGTH + len(payload), request.to_id, request.to_sn, request.from_id,
        request.from_sn, request.service, kind, request.message_id, request.caller,
        request.slot, 0, 0, 0, 0,
    )  # fmt: skip
    return b"".join((fixed, payload, _LIMITER))


def is_before(a: int, b: int) -> bool:
    """Compares two message ids, which wrap, by their signed 32-bit difference."""
    return (a - b) & 0x80000000 != 0


def encode_text(text: str) -> bytes:
    """Encodes a key or a header. Bytes that were not UTF-8 go back as they came."""
    return text.encode(errors="surrogateescape")


def decode_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode_headers(headers: Iterable[tuple[str, str]]) -> bytes:
    """Encodes headers, or raises ValueError if they are too long."""
    parts: list[bytes] = []
    for name_text, value_text in headers:
        name, value = encode_text(name_text), encode_text(value_text)
        if len(name) > 255 or len(value) > 65535:
            raise ValueError("a header's name has at most 255 bytes, and all headers 65535")
        parts += (bytes((len(name),)), name, len(value).to_bytes(2, "big"), value)
    return b"".join(parts)


def decode_headers(data: bytes) -> list[tuple[str, str]]:
    headers = []
    at = 0
    while at < len(data):
        name_end = at + 1 + data[at]
        end = name_end + 2 + int.from_bytes(data[name_end : name_end + 2], "big")
        if end > len(data):
            raise ProtocolError("a header does not fit its envelope")
        name, value = data[at + 1 : name_end], data[name_end + 2 : end]
        headers.append((decode_text(name), decode_text(value)))
        at = end
    return headers


class Segment(msgspec.Struct, gc=False):
    """The body of a STREAM frame."""

    op: int
    flags: int
    caller: int
    provider: int
    number: int
    offset: int = 0
    received: int = 0
    limit: int = 0
    data: bytes = b""


def encode_segment(service: int, s: Segment) -> bytes:
    length = _MIN_LENGTH + _SEGMENT.size + len(s.data)
    header = _HEADER.pack(length, 0, 0, 0, 0, service, STREAM, 0)
    fixed = _SEGMENT.pack(
        s.op, s.flags, s.caller, s.provider, s.number, s.offset, s.received, s.limit
    )
    return b"".join((header, fixed, s.data, _LIMITER))


def decode_segment(body: bytes) -> Segment:
    if not 0 <= len(body) - _SEGMENT.size <= MAX_SEGMENT_DATA:
        raise ProtocolError(f"a segment has {len(body)} bytes")
    segment = Segment(*_SEGMENT.unpack_from(body))
    if not DATA <= segment.op <= REPLAY:
        raise ProtocolError(f"a segment has the unknown operation {segment.op}")
    if segment.flags & ~(FROM_PROVIDER | FIN | ASK):
        raise ProtocolError(f"a segment has the unknown flags {segment.flags:#x}")
    if max(segment.offset, segment.received, segment.limit) >= 1 << 53:
        raise ProtocolError("a segment has a count of 2^53 or more")
    segment.data = body[_SEGMENT.size :]
    return segment


def decode_broadcast(data: bytes) -> list[tuple[int, str, bytes]]:
    """Returns the kind, the endpoint and the body of each result of a broadcast."""
    results = []
    at = 0
    while at < len(data):
        name_end = at + 2 + int.from_bytes(data[at + 1 : at + 2], "big")
        end = name_end + 4 + int.from_bytes(data[name_end : name_end + 4], "big")
        if end > len(data) or data[at] not in (RESPONSE, ERROR):
            raise ProtocolError("a broadcast's answer is malformed")
        results.append((data[at], decode_text(data[at + 2 : name_end]), data[name_end + 4 : end]))
        at = end
    return results
