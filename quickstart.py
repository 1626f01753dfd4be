"""Sets up .venv with the pack and the pinned ComfyUI, then tries them.

python quickstart.py            edits a sample with the pocket model, into ./output
python quickstart.py test       runs the tests; further arguments go to pytest
python quickstart.py quick      runs only those that need no server
python quickstart.py thorough   runs the long ones that `test` leaves out
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VALIDATOR = "gltf-validator@2.0.0-dev.3.10"
SUITES = {"test": "not thorough", "quick": "not slow and not thorough", "thorough": "thorough"}


def run(*command: "str | Path") -> None:
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(status)


def environment_python() -> list[str]:
    """Returns the command of this Python, or of .python-version's if this one is newer."""
    wanted = (ROOT / ".python-version").read_text().strip()
    if sys.version_info[:2] <= tuple(map(int, wanted.split("."))):
        return [sys.executable]
    command = ["py", f"-{wanted}"] if os.name == "nt" else [f"python{wanted}"]
    if not shutil.which(command[0]):
        sys.exit(
            f"Install Python {wanted}: some of ComfyUI's packages have no build for later ones."
        )
    return command


def main() -> None:
    testing = sys.argv[1:] and sys.argv[1] in SUITES
    if sys.argv[1:] and not testing:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ComfyUI-MVEdit needs Python 3.11 or later.")
    if not PYTHON.exists():
        run(*environment_python(), "-m", "venv", VENV)
    print("Installing into .venv. The first time, PyTorch makes this a large download.", flush=True)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[dev]" if testing else ".")
    # -P keeps this folder off the module path, where its `nodes` would hide ComfyUI's.
    if not testing:
        run(PYTHON, "-P", "-m", "comfyui_mvedit.cli.demo", "output")
        return
    if npm := shutil.which("npm"):
        run(npm, "install", "--silent", "--no-save", "--prefix", VENV, VALIDATOR)
    run(PYTHON, "-P", "-c", "from comfyui_mvedit.cli.install import find_host; find_host()")
    # Two processes, each with its own server, get more out of the cores than threads do.
    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 2) // 2, 1)))
    options = "-m", SUITES[sys.argv[1]], *sys.argv[2:]
    run(PYTHON, "-P", "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *options)


if __name__ == "__main__":
    main()
