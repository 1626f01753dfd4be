import json

import pytest

from comfyui_mvedit.cli import server
from comfyui_mvedit.cli.workflow import ids, to_api
from comfyui_mvedit.recon.core.errors import InputError


@pytest.fixture
def workflow():
    return json.loads((server.WORKFLOWS / "retexture_pocket.json").read_text())


def instance_of(workflow):
    (definition,) = workflow["definitions"]["subgraphs"]
    return next(n for n in workflow["nodes"] if n["type"] == definition["id"]), definition


def strength(graph):
    return graph[ids(graph, "SplitSigmasDenoise")[0]]["inputs"]["denoise"]


def test_a_subgraphs_widgets_reach_its_nodes_in_both_saved_forms(rig, workflow):
    instance, _ = instance_of(workflow)
    instance["widgets_values"][0] = 0.25
    assert strength(to_api(workflow, rig.schemas)) == 0.25
    instance["properties"]["proxyWidgets"] = [["99", "other"], ["-1", "strength"]]
    instance["widgets_values"] = [None, 0.5]
    assert strength(to_api(workflow, rig.schemas)) == 0.5


def test_a_subgraph_that_holds_itself_is_refused(rig, workflow):
    instance, definition = instance_of(workflow)
    definition["nodes"] += [instance | {"id": 900}, instance | {"id": 901}]
    with pytest.raises(InputError, match=r"damaged|more than"):
        to_api(workflow, rig.schemas)
