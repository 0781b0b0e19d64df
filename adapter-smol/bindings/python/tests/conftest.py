"""Starts service nodes for a test, and stops them after it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import Node


@pytest.fixture
def start_node(tmp_path: Path) -> Iterator[Callable[[], Node]]:
    """Each call starts a node, which relays with the earlier ones."""
    nodes: list[Node] = []

    def start() -> Node:
        nodes.append(Node(tmp_path / f"node-{len(nodes)}.key", nodes))
        return nodes[-1]

    yield start
    for node in nodes:
        node.kill()


@pytest.fixture
def node(start_node: Callable[[], Node]) -> Node:
    return start_node()
