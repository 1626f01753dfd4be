"""Pinhole cameras. The world is glTF's (Y up, front +Z); a camera looks down its own -Z, Y up."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from .job import constant


@dataclass(frozen=True)
class Cameras:
    """V cameras with square images."""

    poses: Tensor
    """[V, 4, 4] rigid camera-to-world matrices."""
    intrinsics: Tensor
    """[V, 4] fx, fy, cx, cy in image widths, from the top left corner of the image."""
    hidden_parts: Tensor | None = None
    """[V, P] which of an asset's parts each camera leaves out. Parts after these are shown."""

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, index: Tensor | slice | list[int]) -> "Cameras":
        hidden = None if self.hidden_parts is None else self.hidden_parts[index]
        return Cameras(self.poses[index], self.intrinsics[index], hidden)

    @staticmethod
    def joined(*sets: "Cameras") -> "Cameras":
        """Returns the cameras of all `sets`, in order."""
        poses, intrinsics = (
            torch.cat([c.poses for c in sets]),
            torch.cat([c.intrinsics for c in sets]),
        )
        parts = max(
            (c.hidden_parts.shape[1] for c in sets if c.hidden_parts is not None), default=0
        )
        return Cameras(
            poses, intrinsics, torch.cat([c.hides(parts) for c in sets]) if parts else None
        )

    def hides(self, part_count: int) -> Tensor:
        """Returns `hidden_parts` for an asset of `part_count` parts."""
        if self.hidden_parts is None:
            return self.poses.new_zeros(len(self), part_count, dtype=torch.bool)
        return F.pad(self.hidden_parts, (0, part_count - self.hidden_parts.shape[1]))

    def to(self, device: torch.device) -> "Cameras":
        """Returns a copy on `device`."""
        hidden = None if self.hidden_parts is None else self.hidden_parts.to(device)
        return Cameras(
            self.poses.to(device, copy=True), self.intrinsics.to(device, copy=True), hidden
        )

    @property
    def positions(self) -> Tensor:
        """Where the cameras stand: [V, 3]."""
        return self.poses[:, :3, 3]

    @property
    def rotations(self) -> Tensor:
        """The cameras' right, up and back, as the columns of [V, 3, 3]."""
        return self.poses[:, :3, :3]

    @property
    def elevations(self) -> Tensor:
        """How far each camera [V] looks down, in radians."""
        return self.rotations[:, 1, 2].clamp(-1, 1).asin()

    def cropped(self, corner: Tensor, side: float) -> "Cameras":
        """Returns the cameras of square windows, with top left `corner` [V, 2] (x, y) in image widths."""
        focal, centre = self.intrinsics.split(2, dim=1)
        return replace(self, intrinsics=torch.cat([focal, centre - corner], 1) / side)

    def directions(self, size: int) -> Tensor:
        """Returns [V, size, size, 3] camera-space rays through the pixel centres, with z = -1."""
        along = (torch.arange(size, device=self.poses.device) + 0.5) / size
        fx, fy, cx, cy = self.intrinsics[:, :, None, None].unbind(1)
        x, y = torch.broadcast_tensors((along - cx) / fx, (cy - along[:, None]) / fy)
        return torch.stack([x, y, -torch.ones_like(x)], -1)

    def matrices(self) -> Tensor:
        """Returns matrices [V, 4, 4] that take a world point to (x d, y d, d, 1), in `project`'s terms."""
        focal, centre = self.intrinsics[:, :, None].split(2, 1)
        right, up, back = self.rotations.mT.split(1, 1)
        axes = torch.cat([focal * torch.cat([right, -up], 1) - centre * back, -back], 1)
        last = constant((0, 0, 0, 1), axes.device).expand(len(axes), 1, 4)
        return torch.cat([torch.cat([axes, -axes @ self.positions[:, :, None]], 2), last], 1)

    def project(self, points: Tensor) -> Tensor:
        """Projects world points [N, 3] to [V, N, 3]: x and y in image widths, and depth along the axis."""
        matrices = self.matrices()[:, :3]
        x, y, depth = (matrices[..., :3] @ points.T + matrices[..., 3:]).unbind(1)
        depth = depth + 1e-12  # A point may lie exactly beside the camera.
        return torch.stack([x / depth, y / depth, depth], -1)


@dataclass(frozen=True)
class Orbit:
    """Where the views of an edit stand. Angles are in radians."""

    distance: float = 3.7
    fov: float = math.radians(30)
    lowest: float = -0.3
    highest: float = 0.6

    def cameras(self, azimuths: Tensor, elevations: Tensor) -> Cameras:
        """Returns cameras facing the origin. Azimuth 0 is on +Z, and a quarter turn is on +X."""
        sin, cos, ring = azimuths.sin(), azimuths.cos(), elevations.cos()
        back = torch.stack([ring * sin, elevations.sin(), ring * cos], -1)
        right = torch.stack([cos, torch.zeros_like(cos), -sin], -1)
        up = torch.linalg.cross(back, right)
        poses = torch.eye(4).repeat(len(back), 1, 1)
        poses[:, :3] = torch.stack([right, up, back, back * self.distance], -1)
        focal = 0.5 / math.tan(self.fov / 2)
        return Cameras(poses, torch.tensor([focal, focal, 0.5, 0.5]).repeat(len(back), 1))

    def sample(self, count: int, first: float, generator: torch.Generator) -> Cameras:
        """Returns cameras at evenly spaced azimuths from `first`, and random elevations."""
        elevations = torch.empty(count).uniform_(self.lowest, self.highest, generator=generator)
        return self.cameras(first + torch.arange(count) * (math.tau / count), elevations)


def even_angles(count: int) -> tuple[Tensor, Tensor]:
    """Returns azimuths and elevations that are spread evenly over the sphere, on a golden spiral."""
    order = torch.arange(count) + 0.5
    return math.pi * (3 - 5**0.5) * order, (1 - 2 * order / count).asin()


def angle_from_front(cameras: Cameras, front: float) -> Tensor:
    """Returns [V] azimuth difference in [0, pi] between each camera and the `front` azimuth."""
    x, _, z = cameras.rotations[:, :, 2].unbind(-1)
    return ((torch.atan2(x, z) - front + math.pi) % math.tau - math.pi).abs()


def front_weights(angles: Tensor) -> Tensor:
    """Returns the camera weights c = exp(0.3 cos angle) / I0(0.3), which average 1 over a full turn."""
    return torch.exp(0.3 * angles.cos()) / torch.special.i0(torch.tensor(0.3))
