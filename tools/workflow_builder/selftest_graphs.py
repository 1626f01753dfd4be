"""The self-test's graphs, cut from the pocket workflows."""

from ...adapters.api_graph import needed_by
from ...adapters.selftest.result import PROMPT
from ...cli.workflow import Json, node, out, set_inputs, to_api
from .canvas import to_canvas
from .catalogue import WORKFLOWS


def selftest_graphs(schemas: Json) -> dict[str, Json]:
    """Returns each check's graph in API form, by the check's name."""

    def short(name: str) -> Json:
        graph = to_api(to_canvas(WORKFLOWS[name](), schemas), schemas)
        set_inputs(graph, "BasicScheduler", steps=8)
        set_inputs(graph, "MVEditMultiViewLatents", views=10)
        set_inputs(graph, "MVEditLoopOpen", final_views=5)
        counts = dict.fromkeys(("first_iterations", "nerf_iterations", "mesh_iterations"), 10)
        set_inputs(graph, "MVEditFitSettings", **counts, mesh_cells=32)
        set_inputs(graph, "MVEditViewPrompts", text=PROMPT)
        graph["check"] = node("MVEditSelfCheck", state=out(graph, "MVEditLoopClose"))
        return needed_by(graph, "check")

    return {
        "Kernels": {"check": node("MVEditSelfCheck")},
        "Pocket re-texture": short("retexture_pocket"),
        "Pocket 3D-to-3D edit": short("text_3d_to_3d_pocket"),
    }
