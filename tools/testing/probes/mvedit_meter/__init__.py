"""Counts a graph's work, as a pack of its own. It imports nothing of MVEdit, and so measures any release."""

from typing import Any


def comfy_entrypoint() -> Any:
    from .nodes import MeterNodes

    return MeterNodes()
