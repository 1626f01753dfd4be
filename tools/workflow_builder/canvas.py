"""Writes a graph in the format that ComfyUI's canvas saves."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from ...cli.subgraphs import ENTRY, EXIT, LINK_KEYS
from ...cli.workflow import Json, default_value, input_specs, widget_names
from . import layout
from .folding import Subgraph, folded
from .graph import Graph, Node


def _saved(node: Node, key: int, schema: Json) -> Json:
    specs, widgets = input_specs(schema), widget_names(schema)
    if unknown := set(node.inputs) - set(specs):
        raise ValueError(f"{node.kind} has no input {unknown}")
    linked = {name for name, value in node.inputs.items() if isinstance(value, tuple)}
    given = node.resting | {name: v for name, v in node.inputs.items() if name not in linked}
    values = [
        "fixed" if name is None else given[name] if name in given else default_value(*specs[name])
        for name in widgets
    ]
    inputs = [
        {"name": name, "type": kind, "link": None}
        for name, (kind, _) in specs.items()
        if name not in widgets
    ]
    height = layout.height(node.kind, max(len(inputs), len(schema["output"])), len(widgets))
    is_subgraph = schema["name"] != node.kind
    height += layout.TEXT_BOX * (
        is_subgraph and any(kind == "STRING" for kind, _ in specs.values())
    )
    inputs += [
        {"name": name, "type": specs[name][0], "widget": {"name": name}, "link": None}
        for name in specs
        if name in widgets and (name in linked or is_subgraph)
    ]
    # ComfyUI's own dialog downloads through the browser, which keeps a file's name on the hub.
    links = [
        {"name": model.name, "url": model.url, "directory": model.folder}
        for model in node.models
        if model.file is not None and model.url.endswith(f"/{model.name}")
    ]
    outputs = [
        {"name": name, "type": kind, "links": []}
        for name, kind in zip(schema["output_name"], schema["output"], strict=True)
    ]
    return {
        "id": key,
        "type": node.kind,
        **({"title": node.title} if node.title else {}),
        "pos": [0, 0],
        "size": [layout.WIDTH, height],
        "flags": {},
        "order": key,
        "mode": 0,
        "inputs": inputs,
        "outputs": outputs,
        "properties": {"Node name for S&R": node.kind} | ({"models": links} if links else {}),
        "widgets_values": values,
    }


def _wired(saved: dict[Node, Json], link_ids: Iterator[int]) -> list[list[Any]]:
    """Fills in the nodes' sockets, and returns the links."""
    links = []
    for node, target in saved.items():
        for slot, entry in enumerate(target["inputs"]):
            if isinstance(link := node.inputs.get(entry["name"]), tuple):
                source, entry["link"] = saved[link[0]], next(link_ids)
                output = source["outputs"][link[1]]
                output["links"].append(entry["link"])
                links.append(
                    [entry["link"], source["id"], link[1], target["id"], slot, output["type"]]
                )
    return links


def _definition(box: Subgraph, schemas: Json, ids: Iterator[int], link_ids: Iterator[int]) -> Json:
    saved = {node: _saved(node, next(ids), schemas[node.kind]) for node in box.nodes}
    groups = layout.in_groups(saved)
    outputs = [{"name": n, "type": kind, "links": []} for n, (kind, _) in box.inputs.items()]
    inputs = [{"name": n, "type": kind, "link": None} for n, (kind, _) in box.outputs.items()]
    leaving = replace(box.entry, inputs={name: link for name, (_, link) in box.outputs.items()})
    ends = {
        box.entry: {"id": ENTRY, "inputs": [], "outputs": outputs},
        leaving: {"id": EXIT, "inputs": inputs},
    }
    links = _wired(saved | ends, link_ids)

    def port(side: str, socket: Json) -> Json:
        identity = uuid.uuid5(uuid.UUID(box.instance.kind), side + socket["name"])
        wires = socket.get("links") or [socket["link"]]
        return {
            "id": str(identity),
            "name": socket["name"],
            "type": socket["type"],
            "linkIds": wires,
        }

    right = groups[-1]["bounding"][0] + groups[-1]["bounding"][2]
    last = {"lastNodeId": max(e["id"] for e in saved.values()), "lastLinkId": links[-1][0]}
    return {
        "id": box.instance.kind,
        "version": 1,
        "state": {"lastGroupId": len(groups), **last, "lastRerouteId": 0},
        "revision": 0,
        "config": {},
        "name": box.title,
        "inputNode": {"id": ENTRY, "bounding": [-190, 50, 160, 40 + 20 * len(outputs)]},
        "outputNode": {"id": EXIT, "bounding": [right + 30, 50, 120, 40 + 20 * len(inputs)]},
        "inputs": [port("in", socket) for socket in outputs],
        "outputs": [port("out", socket) for socket in inputs],
        "widgets": [],
        "nodes": list(saved.values()),
        "groups": groups,
        "links": [dict(zip(LINK_KEYS, link, strict=True)) for link in links],
        "extra": {},
    }


def _in_large_type(note: str) -> str:
    """A note's plain text cannot be read at the zoom that a workflow opens with, and headings can."""
    title, *lines = filter(None, note.replace("**", "*").splitlines())
    return "\n".join([title.removeprefix("#"), *(f"## {line}" for line in lines)])


def serialised(
    nodes: list[Node], boxes: list[Subgraph], schemas: Json, note: str | None, is_spread: bool
) -> Json:
    """Returns the file of `nodes`, among which are the instances of `boxes`."""
    ids, link_ids = count(1), count(1)
    schemas = schemas | {box.instance.kind: box.schema for box in boxes}
    saved = {node: _saved(node, next(ids), schemas[node.kind]) for node in nodes}
    links = _wired(saved, link_ids)
    if note is not None:
        entry = {
            "id": next(ids),
            "type": layout.NOTE.kind,
            "size": [0, 370],
            "title": "Read me",
            "widgets_values": [_in_large_type(note)],
        }
        blank = {"flags": {}, "order": 0, "mode": 0, "inputs": [], "outputs": [], "properties": {}}
        saved = {layout.NOTE: entry | blank} | saved
    groups = (layout.in_groups if is_spread else layout.on_one_screen)(saved)
    definitions = [_definition(box, schemas, ids, link_ids) for box in boxes]
    return {
        "last_node_id": next(ids) - 1,
        "last_link_id": next(link_ids) - 1,
        "nodes": list(saved.values()),
        "links": links,
        "groups": groups,
        **({"definitions": {"subgraphs": definitions}} if boxes else {}),
        "config": {},
        "extra": {"ds": {"scale": 0.7, "offset": [140, 200]}},
        "version": 0.4,
    }


def to_canvas(graph: Graph, schemas: Json) -> Json:
    """`schemas` is the server's /object_info."""
    nodes, boxes = folded(graph, schemas) if graph.is_folded else (graph.nodes, [])
    return serialised(nodes, boxes, schemas, graph.note, is_spread=not graph.is_folded)
