"""Bad settings, declarations and arguments get a quick and clear error."""

import functools
import inspect
import pickle
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from support import raises

import soe
import soe.testing
from soe._address import parse_seeds
from soe._keys import Key


@pytest.mark.parametrize(
    ("seeds", "parsed"),
    [
        ("node", ["node:7420"]),
        ("a:1, [::1]:2,a:1", ["a:1", "[::1]:2"]),
        (["a", "tls://b:9"], ["tls://a:7420", "tls://b:9"]),
        (["wss://Host", "wss://h:1/in?x=1"], ["wss://host:443/ws", "wss://h:1/in?x=1"]),
        ("bücher.example", ["xn--bcher-kva.example:7420"]),
    ],
)
def test_seeds_are_parsed(seeds: str | list[str], parsed: list[str]) -> None:
    assert [address.url for address in parse_seeds(seeds, tls=False)] == parsed


BAD_SEEDS = ["", "a:0", "a:70000", "a:x", "http://a", "a/b", "u:p@a", "a b", "a\0", "::1", "a..b"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        *[({"seeds": [seed]}, "the seed") for seed in BAD_SEEDS],
        ({"seeds": []}, "no seeds"),
        ({"seeds": "a,ws://b"}, "all nodes or all WebSockets"),
        ({"seeds": "ws://b", "tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "not encrypted"),
        ({"seeds": "wss://a,ws://b"}, "not encrypted"),
        ({"tls_server_name": "node"}, "needs tls"),
        ({"seeds": "tls://a", "tls_server_name": ".a"}, "not a host's name"),
        ({"key": "APP  KEY\nchat abc\n"}, "several lines"),
        ({"app": ""}, "an app is needed"),
        ({"app": "a b"}, "an app's name"),
        ({"app": "a/b@chat"}, "an endpoint's name"),
        ({"key": ""}, "a key is needed"),
        ({"window": 65536}, "window"),
        ({"timeout": float("nan")}, "timeout"),
        ({"heartbeat": 1000}, "heartbeat"),
        ({"labels": {"zone": "a,b"}}, "a label's value"),
        ({"several": True}, "for endpoints"),
    ],
)
def test_a_bad_setting_is_named(settings: dict[str, Any], complaint: str) -> None:
    with pytest.raises(ValueError, match=complaint):
        soe.Config(**{"app": "shop", "key": "key", **settings})


def test_settings_come_from_the_environment_and_the_key_is_not_shown(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    (tmp_path / "key").write_text("hidden\n")
    monkeypatch.setenv("SOE_APP", "shop")
    monkeypatch.setenv("SOE_SEEDS", "a,b")
    monkeypatch.setenv("SOE_KEY_FILE", str(tmp_path / "key"))
    config = soe.Config.from_env(app="billing")
    assert (config.app, config.seeds, config.key) == ("billing", "a,b", "hidden\n")
    assert "hidden" not in repr(config)


def test_a_bad_declaration_fails_where_it_is_made() -> None:
    services = soe.Services()
    services.raw("work")(lambda request: None)
    with pytest.raises(ValueError, match="twice"):
        services.json("work")(lambda: None)
    with pytest.raises(ValueError, match="a service's name"):
        services.raw(lambda request: None)
    with pytest.raises(TypeError, match="one value"):
        services.json("add")(lambda a, b: a + b)
    with pytest.raises(TypeError, match=r"\(stream, request\)"):
        services.stream("copy")(lambda stream: None)


def test_the_synchronous_client_refuses_an_async_handler() -> None:
    services = soe.Services()

    @services.json
    async def work() -> None: ...

    with pytest.raises(TypeError, match="AsyncClient"):
        soe.Client(soe.Config(app="shop", key="key"), services).connect()


def test_a_client_must_be_connected_first() -> None:
    with raises("closed", match="connect()"):
        soe.Client(soe.Config(app="shop", key="key")).call("billing", "charge")


def test_bad_arguments_fail_without_running(connect: Callable[..., soe.Client], app: str) -> None:
    client = connect()
    for options in (
        {"order_key": "é" * 128},
        {"order_key": "\ud800"},
        {"headers": {"a": "x" * 65535}},
        {"instance": 256},
        {"select": {"a": "b"}, "instance": 1},
        {"fallback": soe.Fallback("push", "send", 1)},
    ):
        with raises("bad_request", maybe_ran=False):
            client.call(app, "work", **options)
    with raises("bad_request", match="encoding"):
        client.invoke(app, "work", object())
    with pytest.raises(TypeError, match="bytes, not str"):
        client.call(app, "work", "text")
    with pytest.raises(TypeError, match="unknown option ordre_key"):
        client.call(app, "work", ordre_key="k")


def test_an_error_survives_pickling() -> None:
    error = soe.Error("no_funds", "too low", maybe_ran=True, http={"status": 402})
    error.call_id = "7-1"
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_every_public_name_has_a_docstring() -> None:
    for public in [*(getattr(soe, name) for name in soe.__all__), soe.testing.Node]:
        members = [member for name, member in vars(public).items() if not name.startswith("_")]
        for item in [public, *(m for m in members if inspect.isfunction(m))]:
            assert item.__doc__, item


def test_no_secret_is_shown() -> None:
    renew_key = functools.partial(soe.endpoint_key, "hidden", "ann@chat")
    assert "hidden" not in repr(soe.Config(renew_key=renew_key))
    assert "hidden" not in str(parse_seeds("wss://a/ws?token=hidden", tls=False)[0])
    with pytest.raises(ValueError, match="the seed") as caught:
        soe.Config(seeds="wss://ann:hidden@a/ws?token=hidden", app="shop", key="key")
    assert "hidden" not in str(caught.value)


def test_a_key_file_may_be_utf_16(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setenv("SOE_KEY_FILE", str(tmp_path / "key"))
    (tmp_path / "key").write_text("secret", encoding="utf-16")
    assert soe.Config.from_env(app="shop").key == "secret"
    (tmp_path / "key").write_bytes(b"\x80")
    with pytest.raises(ValueError, match="the key file"):
        soe.Config.from_env(app="shop")


def test_only_ascii_white_space_is_taken_off_a_key() -> None:
    assert Key("key\r\n").public_key() == Key("key").public_key() != Key("key\xa0").public_key()


def test_a_test_can_make_a_request() -> None:
    request = soe.testing.make_request(b"hi", caller="ann@chat", headers={"a": "b"})
    assert (request.payload, request.app, request.endpoint) == (b"hi", "chat", "ann")
    assert (request.headers, request.cancel_token.cancelled) == ({"a": "b"}, False)
