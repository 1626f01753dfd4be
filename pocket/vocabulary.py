"""The words that the pocket model knows."""

import re

from ..adapters.diffusion.keywords import STOCK_PHRASES
from ..recon.core.errors import InputError
from ..recon.core.images import Colour

COLOURS: dict[str, Colour] = {
    "red": (0.86, 0.10, 0.10),
    "orange": (0.96, 0.52, 0.08),
    "yellow": (0.96, 0.88, 0.12),
    "green": (0.14, 0.68, 0.18),
    "cyan": (0.08, 0.80, 0.82),
    "blue": (0.10, 0.22, 0.86),
    "purple": (0.52, 0.16, 0.70),
    "pink": (0.98, 0.52, 0.70),
    "brown": (0.46, 0.28, 0.13),
    "black": (0.08, 0.08, 0.08),
    "grey": (0.50, 0.50, 0.50),
    "white": (0.95, 0.95, 0.95),
}
PATTERNS = ("striped", "spotted", "checkered")
MATERIALS = ("wood", "marble", "gold", "lava", "moss", "camouflage")
WORDS = (*COLOURS, *PATTERNS, *MATERIALS)
SYNONYMS = {
    "gray": "grey",
    "violet": "purple",
    "stripes": "striped",
    "stripy": "striped",
    "spots": "spotted",
    "dots": "spotted",
    "dotted": "spotted",
    "checked": "checkered",
    "chequered": "checkered",
    "checkerboard": "checkered",
    "wooden": "wood",
    "golden": "gold",
    "mossy": "moss",
    "camo": "camouflage",
}
FILLERS = ("a", "an", "the", "and", "with", "in")
CONTEXT_LENGTH = 4


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


def tokenize(text: str) -> list[int]:
    """CONTEXT_LENGTH ids: the first known words of `text`, then zeros.

    Raises InputError if `text` has words of its own and none is known.
    """
    words = [SYNONYMS.get(word, word) for word in _words(text)]
    ids = [1 + WORDS.index(word) for word in dict.fromkeys(words) if word in WORDS]
    if not ids and set(words) - set(_words(" ".join(STOCK_PHRASES))):
        raise InputError(
            f"The pocket model knows no word of the prompt {text!r}. It knows: {', '.join(WORDS)}."
        )
    return (ids[: CONTEXT_LENGTH - 1] + [0] * CONTEXT_LENGTH)[:CONTEXT_LENGTH]


def unknown_words_notice(text: str) -> str | None:
    """Returns what to tell the user if only some of the words of `text` count."""
    words = [SYNONYMS.get(word, word) for word in _words(text)]
    counted = [WORDS[index - 1] for index in tokenize(text) if index]
    if not set(words) - {*counted, *FILLERS, *_words(" ".join(STOCK_PHRASES))}:
        return None
    return (
        f'Of this prompt, the pocket model reads only "{" ".join(counted)}". '
        f"It takes up to {CONTEXT_LENGTH - 1} of: {', '.join(WORDS)}."
    )
