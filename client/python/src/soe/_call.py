"""An outgoing call as the program and its middleware describe it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypedDict

from . import _wire as wire
from ._call_table import CallKind, OutgoingCall, Target
from ._cancel import CancelToken
from ._config import check_range
from ._errors import Error, cancel_error
from ._json import Decoder
from ._names import check_app, check_labels, check_service, split_address
from ._request import is_large_call_mark
from ._resolver import FALLBACK_HEADER

_TYPES = {"post": wire.REQUEST | wire.DURABLE, "stream": wire.OPEN}
_FALLBACK_HEADER_ROOM = 64
_LONGEST_TIMEOUT = 3599.999  # The protocol allows an hour, and milliseconds are rounded up.


@dataclass(frozen=True)
class Fallback:
    """The service that gets a post if its endpoint has not taken it in ``after`` seconds."""

    app: str
    service: str
    after: float


class CallOptions(TypedDict, total=False):
    """The keyword arguments of a call, a message, a post, a broadcast or a stream's opening.

    Attributes:
        timeout: Seconds until the deadline, in place of the client's default. An hour at most
            is used.
        order_key: Calls with one key run one at a time, in the order made. It implies ``wait``.
            A post may be stored although an earlier one failed, unless it waited for that one.
        wait: If no provider is online, the call waits for one until its deadline.
        instance: The call goes to the instance with this number.
        select: The call goes to an instance with all of these labels.
        headers: The handler gets these.
        fallback: Only for a post to an endpoint.
        cancel_token: Gives the call up when it is cancelled. It has no effect on a one-way
            message that has been queued.
    """

    timeout: float | None
    order_key: str
    wait: bool
    instance: int
    select: Mapping[str, str]
    headers: Mapping[str, str]
    fallback: Fallback | None
    cancel_token: CancelToken | None


@dataclass(slots=True)
class Call:
    """An outgoing call, which middleware may change before it passes it on.

    It also has a field for each of the CallOptions.

    Attributes:
        kind: ``"call"``, ``"send"``, ``"post"``, ``"broadcast"`` or ``"stream"``. For all but the
            first, the next step in the chain returns no bytes.
        app: The app, or ``NAME@APP``.
        service: The name of the service.
        payload: The request's bytes.
        id: The id for ``soe calls --id``, once the next step has ended. A one-way message and a
            broadcast to instances have none.
    """

    kind: CallKind
    app: str
    service: str
    payload: bytes = b""
    timeout: float | None = None
    order_key: str = ""
    wait: bool = False
    instance: int = 0
    select: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    fallback: Fallback | None = None
    cancel_token: CancelToken | None = None
    id: str = field(default="", init=False)


def make_call(kind: CallKind, app: str, service: str, payload: bytes, options: CallOptions) -> Call:
    try:
        call = Call(kind, app, service, payload, **options)  # type: ignore[arg-type]
    except TypeError:
        known = CallOptions.__annotations__
        unknown = ", ".join(name for name in options if name not in known)
        raise TypeError(f"unknown option {unknown}: the options are {', '.join(known)}") from None
    if options:  # Middleware must not change the program's own mappings.
        call.select, call.headers = dict(call.select or ()), dict(call.headers or ())
    return call


def decode_answer(call: Call, decoder: Decoder, answer: bytes) -> Any:
    try:
        return decoder.decode(answer, "bad_answer")
    except Error as error:
        error.message += f", from {call.app}/{call.service}"
        error.call_id = call.id
        raise


@functools.lru_cache(maxsize=1024)
def _target(address: str, service: str, wildcard: bool) -> Target:
    endpoint, app = split_address(address, wildcard=wildcard)
    check_service(service)
    return Target(app, service, endpoint.encode())


def prepare_plain(
    kind: CallKind, app: str, service: str, payload: bytes, timeout: float
) -> OutgoingCall:
    """Makes a call without options. Like prepare, it runs in the program's own thread."""
    if type(payload) is not bytes:
        payload = to_bytes(payload, "a payload")
    if timeout > _LONGEST_TIMEOUT:
        timeout = _LONGEST_TIMEOUT
    target, now = _target(app, service, kind == "broadcast"), monotonic()
    outgoing = OutgoingCall(kind, target, payload, now, now + timeout)
    if target.endpoint:
        outgoing.features = ("endpoints",)
    return outgoing


