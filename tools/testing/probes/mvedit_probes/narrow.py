"""Lets the stock loaders take narrow Qwen-Image and Z-Image files, whose widths ComfyUI holds fixed."""

import json
from typing import Any

import comfy.model_detection
import comfy.ops
from comfy.ldm.lumina.controlnet import ZImage_Control


def allow_narrow_networks() -> None:
    detect, load = comfy.model_detection.detect_unet_config, ZImage_Control.load_state_dict

    def detect_width(weights: Any, prefix: str, metadata: Any = None) -> Any:
        config = detect(weights, prefix, metadata)
        return config and config | json.loads((metadata or {}).get("narrow", "{}"))

    def load_at_width(network: Any, weights: Any, **options: Any) -> Any:
        layer = network.control_all_x_embedder["2-1"]
        if (width := len(weights["control_all_x_embedder.2-1.weight"])) != layer.out_features:
            heads = {"n_heads": width // 128, "n_kv_heads": width // 128}
            network.__init__(width, **heads, operations=comfy.ops.manual_cast)
        return load(network, weights, **options)

    comfy.model_detection.detect_unet_config = detect_width
    ZImage_Control.load_state_dict = load_at_width
