"""`mvedit batch`: one workflow over a folder of assets."""

import hashlib
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from PIL import Image, ImageDraw
from tqdm import tqdm

from ...recon.assets.readers.load import load_asset
from ...recon.core.errors import InputError
from ...recon.core.files import open_image, replace_file
from ..workflow import Json, read_workflow
from .cluster import Task, on_ray
from .orders import Order, find_orders, with_table
from .worker import Outcome, Worker

FORMAT = 1
SHEET_ROWS, SHEET_COLUMNS, CELL = 10, 4, (576, 192)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Ledger:
    """The output folder. An asset's record says what its GLB was made from, and that it is ours."""

    def __init__(
        self, folder: Path, workflow: Json, orders: list[Order], picture: bytes | None
    ) -> None:
        self.picture = picture
        self.folder, self.orders = folder, {order.name: order for order in orders}
        self.workflow = _digest(json.dumps(workflow, sort_keys=True).encode())
        self.failures: dict[str, str] = {}
        self._started: dict[str, Json] = {}

    def path(self, name: str, suffix: str) -> Path:
        return self.folder / (name + suffix)

    def _record(self, name: str) -> Json:
        path = self.path(name, ".mvedit.json")
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def _write(self, name: str, record: Json) -> None:
        text = json.dumps(record, indent=1, ensure_ascii=False)
        replace_file(self.path(name, ".mvedit.json"), text.encode())

    def _fail(self, name: str, error: str) -> None:
        self.failures[name] = error
        # The record of a result that is still there is worth more than this one.
        if not self.path(name, ".glb").exists():
            self._write(
                name,
                {
                    "format": FORMAT,
                    "source": self.orders[name].source.name,
                    "status": "failed",
                    "error": error,
                },
            )

    def tasks(self, bar: "tqdm[object]") -> Iterator[tuple[str, Task]]:
        """Loads each asset as its turn comes, and passes over those that are done or cannot be."""
        for name, order in self.orders.items():
            try:
                asset = load_asset(order.source)
            except (InputError, OSError, MemoryError) as error:
                self._fail(name, str(error) or "It does not fit in memory.")
                bar.update()
                continue
            glb, result, old = asset.document.to_glb(), self.path(name, ".glb"), self._record(name)
            inputs = {
                "asset": _digest(glb),
                "workflow": self.workflow,
                "prompt": order.prompt,
                "seed": order.seed,
            } | ({"image": _digest(self.picture)} if self.picture else {})
            if result.exists():
                if old.get("inputs") != inputs:
                    self._fail(
                        name,
                        f"{result} exists, and was not made from these inputs. Remove it to redo it.",
                    )
                bar.update()
                continue
            notices = [asset.notice] if asset.notice else []
            self._started[name] = {
                "format": FORMAT,
                "source": order.source.name,
                "inputs": inputs,
                "notices": notices,
            }
            yield name, (glb, order.prompt, order.seed, self.picture, order.source.stem)

    def close(self, name: str, outcome: Outcome | str) -> None:
        record = self._started.pop(name)
        if isinstance(outcome, str):
            self._fail(name, outcome)
            return
        notices = list(dict.fromkeys(record["notices"] + outcome.notices))
        self._write(
            name,
            record | {"status": "done", "seconds": round(outcome.seconds, 1), "notices": notices},
        )
        replace_file(self.path(name, ".mvedit.png"), outcome.sheet)
        # Last, since the GLB is what marks the asset as done.
        replace_file(self.path(name, ".glb"), outcome.glb)

    def write_contact_sheets(self) -> None:
        names, (width, height) = list(self.orders), CELL
        for page, first in enumerate(range(0, len(names), SHEET_ROWS * SHEET_COLUMNS), 1):
            on_page = names[first : first + SHEET_ROWS * SHEET_COLUMNS]
            sheet = Image.new(
                "RGB", (width * SHEET_COLUMNS, height * -(-len(on_page) // SHEET_COLUMNS))
            )
            for index, name in enumerate(on_page):
                corner = index % SHEET_COLUMNS * width, index // SHEET_COLUMNS * height
                if name not in self.failures and (path := self.path(name, ".mvedit.png")).exists():
                    with Image.open(path) as picture:
                        sheet.paste(picture.resize((width - 2, height - 2)), corner)
                ImageDraw.Draw(sheet).text(
                    corner, f" {name}" + ": failed" * (name in self.failures), "white"
                )
            sheet.save(self.folder / f"mvedit-contact-sheet-{page}.jpg", quality=90)


def _locally(
    workflow: Json, comfyui: Path | None, tasks: Iterable[tuple[str, Task]]
) -> Iterator[tuple[str, Outcome | str]]:
    worker = Worker(workflow, comfyui)
    try:
        for name, task in tasks:
            yield name, worker.run(*task)
    finally:
        worker.stop()


def batch(args: Namespace) -> None:
    workflow, orders = read_workflow(args.workflow), find_orders(args.folder, args.output)
    if args.table:
        orders = with_table(orders, args.folder, args.table)
    if args.workers and not args.ray:
        raise InputError(
            "--workers goes with --ray. `--ray local` starts a cluster on this machine."
        )
    picture = args.image and args.image.read_bytes()
    if picture is not None:
        open_image(picture, args.image.name)
    args.output.mkdir(parents=True, exist_ok=True)
    ledger = Ledger(args.output, workflow, orders, picture)
    try:
        lock = FileLock(args.output / ".mvedit.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another batch is writing to {args.output}.") from None
    with lock, tqdm(total=len(orders), unit="asset") as bar:
        job = workflow, args.comfyui, ledger.tasks(bar)
        for name, outcome in on_ray(args.ray, args.workers, *job) if args.ray else _locally(*job):
            ledger.close(name, outcome)
            bar.update()
        ledger.write_contact_sheets()
    print(
        f"{len(orders) - len(ledger.failures)} of {len(orders)} assets are done, in {args.output}"
    )
    if ledger.failures:
        lines = (
            f"  {ledger.orders[name].source}: {error}" for name, error in ledger.failures.items()
        )
        raise InputError("\n".join([f"{len(ledger.failures)} failed:", *lines]))
