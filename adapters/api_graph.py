"""Graphs in the form that the host's API runs."""

from collections.abc import Callable, Iterable
from typing import Any

from ..recon.core.errors import InputError

Node = dict[str, Any]
Graph = dict[str, Node]
Link = list[Any]
"""A node's id, and one of its outputs."""
PROBLEM = "MVEditProblem"
"""The class of the node that carries a `GraphError` back to the client."""


class GraphError(InputError):
    """A mistake in a graph, which is that of the node `node`."""

    def __init__(self, node: str, message: str) -> None:
        super().__init__(message)
        self.node = node


def links(node: Node) -> dict[str, Link]:
    """Returns the inputs that come from other nodes."""
    return {
        name: value
        for name, value in node["inputs"].items()
        if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)
    }


def closure(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Returns `starts` and all that can be reached from them through `neighbours`."""
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def sources(node: Node) -> set[str]:
    """Returns the ids of the nodes that `node` reads."""
    return {source for source, _ in links(node).values()}


def needed_by(graph: Graph, key: str) -> Graph:
    """Returns the node `key` and all that it reads."""
    needed = closure([key], lambda other: sources(graph[other]))
    return {other: node for other, node in graph.items() if other in needed}
