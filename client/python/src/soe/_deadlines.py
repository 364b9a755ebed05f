"""Many deadlines behind one timer."""

from __future__ import annotations

import heapq
import math
from typing import Generic, TypeVar

T = TypeVar("T")

_TICKS_PER_SECOND = 100


class Deadlines(Generic[T]):
    """Groups items by the 10 ms tick after their deadline, so adding and removing are cheap."""

    def __init__(self) -> None:
        # Every tick in the heap has an entry here, which is None while it has no items.
        self._groups: dict[int, dict[T, None] | None] = {}
        self._ticks: list[int] = []

    def add(self, item: T, deadline: float) -> None:
        tick = int(deadline * _TICKS_PER_SECOND) + 1
        group = self._groups.get(tick)
        if group is not None:
            group[item] = None
            return
        if tick not in self._groups:
            heapq.heappush(self._ticks, tick)
        self._groups[tick] = {item: None}

    def remove(self, item: T, deadline: float) -> None:
        """Removes an item that was added with this deadline, if it is still here."""
        tick = int(deadline * _TICKS_PER_SECOND) + 1
        group = self._groups.get(tick)
        if group is not None:
            group.pop(item, None)
            if not group:
                self._groups[tick] = None

    def next_due(self) -> float:
        """Returns when pop_due will next have an item, or infinity."""
        while self._ticks and self._groups[self._ticks[0]] is None:
            del self._groups[heapq.heappop(self._ticks)]
        return self._ticks[0] / _TICKS_PER_SECOND if self._ticks else math.inf

    def pop_due(self, now: float) -> list[T]:
        due: list[T] = []
        while self._ticks and self._ticks[0] / _TICKS_PER_SECOND <= now:
            due += self._groups.pop(heapq.heappop(self._ticks)) or ()
        return due

    def items(self) -> list[T]:
        return [item for group in self._groups.values() for item in group or ()]
