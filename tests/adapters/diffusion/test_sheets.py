"""Which views share a sheet."""

from itertools import pairwise

import pytest
import torch

from comfyui_mvedit.adapters.diffusion.sheets import plan_sheets, tiled, untiled


def ring(count):
    angles = torch.arange(count) * 2 * torch.pi / count
    return torch.stack([angles.sin(), 0 * angles, angles.cos()], 1)


def test_tiles_go_row_by_row_and_come_back():
    views = torch.arange(8.0).view(8, 1, 1, 1).expand(-1, 3, 2, 2)
    assert tiled(views)[1, 0, ::2, ::2].tolist() == [[4, 5], [6, 7]]
    assert torch.equal(untiled(tiled(views)), views)


def test_neighbours_and_opposites_share_a_sheet_and_the_grouping_changes():
    plans = [plan_sheets(ring(12), torch.ones(12, dtype=torch.bool), step) for step in range(4)]
    first, neighbour, opposite, beside = plans[0][0].tolist()
    assert (first, opposite) == (0, 6) and neighbour in (1, 11) and beside in (5, 7)
    groupings = [{frozenset(sheet) for sheet in plan.tolist()} for plan in plans]
    assert all(a != b for a, b in pairwise(groupings))


@pytest.mark.parametrize(
    ("count", "wanted", "sheets"), [(13, 13, 4), (9, 5, 2), (2, 2, 1), (4, 0, 0)]
)
def test_every_wanted_view_is_placed_on_as_few_sheets_as_can_be(count, wanted, sheets):
    plan = plan_sheets(ring(count), torch.arange(count) < wanted, 1)
    assert len(plan) == sheets and set(range(wanted)) <= set(plan.flatten().tolist())
    assert all(len(set(sheet)) == min(count, 4) for sheet in plan.tolist())
