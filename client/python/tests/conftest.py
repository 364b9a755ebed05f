"""Fixtures for the tests. The node itself comes from the package's own plugin."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import pytest

import soe
from soe.testing import Node

pytest_plugins = ["pytester"]

_numbers = itertools.count(1)


@pytest.fixture
def app() -> str:
    """The name of an app that no other test uses."""
    return f"app{next(_numbers)}"


@pytest.fixture
def connect(soe_node: Node, app: str) -> Iterator[Callable[..., soe.Client]]:
    """Connects synchronous clients of the test's app, and closes them after the test."""
    clients = []

    def connect(
        services: soe.Services | None = None, name: str = "", **settings: Any
    ) -> soe.Client:
        config = soe_node.config(f"{name}@{app}" if name else app, **settings)
        clients.append(soe.Client(config, services))
        return clients[-1].connect()

    yield connect
    for client in clients:
        client.close()
