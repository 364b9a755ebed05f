"""What a handler is told about its call."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timezone

from . import _wire as wire
from ._cancel import CancelToken
from ._dedup_cache import IncomingCall
from ._errors import Error, ProtocolError

_OFFER = re.compile(r"[0-9]{1,20} [0-9]{1,20}")


def is_large_call_mark(name: str, value: str, *, is_stream: bool) -> bool:
    """Whether a first header marks a large call, or offers a stream for a large answer."""
    return name == "soe-stream" and (
        value == "call" if is_stream else bool(_OFFER.fullmatch(value))
    )


@dataclass(frozen=True)
class Delivery:
    """Describes a post that is being delivered from the app's mailbox.

    Attributes:
        id: Is the same at every attempt, so it tells a repeat.
        attempt: Counts from 1.
        posted: When the message was posted.
        fallback_for: At a fallback, the address of the endpoint that it was posted to.
    """

    id: int
    attempt: int
    posted: datetime
    fallback_for: str = ""


class Request:
    """A call, a delivery or the opening of a stream, as its handler gets it.

    Attributes:
        service: The name of the service.
        payload: The request's bytes. A stream has none.
        headers: The caller's headers.
        app: The calling app, as the router has verified it.
        endpoint: The verified name of the calling endpoint, or empty.
        order_key: The call's order key, or empty.
        delivery: Is set if the request is a post.
        is_stream: Whether the request opens a stream.
    """

    __slots__ = (
        "_call", "app", "delivery", "endpoint", "headers", "is_stream", "order_key", "payload",
        "service",
    )  # fmt: skip

    def __init__(self, call: IncomingCall, service: str) -> None:
        """Only the client makes requests. For a test, see ``soe.testing.make_request``."""
        frame = call.frame
        self._call = call
        self.service = service
        self.is_stream: bool = frame.type & wire.KIND_MASK == wire.OPEN
        self.payload: bytes = b"" if self.is_stream else frame.payload
        self.app: str = call.app or ""
        self.endpoint: str = wire.decode_text(frame.name) if frame.name else ""
        self.order_key: str = wire.decode_text(frame.key) if frame.key else ""
        self.headers: dict[str, str] = {}
        self.delivery: Delivery | None = None
        if frame.headers:
            try:
                self._read_headers(wire.decode_headers(frame.headers))
            except (ProtocolError, ValueError, OverflowError, OSError) as error:
                raise Error("bad_request", f"the headers are malformed: {error}") from None

    def _read_headers(self, headers: list[tuple[str, str]]) -> None:
        name, value = headers[0]
        if self._call.frame.type & wire.DURABLE and name == "soe-message":
            message_id, attempt, posted_ms, self.app, *more = value.split(" ")
            endpoint, fallback_for = [*more, "", ""][:2]
            self.endpoint = "" if endpoint == "*" else endpoint
            posted = datetime.fromtimestamp(int(posted_ms) / 1000, timezone.utc)
            self.delivery = Delivery(int(message_id), int(attempt), posted, fallback_for)
            del headers[0]
        elif is_large_call_mark(name, value, is_stream=self.is_stream):
            if self.is_stream:
                raise Error("unsupported", f"the service {self.service} takes no large calls")
            del headers[0]
        self.headers = dict(headers)

    @property
    def caller(self) -> str:
        """The caller's address: its app, or ``NAME@APP`` for an endpoint."""
        return f"{self.endpoint}@{self.app}" if self.endpoint else self.app

    @property
    def instance(self) -> int:
        """The caller's instance number, or 0 if it is not an instance."""
        return self._call.frame.from_sn

    @property
    def call_id(self) -> str:
        """The id for ``soe calls --id``."""
        return f"{self._call.frame.caller}-{self._call.frame.message_id}"

    @property
    def deadline(self) -> float:
        """When the caller stops waiting, by ``time.monotonic``."""
        return self._call.deadline

    @property
    def cancel_token(self) -> CancelToken:
        """Is cancelled at the deadline, when the caller gives up, and when the session ends.

        For an accepted stream, it is cancelled when the other end closes or the stream fails.
        """
        call = self._call
        if call.cancel_token is None:
            # The I/O thread sets the code and then looks for a token, so neither can be missed.
            call.cancel_token = CancelToken()
            if call.cancel_code:
                call.cancel_token.cancel()
        return call.cancel_token

    def __repr__(self) -> str:
        return f"<soe.Request {self.call_id} from {self.caller} to {self.service}>"
