"""Folds a graph's groups into subgraphs, each of which is then one node with a few widgets."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from ...adapters.edit.tasks import UPSCALE
from ...cli.workflow import SCHEDULERS, Json, default_value, input_specs, widget_names
from .graph import HELPERS, OF_A_LOOP, ON_SCREEN, Graph, Node

SHOWN = {
    "strength": [("SplitSigmasDenoise", "denoise")],
    "steps": [(kind, "steps") for kind in SCHEDULERS],
    "cfg": [("MVEditAdapterStep", "cfg")],
    "seed": [
        ("MVEditMultiViewLatents", "seed"),
        ("MVEditZero123Init", "seed"),
        ("KSampler", "seed"),
    ],
}
"""A subgraph's widgets, by name, and the inner ones that each can stand for."""
OPTIONAL = {"MVEditApplyExtraControlNets": "extra_controlnets", "MVEditViewInstruction": "style"}
"""The inner sockets that a subgraph offers, though nothing is connected to them."""
SOCKET_NAMES = {"MVEDIT_ASSET": "asset", "MVEDIT_VIEWS": "views"}


@dataclass
class Subgraph:
    """Inner nodes, which read the outputs of `entry`, and the `instance` that stands for them."""

    title: str
    nodes: list[Node]
    entry: Node
    instance: Node
    inputs: dict[str, tuple[str, Json]] = field(default_factory=dict)
    """The type and options of each, by name."""
    outputs: dict[str, tuple[str, tuple[Node, int]]] = field(default_factory=dict)
    """The type and the inner source of each, by name."""

    @property
    def schema(self) -> Json:
        """The instance's, as /object_info would give it."""
        return {
            "name": self.title,
            "input": {"required": self.inputs},
            "input_order": {"required": list(self.inputs)},
            "output": [kind for kind, _ in self.outputs.values()],
            "output_name": list(self.outputs),
        }

    def add_input(self, name: str, kind: str, value: Any, **options: Any) -> tuple[Node, int]:
        """Returns what an inner node reads to get `value`, which is a link, a widget's value or None."""
        for index, other in enumerate(self.inputs):
            if isinstance(value, tuple) and self.instance.inputs.get(other) == value:
                return self.entry[index]
        name = _unused(name, self.inputs)
        self.inputs[name], self.instance.inputs[name] = (kind, options), value
        return self.entry[len(self.inputs) - 1]

    def add_output(self, source: tuple[Node, int], schemas: Json) -> tuple[Node, int]:
        """Returns what an outer node reads to get the inner output `source`."""
        if source not in [link for _, link in self.outputs.values()]:
            schema = schemas[source[0].kind]
            name = _unused(schema["output_name"][source[1]].lower(), self.outputs)
            self.outputs[name] = schema["output"][source[1]], source
        return self.instance[[link for _, link in self.outputs.values()].index(source)]


def _unused(name: str, taken: dict[str, Any]) -> str:
    return next(n for n in (name, *(f"{name}_{k}" for k in range(2, 9))) if n not in taken)


def _title(nodes: list[Node]) -> str:
    kinds = {node.kind: node for node in nodes}
    if "MVEditLoopOpen" not in kinds:
        return nodes[-1].group
    if "MVEditTextureRecon" not in kinds:
        return "Reshape Loop" if "MVEditMeshDeform" in kinds else "3D Loop"
    is_sharpening = kinds["MVEditMultiViewLatents"].inputs["task"] == UPSCALE.name
    return "Sharpen Loop" if is_sharpening else "Texture Loop"


def _links(node: Node) -> list[tuple[str, tuple[Node, int]]]:
    return [(name, value) for name, value in node.inputs.items() if isinstance(value, tuple)]


def _with_helpers(nodes: list[Node]) -> list[Node]:
    """Gives `nodes` their own copies of the loaders that they read. ComfyUI runs equal nodes once."""
    copies: dict[Node, Node] = {}
    for node in nodes:
        for name, (source, output) in _links(node):
            if source.group == HELPERS:
                node.inputs[name] = copies.setdefault(source, replace(source))[output]
    return [*copies.values(), *nodes]


def _socket_name(node: Node, name: str, kind: str) -> str:
    if name == "conditioning":
        return "positive"
    if name == "control_net":
        return (node.title or "").partition("(")[2].rstrip(")").lower()
    return SOCKET_NAMES.get(kind, name)


def subgraph_of(
    nodes: list[Node], schemas: Json, salt: str, shown: dict[str, list[tuple[str, str]]] = SHOWN
) -> Subgraph:
    """Has `nodes` read all else through a subgraph's inputs. `salt` sets its id apart from others'."""
    title = _title(nodes)
    identity = str(uuid.uuid5(uuid.NAMESPACE_OID, salt + title))
    instance = Node(identity, title, 0, {}, title)
    box = Subgraph(title, nodes, Node("entry", title, 0, {}), instance)
    for node in nodes:
        for name, link in _links(node):
            if link[0] not in nodes:
                kind = schemas[link[0].kind]["output"][link[1]]
                label = _socket_name(node, name, kind)
                # The canvas gives the subgraph a widget for it, if the inner node has one.
                is_socket = name not in widget_names(schemas[node.kind])
                node.inputs[name] = box.add_input(label, kind, link, forceInput=is_socket)
    for node, name in ((node, OPTIONAL[node.kind]) for node in nodes if node.kind in OPTIONAL):
        node.inputs[name] = box.add_input(name, input_specs(schemas[node.kind])[name][0], None)
    for label, places in shown.items():
        for node, name in ((n, name) for kind, name in places for n in nodes if n.kind == kind):
            kind, options = input_specs(schemas[node.kind])[name]
            value = node.inputs.get(name, default_value(kind, options))
            node.inputs[name] = box.add_input(label, kind, value, control_after_generate=False)
            node.resting[name] = value
            break
    return box


def folded(graph: Graph, schemas: Json) -> tuple[list[Node], list[Subgraph]]:
    """Returns the nodes that are left on the canvas, and the subgraphs among them. It uses `graph` up."""
    members: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if node.group != HELPERS:
            key = node.stage if node.group in OF_A_LOOP else node.group
            members.setdefault(node if node.group in ON_SCREEN else key, []).append(node)
    outer, boxes, owners = [], [], dict[Node, Subgraph]()
    for member, nodes in members.items():
        if not isinstance(member, Node):
            boxes.append(box := subgraph_of(_with_helpers(nodes), schemas, graph.note))
            owners |= dict.fromkeys(nodes, box)
        outer.append(member if isinstance(member, Node) else box.instance)
    for node in outer:
        for name, link in _links(node):
            if link[0] in owners:
                node.inputs[name] = owners[link[0]].add_output(link, schemas)
    return outer, boxes
