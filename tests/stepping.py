"""The 3D Adapter's step, on a whole state."""

from dataclasses import replace

from comfyui_mvedit.adapters.diffusion.step import step


def stepped(state, diffusion, chunk_size=None):
    return replace(state, loop=step(state.views, state.loop, diffusion, chunk_size))


def denoised_by(state, diffusion, chunk_size=None):
    return stepped(state, diffusion, chunk_size).loop.sampling.denoised
