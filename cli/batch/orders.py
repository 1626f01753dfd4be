"""What a batch is to do: a folder's assets, and a spreadsheet of their prompts and seeds."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from ...recon.assets.formats import SUFFIXES
from ...recon.core.errors import InputError
from ...recon.core.names import file_name

COLUMNS = {"file", "prompt", "seed", "variant"}


@dataclass(frozen=True)
class Order:
    source: Path
    name: str
    """Of its results, within the output folder and without a suffix."""
    prompt: str | None = None
    seed: int | None = None


def _key(name: str) -> str:
    return unicodedata.normalize(
        "NFC", PureWindowsPath(" ".join(name.split())).as_posix()
    ).casefold()


def find_orders(folder: Path, output: Path) -> list[Order]:
    """Every mesh in `folder` and below. A name keeps its suffix only where two would clash."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    if folder.resolve().is_relative_to(output.resolve()):
        raise InputError("The output folder must not be, or hold, the folder of assets.")
    paths = [
        path.relative_to(folder)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not path.resolve().is_relative_to(output.resolve())
    ]
    paths = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    if not paths:
        raise InputError(f"{folder} holds no mesh file ({', '.join(SUFFIXES)}).")
    stems = Counter(_key(str(path.with_suffix(""))) for path in paths)
    names = [
        path.with_suffix("") if stems[_key(str(path.with_suffix("")))] == 1 else path
        for path in paths
    ]
    return [Order(folder / path, name.as_posix()) for path, name in zip(paths, names, strict=True)]


def _rows(table: Path) -> list[tuple[int, dict[str, str]]]:
    """Line numbers and cells. The header is the first row with a `file` column, by any separator."""
    try:
        text = table.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{table} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        header = None
        rows = []
        for cells in ([" ".join(cell.split()) for cell in row] for row in reader):
            names = [cell.casefold() for cell in cells]
            if header is None:
                header = names if "file" in names and len(COLUMNS & set(names)) > 1 else None
            elif any(cells[len(header) :]):
                raise InputError(
                    f"{table}, line {reader.line_num}: more cells than columns. Put quotes around the prompt."
                )
            elif any(cells) and names != header:
                rows.append((reader.line_num, dict(zip(header, cells, strict=False))))
        if header is not None:
            return rows
    raise InputError(f"{table} needs a header row with the column file, and prompt or seed.")


def with_table(orders: list[Order], folder: Path, table: Path) -> list[Order]:
    """An asset without a row, or an empty cell, keeps the workflow's own value.

    Each row makes a result. It is named after its `variant`, or numbered from an asset's second on.
    """
    by_name = {_key(order.name): order for order in orders}
    by_name |= {_key(str(order.source.relative_to(folder))): order for order in orders}
    changed: dict[str, list[Order]] = {}
    taken = {_key(order.name) for order in orders}
    try:
        rows = _rows(table)
    except csv.Error as error:
        raise InputError(f"{table} is not a CSV file: {error}") from error
    for line, row in rows:
        name, seed, where = row.get("file", ""), row.get("seed", ""), f"{table}, line {line}"
        if (order := by_name.get(_key(name))) is None:
            raise InputError(f"{where}: there is no asset {name!r} in {folder}.")
        earlier = changed.setdefault(order.name, [])
        variant = file_name(row.get("variant", "")) or (str(len(earlier) + 1) if earlier else "")
        result = order.name + f"_{variant}" * bool(variant)
        if variant and _key(result) in taken:
            raise InputError(
                f"{where}: there is a result {result!r} already. Give the row another variant."
            )
        taken.add(_key(result))
        digits = re.fullmatch(r"([0-9]{1,20})(?:[.,]0{1,2})?", seed)
        if seed and not (digits and int(digits[1]) < 2**64):
            raise InputError(
                f"{where}: the seed {seed!r} is not a plain whole number. Format its column as text."
            )
        prompt, number = row.get("prompt") or None, int(digits[1]) if digits else None
        earlier.append(replace(order, name=result, prompt=prompt, seed=number))
    return [one for order in orders for one in changed.get(order.name, [order])]
