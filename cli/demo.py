"""The quick start's edit: `python -m comfyui_mvedit.cli.demo FOLDER`."""

import sys
from itertools import count
from pathlib import Path

from ..recon.assets import sample
from ..recon.assets.readers.load import load_asset
from ..recon.core.files import picture_file, write_new
from ..recon.output.pictures import contact_sheet
from .main import main

PROMPT = "green striped"


def demo(folder: Path) -> int:
    duck = sample.lumps(sample.DUCK).to_glb()
    before = write_new(duck, (folder / f"demo_{number}" / "before.glb" for number in count(1)))
    after = before.with_name("after.glb")
    options = "--prompt", PROMPT, "--models", "pocket", "--strength", "0.9"
    edit = ["edit", str(before), *options, "-o", str(after)]
    print("mvedit", *(f'"{word}"' if " " in word else word for word in edit), flush=True)
    if status := main(edit):
        return status
    sheet = contact_sheet([load_asset(before), load_asset(after)])
    print(write_new(picture_file(sheet), [before.with_name("before_after.png")]))
    return 0


if __name__ == "__main__":
    sys.exit(demo(Path(sys.argv[1])))
