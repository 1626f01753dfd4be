"""Trains the pocket model on the CPU: `python -m comfyui_mvedit.pocket.train WORK_DIR`.

Run it again with the same WORK_DIR to resume. The result is WORK_DIR/pocket.safetensors.
"""

import argparse
from pathlib import Path

from ..cli.install import import_host


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--shapes", type=int, default=3000)
    args = parser.parse_args()
    import_host()
    from .training import train

    train(args.work_dir, args.steps, args.shapes)


if __name__ == "__main__":
    main()