def prepare(call: Call, default_timeout: float) -> OutgoingCall:
    """Checks a call and encodes its options."""
    timeout = default_timeout
    if call.timeout is not None:
        check_range("timeout", call.timeout, float("-inf"), float("inf"))
        timeout = max(call.timeout, 0)
    outgoing = prepare_plain(call.kind, call.app, call.service, call.payload, timeout)
    if call.kind != "call" or call.order_key or call.wait or call.instance:
        _route(call, outgoing)
    if call.headers or call.select or call.fallback:
        _add_headers(call, outgoing)
    if call.cancel_token is not None and call.cancel_token.cancelled:
        raise cancel_error()
    return outgoing


def to_bytes(data: object, what: str) -> bytes:
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise TypeError(f"{what} is bytes, not {type(data).__name__}")
    return bytes(data)


def _route(call: Call, outgoing: OutgoingCall) -> None:
    to_endpoint = bool(outgoing.target.endpoint)
    check_range("instance", call.instance, 0, 255, whole=True)
    if not isinstance(call.order_key, str):
        raise TypeError(f"order_key is a str, not {type(call.order_key).__name__}")
    try:
        outgoing.key = wire.encode_text(call.order_key)
    except ValueError as error:
        raise Error("bad_request", f"the order key is not valid text: {error}") from None
    if len(outgoing.key) > 255:
        raise Error("bad_request", "an order key has at most 255 bytes")
    if call.instance and (to_endpoint or call.kind in ("post", "broadcast")):
        raise Error("bad_request", "a post, a broadcast or a call to an endpoint takes no instance")
    outgoing.type = _TYPES.get(call.kind, wire.REQUEST) | (wire.WAIT if call.wait else 0)
    outgoing.instance = call.instance
    if call.kind == "stream":
        outgoing.features += ("streams",)
    if to_endpoint and call.kind == "broadcast":
        outgoing.instance = wire.BROADCAST_INSTANCE


def _add_headers(call: Call, outgoing: OutgoingCall) -> None:
    if not all(isinstance(text, str) for header in call.headers.items() for text in header):
        raise TypeError("the names and values of headers are str")
    headers = [
        header
        for header in call.headers.items()
        if not any(is_large_call_mark(*header, is_stream=flag) for flag in (False, True))
    ]
    if call.select:
        check_labels(call.select, 8)
        if call.instance or outgoing.target.endpoint or call.kind == "broadcast":
            raise Error("bad_request", "select does not go with an instance, endpoint or broadcast")
        headers.insert(0, ("soe-select", ",".join(f"{n}={v}" for n, v in call.select.items())))
        outgoing.features += ("steering",)
    room = 65535
    if call.fallback is not None:
        _add_fallback(call.fallback, outgoing)
        room -= _FALLBACK_HEADER_ROOM
    elif call.kind == "post" and headers and headers[0][0] == FALLBACK_HEADER:
        headers.insert(0, (FALLBACK_HEADER, ""))  # The router takes the first one for its own.
    try:
        outgoing.headers = wire.encode_headers(headers)
    except ValueError as error:
        raise Error("bad_request", str(error)) from None
    if len(outgoing.headers) > room:
        raise Error("bad_request", f"the headers have at most {room} bytes together")
    outgoing.traceparent = call.headers.get("traceparent", "")


def _add_fallback(fallback: Fallback, outgoing: OutgoingCall) -> None:
    if outgoing.kind != "post" or not outgoing.target.endpoint:
        raise Error("bad_request", "only a post to an endpoint takes a fallback")
    check_app(fallback.app)
    check_service(fallback.service)
    check_range("a fallback's delay", fallback.after, 0.1, 30 * 86400)
    outgoing.fallback = (Target(fallback.app, fallback.service), round(fallback.after * 1000))
