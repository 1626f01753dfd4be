"""Installs what the pack needs into the Python that runs this, and keeps what that Python has.

python install.py          the nodes
python install.py rembg    and View Matte's rembg method
python install.py cli      and the mvedit command; `ray` and `train` add to that

pip alone would change any package that stands in its way, whatever else depends on it.
ComfyUI-Manager gives pip one line of requirements.txt at a time, and then runs this script, which
brings diffusers and huggingface_hub back in line with transformers.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
REQUIREMENTS = {
    "rembg": [],
    "cli": ["cli/requirements.txt"],
    "ray": ["cli/requirements.txt", "cli/requirements-ray.txt"],
    "train": ["cli/requirements.txt", "ssdnerf/requirements.txt"],
}
"""The files of each extra, beside requirements.txt."""


def pins() -> list[str]:
    """Returns a pip constraint for each installed package but the pack's own requirements."""
    own = re.findall(r"^[\w-]+", (ROOT / "requirements.txt").read_text().lower(), re.MULTILINE)
    # transformers bounds huggingface_hub, which may thus move to suit diffusers.
    movable = {*own, "comfyui-mvedit", "huggingface-hub"} - {"transformers"}
    names = {re.sub(r"[-_.]+", "-", found.name).lower() for found in distributions() if found.name}
    return [f"{name}==={version(name)}" for name in sorted(names - movable)]


def pip_install(arguments: Iterable[str | Path]) -> bool:
    """Runs `pip install` under `pins`, and returns whether it worked."""
    with tempfile.TemporaryDirectory() as scratch:
        constraints = Path(scratch, "installed.txt")
        constraints.write_text("\n".join(pins()))
        command = [sys.executable, "-m", "pip", "install", "-c", constraints, *arguments]
        return subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0


def main(extras: list[str]) -> None:
    if not set(extras) <= set(REQUIREMENTS):
        sys.exit(__doc__)
    files = {"requirements.txt", *(file for extra in extras for file in REQUIREMENTS[extra])}
    wanted = [f"--requirement={ROOT / file}" for file in sorted(files)]
    if "rembg" in extras:
        # onnxruntime would overwrite the files of onnxruntime-gpu.
        wanted += ["rembg"] if find_spec("onnxruntime") else ["rembg", "onnxruntime"]
    if not pip_install(wanted):
        sys.exit("Nothing fits beside the packages that are installed. pip says why above.")
    # A copy that pip installed has the command already.
    if set(extras) - {"rembg"} and (ROOT / "pyproject.toml").is_file():
        sys.exit(not pip_install(["--no-deps", "--editable", ROOT]))


if __name__ == "__main__":
    main(sys.argv[1:])
