"""Typed JSON that agrees with Go's encoding/json, which Invoke and Func use."""

from __future__ import annotations

import functools
from typing import Any

import msgspec
from msgspec import inspect

from ._errors import Error, shorten

_RECORDS = (inspect.DataclassType, inspect.StructType, inspect.TypedDictType)
_LISTS = (inspect.ListType, inspect.SetType, inspect.FrozenSetType, inspect.VarTupleType)
_BYTES = (inspect.BytesType, inspect.ByteArrayType)
_ZEROS: dict[type, object] = {
    inspect.StrType: "",
    inspect.IntType: 0,
    inspect.FloatType: 0,
    inspect.BoolType: False,
}


def encode_request(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error("bad_request", f"encoding the request: {error}") from error


def bytes_or_json(value: object) -> bytes:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    return encode_request(value)


class Decoder:
    """Decodes payloads into one type. It raises TypeError when made for one that JSON lacks."""

    def __init__(self, type_: Any) -> None:
        self._decoder = msgspec.json.Decoder(type_)
        self._shape = inspect.type_info(type_)
        if isinstance(self._shape, inspect.CustomType):
            raise TypeError(f"{type_!r} cannot be read from JSON: make it a dataclass")

    def decode(self, payload: bytes, code: str) -> Any:
        """Returns the value, or raises an Error with the given code."""
        try:
            if payload in (b"", b"null"):
                payload = msgspec.json.encode(_zero(self._shape))
            if not isinstance(self._shape, inspect.AnyType):
                value = msgspec.json.decode(payload)
                adapted = _adapt(value, self._shape)
                if adapted != value:
                    payload = msgspec.json.encode(adapted)
            return self._decoder.decode(payload)
        except (ValueError, RecursionError) as error:
            what = "request" if code == "bad_request" else "answer"
            message = f"decoding the {what}: {shorten(str(error), 384)}"
            raise Error(code, message, maybe_ran=True) from None


@functools.lru_cache(maxsize=1024)
def decoder_for(type_: Any) -> Decoder:
    return Decoder(type_)


def _zero(shape: inspect.Type) -> object:
    """The JSON for an empty or null payload, which Go takes for the type's zero value."""
    return {} if isinstance(shape, _RECORDS) else _ZEROS.get(type(shape))


def _adapt(value: Any, shape: inspect.Type) -> Any:
    """Rewrites two habits of Go: null for an empty slice or map, and names in any case."""
    if isinstance(shape, inspect.Metadata):
        return _adapt(value, shape.type)
    if isinstance(shape, inspect.UnionType):
        choices = [t for t in shape.types if not isinstance(t, inspect.NoneType)]
        return _adapt(value, choices[0]) if value is not None and len(choices) == 1 else value
    if value is None:
        if isinstance(shape, _LISTS):
            return []
        if isinstance(shape, inspect.DictType):
            return {}
        return "" if isinstance(shape, _BYTES) else None
    if isinstance(value, list) and isinstance(shape, _LISTS):
        return [_adapt(item, shape.item_type) for item in value]
    if isinstance(value, dict) and isinstance(shape, inspect.DictType):
        return {key: _adapt(item, shape.value_type) for key, item in value.items()}
    if isinstance(value, dict) and isinstance(shape, _RECORDS):
        adapted = dict(value)
        for field in shape.fields:
            name = field.encode_name
            if name in value:
                adapted[name] = _adapt(value[name], field.type)
            elif key := next((key for key in value if key.lower() == name.lower()), None):
                adapted[name] = _adapt(value[key], field.type)
                if all(other.encode_name != key for other in shape.fields):
                    del adapted[key]
        return adapted
    return value
