"""The make-believe GPU's accounts."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from .second_device import Allocation, SecondDevice

CPU_SECONDS, DEVICE_SECONDS, UNCOUNTED = "cpu_seconds", "device_seconds", ""


class _Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += not function.is_view
        return function(*args, **kwargs or {})


class Meter(SecondDevice):
    """Books each moment of this thread to the CPU, to the device or to neither, node by node."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[str, Counter[str]] = defaultdict(Counter)
        self.networks: dict[str, Counter[str]] = defaultdict(Counter)
        self.node, self.account, self.since = "", UNCOUNTED, time.thread_time()

    def add(self, name: str, amount: Any) -> None:
        self.nodes[self.node][name] += amount

    def _switch(self, account: str) -> None:
        now = time.thread_time()
        self.add(self.account, now - self.since)
        self.account, self.since = account, now

    @contextmanager
    def booking(self, account: str) -> Iterator[None]:
        before = self.account
        self._switch(account)
        try:
            yield
        finally:
            self._switch(before)

    def __torch_function__(self, *call: Any, **options: Any) -> Any:
        with self.booking(DEVICE_SECONDS if self.account == DEVICE_SECONDS else UNCOUNTED):
            return super().__torch_function__(*call, **options)

    def run(self, on_gpu: bool, work: Callable[[], Any]) -> Any:
        if self.account == DEVICE_SECONDS:
            # A kernel of a backward pass, whose tensors are not marked.
            self.add("launches", 1)
            return work()
        if not on_gpu:
            with self.booking(CPU_SECONDS):
                return work()
        is_kernel = self.account == CPU_SECONDS
        with _Operations() as operations, self.booking(DEVICE_SECONDS):
            result = work()
        self.add("launches", operations.count + is_kernel)
        return result

    def transferred(self, size: int) -> None:
        self.add("bytes", size)

    def reading(self) -> dict[str, Any]:
        """Returns the counts, and starts afresh."""
        counts = {"nodes": self.nodes, "networks": self.networks, "peak": Allocation.peak}
        self.nodes, self.networks = defaultdict(Counter), defaultdict(Counter)
        Allocation.peak = Allocation.in_use
        return counts
