"""Examples of mixing other models and nodes into the loop."""

from dataclasses import replace

from ...adapters.diffusion import keywords
from ...adapters.models import catalogue as hub
from ...recon.assets.map_kinds import MapKind
from . import graphs
from .graph import FINISH, HELPERS, INPUT, LOOP, MASK, MODELS, RESULT, START, Graph


def _retitled(graph: Graph, title: str, remark: str) -> Graph:
    steps = graph.note.partition("\n")[2]
    steps = steps if graph.is_folded else steps.replace("the loop's **strength**", "**Strength**")
    graph.note = f"## {title}\n{remark}\n\n{steps}"
    return graph


def _spread_out() -> Graph:
    return replace(graphs.retexture_sd15(), is_folded=False)


def canny() -> Graph:
    graph = _spread_out()
    (render,), (step,) = graph.find("MVEditRenderRGBD"), graph.find("MVEditAdapterStep")
    edges = graph.add((LOOP, 1), "Canny", image=render[1], low_threshold=0.2, high_threshold=0.5)
    prompts = {name: step.inputs[name] for name in ("positive", "negative")}
    control = graph.controlnet(hub.CANNY, "Canny")[0]
    applied = graph.add(
        (LOOP, 1),
        "ControlNetApplyAdvanced",
        "Apply ControlNet (Canny)",
        **prompts,
        control_net=control,
        image=edges[0],
        strength=0.4,
    )
    step.inputs |= {"positive": applied[0], "negative": applied[1]}
    remark = "Any preprocessor and ControlNet can read **Render RGBD**. Here Canny holds on to the render's edges."
    return _retitled(graph, "A third ControlNet", remark)


def lora() -> Graph:
    graph = _spread_out()
    model = graph.find("CheckpointLoaderSimple")[0][0]
    loader = graph.loader("LoraLoaderModelOnly", "lora_name", hub.HYPER_SD, MODELS)
    loader.inputs["model"] = model
    graph.rewire(model, loader[0])
    graph.find("BasicScheduler")[0].inputs["steps"] = 8
    graph.find("MVEditAdapterStep")[0].inputs |= {"cfg": 5.0, "solver": "euler"}
    return _retitled(
        graph, "With a LoRA", "A LoRA goes in as anywhere else. This one cuts the run to 8 steps."
    )


def two_pass() -> Graph:
    graph = _spread_out()
    (step,), (loop,) = graph.find("MVEditAdapterStep"), graph.find("MVEditLoopOpen")
    applied = graph.find("ControlNetApplyAdvanced")
    for node in applied:
        node.inputs["strength"] = 1.0
    same = {name: step.inputs[name] for name in ("state", "model", "positive", "negative")}
    second = graph.add((LOOP, 1), "MVEditSecondPass", **same)
    step.inputs |= {name: applied[0].inputs[name] for name in ("positive", "negative")} | {
        "state": second[0]
    }
    loop.inputs["curves"] = graph.add((LOOP, 0), "MVEditStepCurves", blend="0")[0]
    remark = "The paper's Fig. 2c. Each step is denoised freely, fused, and denoised again under its own render."
    return _retitled(graph, "Two passes a step", remark)


def _at_1024(cfg: float, solver: str) -> graphs.Widgets:
    return graphs.PAINT | {
        "positive": {"text": "a mallard duck", "keywords": keywords.TEXTURE_POSITIVE},
        "negative": {"text": keywords.TEXTURE_NEGATIVE},
        "views": graphs.PAINT["views"] | {"size": 1024},
        "step": {"cfg": cfg, "solver": solver},
    }


def sdxl() -> Graph:
    graph = Graph(graphs.mesh_note("", graphs.DESCRIBE, *graphs.REPAINTS))
    loader, union = graph.checkpoint(hub.SDXL), graph.controlnet(hub.SDXL_UNION, "Union")
    tile, depth = (
        graph.add(
            (START, 0),
            "SetUnionControlNetType",
            "Set type (union)",
            control_net=union[0],
            type=kind,
        )[0]
        for kind in ("tile", "depth")
    )
    graphs.paint_loop(
        graph,
        graphs.Models(
            loader[0], loader[1], loader[2], tile, depth, draft=graphs.tiny_vae(graph, hub.TAESDXL)
        ),
        _at_1024(6.0, "euler_ancestral"),
    )
    return _retitled(
        graph, "Re-texture with SDXL", "One union ControlNet serves as both Tile and Depth."
    )


def sd35() -> Graph:
    graph = Graph(
        graphs.mesh_note(
            "",
            graphs.DESCRIBE,
            "about 0.7, as nothing else holds the views to the mesh",
            graphs.KEEPS,
        )
    )
    loader = graph.checkpoint(hub.SD35)
    widgets = _at_1024(4.0, "euler") | {"strength": {"denoise": 0.7}}
    graphs.paint_loop(graph, graphs.Models(loader[0], loader[1], loader[2], None, None), widgets)
    remark = "It needs no ControlNet."
    return _retitled(graph, "Re-texture with SD3.5", remark)


def pbr() -> Graph:
    graph, place = graphs.retexture_sd15(), (FINISH, 0)
    (close,), (surface,) = graph.find("MVEditLoopClose"), graph.find("MVEditSetSurface")
    results = [node for node in graph.nodes if node.group == RESULT]
    vae, state = graph.find("MVEditDraftVAE")[0].inputs["vae"], close[0]
    names = {"appearance": hub.MARIGOLD_APPEARANCE.name, "normals": hub.MARIGOLD_NORMALS.name}
    maps = graph.add(
        place,
        "MVEditEstimateMaterials",
        marigold=graph.add((HELPERS, 0), "MVEditLoadMarigold", **names)[0],
        images=graph.add(place, "VAEDecode", samples=close[1], vae=vae)[0],
    )
    for output, kind in enumerate((MapKind.ROUGHNESS, MapKind.METALLIC, MapKind.NORMAL)):
        inputs = {"state": state, "images": maps[output], "map": kind.value}
        state = graph.add((FINISH, 1), "MVEditFuseMap", f"Fuse Map ({kind})", **inputs)[0]
    surface.inputs |= {"state": state, "occlusion": "bake"}
    graph.find("MVEditExportGLB")[0].inputs["textures"] = "OpenGL normals"
    graph.nodes.sort(key=results.__contains__)
    remark = f"Marigold adds roughness, metallic and normal maps. {hub.MARIGOLD_LICENCE}"
    return _retitled(graph, "Re-texture with PBR maps", remark)


def region() -> Graph:
    graph = graphs.retexture_pocket()
    (asset,), place = graph.find("MVEditLoadAsset"), (INPUT, 1)
    select = graph.add(place, "MVEditSelectRegion", asset=asset[0], names="", use="mask")
    graph.rewire(asset[0], select[0])
    view = graph.add((MODELS, 0), "MVEditAssetView", asset=asset[0], size=512)
    graph.add(place, "PreviewImage", "The view to paint on", images=view[0])
    select.inputs |= {"camera": view[1], "mask": graph.add(place, "LoadImage", image=MASK)[1]}
    graph.note = (
        "## Re-texture a part: a demo\n1. Drop a mesh on **Load Asset**.\n"
        "2. In **Select Region**, pick parts from the list.\n"
        "3. Or paint a mask: run **The view to paint on** alone, copy its picture, paste it into "
        "**Load Image**, and open that in the mask editor.\n"
        "4. Name a colour in **View Prompts**, and run.\n\n"
        "Select Region works the same in any workflow."
    )
    return graph
