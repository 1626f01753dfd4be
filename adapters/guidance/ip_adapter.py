"""IP-Adapter Plus (Ye et al. 2023) as a patch on a MODEL.

It adds to the cross-attention layers' output and replaces nothing, so that other packs' IP-Adapter
patches work before or after it.
"""

import re
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ...recon.core.errors import InputError
from ..diffusion.conditioning import references_for
from ..host.patches import Options, attend, cross_attentions, layer_key, unet_of

HEAD_WIDTH = 64
QUERY_KEY = "mvedit_query"
LAYER_NAMES = {
    "0.norm1": ["ln0"],
    "0.norm2": ["ln1"],
    "0.to_q": ["attn.to_q"],
    "0.to_kv": ["attn.to_k", "attn.to_v"],
    "0.to_out": ["attn.to_out.0"],
    "1.0": ["ff.0"],
    "1.1": ["ff.1.net.0.proj"],
    "1.3": ["ff.1.net.2"],
}
"""The parts of a resampler's layer in the published files, and in diffusers."""


def _resampler(weights: dict[str, Tensor]) -> Any:
    """Returns diffusers' network that sums CLIP's states up in a few tokens, with a file's `weights`."""
    from diffusers.models.embeddings import IPAdapterPlusImageProjection

    (_, tokens, width), context = weights["latents"].shape, len(weights["proj_out.weight"])
    with torch.device("meta"):
        network = IPAdapterPlusImageProjection(
            embed_dims=weights["proj_in.weight"].shape[1],
            output_dims=context,
            hidden_dims=width,
            depth=sum(key.endswith("to_q.weight") for key in weights),
            dim_head=HEAD_WIDTH,
            heads=len(weights["layers.0.0.to_q.weight"]) // HEAD_WIDTH,
            num_queries=tokens,
        )
    renamed: dict[str, Tensor] = {}
    for key, value in weights.items():
        if match := re.fullmatch(r"(layers\.\d+)\.(.+)\.(weight|bias)", key):
            names = LAYER_NAMES[match[2]]
            pairs = zip(names, value.chunk(len(names)), strict=True)
            renamed |= {f"{match[1]}.{name}.{match[3]}": part for name, part in pairs}
        else:
            renamed[key] = value
    network.load_state_dict(renamed, assign=True)
    return network


class IpAdapter:
    """The weights of an IP-Adapter Plus.

    It stays on the CPU: only the keys and values that it makes of a picture go to the GPU.
    """

    def __init__(self, path: Path) -> None:
        try:
            weights = {key: value.float() for key, value in load_file(path).items()}
            projector = {
                key.removeprefix("image_proj."): weights.pop(key)
                for key in list(weights)
                if key.startswith("image_proj.")
            }
            self.resampler = _resampler(projector)
            # Even numbers would be the self-attention layers, which have no weights here.
            self.projections = [
                [weights[f"ip_adapter.{number}.to_{kind}_ip.weight"] for kind in "kv"]
                for number in range(1, len(weights) + len(weights) % 2, 2)
            ]
        except (SafetensorError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{path.name} is not an IP-Adapter Plus file, such as "
                f"ip-adapter-plus_sd15.safetensors ({type(error).__name__}: {error})."
            ) from error


class _Patch:
    def __init__(self, layers: dict[Any, tuple[Any, Tensor]], strength: float) -> None:
        """`layers` holds each attention module, and its keys and values [1 + V, T, 2 C], blank first."""
        self.layers, self.strength = layers, strength

    @staticmethod
    def note_input(x: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, ...]:
        options[QUERY_KEY] = x
        return x, k, v

    def __call__(self, output: Tensor, options: Options) -> Tensor:
        layer, pairs = self.layers[layer_key(options)]
        branches = options["cond_or_uncond"]
        pictures = references_for(
            torch.arange(1, len(pairs)), len(output) // len(branches), options
        )
        rows = torch.cat([0 * pictures if unguided else pictures for unguided in branches])
        q = layer.to_q(options[QUERY_KEY])
        k, v = pairs[rows].to(q).chunk(2, -1)
        seen = attend(q, k, v, layer.heads) * self.strength
        # The output layer is affine, and its bias is in `output` already.
        return output + layer.to_out(seen) - layer.to_out(0 * seen[:1, :1])


@torch.no_grad()
def apply(model: Any, adapter: IpAdapter, states: Tensor, strength: float) -> Any:
    """Returns a clone of `model` whose cross-attention also sees reference pictures.

    `states` are `clip_states` of one picture for all views, or of one for each.
    """
    layers = cross_attentions(unet_of(model, "IP-Adapter"))
    shapes = [(layer.to_k.out_features, layer.to_k.in_features) for layer in layers.values()]
    if shapes != [key.shape for key, _ in adapter.projections]:
        raise InputError(
            "The IP-Adapter was made for another model family than the checkpoint. "
            "SD1.5 takes ip-adapter-plus_sd15.safetensors."
        )
    if states.shape[2] != (width := adapter.resampler.proj_in.in_features):
        raise InputError(
            f"The IP-Adapter reads CLIP states {width} wide, and this CLIP vision model's are "
            f"{states.shape[2]}. IP-Adapter Plus takes CLIP-ViT-H-14."
        )
    tokens = adapter.resampler(states)
    pairs = (F.linear(tokens, torch.cat(weights)) for weights in adapter.projections)
    patch = _Patch({key: (layer, next(pairs)) for key, layer in layers.items()}, strength)
    model = model.clone()
    model.set_model_attn2_patch(patch.note_input)
    model.set_model_attn2_output_patch(patch)
    return model
