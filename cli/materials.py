"""The options that change a result's materials, and write its maps for an engine."""

from argparse import Namespace
from pathlib import Path

from ..adapters.models.catalogue import MARIGOLD_APPEARANCE, MARIGOLD_NORMALS
from ..recon.assets.map_kinds import NEUTRAL, MapKind
from ..recon.core.errors import InputError
from ..recon.core.files import write_new
from ..recon.core.names import file_name
from ..recon.texture.material_edit import MaterialEdit
from . import progress
from .workflow import Json, ids, node


def material_edit(args: Namespace) -> MaterialEdit:
    dropped = tuple(map(MapKind, args.drop or ()))
    edit = MaterialEdit(keeps_jpeg=not args.png)
    return edit.with_values(args.roughness, args.metallic, dropped, args.bake_occlusion)


def _estimated(graph: Json, state: list[str | int]) -> list[str | int]:
    """Adds Marigold on the last loop's views, and returns the state with its maps."""
    key = str(state[0])
    while graph[key]["class_type"] != "MVEditLoopClose":
        key = graph[key]["inputs"]["state"][0]
    vae = graph[ids(graph, "MVEditMultiViewLatents")[-1]]["inputs"]["vae"]
    graph["last views"] = node("VAEDecode", samples=[key, 1], vae=vae)
    graph["marigold"] = node(
        "MVEditLoadMarigold", appearance=MARIGOLD_APPEARANCE.name, normals=MARIGOLD_NORMALS.name
    )
    graph["materials"] = node(
        "MVEditEstimateMaterials", marigold=["marigold", 0], images=["last views", 0], seed=0
    )
    for output, kind in enumerate((MapKind.ROUGHNESS, MapKind.METALLIC, MapKind.NORMAL)):
        graph[kind] = node(
            "MVEditFuseMap", state=state, images=["materials", output], map=kind.value
        )
        state = [kind.value, 0]
    return state


def add_material_nodes(graph: Json, export: str, args: Namespace) -> None:
    """Puts what `args` ask for before the node `export`. Plain values win over estimated ones."""
    inputs, is_pbr = graph[export]["inputs"], vars(args).get("pbr", False)
    state = _estimated(graph, inputs["state"]) if is_pbr else inputs["state"]
    choices = {kind.value: "drop" if kind in (args.drop or ()) else "keep" for kind in NEUTRAL}
    if args.bake_occlusion or (is_pbr and choices["occlusion"] == "keep"):
        choices["occlusion"] = "bake"
    amounts = {
        name: -1 if vars(args)[name] is None else vars(args)[name]
        for name in ("roughness", "metallic")
    }
    graph["surface"] = node("MVEditSetSurface", state=state, **amounts, **choices)
    inputs |= {"state": ["surface", 0], "keep_jpeg": not args.png}


def texture_name(args: Namespace) -> str:
    """Returns how the files of `--textures` start. Raises InputError if some are there already."""
    name = file_name((vars(args).get("mesh") or args.output).stem) or "Asset"
    if args.textures and args.textures.exists():
        for path in args.textures.iterdir():
            if (
                path.name.casefold().startswith(name.casefold() + "_")
                and "_BaseColor." in path.name
            ):
                raise InputError(f"{path} already exists. Choose another folder for --textures.")
    return name


def write_textures(glb: bytes, name: str, folder: Path, is_directx: bool) -> None:
    from ..recon.assets.asset import Asset
    from ..recon.assets.readers.load import read_document
    from ..recon.output.texture_files import texture_files

    with progress.task("Writing textures") as job:
        files = texture_files(Asset.of(read_document(glb, "result.glb")), name, is_directx, job)
    for file, data in files.items():
        write_new(data, [folder / file])
