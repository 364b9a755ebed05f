"""TLS, WebSockets, names, and seeds that do not work."""

import dataclasses
import ipaddress
import json
import os
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import echo_services, listener, raises, wait_until

import soe
from soe.testing import Node, _find_program

Connect = Callable[..., soe.Client]


def write_certificate(folder: Path) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name.from_rfc4514_string("CN=test")
    host = x509.SubjectAlternativeName(
        [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("node.test")]
    )
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=90)
    )
    certificate = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "node.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "node.key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))


@dataclasses.dataclass
class SecureNode:
    tls: str
    wss: str
    trust: ssl.SSLContext


ADMIN_KEY = "a key for the tests only"


@pytest.fixture(scope="module")
def secure_node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SecureNode]:
    folder = tmp_path_factory.mktemp("tls")
    write_certificate(folder)
    ports = [
        f"--{name}listen=127.0.0.1:0" for name in ("", "http-", "gateway-", "peer-", "gossip-")
    ]
    files = ["--tls-cert=node.crt", "--tls-key=node.key", "--log-format=json"]
    with subprocess.Popen(
        [_find_program(), "server", *ports, *files],
        cwd=folder,
        env={"SOE_ADMIN_KEY": ADMIN_KEY},
        stderr=subprocess.PIPE,
    ) as node:
        try:
            started = next(line for line in map(json.loads, node.stderr) if "gateway" in line)
            trust = ssl.create_default_context(cafile=folder / "node.crt")
            yield SecureNode(f"tls://{started['clients']}", f"wss://{started['gateway']}", trust)
        finally:
            node.kill()


@pytest.mark.parametrize("scheme", ["tls", "wss"])
def test_a_secure_seed_needs_a_trusted_certificate(secure_node: SecureNode, scheme: str) -> None:
    config = soe.Config(seeds=getattr(secure_node, scheme), app="console", key=ADMIN_KEY)
    with raises("unavailable", match="CERTIFICATE_VERIFY_FAILED"):
        soe.Client(config).connect(timeout=3600)
    with soe.Client(dataclasses.replace(config, tls=secure_node.trust), echo_services()) as client:
        assert client.call("console", "echo", bytes(1 << 20)) == bytes(1 << 20)


def test_a_trusted_certificate_must_have_the_right_name(secure_node: SecureNode) -> None:
    config = soe.Config(seeds=secure_node.tls, app="console", key=ADMIN_KEY, tls=secure_node.trust)
    with raises("unavailable", match="Hostname mismatch"):
        soe.Client(dataclasses.replace(config, tls_server_name="other.test")).connect()
    with soe.Client(dataclasses.replace(config, tls_server_name="node.test")) as client:
        assert client.status.state == "connected"


def test_a_websocket_carries_large_frames(connect: Connect, soe_node: Node, app: str) -> None:
    payload = os.urandom(3 << 20)
    assert connect(echo_services(), seeds=soe_node.gateways).call(app, "echo", payload) == payload


def test_one_seed_that_works_is_enough(connect: Connect, soe_node: Node) -> None:
    with listener(None) as closed, listener(b"") as silent:
        assert connect(seeds=[closed, silent, *soe_node.seeds]).status.state == "connected"


@pytest.mark.parametrize(
    ("scheme", "reply", "complaint"),
    [
        ("", b"", "A gateway needs ws://"),
        ("", None, "connection refused"),
        ("", b"HTTP/1.1 400 Bad Request\r\n\r\n", "not an SOE frame: b'HTTP/1.1"),
        ("ws://", b"HTTP/1.1 503 Full\r\nContent-Length: 0\r\n\r\n", "HTTP 503"),
    ],
)
def test_a_failed_connect_says_what_each_seed_did(
    scheme: str, reply: bytes | None, complaint: str
) -> None:
    with listener(reply) as address:
        client = soe.Client(soe.Config(seeds=scheme + address, app="shop", key="key"))
        discovery = client._start_engine()._discovery
        wait_until(lambda: complaint in discovery.describe_failures())
        with raises("unavailable", match=complaint):
            client.connect(timeout=0.01)
    assert client.status.state == "closed"


def test_a_client_reconnects_while_dns_is_down(
    connect: Connect, soe_node: Node, monkeypatch: pytest.MonkeyPatch
) -> None:
    resolve, hosts = socket.getaddrinfo, {"gateway.test": "127.0.0.1"}

    def get_addresses(host: str, port: int, *, flags: int = 0, **options: Any) -> Any:
        ip = host if flags else hosts.get(host, host)
        return resolve(ip, port, flags=socket.AI_NUMERICHOST, **options)

    monkeypatch.setattr(socket, "getaddrinfo", get_addresses)
    client = connect(seeds=soe_node.gateways[0].replace("127.0.0.1", "gateway.test"))
    session = client.status.session
    hosts.clear()
    soe_node.run("session", "kick", str(session))
    wait_until(lambda: client.status.session not in (0, session))
