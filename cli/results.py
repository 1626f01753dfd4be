"""Writes a command's results: one GLB, or variants in one or in several."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from ..recon.core.errors import InputError
from ..recon.core.files import write_new
from ..recon.core.names import file_name, unique
from . import materials


def _check_free(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Choose another name, or remove it first.")


def _suffixes(names: list[str]) -> list[str]:
    """What tells the files of each variant apart."""
    return (
        [""]
        if len(names) < 2
        else ["_" + name for name in unique([file_name(n) or "variant" for n in names])]
    )


def _paths(args: Namespace, names: list[str]) -> list[Path]:
    if not vars(args).get("separate"):
        return [args.output]
    return [args.output.with_stem(args.output.stem + suffix) for suffix in _suffixes(names)]


def check_output(args: Namespace, names: list[str] | None = None) -> None:
    """Before the work, which would otherwise be lost. `names` are those of the variants."""
    if args.output.suffix.lower() not in (".glb", ".vrm"):
        raise InputError(
            f"The output is a GLB file, so its name must end in .glb or .vrm: {args.output}"
        )
    for path in _paths(args, names or []):
        _check_free(path)
    materials.texture_name(args)
    for folder in filter(None, [args.output.parent, args.textures]):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def joined(looks: list[tuple[str, bytes]]) -> bytes:
    """Returns one GLB with each of the named GLBs as a variant."""
    from ..recon.assets.readers.load import read_document
    from ..recon.assets.writers.variants import with_variants

    return with_variants([(name, read_document(glb, "result.glb")) for name, glb in looks]).to_glb()


def write_results(looks: list[tuple[str, bytes]], args: Namespace) -> None:
    """Writes the named GLBs, and their textures if those are asked for."""
    names, glbs = (list(column) for column in zip(*looks, strict=True))
    paths = _paths(args, names)
    for path, glb in zip(paths, glbs if len(paths) == len(glbs) else [joined(looks)], strict=True):
        print(write_new(glb, [path]))
    if args.textures:
        name = materials.texture_name(args)
        for suffix, glb in zip(_suffixes(names), glbs, strict=True):
            materials.write_textures(glb, name + suffix, args.textures, args.normals == "directx")
