"""The node that ends each of the self-test's graphs."""

from functools import partial
from typing import Any

from comfy_api.latest import io

from ..adapters.edit.state import State
from ..adapters.host.execution import node_job, torch_device
from ..adapters.host.memory import run_with_oom_retry
from ..recon.kernels.device import kernel_device
from .sockets import Folder, StateSocket


class SelfCheck(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSelfCheck",
            category=Folder.LOOP,
            description="Added by the self-test. Checks the result of its edit, or else the kernels.",
            inputs=[StateSocket.Input("state", optional=True)],
            is_output_node=True,
            is_dev_only=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> float:
        return float("nan")

    @classmethod
    def execute(cls, state: State | None = None) -> io.NodeOutput:
        from ..adapters.selftest.kernels import check_kernels
        from ..adapters.selftest.result import check_result

        if state is None:
            lines = [run_with_oom_retry(check_kernels), kernel_device(torch_device()).notice]
        else:
            result = state.reconstruction_for("check", "the check")
            document = run_with_oom_retry(partial(result.export, state.views, 2000, 256))
            lines = [check_result(document.to_glb(), node_job())]
        return io.NodeOutput(ui={"text": list(filter(None, lines))})


NODES = [SelfCheck]
