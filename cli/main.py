"""The command line's arguments."""

import argparse
import importlib
import io
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..adapters.models.catalogue import FAMILIES
from ..recon.assets.formats import FRONT_AXES, UP_AXES
from ..recon.assets.map_kinds import NEUTRAL
from ..recon.core.errors import InputError
from ..recon.deform.settings import DeformSettings
from ..recon.fitting.recipes import RECIPES, Backend
from ..recon.planning.settings import Placement
from . import ssdnerf

MODULES = {
    "image-to-3d": "image",
    "batch": "batch.command",
    "doctor": "doctor",
    "train-ssdnerf": "ssdnerf",
}
"""Where the subcommands are that are not in `commands`."""
Adder = Callable[..., object]
"""A parser's `add_argument`."""


def _between(kind: type[int] | type[float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return value

    return number


SEED = _between(int, 0, 2**64 - 1)


def _host_option(add: Adder) -> None:
    add(
        "--comfyui",
        type=Path,
        metavar="DIR",
        help="your ComfyUI (default: $COMFYUI_PATH, or the pinned copy)",
    )


def _result_options(add: Adder) -> None:
    add("-o", "--output", type=Path, required=True, metavar="OUT.glb", help="must not exist yet")
    add(
        "--texture-size",
        type=_between(int, 128, 8192),
        metavar="N",
        help="in pixels (default: to suit the views)",
    )
    add("--roughness", type=_between(float, 0, 1), metavar="R", help="0 is a mirror, and 1 is matt")
    add(
        "--metallic",
        type=_between(float, 0, 1),
        metavar="M",
        help="1 is metal, and 0 is anything else",
    )
    add(
        "--drop",
        action="append",
        choices=[kind.value for kind in NEUTRAL],
        help="remove this map; may be repeated",
    )
    add("--bake-occlusion", action="store_true", help="make an occlusion map from the mesh")
    add("--textures", type=Path, metavar="DIR", help="also write the maps as files, for an engine")
    add(
        "--normals",
        choices=["opengl", "directx"],
        default="opengl",
        help="of those files; Unreal takes directx",
    )
    add("--png", action="store_true", help="even where the old texture was a JPEG")


def _mesh_options(add: Adder) -> None:
    add("mesh", type=Path, metavar="MESH", help="GLB, glTF, VRM, OBJ, FBX, PLY or STL")
    _placement_options(add)


def _placement_options(add: Adder) -> None:
    add("--front", choices=FRONT_AXES, help="the axis that the object faces, as in --front=-Z")
    add("--up", choices=UP_AXES, default="+Y", help="the file's up axis (default: %(default)s)")
    add(
        "--only",
        action="append",
        metavar="NAME",
        help="change only this material or node; may be repeated",
    )


def _deform_options(add: Adder) -> None:
    about = "of a mesh that is kept: 1 allows only broad bends (default: %(default)s)"
    add(
        "--stiffness",
        type=_between(float, 0, 1),
        default=DeformSettings.stiffness,
        metavar="S",
        help=about,
    )
    add("--symmetric", action="store_true", help="its left and right move as mirror images")


def _seed_option(add: Adder) -> None:
    add("--seed", type=SEED, default=0, metavar="N")


def _diffusion_options(add: Adder, needs_prompt: bool = True, has_variants: bool = False) -> None:
    if has_variants:
        add(
            "--prompt",
            required=True,
            action="append",
            metavar="TEXT",
            help="repeat it for variants",
        )
        add(
            "--seed",
            type=SEED,
            action="append",
            metavar="N",
            help="repeat it for variants of each prompt",
        )
        add("--separate", action="store_true", help="a GLB for each variant, and not one for all")
    else:
        add("--prompt", required=needs_prompt, default="", metavar="TEXT")
        _seed_option(add)
    add("--pbr", action="store_true", help="estimate roughness, metallic and normals with Marigold")
    about_models = "sd15 by default; what is missing is downloaded, and pocket is the built-in demo"
    add("--models", choices=FAMILIES, default="sd15", help=about_models)
    about_files = "a file, or its name in ComfyUI's models"
    add("--checkpoint", metavar="FILE", help=f"your own of that family: {about_files}")
    add(
        "--lora", action="append", metavar="FILE[:STRENGTH]", help=f"{about_files}; may be repeated"
    )
    add("--negative", metavar="TEXT", help="what to avoid, in place of the workflow's own")
    about_strength = "how far the result may stray (default: to suit the models)"
    add("--strength", type=_between(float, 0, 1), metavar="S", help=about_strength)
    about_steps = "of the whole schedule, of which the strength's share runs (default: likewise)"
    add("--steps", type=_between(int, 1, 100), metavar="N", help=about_steps)
    _host_option(add)


def _style_option(add: Adder) -> None:
    add("--image", dest="style", type=Path, metavar="PICTURE", help="to take the look from")


def _fit_options(add: Adder) -> None:
    add(
        "--faces",
        type=_between(int, 100, 1_000_000),
        metavar="N",
        help="the most triangles in the result",
    )
    add(
        "--recipe",
        choices=RECIPES,
        default="default",
        help="paper is the published fit, and far slower",
    )
    add(
        "--backend",
        choices=[choice.value for choice in Backend],
        default="auto",
        help="auto is warp; nvidia is tinycudann and nvdiffrast, which is for research only",
    )


def _texture_options(add: Adder) -> None:
    about_sharing = "mirrored charts and instances go on sharing their paint (the default)"
    add(
        "--keep-mirrored-uvs",
        action=argparse.BooleanOptionalAction,
        default=True,
        help=about_sharing,
    )
    add("--new-uvs", action="store_true", help="even where the old UVs could be painted")
    add(
        "--reset-surface",
        action="store_true",
        help="drop the metallic, roughness, normal and emissive maps",
    )


def _delight_options(add: Adder, default: float) -> None:
    for flag, value, about in (
        ("--delight", 1.0, "take the painted light out"),
        ("--no-delight", 0.0, "leave it in"),
    ):
        add(
            flag,
            dest="delight",
            action="store_const",
            const=value,
            default=default,
            help=about + " (the default)" * (value == default),
        )
    add(
        "--delight-strength",
        dest="delight",
        type=_between(float, 0, 1),
        default=default,
        metavar="S",
        help="take out this share of it",
    )


def _camera_options(add: Adder) -> None:
    about = "planned (the default), outside, inside, ring (the paper's), or a transforms.json of your own"
    add("--cameras", default=Placement.PLANNED.value, metavar="CHOICE", help=about)


def _views_option(add: Adder) -> None:
    add("views", type=Path, metavar="VIEWS_DIR", help="holds RGBA views and a transforms.json")


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="mvedit", description="Edit 3D meshes with diffusion models."
    )
    root.set_defaults(style=None)
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, about: str, *groups: Callable[[Adder], None]) -> Adder:
        add = commands.add_parser(name, help=about, description=about).add_argument
        for group in groups:
            group(add)
        return add

    on_mesh = _mesh_options, _result_options
    add = command(
        "edit", "reshape and repaint a mesh from a prompt", *on_mesh, _fit_options, _camera_options
    )
    _diffusion_options(add)
    _style_option(add)
    add(
        "--keep-topology",
        action="store_true",
        help="reshape the mesh itself, and keep its faces, parts and UVs",
    )
    add(
        "--no-inherit",
        dest="inherit",
        action="store_false",
        help="give a new mesh nothing of the old one's rig, names, maps and edges",
    )
    _deform_options(add)
    add = command(
        "retexture",
        "give an asset a new base colour from a prompt",
        *on_mesh,
        _texture_options,
        _camera_options,
    )
    _diffusion_options(add, has_variants=True)
    _style_option(add)
    _delight_options(add, 1.0)
    add = command(
        "upscale",
        "add detail to an asset's base colour",
        *on_mesh,
        _texture_options,
        _camera_options,
    )
    _diffusion_options(add, needs_prompt=False)
    _style_option(add)
    add = command(
        "views", "write views that cover a mesh, to paint over and project", _mesh_options
    )
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="must be new or empty")
    add(
        "--count", type=_between(int, 2, 64), default=12, metavar="N", help="(default: %(default)s)"
    )
    add(
        "--size",
        type=_between(int, 32, 2048),
        default=1024,
        metavar="N",
        help="in pixels (default: %(default)s)",
    )
    placements = [choice.value for choice in Placement if choice != Placement.RING]
    add(
        "--cameras", choices=placements, default=Placement.PLANNED.value, help="inside is for rooms"
    )
    add = command(
        "project", "paint posed views onto a mesh", *on_mesh, _views_option, _texture_options
    )
    _delight_options(add, 0.0)
    add = command(
        "variants", "join re-textures of one file into one GLB that switches between them"
    )
    add("files", type=Path, nargs="+", metavar="GLB", help="each look is named after its file")
    add("-o", "--output", type=Path, required=True, metavar="OUT.glb", help="must not exist yet")
    add = command(
        "reconstruct",
        "make a mesh from posed views",
        _views_option,
        _result_options,
        _fit_options,
        _seed_option,
        _deform_options,
    )
    add(
        "--mesh",
        type=Path,
        metavar="MESH",
        help="reshape and repaint this one, in the views' coordinates",
    )
    _placement_options(add)

    ssdnerf.options(command("train-ssdnerf", "teach text-to-3D your own objects"), _between)
    add = command("image-to-3d", "make a mesh from a picture", _result_options, _fit_options)
    add("image", type=Path, metavar="IMAGE", help="one object, seen whole")
    about_views = "six Zero123++ v1.2 views in 2 columns, in place of running that model"
    add("--views", type=Path, metavar="GRID.png", help=about_views)
    _diffusion_options(add, needs_prompt=False)

    add = command("run", "run a saved workflow", _host_option)
    add("workflow", type=Path, metavar="WORKFLOW.json")
    add("--input-dir", type=Path, metavar="DIR", help="in place of ComfyUI's input folder")
    add("--output-dir", type=Path, metavar="DIR", help="in place of ComfyUI's output folder")
    add = command("batch", "run a saved workflow on every mesh in a folder", _host_option)
    add("workflow", type=Path, metavar="WORKFLOW.json")
    add("folder", type=Path, metavar="FOLDER")
    add("-o", "--output", type=Path, required=True, metavar="OUT_DIR")
    add(
        "--csv",
        dest="table",
        type=Path,
        metavar="FILE",
        help="with the columns file, prompt, seed and variant",
    )
    add(
        "--image",
        type=Path,
        metavar="PICTURE",
        help="one style picture for all",
    )
    add("--ray", metavar="ADDRESS", help="a Ray cluster, or local to start one here")
    add(
        "--workers",
        type=_between(int, 1, 1024),
        metavar="N",
        help="on Ray (default: one for each GPU)",
    )
    add = command("doctor", "report what is installed and which models are missing", _host_option)
    about_selftest = "instead, check the kernels and two short edits, and print a report to share"
    add("--selftest", action="store_true", help=about_selftest)
    add = command("serve", "start ComfyUI with the pack, on loopback", _host_option)
    add("--port", type=_between(int, 1, 65535), default=8188, metavar="N")
    add("options", nargs="*", metavar="-- OPTION", help="passed on to ComfyUI")
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    module = importlib.import_module(f"{__package__}.{MODULES.get(args.command, 'commands')}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows pipe cannot spell every file name.
        sys.stdout.reconfigure(errors="replace")
    # Being terminated unwinds like Ctrl+C, so that no server is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        getattr(module, args.command.replace("-", "_"))(args)
    except (InputError, OSError) as error:
        print(f"mvedit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
