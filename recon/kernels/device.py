"""Finds the device that the kernels can run on. torch may reach a GPU that Warp cannot."""

from functools import cache
from typing import NamedTuple

import torch

CUDA_12_BUILD = (
    "install the +cu12 wheel from https://github.com/NVIDIA/warp/releases into ComfyUI's Python, "
    "with `pip install --no-deps`"
)


class KernelDevice(NamedTuple):
    """Where the kernels run."""

    device: torch.device
    notice: str | None = None
    """Why an NVIDIA GPU goes unused, and what would bring it back."""


@cache
def kernel_device(wanted: torch.device) -> KernelDevice:
    """Returns `wanted` if a kernel compiles and runs on it, and otherwise the CPU."""
    if wanted.type != "cuda" or not torch.version.cuda:
        return KernelDevice(torch.device("cpu"))
    if problem := _unsupported(wanted) or _failure(wanted):
        notice = f"MVEdit's 3D work runs on the CPU, which is slower. {problem}"
        return KernelDevice(torch.device("cpu"), notice)
    return KernelDevice(wanted)


def default_device() -> KernelDevice:
    """Returns the device for 3D work outside ComfyUI."""
    return kernel_device(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))


def _unsupported(device: torch.device) -> str | None:
    import warp as wp

    from . import launch  # noqa: F401  It starts Warp.

    gpus, index = wp.get_cuda_devices(), device.index or 0
    if index >= len(gpus):
        return (
            "NVIDIA Warp finds no GPU: it needs driver 580 or later. Update the NVIDIA driver. "
            f"To keep an older one, or on a GTX 10 card, {CUDA_12_BUILD}."
        )
    if gpus[index].arch < min(wp.get_cuda_supported_archs()):
        return (
            f"This build of NVIDIA Warp is too new for the {gpus[index].name}. To use that card, "
            f"{CUDA_12_BUILD}."
        )
    return None


def _failure(device: torch.device) -> str | None:
    from .raster import rasterise

    try:
        screen = torch.tensor([[[0.0, 0, 1], [9, 0, 1], [0, 9, 1]]], device=device)
        if (rasterise(screen, torch.tensor([[0, 1, 2]], device=device), 4)[0] == 0).all():
            return None
        cause = "a wrong result"
    except torch.OutOfMemoryError:
        raise  # It passes, and so must not be remembered.
    except Exception as error:  # Warp raises the base class when a kernel does not compile.
        cause = str(error)
    return (
        f"A kernel failed on the GPU ({cause}). Update the NVIDIA driver, or {CUDA_12_BUILD}. "
        "If that does not help, report it with the self-test's output."
    )
