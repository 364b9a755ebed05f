"""The pytest fixture, which the package's entry point registers."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from .testing import Node


@pytest.fixture(scope="session")
def soe_node() -> Iterator[Node]:
    """A real SOE node that all tests share. ``soe_node.config("billing")`` logs in to it."""
    try:
        node = Node()
    except RuntimeError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with node:
        yield node
