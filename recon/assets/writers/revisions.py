"""Changes to entries that several owners may share."""

import json

from ..document import Document, Json


class Revisions:
    """Changed copies of a document's meshes or materials.

    A copy takes its original's place if nothing else still uses that, so that indices, which
    animations and extensions refer to, stay as they were.
    """

    def __init__(self, document: Document, kind: str) -> None:
        self.items = document.json.setdefault(kind, [])
        self.wanted: list[tuple[Json, str, int | None, Json]] = []

    def revise(self, holder: Json, key: str, item: Json) -> None:
        """Has `holder[key]` point to `item`, once `settle` is called."""
        self.wanted.append((holder, key, holder.pop(key, None), item))

    def settle(self, in_use: set[int | None]) -> dict[int, int | None]:
        """Places the revised entries, and returns each one's original.

        `in_use` are the originals that others still refer to.
        """
        placed: dict[tuple[int | None, str], int] = {}
        for holder, key, original, item in self.wanted:
            identity = original, json.dumps(item, sort_keys=True)
            if identity not in placed and original is not None and original not in in_use:
                self.items[original], placed[identity] = item, original
                in_use.add(original)
            elif identity not in placed:
                placed[identity] = len(self.items)
                self.items.append(item)
            holder[key] = placed[identity]
        return {index: original for (original, _), index in placed.items()}
