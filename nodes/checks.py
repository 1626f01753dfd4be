"""Stops a graph that cannot work before any of it runs, with the reason on the node at fault."""

from contextlib import suppress
from typing import Any

from comfy_api.latest import io

from ..adapters.api_graph import PROBLEM, GraphError, sources
from ..adapters.edit.checks import first_problem, mark_loops
from ..adapters.host.execution import output_nodes
from .sockets import Folder


class Problem(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=PROBLEM,
            category=Folder.LOOP,
            description="Takes the place of a node at fault, and fails ComfyUI's check of the graph.",
            inputs=[io.String.Input("wiring")],
            is_output_node=True,
            is_dev_only=True,
        )

    @classmethod
    def validate_inputs(cls, wiring: str) -> str:
        return wiring

    @classmethod
    def execute(cls, wiring: str) -> io.NodeOutput:
        raise ValueError(wiring)


def checked(request: dict[str, Any]) -> dict[str, Any]:
    """Returns a request to queue a graph, or one that ComfyUI will refuse in our words.

    ComfyUI lets a pack change a request but not refuse it.
    """
    graph = request.get("prompt", {})
    is_ours = any(str(node.get("class_type")).startswith("MVEdit") for node in graph.values())
    # A link to nothing is ComfyUI's to report.
    if not is_ours or not all(sources(node) <= graph.keys() for node in graph.values()):
        return request
    outputs = request.get("partial_execution_targets") or output_nodes(graph)
    if (problem := first_problem(graph, [key for key in outputs if key in graph])) is None:
        with suppress(GraphError):  # Of a loop that no output needs.
            mark_loops(graph)
        return request
    refused = {problem.node: {"class_type": PROBLEM, "inputs": {"wiring": str(problem)}}}
    return request | {"prompt": refused, "partial_execution_targets": None}


NODES = [Problem]
