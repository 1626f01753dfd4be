"""What can be known to be wrong from a graph alone, before any of it runs."""

import hashlib
import json
from collections.abc import Iterator

from ..api_graph import Graph, GraphError, closure, links, needed_by, sources
from .tasks import EDIT, TASKS
from .unroll import CLOSE, FITS, OPEN, SCHEDULE, Loop, has_tile

NERF, TEXTURE, _ = FITS
VIEWS, MESH = "MVEditMultiViewLatents", "MVEditDMTetConvert"
SUBJECT_OUTPUTS = 3, 4
"""Of Zero123++ Init."""


def _of_kind(graph: Graph, kind: str) -> list[str]:
    return [key for key, node in graph.items() if node["class_type"] == kind]


def _loop_problems(graph: Graph, needed: Graph) -> Iterator[GraphError]:
    for key in _of_kind(needed, OPEN):
        loop = Loop.at(graph, key)
        if loop.close not in needed:
            yield GraphError(
                loop.close,
                "Nothing reads Loop Close, so the loop would not run. Connect its state to Export GLB.",
            )
        fits = {graph[other]["class_type"]: other for other in sorted(loop.feeding)}
        if NERF in fits and MESH not in fits:
            yield GraphError(
                fits[NERF],
                "NeRF Recon fits only the first 60% of the steps. Put DMTet Convert between it and "
                "Loop Close, to fit the rest.",
            )


def _task_problem(graph: Graph, key: str) -> str | None:
    """Follows the state of the fit `key` back to where its task is set."""
    line = closure(
        [key], lambda k: [link[0] for n, link in links(graph[k]).items() if n == "state"]
    )
    for start in (other for other in line if graph[other]["class_type"] == VIEWS):
        task = TASKS.get(str(graph[start]["inputs"].get("task")))
        if task is not None and task.keeps_mesh and graph[key]["class_type"] != TEXTURE:
            return f"The task {task.name} keeps the mesh. Use Texture Recon, or set MultiViewLatents to {EDIT.name}."
        if task is not None and not task.keeps_mesh and graph[key]["class_type"] == TEXTURE:
            return "Texture Recon keeps the mesh. Set MultiViewLatents' task to re-texture or super-resolution."
    return None


def _node_problem(graph: Graph, key: str) -> str | None:
    kind, inputs = graph[key]["class_type"], graph[key]["inputs"]
    if kind in FITS:
        return _task_problem(graph, key)
    if kind == "MVEditMatte" and inputs.get("method") == "remover" and "remover" not in inputs:
        return "The remover method needs Load Background Removal Model connected. Or choose auto."
    if kind == "MVEditMatte" and inputs.get("method") == "mask input" and "masks" not in inputs:
        return "The mask input method needs masks connected."
    if kind == "MVEditSelectRegion" and inputs.get("use") != "parts":
        given = {"camera", "mask"} & inputs.keys()
        if len(given) == 1 or (inputs.get("use") == "mask" and not given):
            return "Connect both the mask and the camera of the Asset View that it was painted on."
    if kind == "MVEditZero123Init" and "image" not in inputs:
        readers = {
            node["class_type"]
            for node in graph.values()
            for source, socket in links(node).values()
            if source == key and socket in SUBJECT_OUTPUTS
        }
        if readers - {"MVEditAddInputView"}:
            return "Zero123++ Init has no subject to give: connect its image."
    return None


def first_problem(graph: Graph, outputs: list[str]) -> GraphError | None:
    """Returns what would keep the nodes `outputs` from giving a result, if anything."""
    keys = closure(outputs, lambda key: sources(graph[key]))
    needed = {key: node for key, node in graph.items() if key in keys}
    try:
        problems = list(_loop_problems(graph, needed))
    except GraphError as error:
        return error
    problems += [GraphError(key, text) for key in needed if (text := _node_problem(needed, key))]
    return next(iter(problems), None)


def mark_loops(graph: Graph) -> None:
    """Notes on a loop's ends what they read from the rest of the graph, for the host's cache.

    That is whether it has a Tile ControlNet, and the previews that hang on it.
    """
    for key in _of_kind(graph, OPEN) + _of_kind(graph, SCHEDULE):
        graph[key]["inputs"]["found_tile"] = has_tile(graph, key)
    for key in _of_kind(graph, CLOSE):
        if (link := links(graph[key]).get("loop")) and graph[link[0]]["class_type"] == OPEN:
            loop = Loop.at(graph, link[0])
            aside = {
                other: [node["class_type"], node["inputs"]]
                for end in set(loop.body) - loop.feeding
                for other, node in needed_by(graph, end).items()
            }
            graph[key]["inputs"].pop("previews", None)
            if aside:
                text = json.dumps(aside, sort_keys=True).encode()
                graph[key]["inputs"]["previews"] = hashlib.sha256(text).hexdigest()[:16]
