"""The cameras that a plan chooses from. All are upright."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..core.cameras import Cameras, Orbit, even_angles

FOV, ROOM_FOV = math.radians(30), math.radians(80)
FRONT_ELEVATIONS = (0.15, 0.6, 1.1)
POINTS_AT_ONCE = 2**16


def directions(count: int, front: float) -> Cameras:
    """Returns cameras that face the origin: at FRONT_ELEVATIONS, then from five sides, then `count` more."""
    level = FRONT_ELEVATIONS[0]
    turns = [0] * len(FRONT_ELEVATIONS) + [0.25, 0.5, 0.75, 0, 0]
    elevations = [*FRONT_ELEVATIONS, level, level, level, math.pi / 2, -math.pi / 2]
    azimuths, heights = even_angles(count)
    return Orbit(fov=FOV).cameras(
        front + torch.cat([math.tau * torch.tensor(turns), azimuths]),
        torch.cat([torch.tensor(elevations), heights]),
    )


def framing(cameras: Cameras, points: Tensor, fill: float) -> Cameras:
    """Moves `cameras`, without turning them, until `points` [N, 3] take up `fill` of their pictures."""
    slope = (fill / 2 / cameras.intrinsics[:, :1])[..., None]
    right, up, back = cameras.rotations.mT.split(1, 1)
    across = torch.cat([right, up], 1)
    # The outward normals of the picture's four sides, and of its plane.
    normals = torch.cat([across + slope * back, -across + slope * back, back], 1)
    reach = torch.stack([(normals @ part.T).amax(2) for part in points.split(POINTS_AT_ONCE)]).amax(
        0
    )
    high, low, nearest = reach.split(2, 1)
    distance = (high + low).amax(1, keepdim=True) / (2 * slope[:, 0])
    # A needle that is seen end on would otherwise touch the lens.
    distance = distance.maximum(nearest + (points.amax(0) - points.amin(0)).norm() / 4)
    poses = cameras.poses.clone()
    poses[:, :3, 3] = (cameras.rotations @ torch.cat([(high - low) / 2, distance], 1)[..., None])[
        ..., 0
    ]
    return replace(cameras, poses=poses)


def zoomed(camera: Cameras, points: Tensor, fill: float) -> Cameras:
    """Returns one `camera`, where it stands, with its picture cropped around `points` [N, 3]."""
    low, high = camera.project(points)[0, :, :2].aminmax(dim=0)
    side = max(float((high - low).max()) / fill, 0.02)
    return camera.cropped(((low + high - side) / 2)[None], side)


def inside(points: Tensor, front: float) -> Cameras:
    """Returns wide cameras that look all round from places within the bounds of `points` [N, 3]."""
    places = [(x, 0.55, z) for x in (0.25, 0.75) for z in (0.25, 0.75)]
    places = [(0.5, 0.55, 0.5), *places, (0.5, 0.85, 0.5), (0.5, 0.2, 0.5)]
    turns = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7, 1, 3, 5, 7, 0, 0]) / 8
    elevations = torch.tensor([0.1] * 4 + [0.6] * 4 + [-0.4] * 4 + [math.pi / 2, -math.pi / 2])
    views = Orbit(0, ROOM_FOV).cameras(front + math.tau * turns, elevations)
    cameras = Cameras.joined(*[views] * len(places))
    eyes = points.amin(0).lerp(points.amax(0), torch.tensor(places))
    cameras.poses[:, :3, 3] = eyes.repeat_interleave(len(views), 0)
    return cameras
