"""Typed JSON, and what mypy makes of the API."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest
from mypy import api as mypy
from support import PACKAGE, raises

import soe
from soe._json import Decoder, encode_json


@dataclass
class Line:
    sku: str = ""
    tags: list[str] = field(default_factory=list)


@dataclass
class Order:
    lines: list[Line]
    notes: dict[str, int]
    scan: bytes
    placed: datetime
    gift: Line | None = None


def test_what_go_writes_is_read() -> None:
    from_go = b"""{"Lines":[{"SKU":"a1","Tags":null}],"Notes":null,"Scan":"aGk=","Gift":null,
        "Placed":"2026-03-02T14:07:33.123456001Z","Later":1}"""
    placed = datetime(2026, 3, 2, 14, 7, 33, 123456, timezone.utc)
    assert Decoder(Order).decode(from_go, "bad_request") == Order([Line("a1")], {}, b"hi", placed)


def test_bytes_and_times_are_written_as_go_reads_them() -> None:
    order = Order([], {}, b"hi", datetime(2026, 3, 2, tzinfo=timezone.utc))
    expected = b'{"lines":[],"notes":{},"scan":"aGk=","placed":"2026-03-02T00:00:00Z","gift":null}'
    assert encode_json(order) == expected


@pytest.mark.parametrize("zero", [Line(), "", 0, False, b"", None])
def test_an_empty_payload_is_the_zero_value(zero: object) -> None:
    assert Decoder(type(zero)).decode(b"", "bad_request") == zero


def test_typed_calls_check_both_directions(connect: Callable[..., soe.Client], app: str) -> None:
    services = soe.Services()

    @services.json("lines.tag")
    def tag(request: soe.Request, line: "Line") -> list[Line]:
        return [Line(line.sku, [request.caller])]

    services.json("who")(lambda value, request: [value, request.caller])
    client = connect(services)
    assert client.invoke(app, "lines.tag", Line("a1"), list[Line]) == [Line("a1", [app])]
    assert client.invoke(app, "lines.tag") == [{"sku": "", "tags": [app]}]
    with raises("bad_request", match="$.sku"):
        client.invoke(app, "lines.tag", {"sku": 1})
    with pytest.raises(soe.Error, match=rf"bad_answer: .* from {app}/lines.tag \(call \d"):
        client.invoke(app, "lines.tag", Line(), int)
    assert client.invoke(app, "who", 1, object) == [1, app]
    assert client.broadcast(app, "lines.tag", Line())[0].decode(list[Line]) == [Line("", [app])]
    with raises("no_service", match="chrage"):
        client.invoke(app, "chrage")


@dataclass
class Payment:
    amount: Decimal
    within: timedelta
    tries: int = 3
    note: str | None = "none given"


def test_numbers_durations_and_nulls_agree_with_go() -> None:
    payment = Payment(Decimal("12345678901234567.89"), timedelta(seconds=5), note=None)
    text = b'{"amount":12345678901234567.89,"within":5000000000,"tries":3,"note":null}'
    assert soe.encode_json(payment) == text
    from_go = text.replace(b"amount", b"Amount").replace(b'"tries":3', b'"Tries":null')
    assert soe.decode_json(from_go, Payment) == payment
    assert soe.decode_json(b"null\n", int) == 0


@pytest.mark.parametrize("value", [float("nan"), Decimal("Infinity"), datetime(2026, 1, 1)])
def test_a_value_that_go_cannot_read_is_refused(value: object) -> None:
    with raises("bad_request", maybe_ran=False):
        soe.encode_json({"values": [value]})


# With --strict, a comment that ignores an error which is not there is itself an error.
PROGRAM = """
from dataclasses import dataclass
from typing_extensions import assert_type
import soe

@dataclass
class Receipt:
    cents: int

services = soe.Services()

@services.json(idempotent=True)
def charge(cents: int) -> Receipt:
    return Receipt(cents)

@services.stream
async def copy(stream: soe.AsyncStream, request: soe.Request) -> None:
    async for data in stream:
        await stream.write(data)

@services.raw  # type: ignore[type-var]
def wrong(request: soe.Request) -> str:
    return ""

async def use(client: soe.Client, async_client: soe.AsyncClient) -> None:
    assert_type(charge(1), Receipt)
    assert_type(client.invoke("a", "b", 1, Receipt, timeout=2), Receipt)
    assert_type(await async_client.invoke("a", "b", 1, list[Receipt]), list[Receipt])
    client.call("a", "b", "text")  # type: ignore[arg-type]
    client.call("a", "b", order_key=1)  # type: ignore[arg-type]
    client.post("a", "b", ordre_key="k")  # type: ignore[call-arg]
"""


def test_mypy_understands_a_program(tmp_path: Path) -> None:
    (tmp_path / "program.py").write_text(PROGRAM)
    cache = f"--cache-dir={PACKAGE / '.mypy_cache'}"
    report, errors, status = mypy.run(["--strict", cache, str(tmp_path / "program.py")])
    assert status == 0, report + errors
