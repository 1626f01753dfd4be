"""Picks, from the host's CONDITIONING, what belongs to a chunk of views."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...recon.core.errors import InputError
from ..host.controlnets import with_hints
from ..host.sampling import encode_text
from .keywords import DIRECTIONS, join
from .sheets import PER_SHEET, tiled

Conditioning = list[list[Any]]
DIRECTION_KEY = "mvedit_direction"
CHUNK_KEY = "mvedit_chunk"
"""Under this transformer option, the step tells the model's patches which views they see."""
TOKENS, REFERENCES = "cross_attn", "reference_latents"


def view_prompts(clip: Any, text: str, keywords: str) -> Conditioning:
    """One entry for each direction, so that stock conditioning nodes act on all of them."""
    return [
        [tokens, options | {DIRECTION_KEY: direction}]
        for direction, phrase in enumerate(DIRECTIONS)
        for tokens, options in encode_text(clip, join(text, phrase, keywords))
    ]


def _entries_for(conditioning: Conditioning, direction: int) -> list[dict[str, Any]]:
    """The entries that apply to a direction, each as its options and its tokens."""
    return [
        options | {TOKENS: tokens, DIRECTION_KEY: None}
        for tokens, options in conditioning
        if options.get(DIRECTION_KEY, direction) == direction
    ]


def alike_views(directions: Tensor, *conditionings: Conditioning) -> list[Tensor]:
    """Returns the positions of the views [V] in groups whose prompts can share a batch."""

    def form(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(form, value))
        if isinstance(value, Tensor):
            return value.shape if value.shape[:1] == (1,) else id(value)
        return value if isinstance(value, Hashable) and not isinstance(value, tuple) else id(value)

    groups: dict[Hashable, list[int]] = {}
    for position, direction in enumerate(directions.tolist()):
        forms = tuple(
            tuple(
                tuple((key, form(v)) for key, v in entry.items())
                for entry in _entries_for(c, direction)
            )
            for c in conditionings
        )
        groups.setdefault(forms, []).append(position)
    return [torch.tensor(positions) for positions in groups.values()]


@dataclass(frozen=True)
class Chunk:
    """Some of the surviving views: from one group of `alike_views`, or those of some sheets."""

    positions: Tensor
    ids: Tensor
    """Of all the surviving views."""
    initial_count: int
    directions: tuple[int, ...] = ()
    """One for each picture that the model sees."""
    is_sheets: bool = False

    def _rows(self, batch: Tensor, what: str) -> Tensor:
        """The host would silently cut or cycle a batch of the wrong length."""
        if len(batch) == 1:
            return batch
        if len(batch) == len(self.ids):
            return batch[self.positions]
        if len(batch) == self.initial_count:
            return batch[self.ids[self.positions]]
        raise InputError(
            f"Got {len(batch)} {what}, which do not match the views. Give 1 for all views, "
            f"{len(self.ids)} for this step's views, or {self.initial_count} for the initial views."
        )

    def pick(self, batch: Tensor, what: str) -> Tensor:
        """Returns this chunk's rows of `batch`.

        For sheets, pictures [V, C, ..., H, W] are tiled, and of anything else each takes its first view's.
        """
        rows = self._rows(batch, what)
        if not self.is_sheets:
            return rows
        if rows.ndim < 4:
            return rows[::PER_SHEET]
        return tiled(rows.expand(len(self.positions), *rows.shape[1:]))

    def _option(self, key: str, value: Tensor) -> Tensor:
        if value.ndim < 2 or (key == REFERENCES and len(value) == 1):
            return value
        if key == "mask":
            return self.pick(value.reshape(-1, 1, *value.shape[-2:]), "masks")[:, 0]
        return self.pick(value, "prompts" if key == TOKENS else f"of {key}")

    def select(self, *conditionings: Conditioning) -> list[Conditioning]:
        """Returns each of `conditionings` cut down to this chunk's views.

        Every tensor with rows counts as a batch, in lists too. Positive and negative keep
        sharing their ControlNets, so that CFG stays one batch.
        """
        controls: dict[Any, Any] = {}

        def merged(key: str, values: list[Any]) -> Any:
            first = values[0]
            if key == "control" and first is not None:
                if first not in controls:
                    controls[first] = with_hints(
                        first, partial(self.pick, what="ControlNet images")
                    )
                return controls[first]
            if key == "area" and self.is_sheets:
                raise InputError("A prompt with an area cannot go on sheets. Use a mask instead.")
            if isinstance(first, list):
                return [merged(key, list(items)) for items in zip(*values, strict=True)]
            if not isinstance(first, Tensor):
                return first
            if any(value is not first for value in values):
                return torch.cat(values)
            return self._option(key, first)

        def entry(*of_views: dict[str, Any]) -> list[Any]:
            options = {key: merged(key, [one[key] for one in of_views]) for key in of_views[0]}
            return [options.pop(TOKENS), options]

        return [
            list(map(entry, *(_entries_for(conditioning, d) for d in self.directions)))
            for conditioning in conditionings
        ]


def references_for(references: Tensor, count: int, options: dict[str, Any]) -> Tensor:
    """One of `references` for each of the `count` pictures that a patched model is denoising.

    `options` are the host's transformer options. Under a stock sampler they hold no chunk.
    """
    everything = torch.arange(count)
    chunk = options.get(CHUNK_KEY) or Chunk(everything, everything, count)
    return chunk.pick(references, "reference images").expand(count, *references.shape[1:])
