"""Declaring the services that a client provides."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ._errors import as_value_error
from ._json import Decoder, encode
from ._names import check_service
from ._request import Request

if TYPE_CHECKING:
    from ._streams import AsyncStream, Stream

JsonHandler = TypeVar("JsonHandler", bound=Callable[..., object])
RawHandler = TypeVar(
    "RawHandler", bound=Callable[[Request], bytes | Awaitable[bytes | None] | None]
)
StreamHandler = TypeVar(
    "StreamHandler",
    bound="Callable[[Stream, Request], None] | Callable[[AsyncStream, Request], Awaitable[None]]",
)
F = TypeVar("F", bound=Callable[..., object])


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    is_async: bool


@dataclass(frozen=True)
class Service:
    name: str
    idempotent: bool = False
    calls: Handler | None = None  # takes a Request and returns bytes
    streams: Handler | None = None  # takes a stream and a Request


class Services:
    """The services of a client. Declare them all before it connects.

    Each decorator works bare or with a name, which is otherwise the function's, and returns the
    function unchanged. A ``def`` handler runs in a thread. An ``async def`` handler needs an
    AsyncClient, and runs on its event loop. One name may take both calls and streams.
    """

    def __init__(self) -> None:
        self._services: dict[str, Service] = {}
        self._in_use = False

    @overload
    def json(self, name: JsonHandler, /) -> JsonHandler: ...
    @overload
    def json(
        self, name: str | None = None, /, *, idempotent: bool = False
    ) -> Callable[[JsonHandler], JsonHandler]: ...
    def json(self, name: Any = None, /, *, idempotent: bool = False) -> Any:
        """Declares a handler of JSON values, which are decoded by its type hints.

        It may have one parameter for the value, and one with the type hint ``Request``, or
        with no hint and the name ``request``.
        An idempotent service is safe to run twice, so its calls move when an instance dies.
        """
        return self._decorate(name, _json_handler, idempotent=idempotent)

    @overload
    def raw(self, name: RawHandler, /) -> RawHandler: ...
    @overload
    def raw(
        self, name: str | None = None, /, *, idempotent: bool = False
    ) -> Callable[[RawHandler], RawHandler]: ...
    def raw(self, name: Any = None, /, *, idempotent: bool = False) -> Any:
        """Declares a handler that takes a Request, and returns bytes or None."""
        return self._decorate(name, lambda f: _plain_handler(f, "request"), idempotent=idempotent)

    @overload
    def stream(self, name: StreamHandler, /) -> StreamHandler: ...
    @overload
    def stream(self, name: str | None = None, /) -> Callable[[StreamHandler], StreamHandler]: ...
    def stream(self, name: Any = None, /) -> Any:
        """Declares a handler that takes a Stream, or an AsyncStream, and a Request.

        The stream is closed when it returns. The caller reads its error after its bytes.
        """
        return self._decorate(name, lambda f: _plain_handler(f, "stream", "request"), stream=True)

    def _decorate(
        self,
        name: Any,
        make_handler: Callable[[Callable[..., Any]], Handler],
        *,
        idempotent: bool = False,
        stream: bool = False,
    ) -> Any:
        def register(function: F) -> F:
            own_name = getattr(function, "__name__", "")
            service_name = own_name if name is None or callable(name) else name
            with as_value_error():
                check_service(service_name)
            if self._in_use:
                raise ValueError(f"{service_name} is declared after connecting")
            service = self._services.get(service_name, Service(service_name))
            if service.streams if stream else service.calls:
                raise ValueError(f"the service {service_name} is declared twice")
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise TypeError(f"the handler of {service_name} is a generator: write to a stream")
            handler = make_handler(function)
            if stream:
                service = dataclasses.replace(service, streams=handler)
            else:
                service = dataclasses.replace(service, calls=handler, idempotent=bool(idempotent))
            self._services[service_name] = service
            return function

        return register(name) if callable(name) else register


def take_services(services: Services | None) -> dict[str, Service]:
    """Returns the services for a login, after which no more may be declared."""
    if services is None:
        return {}
    services._in_use = True
    return services._services


def is_async(function: object) -> bool:
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)


def _plain_handler(function: Callable[..., Any], *parameters: str) -> Handler:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise TypeError(f"{function!r} must take ({', '.join(parameters)})") from None
    return Handler(function, is_async(function))


def _json_handler(function: Callable[..., Any]) -> Handler:
    decoders = [None if hint is Request else Decoder(hint) for hint in _parameter_hints(function)]
    if sum(decoder is not None for decoder in decoders) > 1:
        advice = "hint the request as soe.Request, and group values in a dataclass"
        raise TypeError(f"{function!r} may take one value and a Request: {advice}")

    def arguments(request: Request) -> list[Any]:
        return [d.decode(request.payload, "bad_request") if d else request for d in decoders]

    def handle(request: Request) -> bytes:
        return encode(function(*arguments(request)))

    async def handle_async(request: Request) -> bytes:
        return encode(await function(*arguments(request)))

    return Handler(handle_async, True) if is_async(function) else Handler(handle, False)


def _parameter_hints(function: Callable[..., Any]) -> list[Any]:
    """Returns the type of each positional parameter, with a default for one without a hint."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
    except NameError as error:
        raise TypeError(f"the type hints of {function!r} must be global names: {error}") from None
    hints = []
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            hint = parameter.annotation
            default = Request if parameter.name == "request" else typing.Any
            hints.append(default if hint is parameter.empty else hint)
        elif parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
            raise TypeError(f"{function!r} has the keyword-only parameter {parameter.name}")
    return hints
