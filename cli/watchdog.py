"""Keeps a server from outliving a command that was killed, and holding on to the GPU."""

import os
import threading
import time
from contextlib import suppress

import psutil


def end_with(pid: int) -> None:
    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            owner = psutil.Process(pid)
            while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
