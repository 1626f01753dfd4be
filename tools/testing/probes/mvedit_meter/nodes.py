"""The meter's nodes."""

import json
from functools import cache
from typing import Any

import comfy.sd
import torch
from comfy_api.latest import ComfyExtension, io


class Instead(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            "Instead",
            description="Gives `value`, once `spent` has been worked out.",
            inputs=[io.AnyType.Input("spent"), io.AnyType.Input("value")],
            outputs=[io.AnyType.Output()],
        )

    @classmethod
    def execute(cls, spent: Any, value: Any) -> io.NodeOutput:
        return io.NodeOutput(value)


class ExpectPictures(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            "ExpectPictures",
            description="Passes latents on. A VAE that decodes them gives `pictures`, with a shadow "
            "on the floor if that is asked for.",
            inputs=[
                io.Latent.Input("samples"),
                io.Image.Input("pictures"),
                io.Boolean.Input("shadow"),
            ],
            outputs=[io.Latent.Output()],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], pictures: Any, shadow: bool) -> io.NodeOutput:
        _decode_to_expected()
        latents = samples["samples"].clone()
        latents.expected = pictures.clone()
        latents.expected[:, -pictures.shape[1] // 16 :] *= 0.85 if shadow else 1
        return io.NodeOutput({"samples": latents})


@cache
def _decode_to_expected() -> None:
    decode = comfy.sd.VAE.decode

    def decode_to_expected(vae: Any, latents: Any, **options: Any) -> Any:
        images = decode(vae, latents, **options)
        with torch._C.DisableTorchFunction():
            if hasattr(latents, "expected"):
                images.copy_(latents.expected.view_as(images))
        return images

    comfy.sd.VAE.decode = decode_to_expected


class ReadMeter(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            "ReadMeter",
            description="Gives the counts since its last reading. The first turns the server, for "
            "good, into one with a make-believe GPU and hollow networks.",
            inputs=[io.String.Input("nonce")],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, nonce: str) -> io.NodeOutput:
        from .host import installed_meter

        return io.NodeOutput(ui={"text": [json.dumps(installed_meter().reading())]})


class MeterNodes(ComfyExtension):
    async def get_node_list(self) -> list[Any]:
        return [Instead, ExpectPictures, ReadMeter]
