"""The latent decoder: diffusers' VAE decoder with two levels, initialised as the authors' is."""

from torch import nn


def upsampler(before: int, after: int, width: int) -> nn.Module:
    """Returns a network from [B, before, S, S] to [B, after, 2S, 2S], `width` wide at the end."""
    from diffusers.models.autoencoders.vae import Decoder

    blocks = ("UpDecoderBlock2D",) * 2
    network = Decoder(
        before, after, blocks, (width, 2 * width), layers_per_block=2, norm_num_groups=1
    )
    for name, layer in network.named_modules():
        if isinstance(layer, nn.GroupNorm):
            # It is 32 throughout at the published width.
            layer.num_groups = min(32, layer.num_channels // 4)
        elif name.endswith(("conv2", "to_out.0")):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            nn.init.zeros_(layer.bias)
    return network
