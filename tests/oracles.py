"""Slow, plain torch versions of the Warp kernels."""

from itertools import product

import torch
import torch.nn.functional as F


def hash_encode(points, table, levels):
    features = []
    for scale, side, start, entries in levels.layout():
        x = (points + 1) / 2 * scale + 0.5
        cell = x.detach().floor().long()
        smooth = (x - cell) ** 2 * (3 - 2 * (x - cell))
        total = 0
        for corner in map(torch.tensor, product((0, 1), repeat=3)):
            i, j, k = (cell + corner).T
            index = (
                i + side * (j + side * k)
                if side**3 <= entries
                else i ^ j * 2654435761 ^ k * 805459861
            )
            weight = torch.where(corner == 1, smooth, 1 - smooth).prod(1, keepdim=True)
            total = total + weight * table[start + index % entries]
        features.append(total)
    return torch.cat(features, 1)


def march(origin, direction, growth, jitter, grid):
    """One ray's (distance, step) pairs, through the whole cube."""
    low, high = (-1 - origin) / direction, (1 - origin) / direction
    t, leave = torch.minimum(low, high).max().clamp_min(0.2), torch.maximum(low, high).min()
    t, depth, samples = t + jitter * (t * growth).clamp(0.0033829, 0.0270633), 0, []
    while t < leave and depth < 9.21:
        step = (t * growth).clamp(0.0033829, 0.0270633)
        density = grid[
            tuple(((origin + t * direction + 1) / 2 * len(grid)).long().clamp(0, len(grid) - 1))
        ]
        if density >= 0:
            samples.append([float(t), float(step)])
            depth += density * step
        t = t + step
    return samples


def composite(density, albedo, distances, steps, counts):
    pixels, all_weights = [], []
    for own in torch.arange(len(density)).split(counts.flatten().tolist()):
        thickness = density[own] * steps[own]
        weights = torch.exp(thickness - thickness.cumsum(0)) * (1 - torch.exp(-thickness))
        pixels.append(
            torch.cat(
                [weights @ albedo[own], weights.sum()[None], (weights / distances[own]).sum()[None]]
            )
        )
        all_weights.append(weights)
    return torch.stack(pixels).view(*counts.shape, 5), torch.cat(all_weights)


def cast_rays(cameras, vertices, faces, size):
    """Each pixel's nearest face, its depth and its barycentric weights, by ray-triangle tests."""
    rays = (cameras.directions(size).flatten(1, 2) @ cameras.rotations.mT)[:, :, None]
    a, b, c = vertices[faces].unbind(1)
    columns = torch.broadcast_tensors(-rays, b - a, c - a)
    offset = (cameras.positions[:, None, None] - a).expand_as(columns[0])
    depth, u, v = torch.linalg.solve(torch.stack(columns, -1), offset[..., None])[..., 0].unbind(-1)
    weights = torch.stack([1 - u - v, u, v], -1)
    depth, ids = torch.where((weights >= 0).all(-1), depth, torch.inf).min(-1)
    weights = weights.gather(2, ids[..., None, None].expand(-1, -1, 1, 3))
    shape = -1, size, size
    return (
        torch.where(depth.isinf(), -1, ids).view(shape),
        depth.view(shape),
        weights.view(*shape, 3),
    )


def antialias_convex(image, covered, screen, faces):
    """One view of one convex object: its outline crosses a line at the outermost edge crossings."""
    a, b = screen[faces.flatten(), :2], screen[faces.roll(-1, 1).flatten(), :2]
    result = image.clone()
    for axis, line in product((0, 1), range(len(image))):
        crossing = (a[:, 1 - axis] < line + 0.5) != (b[:, 1 - axis] < line + 0.5)
        p, q = a[crossing], b[crossing]
        slope = (q[:, axis] - p[:, axis]) / (q[:, 1 - axis] - p[:, 1 - axis])
        at = p[:, axis] + slope * (line + 0.5 - p[:, 1 - axis])
        for k in range(len(image) - 1):
            first, second = ((line, k), (line, k + 1)) if axis == 0 else ((k, line), (k + 1, line))
            if covered[first] != covered[second]:
                edge = at.argmax() if covered[first] else at.argmin()
                if slope[edge].abs() <= 1:
                    shift = at[edge] - (k + 1)
                    result[second if shift > 0 else first] += shift * (image[first] - image[second])
    return result


def face_sums(vertices, faces):
    a, b, c = vertices[faces].unbind(1)
    vectors, corners = torch.linalg.cross(b - a, c - a), faces.T.flatten()
    around = (vectors.repeat(3, 1), torch.cat([b - a, c - b, a - c]))
    return vectors, *(torch.zeros_like(vertices).index_add(0, corners, values) for values in around)


def gather(images, taps):
    at = taps[None, ..., :2] / torch.tensor(images.shape[2:0:-1]) * 2 - 1
    sampled = F.grid_sample(
        images.movedim(-1, 1), at.expand(len(images), -1, -1, -1), "bilinear", "border", False
    )
    picked = sampled.gather(0, taps[None, None, ..., 2].long().expand(1, 4, -1, -1))[0]
    return (picked * taps[..., 3]).sum(-1).T
