"""The text-to-3D workflow: StableSSDNeRF, then the 3D-to-3D and re-texturing workflows."""

from collections.abc import Callable
from typing import Any

from ...adapters.models import catalogue as hub
from . import graphs
from .graph import INPUT, MODELS, START, Graph, Node

PROMPT = "a red sports car"
SAMPLE = "Draft from Text"
NOTE = (
    "## 3D from text, with StableSSDNeRF\n1. Describe the object in **Prompt**. The published model "
    "knows cars; `mvedit train-ssdnerf` makes one for your own objects.\n2. Run **Preview Image** alone, "
    "and change the draft's **seed** until you like it.\n3. Run. Two GLBs land in `output/3d`: "
    "the refined mesh, then the re-textured one."
)


def _sample(graph: Graph, prompt: Any) -> Node:
    def add(column: int, kind: str, title: str | None = None, /, **inputs: Any) -> Node:
        return graph.add((SAMPLE, column), kind, title, **inputs)

    base = graph.add(
        (MODELS, 0), "CheckpointLoaderSimple", "Load base model", ckpt_name=hub.SD2.name
    )
    triplanes = add(
        0, "MVEditLoadStableSSDNeRF", model=base[0], clip=base[1], checkpoint=hub.CARS.name
    )
    sampler = add(
        1,
        "KSampler",
        model=triplanes[0],
        positive=add(0, "CLIPTextEncode", clip=triplanes[1], text=prompt)[0],
        negative=add(0, "CLIPTextEncode", "Negative prompt", clip=triplanes[1], text="")[0],
        latent_image=triplanes[2],
        steps=32,
        cfg=7.0,
        sampler_name="euler_ancestral",
        scheduler="simple",
    )
    views = add(1, "MVEditDecodeTriplane", samples=sampler[0], decoder=triplanes[3])
    graph.add((INPUT, 0), "PreviewImage", images=views[1])
    return views


def _append(graph: Graph, stage: Graph, source: Any, prompt: Any) -> None:
    """Adds a workflow that starts from `source`, and shares the ControlNets and tiny VAE that `graph` has."""
    stage.find("MVEditViewPrompts")[0].inputs["text"] = prompt
    for node in stage.find("MVEditViewPrompts") + stage.find("CLIPTextEncode"):
        node.group = START

    def stand_in(node: Node) -> Any:
        if node.kind in ("ControlNetLoader", "VAELoader"):
            return next((n[0] for n in graph.find(node.kind) if n.inputs == node.inputs), None)
        return source if node.kind == "MVEditLoadAsset" else None

    graph.splice(stage, stand_in)


def text_to_3d(
    refinement: Callable[[], Graph] = graphs.text_sd15,
    retexturing: Callable[[], Graph] = graphs.retexture_sd15,
) -> Graph:
    graph, refine, paint = Graph(NOTE), refinement(), retexturing()
    prompt = graph.add((INPUT, 0), "PrimitiveStringMultiline", "Prompt", value=PROMPT)[0]
    refine.find("MVEditFitSettings")[0].inputs["normal_weight"] = 0.1
    _append(graph, refine, _sample(graph, prompt)[0], prompt)
    _append(graph, paint, refine.find("MVEditExportGLB")[0][2], prompt)
    return graph
