"""Time and peak memory."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


@contextmanager
def peak_of(reading: Callable[[], int]) -> Iterator[list[int]]:
    """Yields a list whose one entry is the highest `reading` so far."""
    peak, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.02):
            peak[0] = max(peak[0], reading())

    threading.Thread(target=watch).start()
    try:
        yield peak
    finally:
        ended.set()


def measured(*arguments: str | Path) -> tuple[float, int, str]:
    """Returns the seconds and the most resident bytes of one command, and why it failed if it did."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        command = [Path(sys.executable).with_name("mvedit"), *arguments]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        log.seek(0)
        last = ["killed", *log.read().decode(errors="replace").splitlines()][-1]
    return time.perf_counter() - start, peak, last if process.returncode else ""


def mvedit(*arguments: str | Path) -> tuple[float, int]:
    """The same for a command that must succeed."""
    seconds, peak, error = measured(*arguments)
    if error:
        sys.exit(error)
    return seconds, peak


def yardstick_output(script: Path, *arguments: str | Path) -> dict[str, float]:
    """Runs a command of the yardstick script, and returns the figures that it prints."""
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, check=True)
    return json.loads(done.stdout or "{}")
