"""Networks that do no arithmetic. Each new shape of call runs once on fake tensors, to be counted."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from .second_device import is_marked, marked, tensors_in

NAME = "hollow_name"


def _attention(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


FORMULAS = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}


def hollow_out(network: nn.Module) -> None:
    """Names `network` and its layers, which `HollowCalls` then stands in for."""
    for path, module in network.named_modules():
        if not hasattr(module, NAME):
            setattr(module, NAME, f"{type(network).__name__} {path.partition('.')[0]}".strip())


class HollowCalls:
    def __init__(self) -> None:
        self.fake = FakeTensorMode(allow_non_fake_inputs=True)
        self.known: dict[Any, tuple[Any, int]] = {}
        self.is_tracing = False

    def _traced(self, module: nn.Module, args: Any, kwargs: Any, trains: bool) -> tuple[Any, int]:
        self.is_tracing = True
        try:
            with self.fake, FlopCounterMode(display=False, custom_mapping=FORMULAS) as counter:
                args, kwargs = tree_map_only(Tensor, self._fake_copy, (args, kwargs))
                result = module.forward(*args, **kwargs)
                if trains:
                    result.sum().backward()
        finally:
            self.is_tracing = False
        return result, counter.get_total_flops()

    @staticmethod
    def _fake_copy(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, requires_grad=tensor.requires_grad)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, int, int]:
        """Returns a blank result on the inputs' device, the size of the batch, and the FLOPs."""
        inputs, name = tensors_in((args, kwargs)), getattr(module, NAME)
        trains = torch.is_grad_enabled() and inputs[0].requires_grad
        weights = tuple(weight.shape for weight in module.parameters())
        key = name, weights, trains, tuple(tensor.shape for tensor in inputs)
        if key not in self.known:
            self.known[key] = self._traced(module, args, kwargs, trains)
        shapes, flops = self.known[key]

        def blank(like: Tensor) -> Tensor:
            tensor = torch.zeros(like.shape, dtype=like.dtype)
            tensor = tensor + 0 * inputs[0].sum() if trains else tensor
            return marked(tensor) if is_marked(inputs[0]) else tensor

        return tree_map_only(Tensor, blank, shapes), len(inputs[0]), flops
