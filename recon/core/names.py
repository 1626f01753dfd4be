"""Users' names, made fit for files."""

import re
from collections import Counter


def file_name(name: str) -> str:
    """Returns `name` as it can stand in a file's name or in an OBJ."""
    return re.sub(r"[^\w-]+", "_", name).strip("_")[:48]


def unique(names: list[str]) -> list[str]:
    """Returns `names` with a number after each that a file system would take for an earlier one."""
    taken, counts = dict[str, str](), Counter[str]()
    for name in names:
        free = name
        while free.casefold() in taken:
            counts[name.casefold()] += 1
            free = f"{name}_{counts[name.casefold()] + 1}"
        taken[free.casefold()] = free
    return list(taken.values())
