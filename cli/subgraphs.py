"""Takes a saved workflow's subgraphs apart, so that it is one flat list of nodes and links."""

from typing import Any

from ..recon.core.errors import InputError

Json = dict[str, Any]

ENTRY, EXIT = -10, -20
"""The ids by which a subgraph's links name its own inputs and outputs."""
LINK_KEYS = "id", "origin_id", "origin_slot", "target_id", "target_slot", "type"
MUTED, BYPASSED = 2, 4
RELAY = "Reroute"
MOST_NODES = 100_000


def _links(graph: Json) -> list[Json]:
    return [
        link if isinstance(link, dict) else dict(zip(LINK_KEYS, link, strict=False))
        for link in graph["links"]
    ]


def _widget_values(instance: Json, definition: Json) -> Json:
    """Returns the values that an instance gives those of its inputs that are widgets, by name."""
    values = instance.get("widgets_values") or []
    if proxies := instance.get("properties", {}).get("proxyWidgets"):
        # In this older form, the other entries' values are on the inner nodes.
        return {name: v for (owner, name), v in zip(proxies, values, strict=False) if owner == "-1"}
    sockets = (socket for node in definition["nodes"] for socket in node.get("inputs", []))
    to_widgets = {socket.get("link") for socket in sockets if "widget" in socket}
    names = [port["name"] for port in definition["inputs"] if to_widgets & set(port["linkIds"])]
    return {name: v for name, v in zip(names, values, strict=False) if v is not None}


def flattened(workflow: Json) -> tuple[dict[str, Json], dict[str, tuple[str, int]]]:
    """Returns the nodes by the ids that the canvas would give them, and each link's source.

    A subgraph's inputs and outputs become reroutes. An input that is a widget holds its `value`.
    """
    definitions = {
        entry["id"]: entry for entry in workflow.get("definitions", {}).get("subgraphs", [])
    }
    nodes: dict[str, Json] = {}
    sources: dict[str, tuple[str, int]] = {}

    def add(graph: Json, prefix: str) -> None:
        def renamed(link: int | None) -> str | None:
            return None if link is None else f"{prefix}{link}"

        opened = {
            node["id"]
            for node in graph["nodes"]
            if node["type"] in definitions and node.get("mode") not in (MUTED, BYPASSED)
        }
        for link in _links(graph):
            origin, slot = link["origin_id"], link["origin_slot"]
            port = f"in{slot}" if origin == ENTRY else f"{origin}:out{slot}"
            source = (
                (prefix + port, 0) if origin in (ENTRY, *opened) else (f"{prefix}{origin}", slot)
            )
            sources[f"{prefix}{link['id']}"] = source
            if link["target_id"] == EXIT:
                nodes[f"{prefix}out{link['target_slot']}"]["inputs"][0]["link"] = renamed(
                    link["id"]
                )
        for node in graph["nodes"]:
            key = f"{prefix}{node['id']}"
            inputs = [
                entry | {"link": renamed(entry.get("link"))} for entry in node.get("inputs", [])
            ]
            if len(nodes) > MOST_NODES:
                raise InputError(f"The workflow has more than {MOST_NODES:,} nodes.")
            if node["id"] not in opened:
                nodes[key] = node | {"inputs": inputs}
                continue
            definition, wires = definitions[node["type"]], {e["name"]: e["link"] for e in inputs}
            values = _widget_values(node, definition)
            for slot, entry in enumerate(definition["inputs"]):
                relay = {"type": RELAY, "inputs": [{"link": wires.get(entry["name"])}]}
                nodes[f"{key}:in{slot}"] = relay | {"value": values.get(entry["name"])}
            for slot in range(len(definition["outputs"])):
                nodes[f"{key}:out{slot}"] = {"type": RELAY, "inputs": [{"link": None}]}
            add(definition, f"{key}:")

    add(workflow, "")
    return nodes, sources
