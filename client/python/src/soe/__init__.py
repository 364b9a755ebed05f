"""The Python client of SOE: calls, messages and streams that survive the failure of a router.

``Client`` blocks and ``AsyncClient`` is for asyncio. Both take a ``Config``, and the
``Services`` that they provide, if any::

    services = soe.Services()

    @services.json
    def greet(name: str) -> str:
        return f"Hello, {name}"

    with soe.Client(soe.Config.from_env(), services) as client:
        print(client.invoke("demo", "greet", "Ada", str))

A failure is an ``Error``, whose ``maybe_ran`` says whether the call is safe to repeat.
The manual is docs/reference/python.md in SOE's repository.
"""

from ._async_client import AsyncClient
from ._broadcast import Answer
from ._call import Call, CallOptions, Fallback
from ._cancel import CancelToken
from ._client import Client
from ._config import Config, Status
from ._errors import Error, SendError
from ._json import decode_json, encode_json
from ._keys import endpoint_key
from ._presence import EndpointPage, Presence
from ._request import Delivery, Request
from ._services import Services
from ._streams import AsyncStream, Stream

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncStream",
    "Call",
    "CallOptions",
    "CancelToken",
    "Client",
    "Config",
    "Delivery",
    "EndpointPage",
    "Error",
    "Fallback",
    "Presence",
    "Request",
    "SendError",
    "Services",
    "Status",
    "Stream",
    "decode_json",
    "encode_json",
    "endpoint_key",
]

# Tracebacks and pickles then show the public names of the errors.
Error.__module__ = SendError.__module__ = __name__
