"""Workflows and tables from strangers."""

import csv
import json
from pathlib import Path

import pytest
from damage import damage
from hypothesis import given, settings
from hypothesis import strategies as st

from comfyui_mvedit.cli import server
from comfyui_mvedit.cli.batch.orders import Order, with_table
from comfyui_mvedit.cli.workflow import read_workflow, to_api
from comfyui_mvedit.recon.core.errors import InputError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


def test_any_damaged_workflow_converts_or_is_refused(rig, folder):
    @settings(max_examples=400)
    @given(st.data())
    def check(data):
        saved = read_workflow(server.WORKFLOWS / "retexture_pocket.json")
        canvas = {"nodes": saved["nodes"], "links": saved["links"], "definitions": {}}
        damage(workflow := to_api(saved, rig.schemas) if data.draw(st.booleans()) else canvas, data)
        (folder / "workflow.json").write_text(json.dumps(workflow))
        try:
            graph = to_api(read_workflow(folder / "workflow.json"), rig.schemas)
        except InputError:
            return
        kinds = {(type(own["class_type"]), type(own["inputs"])) for own in graph.values()}
        assert kinds <= {(str, dict)}

    check()


@settings(max_examples=200)
@given(
    st.text(st.characters(codec="utf-8") | st.sampled_from(',;"\t\n |')),
    st.integers(0, 2**64 - 1),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.permutations(["file", "prompt", "seed"]),
)
def test_any_prompt_survives_a_spreadsheet(folder, prompt, seed, separator, encoding, columns):
    with (folder / "table.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=separator)
        writer.writeheader()
        writer.writerow({"file": "a.glb", "prompt": prompt, "seed": seed})
    (order,) = with_table([Order(Path("in/a.glb"), "a")], Path("in"), folder / "table.csv")
    assert (order.prompt or "", order.seed) == (" ".join(prompt.split()), seed)
