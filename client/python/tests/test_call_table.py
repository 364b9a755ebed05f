"""The caller's table, driven without a socket or a clock."""

import json

import pytest

from soe import Error
from soe import _wire as wire
from soe._call_table import DONE, CallTable, OutgoingCall, Target
from soe._control_messages import Welcome


class Caller:
    def __init__(self, **limits: int) -> None:
        self.output: list[bytes] = []
        self.table = CallTable(self.output)
        self.welcome = Welcome(session=77, epoch=5, **limits)
        self.table.connected(self.welcome, ["expiry"], 0)

    def call(self, payload: bytes = b"", deadline: float = 30, **fields: object) -> OutgoingCall:
        call = OutgoingCall("call", Target("billing", "charge"), payload, 0, deadline, **fields)
        call.app_id, call.service_id = 2, 1
        self.table.add(call)
        self.table.send(call, 0)
        return call

    def answer(self, call: OutgoingCall, payload: bytes = b"", kind: int = wire.RESPONSE) -> None:
        frame = wire.Frame(2, 1, 3, 0, 1, kind, call.message_id, payload, slot=call.slot)
        self.table.on_answer(frame, 0)

    def sent(self) -> list[wire.Frame]:
        frames = wire.FrameReader().feed(b"".join(self.output))
        self.output.clear()
        return frames


def test_a_small_call_does_not_overtake_one_that_waits_for_credit() -> None:
    caller = Caller(bytes=10)
    first = caller.call(b"123456")
    caller.call(b"abcdef")
    caller.call(b"x")
    assert [f.payload for f in caller.sent()] == [b"123456"]
    caller.answer(first)
    assert [f.payload for f in caller.sent()] == [b"abcdef", b"x"]


def test_a_resume_repeats_cancels_and_resends_in_order_before_new_calls() -> None:
    caller = Caller()
    answered, given_up = caller.call(), caller.call()
    caller.call(b"old")
    caller.call(b"expired", deadline=1)
    caller.answer(answered)
    caller.call(b"on the first slot")
    caller.table.disconnected()
    caller.table.fail(given_up, Error("canceled"), 0)
    caller.call(b"new")
    caller.sent()
    caller.table.connected(Welcome(session=77, epoch=9), [], 2)
    assert [(f.type, f.payload, f.epoch) for f in caller.sent()] == [
        (wire.CANCEL, b"", 5),
        (wire.CANCEL, b"", 5),
        (wire.REQUEST | wire.RETRY, b"old", 5),
        (wire.REQUEST | wire.RETRY, b"on the first slot", 5),
        (wire.REQUEST, b"new", 9),
    ]


@pytest.mark.parametrize("outcome", ["not run", "answered", "silence", "lost connection"])
def test_at_its_deadline_a_call_asks_whether_it_may_have_run(outcome: str) -> None:
    caller = Caller()
    call = caller.call(deadline=1)
    caller.table.expire(1.02)
    assert (caller.sent()[-1].payload, call.error) == (b"deadline", None)
    if outcome == "not run":
        caller.answer(call, b'{"code":"deadline"}', wire.ERROR)
    elif outcome == "answered":
        caller.answer(call, b"late")
    elif outcome == "silence":
        caller.table.expire(1.3)
    else:
        caller.table.disconnected()
    assert (call.error.code, call.error.maybe_ran) == ("deadline", outcome != "not run")
    assert caller.table.count == 0


def test_an_ended_session_fails_sent_calls_and_hands_back_the_others() -> None:
    caller = Caller(slots=1)
    sent, waiting = caller.call(), caller.call()
    assert caller.table.end_session(Error("outcome_unknown")) == [waiting]
    assert (sent.error.maybe_ran, sent.error.call_id) == (True, "77-1")
    assert waiting.state != DONE


@pytest.mark.parametrize(
    ("fields", "code"),
    [({"payload": bytes(11)}, "too_large"), ({"features": ("streams",)}, "unsupported")],
)
def test_a_call_that_cannot_be_sent_is_reported(fields: dict[str, object], code: str) -> None:
    caller = Caller(max_payload=10)
    call = caller.call(**fields)
    (notice,) = caller.sent()
    assert (call.error.code, call.error.maybe_ran) == (code, False)
    assert notice.service == wire.UNSENT
    assert json.loads(notice.payload)["message_id"] == call.message_id
