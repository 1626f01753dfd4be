"""The one exception that users are meant to read."""

import sys
from pathlib import Path


class InputError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


def install_advice(extra: str = "") -> str:
    """Returns the sentence that tells how to add packages without harming what is installed."""
    script = Path(__file__).resolve().parents[2] / "install.py"
    return f'Run: "{sys.executable}" "{script}" {extra}'.strip()
