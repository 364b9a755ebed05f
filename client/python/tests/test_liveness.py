"""Heartbeats and pacing, driven without a socket or a clock."""

import math

from soe._control_messages import Pacing
from soe._liveness import Liveness


def paced() -> Liveness:
    liveness = Liveness(interval=1, linger=1, round_trip=0, now=0)
    liveness.pacing = Pacing(idle_heartbeat_ms=50_000, spread_ms=3000, active_spread_ms=100)
    return liveness


def test_silence_prompts_a_heartbeat_and_then_a_search() -> None:
    liveness = Liveness(interval=1, linger=1, round_trip=0, now=0)
    liveness.expect_reply(0.25)
    assert (liveness.heartbeat_due(0.25), liveness.search_due()) == (0.45, math.inf)
    liveness.sent_heartbeat(0.5)
    assert (liveness.search_due(), liveness.give_up_due(0.5)) == (0.7, 3)
    liveness.received(0.6)
    assert liveness.search_due() == liveness.give_up_due(0.6) == math.inf


def test_an_idle_client_eases_off_and_an_active_one_does_not() -> None:
    liveness = paced()
    assert (45 < liveness.heartbeat_due(20) <= 50, liveness.spread(20)) == (True, 3)
    liveness.note_work(True, 20)
    assert (21 <= liveness.heartbeat_due(20) < 22, liveness.spread(20)) == (True, 0.1)
    liveness.note_work(False, 30)
    assert (liveness.is_active(30.9), liveness.is_active(31.1)) == (True, False)


def test_the_epoch_is_good_for_five_seconds_from_a_heartbeats_answer() -> None:
    liveness = paced()
    liveness.received(4)
    assert liveness.epoch_stale_at == 5
    liveness.on_heartbeat_answer(Pacing(), 7)
    assert liveness.epoch_stale_at == 12


def test_when_the_path_to_the_leader_seems_dead() -> None:
    liveness, never = Liveness(interval=1, linger=1, round_trip=0, now=0), -math.inf
    assert not liveness.path_seems_dead(1.25, 0.4, never)  # No heartbeat is unanswered.
    liveness.sent_heartbeat(0.2)
    assert liveness.path_seems_dead(1.25, 0.4, never)
    assert not liveness.path_seems_dead(1.2, 0.3, never)
    assert not liveness.path_seems_dead(1.25, 0.5, never)
    assert not liveness.path_seems_dead(1.25, 0.4, last_replaced=-1.5)
    for pacing, asked in ((Pacing(spread_ms=80), True), (Pacing(), False)):
        liveness.on_heartbeat_answer(pacing, 0.2, asked=asked)
        liveness.sent_heartbeat(0.2)
        assert not liveness.path_seems_dead(1.25, 0.4, never)
