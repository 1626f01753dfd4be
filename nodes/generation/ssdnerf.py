"""Nodes that start an object from text. The stock sampler goes between them."""

from pathlib import Path
from typing import Any

from comfy_api.latest import io

from ...adapters.host.folders import add_model_folder, model_names, model_path
from ...adapters.host.memory import run_with_oom_retry
from ...recon.core.errors import InputError
from ..sockets import Folder, size_input
from .posed_views import views_outputs, views_values

FOLDER = "stablessdnerf"
DecoderSocket = io.Custom("MVEDIT_TRIPLANE_DECODER")

add_model_folder(FOLDER)


def _names() -> list[str]:
    return model_names(FOLDER, ".safetensors", ".sft", ".bin", ".pt", ".pth")


def _path(name: str) -> Path:
    """A linked value skips the host's check of a combo's options, so it is checked here."""
    if name not in _names():
        raise InputError(f"There is no checkpoint {name!r} in models/{FOLDER}.")
    return model_path(FOLDER, name)


class LoadStableSsdnerf(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadStableSSDNeRF",
            display_name="Load StableSSDNeRF",
            category=Folder.GENERATE,
            description="Turns a base model into a text-to-triplane model, for the stock KSampler.",
            inputs=[
                io.Model.Input(
                    "model",
                    tooltip="The base that the checkpoint was trained on: for the cars, Stable Diffusion 2.0 (768).",
                ),
                io.Clip.Input("clip", tooltip="The base model's text encoder."),
                io.Combo.Input(
                    "checkpoint",
                    _names(),
                    tooltip=f"In models/{FOLDER}: the published cars, or a result of mvedit train-ssdnerf.",
                ),
            ],
            outputs=[
                io.Model.Output(tooltip="For the KSampler."),
                io.Clip.Output(tooltip="For the prompts."),
                io.Latent.Output(tooltip="An empty triplane, for the sampler."),
                DecoderSocket.Output(display_name="decoder", tooltip="For Decode Triplane."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, checkpoint: str | None = None, **_: Any) -> int:
        """A run that is still training keeps replacing its checkpoint."""
        return _path(str(checkpoint)).stat().st_mtime_ns if checkpoint in _names() else 0

    @classmethod
    def execute(cls, model: Any, clip: Any, checkpoint: str) -> io.NodeOutput:
        from ...adapters.host.triplane import apply
        from ...ssdnerf.checkpoint import Checkpoint

        model, clip, decoder = apply(Checkpoint.read(_path(checkpoint)), model, clip)
        return io.NodeOutput(model, clip, {"samples": decoder.empty()}, decoder)


class DecodeTriplane(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDecodeTriplane",
            display_name="Decode Triplane",
            category=Folder.GENERATE,
            description="Decodes a sampled triplane to a NeRF, and renders the posed views that "
            "MultiViewLatents or NeRF Recon start from.",
            inputs=[
                io.Latent.Input("samples", tooltip="From the sampler."),
                DecoderSocket.Input("decoder", tooltip="From Load StableSSDNeRF."),
                io.Int.Input(
                    "views",
                    default=32,
                    min=2,
                    max=64,
                    tooltip="How many views the edit starts with.",
                ),
                size_input(512, "The views' width."),
            ],
            outputs=views_outputs("The first shows the front."),
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], decoder: Any, views: int, size: int) -> io.NodeOutput:
        from ...ssdnerf.volume import surround

        latent = decoder.unscaled(samples["samples"])
        posed = run_with_oom_retry(lambda job: surround(decoder.decoder, latent, views, size, job))
        return io.NodeOutput(*views_values(posed))


NODES = [LoadStableSsdnerf, DecodeTriplane]
