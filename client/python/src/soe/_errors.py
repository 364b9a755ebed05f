"""The errors that the client raises, and their form on the wire."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

MAX_MESSAGE_BYTES = 8192
MAX_CODE_LENGTH = 64

_CANCEL_MESSAGES = {"canceled": "the call was given up", "deadline": "the deadline passed"}


class Error(Exception):
    """A failure of a call, a stream or a login. A handler raises one to choose its code.

    Attributes:
        code: A word such as ``"not_found"`` or ``"deadline"``, or a handler's own.
        message: The explanation for people.
        maybe_ran: False only if no handler has run the call or will, so it is safe to repeat.
        call_id: The id for ``soe calls --id``, or empty if the call has none.
        http: The gateway's answer, with the keys ``status``, ``retry_after`` and ``body``.
    """

    def __init__(
        self,
        code: str,
        message: str = "",
        *,
        maybe_ran: bool = False,
        http: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.maybe_ran = maybe_ran
        self.call_id = ""
        self.http = http

    def __str__(self) -> str:
        text = f"{self.code}: {self.message}" if self.message else self.code
        return f"{text} (call {self.call_id})" if self.call_id else text


class SendError(Error):
    """One-way messages have failed. The code and the cause are those of the first.

    Attributes:
        failed: How many have failed since the last flush.
    """

    failed: int = 0


class ProtocolError(Exception):
    """The other side sent bytes that break the protocol."""


class ErrorBody(msgspec.Struct, omit_defaults=True):
    """The JSON of an ERROR frame, or of the error in a stream's CLOSE or RESET."""

    code: str
    message: str = ""
    maybe_ran: bool = False
    http: dict[str, Any] | None = None


def copy_error(error: Error, *, maybe_ran: bool) -> Error:
    """Copies an error that many will raise, since raising one changes its traceback."""
    return Error(error.code, error.message, maybe_ran=maybe_ran, http=error.http)


def cancel_error(code: str = "canceled") -> Error:
    return Error(code, _CANCEL_MESSAGES[code])


def plain_error(error: Error) -> Error:
    """Copies the program's error, so that encoding it runs none of its code and cannot fail."""
    try:
        code, message = str(error.code), str(error.message)
    except Exception:
        return Error("handler_error", f"{type(error).__name__} has no code or no message")
    plain = Error(shorten(code, MAX_CODE_LENGTH), shorten(message, MAX_MESSAGE_BYTES))
    with contextlib.suppress(Exception):  # It is worth sending without a part that is not JSON.
        if error.http:
            plain.http = msgspec.json.decode(msgspec.json.encode(dict(error.http)))
    return plain


@contextlib.contextmanager
def as_value_error() -> Iterator[None]:
    """Keeps a mistake in settings or declarations from passing for the failure of a call."""
    try:
        yield
    except Error as error:
        raise ValueError(error.message) from error


def decode_error(payload: bytes) -> Error:
    try:
        body = msgspec.json.decode(payload, type=ErrorBody)
    except (ValueError, RecursionError):
        return Error("bad_answer", f"an unreadable error: {payload[:128]!r}", maybe_ran=True)
    return Error(body.code, body.message, maybe_ran=body.maybe_ran, http=body.http)


def encode_error(error: Error, *, maybe_ran: bool, limit: int) -> bytes:
    """Encodes an error in at most limit bytes, which is 1024 or more."""
    code = shorten(str(error.code), MAX_CODE_LENGTH) or "handler_error"
    text, size = str(error.message), MAX_MESSAGE_BYTES
    body = ErrorBody(code, shorten(text, size), maybe_ran)
    if error.http:
        try:
            payload = msgspec.json.encode(msgspec.structs.replace(body, http=dict(error.http)))
            if len(payload) <= limit:
                return payload
        except (TypeError, ValueError, RecursionError):
            pass  # The error is still worth sending without the part that is not JSON.
    while len(payload := msgspec.json.encode(body)) > limit:
        size //= 2
        body.message = shorten(text, size)
    return payload


def shorten(text: str, limit: int) -> str:
    """Returns valid UTF-8 text of at most limit bytes, leaving out the middle if it must."""
    data = text.encode(errors="replace")
    if len(data) > limit:
        half = (limit - 5) // 2
        data = data[:half] + b"[...]" + data[-half:]
    return data.decode(errors="ignore")


def quote(value: object) -> str:
    """Shows a user's input in a message, at a bounded length."""
    return shorten(repr(value), 128)
