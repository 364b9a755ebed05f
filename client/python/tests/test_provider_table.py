"""The provider's table and its memory, driven without a socket or a clock."""

from soe import _wire as wire
from soe._dedup_cache import DedupCache, IncomingCall
from soe._errors import decode_error
from soe._provider_table import ProviderTable


class Provider:
    def __init__(self, window: int = 100, **limits: int) -> None:
        self.output: list[bytes] = []
        self.cache = DedupCache(**limits)
        self.table = ProviderTable(self.output, self, window, self.cache)
        self.started: dict[int, IncomingCall] = {}
        self.stopped: list[int] = []
        self.lookups: list[int] = []
        self.table.name_caller(2, "shop", 0)

    def start_handler(self, call: IncomingCall) -> None:
        assert call.frame.message_id not in self.started
        self.started[call.frame.message_id] = call

    def stop_handler(self, call: IncomingCall) -> None:
        self.stopped.append(call.frame.message_id)

    def look_up_caller(self, app_id: int) -> None:
        self.lookups.append(app_id)

    def request(self, number: int, flags: int = 0, now: float = 0, **fields: object) -> None:
        fields = {"caller": 77, "slot": number % 1024, "timeout_ms": 30_000, **fields}
        self.table.on_request(
            wire.Frame(2, 0, 3, 1, 1, wire.REQUEST | flags, number, **fields), now
        )

    def run(self, number: int, answer: bytes = b"", **fields: object) -> None:
        self.request(number, **fields)
        self.table.finish(self.started[number], answer)

    def answers(self) -> list[bytes | str]:
        """The payload of each answer since the last look, or the code of an error."""
        frames = wire.FrameReader().feed(b"".join(self.output))
        self.output.clear()
        return [
            f.payload if f.type == wire.RESPONSE else decode_error(f.payload).code for f in frames
        ]


def test_a_key_keeps_its_order_while_a_callers_name_is_looked_up() -> None:
    provider = Provider()
    provider.request(1, key=b"k")
    provider.request(2, key=b"k", caller=88, now=2)
    provider.request(3, key=b"k", now=2)
    provider.table.finish(provider.started[1], b"")
    assert (list(provider.started), provider.lookups) == ([1], [2])
    provider.table.name_caller(2, "new-shop", 2)
    provider.table.finish(provider.started[2], b"")
    assert [call.app for call in provider.started.values()] == ["shop", "new-shop", "shop"]


def test_a_caller_without_a_name_is_refused() -> None:
    provider = Provider()
    provider.request(1, now=2)
    provider.table.name_caller(2, None, 2)
    assert (provider.answers(), provider.started) == (["not_authorized"], {})


def test_message_ids_are_compared_across_their_wrap() -> None:
    provider = Provider()
    provider.request(0xFFFFFFFF, slot=0)
    provider.request(1, slot=0)
    provider.request(0xFFFFFFFE, slot=0)
    assert (provider.stopped, provider.answers()) == ([0xFFFFFFFF], ["canceled"])


def test_a_refused_call_stays_refused_once_there_is_room() -> None:
    provider = Provider(max_calls=1)
    provider.run(1, timeout_ms=1)
    provider.request(2, key=b"k")
    provider.table.expire(70)
    assert provider.cache.holds(77, 2, 2, 70)
    provider.table.expire(3000)
    provider.request(2, wire.RETRY, 3000, key=b"k")
    assert provider.answers() == [b"", "overloaded", "overloaded"]
    provider.request(3, now=3000)
    assert list(provider.started) == [1, 3]


def test_one_endpoint_cannot_use_up_the_memory_of_the_others() -> None:
    provider = Provider(max_calls=8)
    for number in range(1, 7):
        provider.request(number, name=b"greedy")
    provider.request(7, name=b"modest", caller=88)
    provider.request(8, caller=99)
    assert list(provider.started) == [1, 2, 3, 4, 7, 8]


def test_the_oldest_answer_is_dropped_but_after_a_reconnect_the_newest() -> None:
    provider, big = Provider(max_answer_bytes=2000), bytes(1000)
    for number in (1, 2, 3):
        provider.run(number, big)
    provider.table.disconnected()
    provider.run(4, big)
    provider.run(5, b"")
    provider.answers()
    for number in range(1, 6):
        provider.request(number, wire.RETRY)
    assert provider.answers() == ["reply_lost", big, big, "reply_lost", b""]


def test_a_call_is_forgotten_a_minute_after_its_deadline() -> None:
    provider = Provider()
    provider.run(1)
    provider.table.expire(89)
    assert provider.cache.holds(77, 1, 1, 89)
    provider.table.expire(95)
    assert provider.cache.callers == {}


def test_a_handler_that_outlives_its_session_keeps_its_key_and_is_not_answered() -> None:
    provider = Provider(window=2)
    provider.request(1, key=b"k")
    provider.request(2, key=b"k")
    provider.table.end_session()
    provider.table.name_caller(2, "shop", 0)
    provider.request(3, key=b"k")
    assert (list(provider.started), provider.stopped) == ([1], [1])
    provider.table.finish(provider.started[1], b"")
    assert (list(provider.started), provider.answers()) == ([1, 3], [])


def test_an_answer_that_was_never_sent_is_dropped_last() -> None:
    provider, big = Provider(max_answer_bytes=2000), bytes(1000)
    provider.run(1, big)
    provider.run(2, big)
    provider.request(3)
    provider.table.disconnected()
    provider.table.finish(provider.started[3], big)
    provider.answers()
    for number in (1, 2, 3):
        provider.request(number, wire.RETRY)
    assert provider.answers() == ["reply_lost", big, big]


def test_old_answers_are_preferred_for_only_ten_seconds_after_a_resume() -> None:
    provider, big = Provider(max_answer_bytes=2000), bytes(1000)
    provider.run(1, big)
    provider.run(2, big)
    provider.table.disconnected()
    provider.table.resumed(1)
    provider.table.expire(11)
    provider.run(3, big, now=11)
    provider.answers()
    for number in (1, 2, 3):
        provider.request(number, wire.RETRY, 11)
    assert provider.answers() == ["reply_lost", big, big]


def test_a_running_call_is_held_after_its_slot_is_reused() -> None:
    provider = Provider()
    provider.request(1, slot=0)
    provider.request(2, slot=0)
    provider.table.disconnected()
    provider.request(1, wire.RETRY, slot=0)
    assert (provider.cache.holds(77, 0, 1, 0), provider.answers()) == (True, [])
    provider.table.finish(provider.started[1], b"late")
    assert (provider.cache.holds(77, 0, 1, 0), provider.answers()) == (False, [b"late"])
