"""Curves as anyone may type them."""

from hypothesis import given, settings
from hypothesis import strategies as st

from comfyui_mvedit.adapters.diffusion.curves import Curve
from comfyui_mvedit.recon.core.errors import InputError


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"019:,;.- e\n", "nan", "inf"])).map("".join), st.floats(0, 1))
def test_any_curve_is_refused_or_stays_in_its_range(text, time):
    try:
        curve = Curve.parse(text, 1)
    except InputError:
        return
    assert curve is None or 0 <= curve(time) <= 1
