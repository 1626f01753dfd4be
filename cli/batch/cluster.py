"""Runs a batch's workers on Ray, which places them, restarts them and retries their work."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...recon.core.errors import InputError, install_advice
from ..workflow import Json
from .worker import Outcome, Worker

RETRIES = 3
Task = tuple[bytes, str | None, int | None, bytes | None, str]


def on_ray(
    address: str,
    count: int | None,
    workflow: Json,
    comfyui: Path | None,
    tasks: Iterable[tuple[str, Task]],
) -> Iterator[tuple[str, Outcome | str]]:
    """One worker for each GPU, or else each machine. Yields the tasks' names and outcomes as they end."""
    try:
        import ray
    except ImportError:
        raise InputError(f"--ray needs Ray. {install_advice('ray')}") from None
    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"There is no Ray cluster at {address}: {error}") from error
    try:
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        count = min(
            count or gpus or sum(node["Alive"] for node in ray.nodes()),
            gpus or int(resources["CPU"]),
        )
        cpus = math.floor(
            min(node["Resources"].get("CPU", math.inf) for node in ray.nodes() if node["Alive"])
        )
        actor: Any = ray.remote(Worker)
        actor = actor.options(
            num_gpus=int(gpus > 0),
            num_cpus=0 if gpus else max(min(int(resources["CPU"]) // count, cpus), 1),
            max_restarts=-1,
            max_task_retries=RETRIES,
        )
        workers = [actor.remote(workflow, comfyui) for _ in range(count)]
        idle, busy, waiting = list(workers), {}, iter(tasks)
        while True:
            while idle and (task := next(waiting, None)):
                worker = idle.pop()
                busy[worker.run.remote(*task[1])] = worker, task[0]
            if not busy:
                break
            (ended,), _ = ray.wait(list(busy))
            worker, name = busy.pop(ended)
            idle.append(worker)
            try:
                yield name, ray.get(ended)
            except ray.exceptions.RayActorError:
                yield name, f"Its worker died {RETRIES + 1} times. It may need more memory."
            except ray.exceptions.RayTaskError as error:
                raise InputError(f"A worker cannot run: {error.cause}") from error
        ray.wait([worker.stop.remote() for worker in workers], num_returns=count, timeout=30)
    finally:
        ray.shutdown()
