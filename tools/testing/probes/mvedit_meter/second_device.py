"""A make-believe GPU, so that a machine with none can catch tensors that are on the wrong device.

Its tensors are marked CPU ones, and it refuses what CUDA refuses. It does not see backward passes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import warp as wp
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
UNCHECKED = ("__set__", "copy_", "_parse_to", "device", "_has_compatible_shallow_copy_type")


class Allocation:
    """The mark on a storage, which keeps count of the device's memory."""

    in_use = peak = 0

    def __init__(self, size: int) -> None:
        self.size = size
        Allocation.in_use += size
        Allocation.peak = max(Allocation.peak, Allocation.in_use)

    def __del__(self) -> None:
        Allocation.in_use -= self.size


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def is_marked(tensor: Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), "on_gpu")


def marked(result: Any) -> Any:
    for tensor in tensors_in(result):
        if not is_marked(tensor):
            storage: Any = tensor.untyped_storage()
            storage.on_gpu = Allocation(storage.nbytes())
    return result


class Generator(torch.Generator):
    device: Any = None

    def __new__(cls, device: Any = "cpu") -> "Generator":
        generator = super().__new__(cls)
        generator.device = torch.device(device)
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        super().__init__()


class SecondDevice(TorchFunctionMode):
    """Sends every torch function through `run`, and reports what crosses over to `transferred`."""

    def run(self, on_gpu: bool, work: Callable[[], Any]) -> Any:
        return work()

    def transferred(self, size: int) -> None:
        pass

    def _moved(self, tensor: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if tensor.is_meta or (device is not None and device.type == "meta"):
            return tensor.to(device, dtype, copy=copy)
        is_bound = is_marked(tensor) if device is None else device.type == "cuda"
        if args and isinstance(args[0], Tensor):
            is_bound = is_marked(args[0])
        crosses, dtype = is_bound != is_marked(tensor), dtype or tensor.dtype
        if not (copy or crosses or dtype != tensor.dtype):
            return tensor
        result = self.run(is_bound or crosses, lambda: tensor.to(dtype, copy=True))
        self.transferred(result.nbytes * crosses)
        return marked(result) if is_bound else result

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and is_marked(args[0]):
            answers = {"device": GPU, "is_cuda": True}
            return answers.get(function.__self__.__name__) or marked(function(*args))
        if name in ("to", "cpu"):
            return self._moved(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if name == "copy_":
            self.transferred(args[0].nbytes * (is_marked(args[0]) != is_marked(args[1])))
            return self.run(is_marked(args[0]), lambda: function(*args, **kwargs))
        if name in UNCHECKED:
            return function(*args, **kwargs)
        tensors = tensors_in((args, kwargs))
        if name in ("__getitem__", "__setitem__") and is_marked(args[0]):
            # A GPU tensor takes indices from the CPU, and a plain slice of it takes values too.
            self.transferred(sum(t.nbytes for t in tensors if not is_marked(t)))
            tensors = [args[0], *(tensors_in(args[2:]) if tensors_in(args[1]) else [])]
        places = {is_marked(tensor) for tensor in tensors if tensor.ndim or is_marked(tensor)}
        if kwargs.get("device") is not None:
            places = {torch.device(kwargs["device"]).type == "cuda"}
            kwargs |= {"device": "cpu"} if True in places else {}
        if (generator := kwargs.get("generator")) is not None:
            places = (places or {False}) | {generator.device.type == "cuda"}
        if len(places) > 1 or (name in ("numpy", "__array__") and True in places):
            raise RuntimeError(f"{name} got a tensor from the wrong device")
        result = self.run(True in places, lambda: function(*args, **kwargs))
        return marked(result) if True in places else result


@contextmanager
def second_device(mode: SecondDevice | None = None) -> Iterator[torch.device]:
    """Yields the device. It works for torch and Warp, on this thread."""
    on_cpu, mode = wp.launch, mode or SecondDevice()

    def checked_launch(kernel: Any, shape: Any, inputs: list[Any], **where: Any) -> None:
        tensors = (value._ref for value in inputs if hasattr(value, "_ref"))
        is_backward = torch._C._current_graph_task_id() >= 0
        if not is_backward and any(is_marked(t) != ("stream" in where) for t in tensors):
            raise RuntimeError(f"{kernel.key} got a tensor from the wrong device")
        mode.run("stream" in where, lambda: on_cpu(kernel, shape, inputs, device="cpu"))

    with (
        patch.object(wp, "launch", checked_launch),
        patch.object(wp, "stream_from_torch", str),
        patch("torch.cuda.get_device_capability", lambda device=None: (7, 5)),
        patch("torch.cuda.current_stream", str),
        patch("torch.Generator", Generator),
        mode,
    ):
        yield GPU
