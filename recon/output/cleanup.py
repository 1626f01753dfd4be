"""From the fit's dense surface to a mesh that an artist can use."""

import fast_simplification
import numpy as np
import torch

from ..core.connectivity import pieces
from ..core.mesh import Mesh

SMALLEST_AREA = 2e-3
"""A separate piece with less than this share of the area is a floater."""


def without_floaters(mesh: Mesh) -> Mesh:
    """Drops specks, and the inward-facing walls of sealed cavities."""
    labels = pieces(mesh.faces.numpy(), len(mesh.vertices))[mesh.faces[:, 0].numpy()]
    vectors = mesh.face_vectors().double()
    areas = np.bincount(labels, vectors.norm(dim=1))
    volumes = np.bincount(labels, (vectors * mesh.vertices[mesh.faces[:, 0]]).sum(1))
    kept = (areas >= SMALLEST_AREA * areas.sum()) & (volumes > 0)
    kept[volumes.argmax()] = True
    return Mesh(mesh.vertices, mesh.faces[torch.from_numpy(kept[labels])]).compacted()


def decimated(mesh: Mesh, face_count: int) -> Mesh:
    """Returns the mesh with at most `face_count` faces, by quadric edge collapse."""
    vertices, faces = mesh.vertices.double().numpy(), mesh.faces.numpy()
    if len(faces) > face_count:
        vertices, faces = fast_simplification.simplify(vertices, faces, target_count=face_count)
    # Collapsing a three-sided tunnel leaves two faces back to back, which enclose nothing.
    _, kind, counts = np.unique(np.sort(faces), axis=0, return_inverse=True, return_counts=True)
    faces = faces[counts[kind.ravel()] == 1]
    return Mesh(torch.from_numpy(vertices).float(), torch.from_numpy(faces).long()).compacted()
