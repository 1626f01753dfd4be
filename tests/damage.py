"""Damages a file's JSON, for property-based tests of the readers."""

from hypothesis import strategies as st

ODD_VALUES = [-1, 0, 3, 10**12, 0.5, None, "x", [], {}]


def damage(owner, data, least_depth=0):
    """Replaces one entry, somewhere in nested dicts and lists."""
    for depth in range(99):
        keys = list(owner) if isinstance(owner, dict) else range(len(owner))
        key = data.draw(st.sampled_from(keys))
        if not (isinstance(owner[key], dict | list) and owner[key]):
            break
        if depth >= least_depth and data.draw(st.integers(0, 5)) == 5:
            break
        owner = owner[key]
    owner[key] = data.draw(st.sampled_from(ODD_VALUES))
