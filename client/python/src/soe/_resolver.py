"""Turning the names in calls into ids."""

from __future__ import annotations

import asyncio
from time import monotonic

from . import _control_messages as messages
from . import _wire as wire
from ._call_table import RESOLVING, OutgoingCall, Target
from ._errors import Error
from ._multiplexer import Multiplexer

FALLBACK_HEADER = "soe-fallback"

# An app, a service, and whether to give the service an id if it has none.
_Lookup = tuple[str, str, bool]


class Resolver:
    """Holds calls back while their ids are looked up, and keeps the order that is promised."""

    def __init__(self, mux: Multiplexer) -> None:
        self._mux = mux
        self._calls = mux.calls
        self._ids: dict[tuple[str, str], tuple[int, int]] = {}
        self._held: dict[str, dict[OutgoingCall, None]] = {}  # by app, in the order made
        self._lookups: dict[_Lookup, tuple[asyncio.Task[None], dict[OutgoingCall, None]]] = {}
        self._releases_due: set[str] = set()
        self._calls.on_unresolved_end = self._discard
        self._calls.on_stale_ids = self._forget

    def submit(self, call: OutgoingCall, now: float) -> None:
        """Passes a call that was added to the call table on to be sent, now or later."""
        target = call.target
        ids = self._ids.get((target.app, target.service))
        must_queue = target.app in self._held and _is_ordered(call)
        if ids is not None and call.fallback is None and not must_queue:
            call.app_id, call.service_id = ids
            self._calls.send(call, now)
        else:
            self._held.setdefault(target.app, {})[call] = None
            if self._resolve(call):
                self._release_soon(target.app)

    def start_over(self, unsent: list[OutgoingCall]) -> None:
        """Forgets the ids, since a new session may be with a restored cluster."""
        self._ids.clear()
        held = [call for calls in self._held.values() for call in calls]
        self._held.clear()
        for call in unsent + held:
            self.submit(call, monotonic())

    def _forget(self, call: OutgoingCall) -> None:
        for target in _targets(call):
            self._ids.pop((target.app, target.service), None)

    def _discard(self, call: OutgoingCall) -> None:
        if call not in self._held.get(call.target.app, ()):
            return
        del self._held[call.target.app][call]
        self._release_soon(call.target.app)
        for target in _targets(call):
            lookup = _lookup_for(call, target)
            if lookup in self._lookups:
                task, waiting = self._lookups[lookup]
                waiting.pop(call, None)
                if not waiting:
                    task.cancel()
                    del self._lookups[lookup]

    def _resolve(self, call: OutgoingCall) -> bool:
        """Fills in a call's ids and returns True, or else has the missing ones looked up."""
        found = []
        for target in _targets(call):
            ids = self._ids.get((target.app, target.service))
            if ids is None:
                lookup = _lookup_for(call, target)
                if lookup not in self._lookups:
                    self._lookups[lookup] = (asyncio.ensure_future(self._run(lookup)), {})
                self._lookups[lookup][1][call] = None
                return False
            found.append(ids)
        call.app_id, call.service_id = found[0]
        if call.fallback is not None:
            value = f"{found[1][0]} {found[1][1]} {call.fallback[1]}"
            call.fallback_header = wire.encode_headers([(FALLBACK_HEADER, value)])
        return True

    def _release_soon(self, app: str) -> None:
        if app not in self._releases_due:
            self._releases_due.add(app)
            asyncio.get_running_loop().call_soon(self._release, app)

    def _release(self, app: str) -> None:
        """Sends the held calls that have their ids and would overtake no ordered call."""
        self._releases_due.discard(app)
        held = self._held.get(app, {})
        blocked = False
        for call in list(held):
            if call.state == RESOLVING:
                if not self._resolve(call) or (blocked and _is_ordered(call)):
                    blocked = blocked or _is_ordered(call)
                    continue
                del held[call]
                self._calls.send(call, monotonic())
        if not held:
            self._held.pop(app, None)
        self._mux.flush_soon()

    async def _run(self, lookup: _Lookup) -> None:
        app_name, service, create = lookup
        waiting = self._lookups[lookup][1]
        # A failure counts only for the calls that were made before the request, since the
        # service may have come online in between. Later calls get another lookup.
        asked_for = list(waiting)
        try:
            app = await self.look_up(app_name, service, create=create)
            if (app_name, service) not in self._ids:
                for call in asked_for:
                    await self._end_without_id(call, app, service)
        except Error as error:
            for call in asked_for:
                self._fail(call, error)
        if lookup in self._lookups and self._lookups[lookup][1] is waiting:
            del self._lookups[lookup]
        for name in {call.target.app for call in waiting}:
            self._release(name)

    async def look_up(self, app_name: str, service: str, *, create: bool) -> messages.App:
        """Asks the router about an app, and keeps the ids of its services."""
        name = f"{app_name}/{service}"
        lists = {"services": [name]} if create else {"apps": [app_name], "check": [name]}
        directory = await self._mux.control.query(
            wire.RELOAD, {**lists, "reports_unsent": True}, messages.Directory
        )
        self._calls.epoch = max(self._calls.epoch, directory.epoch)
        if directory.denied:
            raise Error("not_authorized", f"the client's may_call does not cover {name}")
        app = next((app for app in directory.apps or () if app.name == app_name), None)
        if app is None:
            raise Error("not_found", f"there is no app {app_name}")
        # Only this service has passed the permission check.
        self._ids.pop((app_name, service), None)
        for entry in app.services or ():
            if entry.name == service:
                self._ids[app_name, service] = (app.id, entry.id)
        return app

    async def _end_without_id(self, call: OutgoingCall, app: messages.App, service: str) -> None:
        """Ends a call to a service that nobody has ever provided."""
        endpoint = call.target.endpoint.decode()
        if call.state != RESOLVING:
            return
        if obstacle := self._calls.obstacle(call, monotonic()):
            self._fail(call, obstacle)
        elif endpoint == "*":  # A broadcast that reaches nobody has an empty answer.
            self._discard(call)
            self._calls.remove(call)
            call.complete(None)
        elif endpoint:
            address = f"{endpoint}@{app.name}"
            error = Error("offline", f"{address} is offline, or does not provide {service}")
            if await self._is_online(app.name, endpoint):
                error = Error("no_service", f"{address} does not provide {service}")
            self._fail(call, error)
        else:
            self._fail(call, missing_service(app, service))

    def _fail(self, call: OutgoingCall, error: Error) -> None:
        if call.state == RESOLVING:  # Another lookup may have let it go meanwhile.
            self._calls.fail(call, error, monotonic())

    async def _is_online(self, app: str, endpoint: str) -> bool:
        body = {"app": app, "names": [endpoint]}
        try:
            answer = await self._mux.control.query(
                wire.PRESENCE, body, messages.Endpoints, "endpoints"
            )
        except Error as error:
            if error.code == "not_authorized":
                return False
            raise
        return any(state.online for state in answer.endpoints or ())


def missing_service(app: messages.App, service: str) -> Error:
    if app.instances:
        return Error("no_service", f"no instance of {app.name} provides {service}")
    return Error("not_found", f"no instance of {app.name} is online")


def _is_ordered(call: OutgoingCall) -> bool:
    return bool(call.key) or call.kind == "post"


def _targets(call: OutgoingCall) -> list[Target]:
    return [call.target] if call.fallback is None else [call.target, call.fallback[0]]


def _lookup_for(call: OutgoingCall, target: Target) -> _Lookup:
    return target.app, target.service, _is_ordered(call) or call.type & wire.WAIT != 0
