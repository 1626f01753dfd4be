"""The networks of Flux.2 Klein, Qwen-Image-Edit and Z-Image: at their real shapes, or narrow."""

from typing import Any

import comfy.ops
from comfy.ldm.flux.model import Flux
from comfy.ldm.lumina.controlnet import ZImage_Control
from comfy.ldm.lumina.model import NextDiT
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.qwen_image.model import QwenImageTransformer2DModel
from comfy.ldm.wan.vae import WanVAE
from torch import nn

from ...adapters.models import catalogue as hub

OPS = comfy.ops.disable_weight_init
KL = {
    "double_z": True,
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 128,
    "ch_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "attn_resolutions": [],
}
"""The shape of Stable Diffusion's VAE, and of Flux's."""
KLEIN = {
    "in_channels": 128,
    "out_channels": 128,
    "vec_in_dim": None,
    "context_in_dim": 7680,
    "mlp_ratio": 3.0,
    "axes_dim": [32] * 4,
    "theta": 2000,
    "patch_size": 1,
    "qkv_bias": False,
    "guidance_embed": False,
    "txt_ids_dims": [3],
    "global_modulation": True,
    "mlp_silu_act": True,
    "ops_bias": False,
}
Z_IMAGE = {
    "in_channels": 16,
    "cap_feat_dim": 2560,
    "qk_norm": True,
    "axes_dims": [32, 48, 48],
    "axes_lens": [1536, 512, 512],
    "rope_theta": 256.0,
    "ffn_dim_multiplier": 8 / 3,
    "z_image_modulation": True,
    "time_scale": 1000.0,
    "pad_tokens_multiple": 32,
}
Z_NARROW = {"dim": 256, "n_heads": 2, "n_kv_heads": 2}
NARROW: dict[hub.Model, dict[str, Any]] = {
    hub.Z_IMAGE: Z_IMAGE | Z_NARROW | {"n_layers": 6},
    hub.QWEN_EDIT: {"num_attention_heads": 1, "num_layers": 2},
}
"""What a narrow file says of itself, for the probes' `allow_narrow_networks`."""


def editor_network(model: hub.Model, full: bool) -> nn.Module | None:
    """Returns the network in the file `model`, if it is one of these families'."""
    match model:
        case hub.KLEIN:
            heads, double, single = (24, 5, 20) if full else (1, 1, 1)
            shape = {"num_heads": heads, "depth": double, "depth_single_blocks": single}
            return Flux(**KLEIN, **shape, hidden_size=128 * heads, operations=OPS)
        case hub.QWEN_EDIT:
            return QwenImageTransformer2DModel(**({} if full else NARROW[model]), operations=OPS)
        case hub.Z_IMAGE:
            whole = Z_IMAGE | {"dim": 3840, "n_heads": 30, "n_kv_heads": 30, "n_layers": 30}
            return NextDiT(**(whole if full else NARROW[model]), operations=OPS)
        case hub.Z_UNION:
            return ZImage_Control(**({} if full else Z_NARROW), operations=OPS)
        case hub.KLEIN_VAE:
            config = KL | {"z_channels": 32, "batch_norm_latent": True}
            decoder = config | {"ch": 128 if full else 32}
            return AutoencoderKL(ddconfig=config, decoder_ddconfig=decoder, embed_dim=32)
        case hub.QWEN_VAE:
            return WanVAE(96 if full else 8, 16, temperal_downsample=[False, True, True])
    return None
