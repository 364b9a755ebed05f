"""App keys, endpoint keys and the signatures that they make."""

from __future__ import annotations

import base64
import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ._errors import Error
from ._names import split_endpoint_address

_ENDPOINT_PREFIX = "soe_ep_"
_CLAIMS_CONTEXT = b"soe-endpoint-1\n"
_MAX_CERTIFICATE = 4096
_SPACE = " \t\r\n\v\f\ufeff"  # ASCII white space and the byte order mark


class _Claims(msgspec.Struct, omit_defaults=True):
    address: str
    public_key: bytes
    expires: int
    may_call: list[str] | None = None
    several: bool = False
    can_list: bool = msgspec.field(default=False, name="list")


class Key:
    """A parsed key. Only an endpoint's key has a certificate, an address and an expiry."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise Error("bad_credentials", f"a key is a str, not {type(text).__name__}")
        secret = text.strip(_SPACE)
        if not secret:
            raise Error("bad_credentials", "the key is empty")
        self.certificate = self.address = ""
        self.expires = 0
        self._signed_claims = self._signature = b""
        is_endpoint_key = secret.startswith(_ENDPOINT_PREFIX + "eyJ")  # the start of JSON in base64
        if is_endpoint_key:
            self.certificate, _, secret = secret.rpartition(".")
        seed = hashlib.sha256(secret.encode(errors="replace")).digest()
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        if is_endpoint_key:
            self._read_certificate()

    def _read_certificate(self) -> None:
        try:
            claims_part, signature_part = self.certificate[len(_ENDPOINT_PREFIX) :].split(".")
            claims_json = _from_base64url(claims_part)
            self._signature = _from_base64url(signature_part)
            claims = msgspec.json.decode(claims_json, type=_Claims)
            split_endpoint_address(claims.address)
        except (ValueError, RecursionError, Error):
            raise Error("bad_credentials", "the endpoint's key is damaged") from None
        if claims.public_key != self.public_key():
            raise Error("bad_credentials", "the endpoint's key is damaged or cut short")
        self._signed_claims = _CLAIMS_CONTEXT + claims_json
        self.address, self.expires = claims.address, claims.expires

    def public_key(self) -> bytes:
        return self._private.public_key().public_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        return self._private.sign(message)

    def sign_login(self, address: str, nonce: bytes) -> bytes:
        return self.sign(b"soe-login-1\n" + address.encode() + b"\n" + nonce)

    def is_signed_by(self, app_public_key: bytes) -> bool:
        try:
            public_key = Ed25519PublicKey.from_public_bytes(app_public_key)
            public_key.verify(self._signature, self._signed_claims)
        except (InvalidSignature, ValueError):
            return False
        return True


def endpoint_key(
    app_key: str,
    address: str,
    *,
    expires: datetime | timedelta,
    may_call: Sequence[str] | None = None,
    several: bool = False,
    can_list: bool = False,
) -> str:
    """Makes a key that logs in only as one endpoint. It needs no connection.

    Args:
        app_key: The key of the endpoint's app.
        address: ``NAME@APP``.
        expires: When the key stops working, or how long from now.
        may_call: Narrows what the app may call. An empty list allows nothing.
        several: Allows several logins at once.
        can_list: Allows presence, and a broadcast to ``*@APP``.
    """
    split_endpoint_address(address)
    signer = Key(app_key)
    if signer.certificate:
        raise Error("bad_request", "an endpoint's key cannot make keys: use the app's key")
    if isinstance(may_call, str):
        raise TypeError("may_call is a list of permissions, not a str")
    if isinstance(expires, timedelta):
        expires = datetime.now(timezone.utc) + expires
    if not isinstance(expires, datetime):
        raise TypeError(f"expires is a datetime or a timedelta, not {type(expires).__name__}")
    secret = secrets.token_hex(20)
    permissions = None if may_call is None else list(may_call)
    public_key, expiry = Key(secret).public_key(), int(expires.timestamp())
    claims = msgspec.json.encode(
        _Claims(address, public_key, expiry, permissions, bool(several), bool(can_list))
    )
    signature = signer.sign(_CLAIMS_CONTEXT + claims)
    certificate = f"{_ENDPOINT_PREFIX}{_to_base64url(claims)}.{_to_base64url(signature)}"
    if len(certificate) > _MAX_CERTIFICATE:
        raise Error("bad_request", f"may_call makes the key longer than {_MAX_CERTIFICATE} bytes")
    return f"{certificate}.{secret}"


def _to_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _from_base64url(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
