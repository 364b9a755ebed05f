"""Typed JSON that agrees with Go's encoding/json, which Invoke and Func use."""

from __future__ import annotations

import functools
import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar, overload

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
_MAY_BE_NULL = (inspect.AnyType, inspect.NoneType, inspect.RawType)
_MICROSECOND = timedelta(microseconds=1)

# What msgspec writes for NaN and infinity, for a timedelta, and at the end of a naive datetime.
_MAY_DIFFER_FROM_GO = re.compile(rb'null|NaN|Infinity|"-?P[0-9T]|T[0-9:.]{8,15}"')
# Numbers pass through these two without losing a digit.
_EXACT_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_EXACT_ENCODER = msgspec.json.Encoder(decimal_format="number")

T = TypeVar("T")


def encode(value: object) -> bytes:
    """Raises TypeError or ValueError for a value that Go could not read."""
    payload = _EXACT_ENCODER.encode(value)
    if value is None or not _MAY_DIFFER_FROM_GO.search(payload):
        return payload
    plain = msgspec.to_builtins(value, builtin_types=(datetime, timedelta, Decimal))
    return _EXACT_ENCODER.encode(_for_go(plain))


def _for_go(value: object) -> object:
    if isinstance(value, dict):
        return {_for_go(key): _for_go(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_for_go(item) for item in value]
    if isinstance(value, (float, Decimal)) and not Decimal(value).is_finite():
        raise ValueError(f"JSON has no {value}")
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError("a datetime needs a time zone")
    return value // _MICROSECOND * 1000 if isinstance(value, timedelta) else value


@overload
def decode_json(payload: bytes, returns: type[T]) -> T: ...
@overload
def decode_json(payload: bytes, returns: object = ...) -> Any: ...
def decode_json(payload: bytes, returns: object = Any) -> Any:
    """Decodes a payload as ``invoke`` decodes its answer, or raises ``bad_answer``."""
    return decoder_for(returns).decode(payload, "bad_answer")


def encode_json(value: object) -> bytes:
    """Encodes a value as ``invoke`` does, or raises ``bad_request``."""
    try:
        return encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error("bad_request", f"encoding the request: {error}") from error


def bytes_or_json(value: object) -> bytes:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    return encode_json(value)


class Decoder:
    """Decodes payloads into one type. It raises TypeError when made for one that JSON lacks."""

    def __init__(self, type_: Any) -> None:
        type_ = Any if type_ is object else type_
        self._decoder = msgspec.json.Decoder(type_)
        self._shape = inspect.type_info(type_)
        if isinstance(self._shape, inspect.CustomType):
            raise TypeError(f"{type_!r} cannot be read from JSON: make it a dataclass")

    def decode(self, payload: bytes, code: str) -> Any:
        """Returns the value, or raises an Error with the given code."""
        try:
            if payload.strip() in (b"", b"null"):
                payload = msgspec.json.encode(_zero(self._shape))
            if not isinstance(self._shape, inspect.AnyType):
                value = _EXACT_DECODER.decode(payload)
                adapted = _adapt(value, self._shape)
                if adapted != value:
                    payload = _EXACT_ENCODER.encode(adapted)
            return self._decoder.decode(payload)
        except (ValueError, ArithmeticError, RecursionError) as error:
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
    """Rewrites Go's habits: null for what is empty, names in any case, and nanoseconds."""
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
    if type(value) is int and isinstance(shape, inspect.TimeDeltaType):
        return value // 1000 * _MICROSECOND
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
            if adapted.get(name) is None and not field.required and not _takes_null(field.type):
                adapted.pop(name, None)  # The field keeps its default, as in Go.
        return adapted
    return value


def _takes_null(shape: inspect.Type) -> bool:
    if isinstance(shape, inspect.Metadata):
        return _takes_null(shape.type)
    if isinstance(shape, inspect.UnionType):
        return any(_takes_null(choice) for choice in shape.types)
    return isinstance(shape, _MAY_BE_NULL)
