"""Data that stays on the GPU between nodes, until its room is needed."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import torch
from torch import nn

from .job import CPU, to_device

T = TypeVar("T")


class Resident(Generic[T]):
    """A value that never changes, and is moved to a device only when it is asked for there."""

    def __init__(self, value: T, device: torch.device = CPU) -> None:
        """`value` is anything that `to_device` moves, and is on `device` now."""
        self._copies = {device: value}
        _RESIDENTS.add(self)

    def on(self, device: torch.device) -> T:
        """Returns the value on `device`, where it then stays."""
        if device not in self._copies:
            self._copies[device] = to_device(next(iter(self._copies.values())), device)
        return self._copies[device]

    def _evict(self) -> None:
        self._copies = {CPU: self.on(CPU)}


_RESIDENTS: WeakSet[Resident[Any]] = WeakSet()


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, list):
        yield from (tensor for entry in value for tensor in _tensors(entry))
    elif is_dataclass(value):
        yield from _tensors([getattr(value, field.name) for field in fields(value)])


def resident_bytes() -> int:
    """Returns how much memory of the GPU `evict_residents` would free."""
    values = [v for one in list(_RESIDENTS) for device, v in one._copies.items() if device != CPU]
    storages = (tensor.untyped_storage() for tensor in _tensors(values))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def evict_residents() -> None:
    """Moves every resident value to the CPU."""
    for resident in list(_RESIDENTS):
        resident._evict()
