"""The loops as blueprints: one node each, cut out of a shipped workflow."""

from ...cli.workflow import Json
from . import graphs
from .canvas import serialised
from .folding import SHOWN, subgraph_of
from .graph import LOOP, START

VIEW_WIDGETS = {
    name: [("MVEditMultiViewLatents", name)] for name in ("views", "size", "background")
}
BLUEPRINTS = {
    "MVEdit 3D Loop": (
        graphs.text_sd15,
        "Makes a new mesh and texture from an asset and a prompt.",
    ),
    "MVEdit Reshape Loop": (
        graphs.reshape_sd15,
        "Bends, swells and repaints an asset. Its faces, parts and rig stay.",
    ),
    "MVEdit Texture Loop": (graphs.retexture_sd15, "Repaints an asset. Its mesh and rig stay."),
}
MEANINGS = {
    "asset": "From Load Asset or Select Region.",
    "model": "From Load Checkpoint or Load Pocket Model.",
    "vae": "The model's own.",
    "positive": "From View Prompts: what the object should become.",
    "negative": "From CLIP Text Encode: what to avoid.",
    "tile": "A Tile ControlNet, which holds the views to the 3D result's colours.",
    "depth": "A Depth ControlNet, which holds them to its shape.",
    "draft": "Optional. A tiny VAE, which makes the early steps quicker.",
    "upscale_model": "Optional. It sharpens the early, small renders.",
    "remover": "Optional, but best with Stable Diffusion. It finds the object in each view.",
    "lpips": "Optional. It makes the fit's colours crisper.",
    "extra_controlnets": "Optional. From Extra ControlNet.",
    "strength": "Low keeps the asset as it is, and high lets it change.",
    "steps": "More are slower and a little better.",
    "cfg": "How hard the prompt pulls.",
    "seed": "Another gives another result.",
    "views": "How many pictures of the asset are painted.",
    "size": "Their width: the size that the model was trained at.",
    "background": "Choose a colour that the object does not have.",
}


def to_blueprint(name: str, schemas: Json) -> Json:
    build, purpose = BLUEPRINTS[name]
    graph = build()
    inner = [node for node in graph.nodes if node.group in (START, LOOP)]
    box = subgraph_of(inner, schemas, name, SHOWN | VIEW_WIDGETS)
    box.add_output(graph.find("MVEditLoopClose")[0][0], schemas)
    box.title = box.instance.title = name
    box.instance.inputs = {k: v for k, v in box.instance.inputs.items() if not isinstance(v, tuple)}
    saved = serialised([box.instance], [box], schemas, None, is_spread=False)
    lines = [f"- **{socket}**: {MEANINGS[socket]}" for socket in box.inputs]
    description = "\n".join([f"{purpose} Connect its state to Export GLB.\n", *lines])
    saved["definitions"]["subgraphs"][0] |= {"category": "MVEdit", "description": description}
    return saved | {"extra": {"BlueprintDescription": description}}
