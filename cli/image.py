"""The `image-to-3d` command."""

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from ..adapters.api_graph import needed_by
from ..adapters.models.catalogue import ZERO123
from ..recon.core.errors import InputError
from ..recon.core.files import open_image, picture_file
from ..recon.fitting.input_view import with_input_view
from ..recon.fitting.recipes import FROM_IMAGE
from ..recon.inputs.cutout import cut_out, framed, plain_background
from ..recon.inputs.grid import VERSIONS, from_grids
from ..recon.inputs.pose_estimation import FILL, LEFT_OUT
from ..recon.output.settings import FACE_COUNT
from . import commands, families, progress
from .results import check_output
from .workflow import Json, ids, node, out, set_inputs


def _read(path: Path) -> Tensor:
    """RGBA [1, H, W, 4], upright as the camera held it."""
    image = ImageOps.exif_transpose(open_image(path.read_bytes(), path.name))
    return torch.from_numpy(np.array(image))[None] / 255


def customise(graph: Json, args: Namespace) -> None:
    """Fits an image-to-3D workflow to the arguments. Its inputs are image.png and grid.png."""
    (init,), exports = ids(graph, "MVEditZero123Init"), ids(graph, "MVEditExportGLB")
    inputs = graph[init]["inputs"]
    graph[inputs["image"][0]]["inputs"]["image"] = "image.png"
    for name in ("zero123", "grid", "grid_mask"):
        inputs.pop(name, None)
    if args.views:
        graph["grid"] = node("LoadImage", image="grid.png")
        inputs |= {"grid": ["grid", 0], "grid_mask": ["grid", 1]}
    else:
        graph["zero123"] = node("MVEditLoadZero123", name=ZERO123.name, normals=False)
        inputs |= {"zero123": ["zero123", 0], "seed": args.seed}
    set_inputs(graph, "MVEditMultiViewLatents", seed=(args.seed + 1) % 2**64)
    set_inputs(graph, "MVEditExportGLB", texture_size=args.texture_size)
    # Steps and strength are the first loop's. Super-resolution keeps its own.
    commands.customise(
        needed_by(graph, exports[0]), Namespace(**vars(args), front=None, up=None, only=None)
    )
    if args.strength == 0:
        views, exports = out(graph, "MVEditAddInputView"), exports[:1]
        graph["nerf"] = node(
            "MVEditNeRFRecon", state=views, settings=out(graph, "MVEditFitSettings")
        )
        graph["mesh"] = node("MVEditDMTetConvert", state=["nerf", 0])
        set_inputs(graph, "MVEditExportGLB", state=["mesh", 0])
    needed = needed_by(graph, exports[-1])
    graph.clear()
    graph.update(needed)


def image_to_3d(args: Namespace) -> None:
    check_output(args)
    if args.pbr and args.strength == 0:
        raise InputError("--pbr reads the views that the loop paints. Raise --strength above 0.")
    name = families.workflow_name("image_to_3d", args)
    image, pictures = _read(args.image), {}
    is_fit_only, subject, posed = args.strength == 0, None, None
    if args.views:
        pictures["grid.png"] = _read(args.views)
        posed = from_grids(pictures["grid.png"], VERSIONS["v1.2"])
    # Only the SD1.5 workflow has a background remover to leave a photo to.
    is_photo = image[..., 3].min() == 1 and plain_background(image[0, ..., :3]) is None
    if not is_photo or is_fit_only or args.models == "pocket":
        subject = cut_out(image, None, None, args.image.name)
    if is_fit_only and posed is not None and subject is not None:
        with progress.task("Finding the image's camera") as job:
            posed, pose = with_input_view(posed, framed(subject, FILL, posed.views.size), job)
        if not pose.is_credible:
            print(LEFT_OUT, file=sys.stderr)
        commands.fit_and_write(posed, FROM_IMAGE, args)
        return
    pictures["image.png"] = image

    def prepare(graph: Json) -> None:
        customise(graph, args)
        if is_fit_only:
            # The pocket workflow lends only its nodes, which need no further download.
            set_inputs(
                graph,
                "MVEditExportGLB",
                faces=args.faces or FACE_COUNT,
                texture_size=args.texture_size or 0,
            )

    files = {name: picture_file(picture[0]) for name, picture in pictures.items()}
    commands.run_workflow("image_to_3d_pocket" if is_fit_only else name, files, {"": prepare}, args)
