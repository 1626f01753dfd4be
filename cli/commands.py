"""What each subcommand does."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..recon.assets.formats import NO_FRONT
from ..recon.assets.limits import MAX_VARIANTS
from ..recon.core.errors import InputError
from ..recon.core.files import draft_folder, open_image, write_new, write_new_folder
from ..recon.core.names import file_name
from ..recon.deform.settings import DeformSettings
from ..recon.fitting.recipes import RECIPES, Backend, FitSettings
from ..recon.output.settings import FACE_COUNT
from ..recon.planning.settings import Placement
from ..recon.texture.settings import TextureSettings
from . import client, families, models, progress, server
from .install import find_host
from .materials import add_material_nodes, material_edit
from .results import check_output, write_results
from .workflow import PROMPTS, SCHEDULERS, Json, ids, node, out, read_workflow, set_inputs, to_api

if TYPE_CHECKING:
    from ..recon.assets.asset import Asset
    from ..recon.inputs.posed_views import PosedViews

WORKFLOWS = {"edit": "text_3d_to_3d", "retexture": "retexture", "upscale": "super_resolution"}


def _run_with_progress(address: str, graph: Json, schemas: Json) -> list[Json]:
    """Returns the entries of the files that were saved."""
    with progress.graph_progress(graph, schemas) as listener:
        outputs = client.run_graph(address, graph, listener)
    entries = [
        entry
        for output in outputs
        for group in output.values()
        if isinstance(group, list)
        for entry in group
    ]
    return [entry for entry in entries if isinstance(entry, dict) and entry.get("type") == "output"]


def _load(args: Namespace) -> "Asset":
    """The mesh, confined to the parts that are named."""
    from ..recon.assets.readers.load import load_asset
    from ..recon.assets.region import Region
    from ..recon.assets.selection import faces_named

    asset = load_asset(args.mesh, args.up, args.front)
    if args.command == "upscale":
        asset.check_colours()
    if asset.notice:
        print(asset.notice, file=sys.stderr)
    return replace(asset, region=Region(faces_named(asset, args.only))) if args.only else asset


def input_name(name: str) -> str:
    """Returns a mesh's file name in a server's folder. A result that needs a name takes this one."""
    return f"{file_name(name) or 'Asset'}.glb"


def customise(graph: Json, args: Namespace) -> None:
    file = input_name(args.mesh.stem) if "mesh" in args else None
    set_inputs(graph, "MVEditLoadAsset", file=file, front=args.front or NO_FRONT, up=args.up)
    set_inputs(graph, PROMPTS, text=args.prompt)
    set_inputs(graph, "MVEditMultiViewLatents", seed=args.seed)
    set_inputs(graph, SCHEDULERS, steps=args.steps)
    set_inputs(graph, "SplitSigmasDenoise", denoise=args.strength)
    set_inputs(graph, "MVEditTextureSettings", **_texture_settings(args))
    set_inputs(
        graph, "MVEditExportGLB", faces=vars(args).get("faces"), texture_size=args.texture_size
    )
    if "inherit" in args:
        set_inputs(graph, "MVEditExportGLB", inherit=args.inherit)
    if "stiffness" in args:
        set_inputs(
            graph, "MVEditDeformSettings", stiffness=args.stiffness, symmetric=args.symmetric
        )
    if "recipe" in args:
        set_inputs(graph, "MVEditFitSettings", recipe=args.recipe, backend=args.backend)
    if vars(args).get("recipe") == "paper":
        set_inputs(
            graph, "MVEditFitSettings", first_iterations=0, nerf_iterations=0, mesh_iterations=0
        )
    if (cameras := vars(args).get("cameras", Placement.PLANNED)) in list(Placement):
        set_inputs(graph, "MVEditMultiViewLatents", cameras=cameras)
    else:
        graph["cameras"] = node(
            "MVEditLoadCameras", asset=out(graph, "MVEditLoadAsset"), file="cameras.json"
        )
        # Painting uses these alone. A new shape needs its ring as well.
        count = None if args.command == "edit" else 2
        set_inputs(graph, "MVEditMultiViewLatents", own_cameras=["cameras", 0], views=count)
    if args.only:
        asset, names = out(graph, "MVEditLoadAsset"), "\n".join(args.only)
        graph["region"] = node("MVEditSelectRegion", asset=asset, names=names, through=False)
        set_inputs(graph, "MVEditMultiViewLatents", source=["region", 0])


def _texture_settings(args: Namespace) -> dict[str, Any]:
    return {
        name: vars(args)[name]
        for name in ("keep_mirrored_uvs", "new_uvs", "reset_surface", "delight")
        if name in args
    }


def _check_steps(graph: Json) -> None:
    for key in ids(graph, "SplitSigmasDenoise"):
        inputs = graph[key]["inputs"]
        strength, steps = inputs["denoise"], graph[inputs["sigmas"][0]]["inputs"]["steps"]
        if round(steps * strength) < 1:
            raise InputError(
                f"A strength of {strength} leaves none of the {steps} steps. Raise either."
            )


def _looks(args: Namespace) -> dict[str, Namespace]:
    """The arguments of each variant, by its name: one for each prompt and seed."""
    if isinstance(args.prompt, str):
        return {"": args}
    prompts, seeds = list(dict.fromkeys(args.prompt)), list(dict.fromkeys(args.seed or [0]))
    if len(prompts) * len(seeds) > MAX_VARIANTS:
        raise InputError(
            f"That makes {len(prompts) * len(seeds)} variants; the limit is {MAX_VARIANTS}."
        )
    return {
        prompt + f" {seed}" * (len(seeds) > 1): Namespace(
            **vars(args) | {"prompt": prompt, "seed": seed}
        )
        for prompt, seed in product(prompts, seeds)
    }


def edit(args: Namespace) -> None:
    """Also `retexture` and `upscale`, which differ only in their workflow."""
    looks = _looks(args)
    check_output(args, list(looks))
    kind = "reshape" if vars(args).get("keep_topology") else WORKFLOWS[args.command]
    name = families.workflow_name(kind, args)
    asset = _load(args)
    files = {input_name(args.mesh.stem): asset.document.to_glb()}
    if args.style is not None:
        files[families.STYLE] = args.style.read_bytes()
        open_image(files[families.STYLE], args.style.name)
    if args.cameras not in list(Placement):
        from ..recon.inputs.camera_files import load_cameras

        if not Path(args.cameras).is_file():
            raise InputError(
                f"--cameras takes {', '.join(Placement)} or a file, and there is no {args.cameras}."
            )
        load_cameras(Path(args.cameras), asset.frame)
        files["cameras.json"] = Path(args.cameras).read_bytes()
    run_workflow(
        name, files, {title: partial(customise, args=one) for title, one in looks.items()}, args
    )


def run_workflow(
    name: str, files: dict[str, bytes], looks: dict[str, Callable[[Json], None]], args: Namespace
) -> None:
    """Runs a shipped workflow once for each of `looks`, which changes it. Its last export is the result."""
    host, workflow = find_host(args.comfyui), read_workflow(server.WORKFLOWS / f"{name}.json")
    results = []
    with draft_folder() as scratch:
        for file, data in files.items():
            write_new(data, [scratch / file])
        folders = ["--input-directory", str(scratch), "--output-directory", str(scratch)]
        folders += families.folder_options(args, scratch)
        with server.private_server(host, [*folders, *server.ONLY_THIS_PACK]) as address:
            schemas = client.get(address, "/object_info")
            for title, prepare in looks.items():
                prepare(graph := to_api(workflow, schemas))
                _check_steps(graph)
                families.choose_models(graph, schemas, args)
                add_material_nodes(graph, ids(graph, "MVEditExportGLB")[-1], args)
                models.download_missing(graph, address)
                *_, saved = _run_with_progress(address, graph, schemas)
                results.append(
                    (title, Path(scratch, saved["subfolder"], saved["filename"]).read_bytes())
                )
    write_results(results, args)


retexture = upscale = edit


def project(args: Namespace) -> None:
    from ..recon.inputs.posed_views import load_posed_views

    check_output(args)
    asset = _load(args)
    _paint(asset, load_posed_views(args.views, frame=asset.frame), args)


def _paint(asset: "Asset", posed: "PosedViews", args: Namespace) -> None:
    from ..recon.texture import export, project
    from ..recon.texture.report import PROJECT_ADVICE, texture_report

    settings, size = TextureSettings(**_texture_settings(args)), args.texture_size or 0
    with progress.task("Fusing") as job:
        fusion = project.project(asset, posed, settings, job, size, vars(args).get("delight", 0))
    print(texture_report(fusion, PROJECT_ADVICE), file=sys.stderr)
    with progress.task("Baking") as job:
        document = export.to_document(fusion, size, job, material_edit(args))
    write_results([("", document.to_glb())], args)


def variants(args: Namespace) -> None:
    from ..recon.assets.readers.load import load_asset
    from ..recon.assets.writers.variants import with_variants

    args.textures = None
    check_output(args)
    document = with_variants([(path.stem, load_asset(path).document) for path in args.files])
    write_results([("", document.to_glb())], args)


def views(args: Namespace) -> None:
    from ..recon.output.view_files import planned_views, view_files

    if os.path.lexists(args.output) and (not args.output.is_dir() or any(args.output.iterdir())):
        raise InputError(f"{args.output} already exists. Choose a new or empty folder.")
    asset = _load(args)
    with progress.task("Planning and rendering") as job:
        plan, render = planned_views(asset, args.count, args.size, Placement(args.cameras), job)
    if plan.notice:
        print(plan.notice, file=sys.stderr)
    files = view_files(asset, plan.cameras, render)
    if args.output.is_dir():
        for name, data in files.items():
            write_new(data, [args.output / name])
    else:
        write_new_folder(files, args.output)
    print(args.output)


def reconstruct(args: Namespace) -> None:
    from ..recon.inputs.posed_views import load_posed_views

    check_output(args)
    if args.mesh:
        _deform(args)
    else:
        fit_and_write(load_posed_views(args.views), FitSettings(), args)


def _deform(args: Namespace) -> None:
    from ..recon.deform.deformation import MIN_OVERLAP, Deformation
    from ..recon.inputs.posed_views import load_posed_views
    from ..recon.output.deformed import deformed_asset
    from ..recon.texture.project import lined_up

    asset = _load(args)
    posed = load_posed_views(args.views, frame=asset.frame)
    start = Deformation.start(asset, DeformSettings(args.stiffness, args.symmetric))
    with progress.task("Reshaping") as job:
        deformation = start.fitted(lined_up(asset, posed, MIN_OVERLAP), None, job)
    _paint(deformed_asset(deformation), posed, args)


def fit_and_write(posed: "PosedViews", settings: FitSettings, args: Namespace) -> None:
    from ..recon.fitting.fit import Fit
    from ..recon.output.new_mesh import to_document, with_maps

    views, sizes = posed.views, (args.faces or FACE_COUNT, args.texture_size or 0)
    settings = replace(settings, recipe=RECIPES[args.recipe], backend=Backend(args.backend))
    if args.recipe == "paper":
        from ..recon.fitting.perceptual import Perceptual

        settings = replace(settings, perceptual=Perceptual(models.vgg16()))
    with progress.task("First fit") as job:
        fit = Fit.start(views, settings, args.seed, job)
    with progress.task("NeRF") as job:
        fit = fit.finished(views, job)
    with progress.task("Mesh") as job:
        fit = fit.converted(job).finished(views, job)
    with progress.task("Unwrapping and baking") as job:
        document = to_document(fit, views.cameras, posed.frame, *sizes, job)
        document = with_maps(
            document, views.cameras, posed.frame, views.size, material_edit(args), job
        )
    write_results([("", document.to_glb())], args)


def run(args: Namespace) -> None:
    workflow, host = read_workflow(args.workflow), find_host(args.comfyui)
    inputs = (args.input_dir or host.data / "input").resolve()
    outputs = (args.output_dir or host.data / "output").resolve()
    with server.private_server(
        host, ["--input-directory", str(inputs), "--output-directory", str(outputs)]
    ) as address:
        schemas = client.get(address, "/object_info")
        for saved in _run_with_progress(address, to_api(workflow, schemas), schemas):
            print(outputs / saved["subfolder"] / saved["filename"])


def serve(args: Namespace) -> None:
    if status := server.serve(find_host(args.comfyui), args.port, args.options):
        raise InputError(f"ComfyUI ended with status {status}.")
