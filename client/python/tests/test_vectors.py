"""The test vectors that all clients share."""

import base64
import json
import secrets
from datetime import datetime, timezone
from typing import Any

import pytest
from support import REPOSITORY, raises

import soe
from soe import _wire as wire
from soe._control_messages import Placement
from soe._discovery import placement_score
from soe._errors import ProtocolError
from soe._keys import Key

Vector = dict[str, Any]


def vectors(name: str, group: str) -> pytest.MarkDecorator:
    path = REPOSITORY / "test/conformance/vectors" / f"{name}.json"
    cases = json.loads(path.read_text(encoding="utf-8"))[group]
    return pytest.mark.parametrize("v", cases, ids=[case["name"] for case in cases])


def read(v: Vector) -> wire.Frame:
    (frame,) = wire.FrameReader(wire.MAX_LENGTH_BEFORE_LOGIN).feed(bytes.fromhex(v["frame"]))
    return frame


def header_of(frame: wire.Frame) -> Vector:
    names = ("from_id", "from_sn", "to_id", "to_sn", "service", "message_id")
    kind = frame.type & wire.KIND_MASK
    return {n: getattr(frame, n) for n in names} | {"kind": kind, "flags": frame.type - kind}


@vectors("frames", "valid")
def test_a_frame_is_read_however_it_is_cut(v: Vector) -> None:
    data, frame = bytes.fromhex(v["frame"]), read(v)
    assert header_of(frame) == v["header"]
    if frame.service < 0:
        assert frame.payload.hex() == v["body"]
        assert wire.encode_plain(frame.service, frame.type, frame.message_id, frame.payload) == data
    for cut in range(len(data)):
        reader = wire.FrameReader()
        assert reader.feed(data[:cut]) + reader.feed(data[cut:]) == [frame]


@vectors("frames", "invalid")
def test_a_bad_frame_is_refused(v: Vector) -> None:
    with pytest.raises(ProtocolError):
        read(v)


@vectors("envelopes", "valid")
def test_an_envelope_is_read_and_written(v: Vector) -> None:
    f = read(v)
    headers = wire.decode_headers(f.headers)
    assert header_of(f) == v["header"]
    assert v["envelope"] == {
        "caller": f.caller,
        "slot": f.slot,
        "epoch": f.epoch,
        "timeout": f.timeout_ms,
        "key": f.key.decode(),
        "headers": [list(header) for header in headers],
        "endpoint": f.name.decode(),
        "payload": f.payload.hex(),
    }
    assert wire.encode_headers(headers) == f.headers
    if not f.caller and not f.from_id:  # A caller leaves these for the router to fill in.
        route = (f.to_id, f.to_sn, f.service, f.type, f.message_id, f.slot, f.epoch, f.timeout_ms)
        assert wire.encode_request(*route, f.payload, f.key, f.headers, f.name).hex() == v["frame"]


@vectors("envelopes", "invalid")
def test_a_bad_envelope_is_refused(v: Vector) -> None:
    with pytest.raises(ProtocolError):
        wire.decode_headers(read(v).headers)


@vectors("segments", "valid")
def test_a_segment_is_read_and_written(v: Vector) -> None:
    fields = v["segment"] | {"number": int(v["segment"]["number"])}
    service, data = fields.pop("service"), bytes.fromhex(fields.pop("data"))
    segment = wire.Segment(**fields, data=data)
    assert wire.decode_segment(read(v).payload) == segment
    assert wire.encode_segment(service, segment).hex() == v["frame"]


@vectors("segments", "invalid")
def test_a_bad_segment_is_refused(v: Vector) -> None:
    with pytest.raises(ProtocolError):
        wire.decode_segment(read(v).payload)


@vectors("keys", "valid")
def test_a_key_has_its_public_key(v: Vector) -> None:
    assert Key(v["key"]).public_key() == base64.b64decode(v["public_key"])


@vectors("keys", "invalid")
def test_another_key_has_another_public_key(v: Vector) -> None:
    assert Key(v["key"]).public_key() != base64.b64decode(v["public_key"])


@vectors("signatures", "valid")
def test_a_login_is_signed(v: Vector) -> None:
    nonce = int(v["session"]).to_bytes(8, "big") if "session" in v else base64.b64decode(v["nonce"])
    assert Key(v["key"]).sign_login(v["address"], nonce) == base64.b64decode(v["signature"])


@vectors("endpoint_keys", "valid")
def test_an_endpoint_key_is_read_and_made(v: Vector, monkeypatch: pytest.MonkeyPatch) -> None:
    key, claims = Key(v["key"]), v["claims"]
    assert (key.address, key.expires) == (claims["address"], claims["expires"])
    assert key.is_signed_by(Key(v["app_key"]).public_key())
    assert not key.is_signed_by(Key("another key").public_key())
    monkeypatch.setattr(secrets, "token_hex", lambda _: v["key"].rpartition(".")[2])
    assert v["key"] == soe.endpoint_key(
        v["app_key"],
        claims["address"],
        expires=datetime.fromtimestamp(claims["expires"], timezone.utc),
        may_call=claims.get("may_call"),
        several=claims.get("several", False),
        can_list=claims.get("list", False),
    )


@vectors("endpoint_keys", "invalid")
def test_a_damaged_endpoint_key_is_refused(v: Vector) -> None:
    with raises("bad_credentials"):
        Key(v["key"])


@vectors("placement", "valid")
def test_nodes_are_scored(v: Vector) -> None:
    scores = [placement_score(v["endpoint"], Placement(**node)) for node in v["placement"]]
    assert scores == pytest.approx(v["scores"], rel=1e-9)
