"""Lets a graph do a fit's real work although its networks paint nothing of use."""

from ..adapters.edit.unroll import FITS, RenderOutput
from ..cli.workflow import Json, ids, node

ADDED = "known "
"""Starts the ids of the nodes that are added. Their work is not the graph's."""


def _views_of(graph: Json, key: str) -> list[str | int]:
    """The initial pictures of the views that the state of the node `key` holds."""
    while graph[key]["class_type"] != "MVEditRenderRGBD":
        if graph[key]["class_type"] == "MVEditLoopClose":
            while graph[key]["class_type"] != "MVEditMultiViewLatents":
                key = graph[key]["inputs"]["state"][0]
            return [key, 1]
        key = graph[key]["inputs"]["state"][0]
    return [key, RenderOutput.INITIAL.value]


def show_known_views(graph: Json) -> None:
    """Has every network run, and each fit then see the input's own views in place of their result.

    They get a shadow where a remover reads them, so that it can skip none.
    """
    for key in [key for kind in FITS for key in ids(graph, kind)]:
        inputs = graph[key]["inputs"]
        if "images" not in inputs:
            continue
        known, decode = _views_of(graph, key), graph[inputs["images"][0]]["inputs"]
        matte = graph[inputs["masks"][0]]["inputs"] if "masks" in inputs else {}
        latents, keyed, masks = (f"{ADDED}{name} {key}" for name in ("latents", "key", "masks"))
        graph[latents] = node(
            "ExpectPictures", samples=decode["samples"], pictures=known, shadow="remover" in matte
        )
        decode["samples"] = [latents, 0]
        if "remover" in matte:
            graph[keyed] = node(
                "MVEditMatte", images=known, method="colour key", background=matte["background"]
            )
            graph[masks] = node("Instead", spent=inputs["masks"], value=[keyed, 0])
            inputs["masks"] = [masks, 0]
