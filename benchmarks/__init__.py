"""Measurements. Each runs as `python -m comfyui_mvedit.benchmarks NAME`."""
