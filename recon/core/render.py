"""What every renderer returns."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from .cameras import Cameras
from .depth import depth_hint
from .images import Colour, over
from .job import CPU, Job, constant

PIXELS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Render:
    """V views, as one tensor [V, H, W, 8] in which everything is premultiplied by alpha."""

    layers: Tensor

    @property
    def colour(self) -> Tensor:
        """The sRGB colour [V, H, W, 3]."""
        return self.layers[..., :3]

    @property
    def alpha(self) -> Tensor:
        """The coverage [V, H, W, 1]."""
        return self.layers[..., 3:4]

    @property
    def depth(self) -> Tensor:
        """The nearness 1/z [V, H, W, 1]."""
        return self.layers[..., 4:5]

    @property
    def normals(self) -> Tensor:
        """Camera-space unit vectors."""
        return self.layers[..., 5:]

    def image(self, background: Colour) -> Tensor:
        """Returns the colour over `background`."""
        return over(self.colour, self.alpha, background).clamp(0, 1)

    def normal_map(self) -> Tensor:
        """Returns the OpenGL convention: n/2 + 0.5, with a background that faces the camera."""
        return over((self.normals + self.alpha) / 2, self.alpha, (0.5, 0.5, 1.0)).clamp(0, 1)


@dataclass(frozen=True)
class Pictures:
    """V views as a ControlNet takes them, each [V, H, W, C] in [0, 1]."""

    rgb: Tensor
    depth: Tensor
    """One channel."""
    normal: Tensor
    mask: Tensor

    @staticmethod
    def of(render: Render, background: Colour) -> "Pictures":
        """Returns the pictures of `render`, with its colour over `background`."""
        depth, mask = depth_hint(render.depth, render.alpha)[..., :1], render.alpha.clamp(0, 1)
        return Pictures(render.image(background), depth, render.normal_map(), mask)

    def __getitem__(self, index: Tensor) -> "Pictures":
        index = index.to(self.rgb.device)
        return Pictures(*(batch.index_select(0, index) for batch in vars(self).values()))


Renderer = Callable[[Cameras, Tensor | None, int], Render]
"""Takes cameras, their lights (None for plain albedo) and the image size."""


@torch.no_grad()
def render_views(
    renderer: Renderer,
    cameras: Cameras,
    lights: Tensor | None,
    size: int,
    job: Job,
    device: torch.device = CPU,
) -> Render:
    """Renders any number of views in bounded memory, into a tensor on `device`."""
    layers = torch.empty(len(cameras), size, size, 8, device=device)

    def work(job: Job) -> Render:
        for chunk in job.each(
            torch.arange(len(cameras)).split(max(1, PIXELS_AT_ONCE // job.chunk_divisor // size**2))
        ):
            chunk_cameras = cameras[chunk].to(job.device)
            lit = None if lights is None else lights[chunk].to(job.device)
            # Once one view is too much, it is drawn in tiles.
            tiles = (
                job.chunk_divisor // 2
                if job.chunk_divisor > 2 and size % job.chunk_divisor == 0
                else 1
            )
            side = size // tiles
            for top, left in product(range(0, size, side), repeat=2):
                window = (
                    chunk_cameras.cropped(
                        constant((left / size, top / size), job.device), 1 / tiles
                    )
                    if tiles > 1
                    else chunk_cameras
                )
                layers[chunk, top : top + side, left : left + side] = renderer(
                    window, lit, side
                ).layers.to(device)
        return Render(layers)

    return job.with_oom_retry(work)
