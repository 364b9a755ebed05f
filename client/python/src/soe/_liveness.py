"""When to send heartbeats, and when to doubt a connection. It has no socket or clock."""

from __future__ import annotations

import math

from ._control_messages import Pacing

_MIN_REPLY_TIMEOUT = 0.2
_EPOCH_LIFETIME = 5.0


class Liveness:
    """Follows the traffic on one connection, by the rules under Login and Crowds."""

    def __init__(self, interval: float, linger: float, round_trip: float, now: float) -> None:
        self.pacing = Pacing()
        self.epoch_stale_at = now + _EPOCH_LIFETIME  # from when a call needs a heartbeat first
        self._interval = interval
        self._linger = linger  # how long the client counts as active after its last call
        self._round_trip = round_trip
        self._busy = False
        self._uploading = False  # the last heartbeat answer came unasked, as in a long upload
        self._active_since = self._active_until = -math.inf
        self._last_heartbeat = self._last_received = now
        self._timed_heartbeat: float | None = None
        # These are infinite unless the client has had no byte since it asked for one.
        self._awaiting_since = math.inf
        self._prompted_at = math.inf  # when it sent a heartbeat because of that silence

    def note_work(self, busy: bool, now: float) -> None:
        """Notes whether the client has calls or streams."""
        if busy and not self.is_active(now):
            self._active_since = now
        if busy or self._busy:
            self._active_until = now + self._linger
        self._busy = busy

    def is_active(self, now: float) -> bool:
        return self._busy or now < self._active_until

    def spread(self, now: float) -> float:
        """The time over which a crowd spreads its reconnects."""
        pacing = self.pacing
        return (pacing.active_spread_ms if self.is_active(now) else pacing.spread_ms) / 1000

    def received(self, now: float) -> None:
        self._last_received = now
        self._awaiting_since = self._prompted_at = math.inf

    def expect_reply(self, now: float) -> None:
        self._awaiting_since = min(self._awaiting_since, now)

    def sent_heartbeat(self, now: float) -> None:
        if now >= self._awaiting_since + self._reply_timeout:
            self._prompted_at = min(self._prompted_at, now)
        self._last_heartbeat = now
        if self._timed_heartbeat is None:
            self._timed_heartbeat = now
        self.expect_reply(now)

    def on_heartbeat_answer(self, pacing: Pacing, now: float, *, asked: bool = True) -> None:
        self._uploading = not asked
        self.pacing, self.epoch_stale_at = pacing, now + _EPOCH_LIFETIME
        if self._timed_heartbeat is not None:
            # One slow answer, as when the process was busy, moves the estimate only a little.
            sample = now - self._timed_heartbeat
            self._round_trip = min(sample, self._round_trip * 1.5 + 0.005)
            self._timed_heartbeat = None

    @property
    def _reply_timeout(self) -> float:
        return max(_MIN_REPLY_TIMEOUT, 3 * self._round_trip)

    @property
    def _idle_interval(self) -> float:
        return max(self._interval, self.pacing.idle_heartbeat_ms / 1000)

    def heartbeat_due(self, now: float) -> float:
        # Heartbeats go a little early, so that a late timer does not exceed the interval.
        due = self._last_heartbeat + 0.95 * self._idle_interval
        if self.is_active(now):
            due = min(due, max(self._last_heartbeat + 0.95 * self._interval,
                               self._active_since + self._interval + 0.1))  # fmt: skip
        if self._prompted_at == math.inf:
            due = min(due, self._awaiting_since + self._reply_timeout)
        return due

    def search_due(self) -> float:
        """When to look for a leader with a higher term."""
        return self._prompted_at + self._reply_timeout

    def path_seems_dead(self, now: float, search_began: float, last_replaced: float) -> bool:
        """Whether a new connection to the leader of the same term should replace this one.

        last_replaced is when the client last replaced a connection for this reason.
        """
        return (
            self._timed_heartbeat is not None
            and now - self._last_received >= 1.25 * self._interval
            and now - search_began >= 4 * self._reply_timeout
            and now - last_replaced >= 3 * self._interval
            and self.spread(now) == 0
            and not self._uploading
        )

    def give_up_due(self, now: float) -> float:
        """When the connection counts as dead.

        The router always gets time to reply first, since it may be this process that stood still.
        """
        interval = self._interval if self.is_active(now) else self._idle_interval
        return max(self._last_received + 3 * interval, self._awaiting_since + 2 * interval)
