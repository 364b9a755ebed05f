"""Two ends of a stream on a simulated link."""

import random
from collections import deque

import pytest

from soe import Error
from soe import _wire as wire
from soe._stream_end import INITIAL_WINDOW, MAX_WINDOW, StreamBudget, StreamEnd


class Side:
    """An end, with a program that writes what it was given and then half-closes."""

    def __init__(self, data: bytes, budget: StreamBudget | None = None) -> None:
        self.budget = budget or StreamBudget()
        self.end = StreamEnd(1, self.budget, is_provider=False)
        self.data, self.written, self.got = data, 0, bytearray()

    def write(self) -> None:
        piece = self.data[self.written : max(self.end.write_limit, self.written)]
        self.end.write(piece)
        self.written += len(piece)
        if self.written == len(self.data):
            self.end.close_write()

    def read(self, now: float) -> None:
        while self.end.chunks:
            self.got += self.end.chunks.popleft()
        self.end.consumed(len(self.got), now)

    def segments(self, now: float = 0) -> list[wire.Segment]:
        output: list[bytes] = []
        if self.end.owes_report:
            self.end.speak()
        self.end.emit(output, now)
        return [wire.decode_segment(f.payload) for f in wire.FrameReader().feed(b"".join(output))]


@pytest.mark.parametrize("seed", range(20))
def test_every_byte_arrives_once_through_losses_and_replays(seed: int) -> None:
    rng = random.Random(seed)
    a, b = (Side(rng.randbytes(rng.randrange(400_000))) for _ in range(2))
    for step in range(2000):
        sender, receiver = rng.sample([a, b], 2)
        sender.write()
        segments = sender.segments()
        arrived = [s for s in segments if rng.random() < 0.7 for _ in range(rng.randint(1, 2))]
        for segment in arrived:
            receiver.end.on_segment(segment, step)
        if any(segment not in arrived for segment in segments):
            sender.end.replay()
        if rng.random() < 0.5:
            receiver.read(step)
        if a.end.at_eof and b.end.at_eof:
            break
    a.read(0)
    b.read(0)
    assert (a.end.at_eof, b.end.at_eof, a.end.error, b.end.error) == (True, True, None, None)
    assert (a.got, b.got) == (b.data, a.data)


def transfer(receiver: Side, *, read_every: int) -> None:
    """Sends for 1.2 s of simulated time, over a link with a round trip of 60 ms."""
    sender = Side(bytes(100 << 20))
    links = {side: deque([[], [], []]) for side in (sender, receiver)}
    for step in range(120):
        sender.write()
        for side, other in ((sender, receiver), (receiver, sender)):
            for segment in links[other].popleft():
                side.end.on_segment(segment, step / 100)
            if step % read_every == 0:
                side.read(step / 100)
            links[side].append(side.segments(step / 100))


def test_the_window_grows_on_a_long_link() -> None:
    receiver = Side(b"")
    transfer(receiver, read_every=1)
    assert receiver.budget.receiving == MAX_WINDOW - INITIAL_WINDOW
    receiver.end.release_window()
    assert receiver.budget.receiving == 0


def test_the_window_stays_small_for_a_slow_reader_or_without_budget() -> None:
    slow, poor = Side(b""), Side(b"", StreamBudget(limit=INITIAL_WINDOW))
    transfer(slow, read_every=30)
    transfer(poor, read_every=1)
    assert (slow.budget.receiving, poor.budget.receiving) == (0, INITIAL_WINDOW)


def test_two_ends_that_close_with_unread_bytes_both_finish() -> None:
    a, b = Side(b""), Side(b"")
    for side in (a, b):
        side.end.write(bytes(3 * INITIAL_WINDOW))
        side.end.close(Error("gone"))
    for _ in range(10):
        for sender, receiver in ((a, b), (b, a)):
            for segment in sender.segments():
                receiver.end.on_segment(segment, 0)
    assert a.end.error is not None
    assert b.end.error is not None
    assert a.budget.sending == b.budget.sending == 0
