"""The synchronous client against a real node."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from support import TIMEOUT, echo_services, raises, wait_until

import soe
from soe.testing import Node

Connect = Callable[..., soe.Client]


def test_threads_share_a_client(connect: Connect, app: str) -> None:
    client = connect(echo_services())
    payloads = [b"%d" % n for n in range(1000)] + [bytes(4 << 20)]
    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(lambda p: client.call(app, "echo", p), payloads)) == payloads
    with raises("too_large", maybe_ran=False):
        client.call(app, "echo", bytes((4 << 20) + 1))


def test_blocking_handlers_run_side_by_side_up_to_the_window(connect: Connect, app: str) -> None:
    services, all_running = soe.Services(), threading.Barrier(40)
    services.json("meet")(lambda: all_running.wait(TIMEOUT))
    client = connect(services, window=40)
    with ThreadPoolExecutor(80) as threads:
        places = threads.map(lambda _: client.invoke(app, "meet"), range(80))
        assert sorted(places) == sorted([*range(40)] * 2)


def test_a_token_cancels_a_call_and_the_calls_of_its_handler(connect: Connect, app: str) -> None:
    services, token, seen = soe.Services(), soe.CancelToken(), []

    @services.raw
    def outer(request: soe.Request) -> bytes:
        return client.call(app, "inner", cancel_token=request.cancel_token)

    @services.raw
    def inner(request: soe.Request) -> None:
        token.cancel()
        seen.append(request.cancel_token.wait(TIMEOUT))

    client = connect(services)
    with raises("canceled", maybe_ran=True):
        client.call(app, "outer", cancel_token=token)
    with raises("canceled", maybe_ran=False):
        client.call(app, "outer", cancel_token=token)
    wait_until(lambda: seen == [True])


@pytest.mark.parametrize(
    ("failure", "code", "message"),
    [
        (soe.Error("no_funds", "é\udc80", http={"status": 402}), "no_funds", "é?"),
        (KeyError("sku"), "handler_error", "KeyError: 'sku'"),
        (SystemExit(3), "panic", "SystemExit: 3"),
    ],
)
def test_a_handlers_failure_reaches_the_caller(
    connect: Connect, app: str, failure: BaseException, code: str, message: str
) -> None:
    services, ids = soe.Services(), []

    @services.raw
    def fail(request: soe.Request) -> None:
        ids.append(request.call_id)
        raise failure

    with pytest.raises(soe.Error) as caught:
        connect(services).call(app, "fail")
    error = caught.value
    assert (error.code, error.message, error.maybe_ran, [error.call_id]) == (
        code,
        message,
        True,
        ids,
    )
    assert error.http == getattr(failure, "http", None)


def test_middleware_wraps_calls_and_handlers(soe_node: Node, app: str) -> None:
    services, tenant, seen = soe.Services(), contextvars.ContextVar[str]("tenant"), []
    services.json("whose")(lambda: tenant.get())
    services.stream("whose")(lambda stream, request: None)

    def outer(call: soe.Call, proceed: Callable[[soe.Call], bytes]) -> bytes:
        call.headers["tenant"] = "ac"
        try:
            return proceed(call)
        finally:
            seen.append((call.kind, bool(call.id)))

    def inner(call: soe.Call, proceed: Callable[[soe.Call], bytes]) -> bytes:
        call.headers["tenant"] += "me"
        return proceed(call)

    def guard(request: soe.Request, proceed: Callable[[soe.Request], bytes]) -> bytes:
        if request.is_stream:
            raise soe.Error("no_streams")
        tenant.set(request.headers["tenant"])
        return proceed(request)

    config = soe_node.config(app)
    with soe.Client(config, services, middleware=[outer, inner], handler_middleware=[guard]) as c:
        headers = {"a": "b"}
        assert (c.invoke(app, "whose", headers=headers), headers) == ("acme", {"a": "b"})
        with raises("no_streams"):
            c.open_stream(app, "whose")
    assert seen == [("call", True), ("stream", True)]


def test_messages_keep_their_order_and_failures_are_counted(connect: Connect, app: str) -> None:
    services, seen = soe.Services(), []
    services.json("note")(lambda number: seen.append(number))
    client = connect(services)
    for number in range(700):
        client.send(app, "note", number, order_key="k")
    client.flush()
    assert seen == [*range(700)]
    client.send(app, "missing")
    client.send(app, "missing")
    with pytest.raises(soe.SendError) as caught:
        client.shutdown()
    assert (caught.value.code, caught.value.failed) == ("no_service", 2)


def test_a_post_falls_back_when_its_endpoint_is_away(connect: Connect, app: str) -> None:
    services, seen = soe.Services(), []
    services.raw("push")(seen.append)
    connect(services)
    fallback = soe.Fallback(app, "push", after=0.1)
    connect(name="ann").post(f"bob@{app}", "say", "hi", fallback=fallback, headers={"a": "b"})
    wait_until(lambda: seen)
    request = seen[0]
    assert (request.payload, request.caller, request.headers) == (b'"hi"', f"ann@{app}", {"a": "b"})
    assert (request.delivery.attempt, request.delivery.fallback_for) == (1, f"bob@{app}")


def test_a_broadcast_reaches_every_instance_or_endpoint(connect: Connect, app: str) -> None:
    client = connect()
    with raises("not_found"):
        client.broadcast(app, "echo")
    assert client.broadcast(f"*@{app}", "echo") == []
    for name in ("", "", "ann"):
        connect(echo_services(), name)
    expected = [soe.Answer(b"hi", instance=1), soe.Answer(b"hi", instance=2)]
    assert client.broadcast(app, "echo", b"hi") == expected
    assert client.broadcast(f"*@{app}", "echo", b"hi") == [soe.Answer(b"hi", endpoint="ann")]
    with raises("no_service"):
        client.call(f"ann@{app}", "missing")
    with raises("offline"):
        client.call(f"bob@{app}", "missing")


def test_a_call_that_fails_in_the_client_is_in_the_routers_log(
    connect: Connect, soe_node: Node, app: str
) -> None:
    with pytest.raises(soe.Error) as caught:
        connect().call(app, "missing")
    wait_until(lambda: caught.value.call_id in soe_node.run("calls", "--app", app, "-ojson"))


def test_a_replaced_endpoint_closes_and_says_why(soe_node: Node, app: str) -> None:
    config, states = soe_node.config(f"ann@{app}"), []
    first = soe.Client(config, on_status=lambda status: states.append(status.state)).connect()
    with soe.Client(config), raises("replaced"):
        first.wait_closed()
    wait_until(lambda: "closed" in states)
    assert states == ["connected", "closed"]


def test_renew_key_gives_the_first_key(soe_node: Node, connect: Connect, app: str) -> None:
    def mint() -> str:
        return soe.endpoint_key(soe_node.config(app).key, f"ann@{app}", expires=timedelta(hours=1))

    with soe.Client(soe.Config(seeds=soe_node.seeds, renew_key=mint)):
        assert connect().presence(f"ann@{app}").online
    with raises("bad_credentials", match="ZeroDivisionError"):
        soe.Client(soe.Config(seeds=soe_node.seeds, renew_key=lambda: str(1 / 0))).connect()


def test_a_ban_refuses_calls_at_once(connect: Connect, soe_node: Node, app: str) -> None:
    client = connect()
    soe_node.run("ban", "add", "--app", app)
    wait_until(lambda: client.status.state == "refused")
    with raises("banned", maybe_ran=False):
        client.call(app, "echo")


def test_a_shutdown_that_runs_out_of_time_closes_the_client(connect: Connect, app: str) -> None:
    services, requests = soe.Services(), []

    @services.raw
    def hang(request: soe.Request) -> None:
        requests.append(request)
        request.cancel_token.wait(TIMEOUT)

    provider = connect(services)
    connect().send(app, "hang")
    wait_until(lambda: requests)
    with raises("deadline"):
        provider.shutdown(0.05)
    assert (provider.status.state, requests[0].cancel_token.cancelled) == ("closed", True)
    with raises("closed", maybe_ran=False):
        provider.call(app, "hang")


def test_a_closed_client_leaves_no_thread(connect: Connect, app: str) -> None:
    before = set(threading.enumerate())
    client = connect(echo_services())
    client.call(app, "echo")
    client.close()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_an_error_without_a_code_is_answered_and_frees_its_key(connect: Connect, app: str) -> None:
    class NoFundsError(soe.Error):
        def __init__(self) -> None:
            pass

    services = soe.Services()

    @services.raw
    def pay(request: soe.Request) -> None:
        raise NoFundsError

    client = connect(services)
    for _ in range(2):
        with raises("handler_error", match="NoFundsError"):
            client.call(app, "pay", order_key="k")


def test_a_flush_after_closing_says_that_messages_may_have_run(connect: Connect, app: str) -> None:
    services, started = soe.Services(), threading.Event()
    services.raw("hang")(lambda request: started.set() or request.cancel_token.wait(TIMEOUT))
    connect(services)
    client = connect(name="ann")
    client.send(app, "hang")
    assert started.wait(TIMEOUT)
    connect(name="ann")
    wait_until(lambda: client.status.state == "closed")
    with pytest.raises(soe.SendError, match=f"the first to {app}/hang") as caught:
        client.flush()
    assert caught.value.maybe_ran
    with raises("replaced", maybe_ran=True):
        client.flush()


def test_a_renew_key_that_hangs_is_given_up(soe_node: Node) -> None:
    done = threading.Event()
    config = soe.Config(seeds=soe_node.seeds, renew_key=done.wait, timeout=0.05)
    with raises("bad_credentials", match="has not returned within"):
        soe.Client(config).connect(TIMEOUT)
    done.set()
