"""Seeded fuzzing: a parser gives a value or its own error, whatever the bytes."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

import pytest

import soe
from soe import _control_messages as messages
from soe import _wire as wire
from soe._address import parse_address
from soe._dedup_cache import IncomingCall
from soe._errors import ProtocolError, decode_error, encode_error
from soe._json import Decoder
from soe._keys import Key


@dataclass
class Order:
    items: list[int]
    notes: dict[str, bytes] | None = None


def mutations(valid: bytes, count: int = 3000) -> Iterator[bytes]:
    rng = random.Random(1)
    for _ in range(count):
        data = bytearray(valid)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            alphabet = rng.choice([valid, bytes(range(256))])
            data[at : at + rng.randint(0, 2)] = rng.choices(alphabet, k=rng.randint(0, 2))
        yield bytes(data)


def read_delivery(headers: bytes) -> soe.Request:
    frame = wire.Frame(2, 0, 3, 1, 1, wire.REQUEST | wire.DURABLE, 1, headers=headers)
    return soe.Request(IncomingCall(frame, 0, 0, retried=False), "work")


HEADERS = wire.encode_headers([("soe-message", "7 1 1700000000000 shop ann bob@chat"), ("a", "b")])
REQUEST = wire.encode_request(2, 0, 1, wire.REQUEST, 7, 3, 5, 1000, b"hi", b"k", HEADERS, b"ann")
FRAMES = REQUEST + wire.encode_plain(wire.HEARTBEAT, wire.REQUEST, 9) + REQUEST
SEGMENT = wire.encode_segment(1, wire.Segment(wire.DATA, 0, 1, 2, 3, data=b"hi"))[17:-2]
KEY = soe.endpoint_key("key", "ann@chat", expires=timedelta(hours=1), may_call=["a"]).encode()
HELLO = b'{"term":7,"nonce":"AAEC","nodes":["a:1"],"placement":[{"node":"n","weight":1}]}'

PARSERS: dict[str, tuple[Callable[[bytes], object], bytes]] = {
    "frames": (lambda data: wire.FrameReader(1000).feed(data), FRAMES),
    "headers": (wire.decode_headers, HEADERS),
    "delivery": (read_delivery, HEADERS),
    "segment": (wire.decode_segment, SEGMENT),
    "broadcast": (wire.decode_broadcast, b"\x02\x03ann\x00\x00\x00\x02hi\x03\x00\x00\x00\x00\x00"),
    "hello": (lambda data: messages.decode(data, messages.Hello), HELLO),
    "key": (lambda data: Key(wire.decode_text(data)), KEY),
    "address": (lambda data: parse_address(wire.decode_text(data)), b"wss://[::1]:443/ws?a=b"),
    "json": (
        lambda data: Decoder(Order).decode(data, "bad_request"),
        b'{"Items":[1,2],"notes":{"a":"aGk=","b":null}}',
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_accepts_or_refuses_damaged_input(name: str) -> None:
    parse, valid = PARSERS[name]
    parse(valid)
    accepted = 0
    for data in mutations(valid, 1000):
        with contextlib.suppress(ProtocolError, soe.Error):
            parse(data)
            accepted += 1
    assert 0 < accepted < 1000


def test_frames_do_not_depend_on_how_the_bytes_are_cut() -> None:
    rng = random.Random(2)
    expected = wire.FrameReader().feed(FRAMES * 5)
    for _ in range(300):
        reader, frames, rest = wire.FrameReader(), [], FRAMES * 5
        while rest:
            cut = rng.randint(1, 90)
            frames += reader.feed(rest[:cut])
            rest = rest[cut:]
        assert frames == expected


def test_any_error_can_be_read_and_passed_on_within_the_limit() -> None:
    valid = b'{"code":"no_funds","message":"' + b"\\u0001" * 300 + b'","http":{"status":402}}'
    for data in mutations(valid, 500):
        error = decode_error(data)
        payload = encode_error(error, maybe_ran=True, limit=1024)
        assert len(payload) <= 1024
        assert decode_error(payload).code == error.code
