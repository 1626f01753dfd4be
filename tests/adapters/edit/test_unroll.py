"""Graphs from strangers."""

from hypothesis import given, settings
from hypothesis import strategies as st

from comfyui_mvedit.adapters import api_graph
from comfyui_mvedit.adapters.edit import unroll
from comfyui_mvedit.recon.core.errors import InputError


@st.composite
def graphs(draw):
    """A loop whose other nodes are wired at random."""
    kinds = draw(
        st.lists(
            st.sampled_from(["Other", "Other", unroll.RENDER, unroll.STEP, unroll.OPEN]), max_size=6
        )
    )
    kinds.insert(draw(st.integers(0, len(kinds))), unroll.STEP)
    graph = {"outer": {"class_type": "Loader", "inputs": {}}}
    graph["open"] = {
        "class_type": unroll.OPEN,
        "inputs": {"state": ["outer", 0], "model": ["outer", 1]},
    }
    for index, kind in enumerate(kinds):
        sources = draw(st.lists(st.sampled_from(list(graph)), max_size=2)) + [
            list(graph)[-1]
        ] * draw(st.booleans())
        graph[str(index)] = {
            "class_type": kind,
            "inputs": {f"in{k}": [s, 0] for k, s in enumerate(sources)} | {"text": "open"},
        }
    last = draw(st.sampled_from(list(graph)[::-1]))
    graph["close"] = {
        "class_type": unroll.CLOSE,
        "inputs": {"state": [last, 0], "loop": ["open", 1]},
    }
    return graph


def test_any_graph_is_refused_or_unrolls_into_passes_that_stand_alone():
    unrolled = []

    @settings(max_examples=400)
    @given(graphs())
    def check(graph):
        try:
            loop = unroll.Loop.at(graph, "open")
        except InputError:
            return
        assert_ordered(loop, graph)
        unrolled.append(len(loop.body))

    check()
    assert len(unrolled) >= 40 and max(unrolled) >= 5


def test_pictures_stay_on_the_device_only_for_nodes_that_take_them_there():
    def stays(last):
        graph = {
            "step": {"class_type": unroll.STEP, "inputs": {"vae": ["draft", 0]}},
            "decode": {"class_type": "VAEDecode", "inputs": {"vae": ["draft", 0]}},
            "last": {"class_type": last, "inputs": {"images": ["decode", 0]}},
        }
        return unroll.may_stay_on_device(graph, "draft", 0)

    assert stays("MVEditTextureRecon") and not stays("SomeonesPreprocessor")


def assert_ordered(loop, graph):
    held = [unroll.Held([]) for _ in loop.outer]
    copies, last = loop.one_pass("p.", unroll.Held([]), held, lambda kind, name: name == "in1")
    assert len(copies) == len(loop.body) + len(held) + 2 and not set(copies) & set(graph)
    assert all(api_graph.sources(node) <= set(copies) for node in copies.values())

    def surely_before(key):
        eager = (
            link
            for name, link in copies[key]["inputs"].items()
            if name.startswith(("state", "in0", "in2", "after"))
        )
        return {key}.union(*(surely_before(source) for source, _ in eager))

    for name, link in copies[last]["inputs"].items():
        if name.startswith("spent"):
            readers = {key for key in copies if link in api_graph.links(copies[key]).values()}
            assert {link[0], *readers} <= surely_before(last)
    steps = [key for key in loop.feeding if graph[key]["class_type"] == unroll.STEP]
    assert "p." + steps[0] in api_graph.needed_by(copies, last)
