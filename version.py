"""The pack's version. pyproject.toml repeats it for the Comfy Registry, and is not installed."""

VERSION = "0.2.0"
