import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from builders import box
from helpers import checked, mean_colour, reduced

from comfyui_mvedit.cli.batch.orders import find_orders, with_table
from comfyui_mvedit.cli.batch.worker import Worker
from comfyui_mvedit.cli.workflow import ids, node, out, set_inputs
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import encode_png

pytestmark = pytest.mark.slow

COMMAND = [Path(sys.executable).with_name("mvedit"), "batch", "workflow.json", "in", "-o", "out"]
CLEAN = 'file,prompt,seed\na.glb,"red, glossy; é",7\nsub/b.obj,,18446744073709551615\n'


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.setenv("MVEDIT_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)


def read(table):
    for name in ("a.glb", "sub/b.obj", "sub/b.stl", "._a.glb", "notes.txt"):
        Path("in", name).touch()
    Path("table.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    orders = with_table(find_orders(Path("in"), Path("out")), Path("in"), Path("table.csv"))
    return [(order.name, order.prompt, order.seed) for order in orders]


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        '\ufefffile;prompt;seed\r\na.glb;"red, glossy; é";7\r\nsub\\b.obj;;18446744073709551615\r\n;;\r\n',
        "sep=\t\nMy props\n\nSeed\t File \tNotes\tPrompt\n7.0\tA\tx\tred, glossy; é\n18446744073709551615\tsub/B.OBJ",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table):
    assert read(table) == [
        ("a", "red, glossy; é", 7),
        ("sub/b.obj", None, 2**64 - 1),
        ("sub/b.stl", None, None),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("a.glb,red", "needs a header row"),
        ("file,prompt\nc.glb,red", "line 2: there is no asset 'c.glb'"),
        ("file,variant\na,Red\na.glb,red", "line 3: there is a result 'a_red' already"),
        ("file,prompt\na,red, glossy", "line 2: more cells than columns"),
        ("file;seed\na;1,84467E+19", "not a plain whole number"),
        ("file;seed\na;1.000", "not a plain whole number"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_line(table, message):
    with pytest.raises(InputError, match=message):
        read(table)


def test_each_row_of_a_file_makes_a_result_of_its_own():
    table = "file,prompt,variant\na,red,\na,blue,\na,gold,../King's"
    assert read(table)[:3] == [
        ("a", "red", None),
        ("a_2", "blue", None),
        ("a_King_s", "gold", None),
    ]


def test_a_style_picture_reaches_the_workflow_s_load_image(rig):
    graph = reduced(rig.workflow("retexture_pocket"), views=2)
    graph["style"] = node("LoadImage", image="example.png")
    graph["both"] = node("RepeatImageBatch", image=["style", 0], amount=2)
    graph["fuse"] = node(
        "MVEditTextureRecon", state=out(graph, "MVEditMultiViewLatents"), images=["both", 0]
    )
    set_inputs(graph, "MVEditExportGLB", state=["fuse", 0])
    worker, blue = Worker(graph, None), encode_png(np.full((8, 8, 3), [0, 0, 255], np.uint8))
    try:
        outcome = worker.run(box().to_glb(), None, None, blue)
    finally:
        worker.stop()
    assert mean_colour(checked(outcome.glb)).round().tolist() == [0, 0, 1]


def prepare(rig, good):
    graph = reduced(rig.workflow("retexture_pocket"), steps=3, views=3)
    set_inputs(graph, "MVEditViewPrompts", text="red")
    Path("workflow.json").write_text(json.dumps(graph))
    for index in range(good):
        Path(f"in/box {index}.glb").write_bytes(box(extents=(2 + index / 10, 2, 2)).to_glb())
    Path("in/sub/cut.glb").write_bytes(box().to_glb()[:300])
    Path("in/empty.obj").touch()


def run(*options):
    return subprocess.run([*COMMAND, *options], capture_output=True, encoding="utf-8", check=False)


def test_bad_assets_stop_nothing_and_a_rerun_redoes_only_what_is_missing(rig):
    prepare(rig, good=2)
    Path("table.csv").write_text("file;prompt\r\nbox 1;blue\r\n", "utf-8-sig")
    done = run("--csv", "table.csv")
    assert done.returncode == 1 and "2 of 4 assets are done" in done.stdout, done.stderr
    assert [int(mean_colour(checked(Path(f"out/box {k}.glb"))).argmax()) for k in range(2)] == [
        0,
        2,
    ]
    assert (
        "cut.glb is truncated" in json.loads(Path("out/sub/cut.mvedit.json").read_text())["error"]
    )
    assert Path("out/mvedit-contact-sheet-1.jpg").exists() and not list(
        Path("home/input").glob(".batch*")
    )
    stamps = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.glb")}
    assert "2 of 4 assets are done" in run("--csv", "table.csv").stdout
    assert "box 1.glb exists, and was not made from these inputs" in run().stderr
    assert stamps == {path: path.stat().st_mtime_ns for path in Path("out").glob("*.glb")}


@pytest.mark.thorough
def test_a_killed_ray_worker_loses_and_doubles_nothing(rig):
    prepare(rig, good=9)
    environment = os.environ | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",
    }
    with Path("log").open("w") as log:
        process = psutil.Popen(
            [*COMMAND, "--ray", "local", "--workers", "2"], stdout=log, stderr=log, env=environment
        )
    while len(list(Path("out").glob("*.glb"))) < 3:
        assert process.poll() is None, Path("log").read_text()
        time.sleep(0.1)
    servers = [p for p in process.children(recursive=True) if "--output-directory" in p.cmdline()]
    assert len(servers) == 2
    servers[0].parent().kill()
    assert process.wait(600) == 1 and not psutil.wait_procs(servers, timeout=10)[1]
    assert sorted(path.stem for path in Path("out").rglob("*.glb")) == sorted(
        f"box {k}" for k in range(9)
    )
    for index in range(9):
        (part,) = checked(Path(f"out/box {index}.glb")).parts
        assert part.positions[:, 0].max() == pytest.approx(1 + index / 20)
    log = Path("log").read_text()
    assert "2 failed" in log and "cut.glb is truncated" in log and "empty.obj is empty" in log


@pytest.mark.thorough
def test_a_worker_refuses_a_prompt_that_nothing_takes_and_outlives_its_server(rig):
    graph = reduced(rig.workflow("retexture_pocket"), steps=2, views=2)
    (key,) = ids(graph, "MVEditViewPrompts")
    graph[key] = node("CLIPTextEncode", clip=graph[key]["inputs"]["clip"], text="red")
    worker, others = Worker(graph, None), set(psutil.Process().children())
    try:
        assert "no View Prompts" in worker.run(box().to_glb(), "blue", None)
        (server,) = set(psutil.Process().children()) - others
        threading.Timer(0.2, server.kill).start()
        assert "ComfyUI stopped" in worker.run(box().to_glb(), None, None)
        assert mean_colour(checked(worker.run(box().to_glb(), None, None).glb)).argmax() == 0
    finally:
        worker.stop()
