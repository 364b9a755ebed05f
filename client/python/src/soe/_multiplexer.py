"""The traffic of a session: frames in to the tables, batches of frames out, and one timer."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from . import _control_messages as messages
from . import _wire as wire
from ._call_table import CallTable
from ._config import Config
from ._connection import Connection
from ._control import Control
from ._dedup_cache import DedupCache
from ._liveness import Liveness
from ._provider_table import ProviderHost, ProviderTable
from ._stream_table import StreamTable

_REQUESTS = (wire.REQUEST, wire.OPEN)
_ANSWERS = (wire.RESPONSE, wire.ERROR)


class Multiplexer:
    """Joins the tables to the current connection, if there is one.

    The tables only append frames to a list. Whoever has changed one calls flush or flush_soon,
    so that a whole batch of work costs one write.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, config: Config, host: ProviderHost) -> None:
        self._loop = loop
        self._output: list[bytes] = []
        self.calls = CallTable(self._output)
        self.provider = ProviderTable(self._output, host, config.window, DedupCache())
        self.streams = StreamTable(self._output, config.max_streams)
        self.control = Control(self._send)
        self.liveness = Liveness(1, 1, 0, monotonic())

        self.connection: Connection | None = None
        self.resumed_at = -math.inf
        self.goaway: messages.Refusal | None = None  # what ended the last connection
        self.lost_reason = ""
        self.changed = asyncio.Event()  # is set when connection or in_doubt changes
        self.on_leader: Callable[[messages.LeaderChange], None] = lambda change: None
        self.on_key_rotation: Callable[[messages.KeyRotation], None] = lambda notice: None

        self._no_leader = self._silent = False
        self._muted = False
        self._flush_scheduled = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    @property
    def in_doubt(self) -> bool:
        """Whether to look for a newer leader while the connection still stands."""
        return self._no_leader or self._silent

    def attach(self, connection: Connection, welcome: messages.Welcome, *, resumed: bool) -> None:
        now = monotonic()
        features = connection.hello.features or ()
        self.connection, self.goaway = connection, None
        self.resumed_at = now if resumed else -math.inf
        interval, linger = max(welcome.heartbeat_ms, 100) / 1000, 10 if welcome.sn else 1
        self.liveness = Liveness(interval, linger, connection.round_trip, now)
        self.liveness.pacing = welcome
        self.provider.max_payload = welcome.max_payload
        self.provider.resumed(now)
        # All resends are queued before any frame is read, which the feature receipts promises.
        self.calls.connected(welcome, features, now)
        self.streams.connected(welcome.session, supported="streams" in features)
        self.control.connected(features)
        connection.attach(self._on_frames, self.drop)

    def drop(self, reason: str) -> None:
        """Gives the connection up, and takes no further frame from it (failover rule 1)."""
        connection, self.connection = self.connection, None
        if connection is None:
            return
        self.lost_reason = reason
        self._no_leader = self._silent = False
        connection.close(reason)
        self._output.clear()
        self.streams.disconnected()
        self.provider.disconnected()
        self.control.disconnected()
        self.calls.disconnected()
        self.changed.set()
        self.flush_soon()

    def mute(self) -> None:
        """Reads only control answers from now on. Tables that were cleared must not be asked."""
        self._muted = True

    def _on_frames(self, frames: list[wire.Frame]) -> None:
        now = monotonic()
        self.liveness.received(now)
        if self._silent:
            self._silent = False
            self.changed.set()
        for frame in frames:
            kind = frame.type & wire.KIND_MASK
            if wire.LOWEST_CONTROL_CODE <= frame.service < 0:
                self._on_control(frame, kind, now)
                if self.connection is None:
                    return
            elif self._muted:
                continue
            elif kind in _ANSWERS:
                self.calls.on_answer(frame, now)
            elif kind in _REQUESTS:
                self.provider.on_request(frame, now)
            elif kind == wire.STREAM:
                self.streams.on_frame(frame, now)
            elif kind == wire.CANCEL:
                self.provider.on_cancel(frame)
        self.flush()

    def _on_control(self, frame: wire.Frame, kind: int, now: float) -> None:
        code = frame.service
        if code == wire.HEARTBEAT - 1 and kind == wire.RESPONSE:
            pacing = messages.decode(frame.payload, messages.Pacing)
            self.liveness.on_heartbeat_answer(pacing, now, asked=frame.message_id != 0)
            self.calls.note_epoch(pacing.epoch, now)
        elif kind in _ANSWERS:
            self.control.on_answer(frame)
        elif code == wire.GOAWAY:
            self._on_goaway(messages.decode(frame.payload, messages.Refusal))
        elif self._muted:
            return
        elif code == wire.PROBE:
            self.provider.on_probe(frame, now)
        elif code == wire.LEADER:
            self._on_leader(messages.decode(frame.payload, messages.LeaderChange), now)
        elif code == wire.RENEW:
            self.on_key_rotation(messages.decode(frame.payload, messages.KeyRotation))

    def _on_goaway(self, goaway: messages.Refusal) -> None:
        if goaway.code == "no_leader":
            self._no_leader = True
            self.changed.set()
        else:
            self.goaway = goaway
            self.drop(str(goaway.error()))

    def _on_leader(self, change: messages.LeaderChange, now: float) -> None:
        """The node that holds the connection has resumed the session at a new leader."""
        self._no_leader, self.resumed_at = False, now
        self.calls.note_epoch(change.epoch, now)
        self.provider.resumed(now)
        self.streams.replay()
        self.on_leader(change)
        self.changed.set()

    def refresh_epoch(self, now: float) -> None:
        """Holds calls back for one heartbeat, since the client has long heard nothing."""
        if self.connection is not None:
            self.liveness.epoch_stale_at = math.inf  # until the answer comes
            self.calls.pause()
            self._send_heartbeat(now)

    def _send_heartbeat(self, now: float) -> None:
        self.liveness.sent_heartbeat(now)
        self._output.append(wire.encode_plain(wire.HEARTBEAT, wire.REQUEST, self.control.next_id()))

    def _send(self, frame: bytes) -> None:
        self._output.append(frame)
        self.flush_soon()

    def flush_soon(self) -> None:
        if not self._flush_scheduled:
            self._flush_scheduled = True
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        """Writes what the tables have queued, and sets the timer for what is due next."""
        self._flush_scheduled = False
        now = monotonic()
        self.streams.emit(now)
        liveness = self.liveness
        awaits_replies = self.calls.count > 0 or self.streams.is_busy
        liveness.note_work(awaits_replies or bool(self.provider.unfinished), now)
        due = min(self.calls.next_due(), self.provider.next_due(), self.streams.next_due)
        if self.connection is not None:
            if self._output:
                self.connection.write(b"".join(self._output))
                if awaits_replies or self.control.awaited:
                    liveness.expect_reply(now)
            search_due = math.inf if self._silent else liveness.search_due()
            due = min(due, liveness.heartbeat_due(now), liveness.give_up_due(now), search_due)
        self._output.clear()
        if due < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._timer_due = self._loop.call_later(due - now, self._on_timer), due

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        now = monotonic()
        self.calls.expire(now)
        self.provider.expire(now)
        if self.connection is not None and now >= self.liveness.give_up_due(now):
            self.drop("the router has been silent for three heartbeats")
        if self.connection is not None:
            if now >= self.liveness.heartbeat_due(now):
                self._send_heartbeat(now)
            if now >= self.liveness.search_due() and not self._silent:
                self._silent = True
                self.changed.set()
        self.flush()
