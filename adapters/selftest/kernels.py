"""Runs every kernel on a device and on the CPU, with the same inputs, and compares them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...recon.assets import sample
from ...recon.assets.asset import Asset
from ...recon.core.cameras import Orbit
from ...recon.core.errors import InputError
from ...recon.core.job import CPU, Job, to_device
from ...recon.core.mesh import Fragments, to_screen
from ...recon.fitting.nerf import rays_of
from ...recon.kernels import gather, sight
from ...recon.kernels.antialias import antialias
from ...recon.kernels.composite import composite
from ...recon.kernels.hashgrid import Levels, hash_encode
from ...recon.kernels.interpolate import barycentrics, interpolate
from ...recon.kernels.march import march
from ...recon.kernels.nearest import Nearest
from ...recon.kernels.raster import rasterise
from ...recon.kernels.shadows import gather_light
from ...recon.kernels.surface import creases, face_sums
from ...recon.uv.unwrap import welded

SIZE = 48
TOLERANCE, MAX_OUTLIERS = 2e-3, 0.02
"""A GPU rounds differently, which now and then puts a pixel or a sample on the other side of an edge."""

Case = tuple[str, Callable[..., Any], list[Any]]
"""A name, a function that returns tensors, and its arguments. Those that require grad get one."""


def _marched(*scene: Tensor) -> tuple[Tensor, Tensor]:
    samples = march(*scene)
    lengths = scene[3].new_zeros(scene[3].numel()).index_add_(0, samples.rays, samples.distances)
    return samples.counts, lengths


def _cases() -> Iterator[Case]:
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int, trained: bool = False) -> Tensor:
        return torch.rand(shape, generator=generator).requires_grad_(trained)

    def trained(tensor: Tensor) -> Tensor:
        return tensor.detach().clone().requires_grad_()

    cameras = Orbit().cameras(torch.arange(8) * 0.8, torch.linspace(-0.5, 0.9, 8))
    levels = Levels(4, 4, 63.5, 10)
    yield (
        "hash grid",
        hash_encode,
        [trained(2 * random(999, 3) - 1), random(levels.rows, 2, trained=True), levels],
    )

    grid, bounds = (
        torch.where(random(4, 4, 4) < 0.5, -1, 1.0),
        torch.tensor([[-1.0] * 3, [1.0] * 3]),
    )
    scene = [cameras.positions, *rays_of(cameras, 8, 0.05), random(8, 64), grid, bounds]
    yield "marching", _marched, scene
    samples = march(*scene)
    count = len(samples.rays)
    yield (
        "compositing",
        composite,
        [random(count, trained=True), random(count, 3, trained=True), samples],
    )

    mesh = welded(Asset.of(sample.lumps(sample.DUCK[:2], rings=8)).surface.mesh)
    screen, neighbours = to_screen(cameras, mesh.vertices, SIZE), mesh.neighbours()
    ids, depths = rasterise(screen, mesh.faces, SIZE)
    yield "rasterising", rasterise, [screen, mesh.faces, SIZE]
    yield (
        "rasterising large faces",
        rasterise,
        [random(2, 90, 3) * 99 + 1, torch.arange(90).view(-1, 3), 99],
    )
    image = random(8, SIZE, SIZE, 2, trained=True)
    yield "antialiasing", antialias, [image, trained(screen), mesh.faces, neighbours, ids, depths]
    seen = Fragments.of(ids, screen, mesh.faces)
    yield "barycentrics", barycentrics, [trained(screen), seen.corners, seen.pixels, SIZE]
    yield (
        "interpolation",
        interpolate,
        [trained(mesh.vertices), seen.corners, trained(seen.weights)],
    )
    yield "face sums", face_sums, [trained(mesh.vertices), mesh.faces]
    yield "creases", creases, [trained(mesh.face_vectors()), neighbours, 1e-9]

    pictures = random(8, SIZE, SIZE, 4)
    yield (
        "gathering",
        gather.gather,
        [pictures, random(99, 4, 4) * torch.tensor([SIZE, SIZE, 8, 1])],
    )
    yield "packing", gather.pack, [pictures[..., :3], pictures[..., 3:]]
    yield "warping", gather.warped, [pictures, random(8, 3, 3, 2) / 20, seen.pixels]
    points, face_normals = mesh.vertices[mesh.faces].mean(1), F.normalize(mesh.face_vectors())
    visibility: list[Any] = [
        points,
        face_normals,
        face_normals,
        cameras,
        depths.where(ids >= 0, 0),
        random(8, 4, 4),
    ]
    yield "view scores", sight.view_scores, visibility
    scores = sight.view_scores(*visibility)
    yield "best views", sight.best_taps, [points, scores, cameras, random(8), SIZE]
    lights = torch.arange(8, dtype=torch.int32).expand(len(points), -1)
    shadow_maps = [cameras.rotations[:, :, 2].contiguous(), cameras.matrices(), depths]
    yield "shadows", gather_light, [1.05 * points, face_normals, lights, *shadow_maps]
    yield "closest points", lambda: Nearest(mesh.vertices, mesh.faces)(1.1 * points), []


def _results(
    function: Callable[..., Any], arguments: list[Any], device: torch.device
) -> list[Tensor]:
    """Returns the outputs and the gradients of a call on `device`."""
    outputs = function(*to_device(arguments, device))
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    outputs = [output.cpu().float().nan_to_num(torch.nan, 0) for output in outputs]
    leaves = [value for value in arguments if isinstance(value, Tensor) and value.requires_grad]
    if leaves:
        probed = [o.flatten() @ torch.arange(o.numel()).cos() for o in outputs if o.requires_grad]
        outputs += torch.autograd.grad(torch.stack(probed).sum(), leaves)
    return [output.detach() for output in outputs]


def _problem(found: Tensor, expected: Tensor) -> str | None:
    if not (found.isfinite().all() and found.any()):
        return "gives NaN, or nothing"
    in_use = (found != 0) | (expected != 0)
    scale = expected[in_use].abs().mean()
    outliers = (
        (found - expected).abs() > TOLERANCE * (scale + expected.abs())
    ).sum() / in_use.sum()
    return (
        f"differs from the CPU in {outliers:.0%} of its values" if outliers > MAX_OUTLIERS else None
    )


def check_kernels(job: Job) -> str:
    """Returns a summary. Raises InputError, with a line for each kernel that is at fault."""
    problems = []
    with torch.inference_mode(False), torch.enable_grad():
        cases = list(_cases())
        for name, function, arguments in job.each(cases):
            try:
                pairs = zip(
                    *(_results(function, arguments, d) for d in (job.device, CPU)), strict=True
                )
                problem = next(filter(None, (_problem(*pair) for pair in pairs)), None)
            except Exception as error:  # Whatever it is, the other kernels still get their turn.
                problem = f"fails with {type(error).__name__}: {error}"
            if problem:
                problems.append(f"On {job.device}, {name} {problem}")
    if problems:
        raise InputError("\n".join(problems))
    if job.device == CPU:
        return f"All {len(cases)} run on the CPU. There is no GPU result to compare with."
    return f"All {len(cases)} give the CPU's results on {job.device}."
