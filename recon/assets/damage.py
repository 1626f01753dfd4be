"""Errors that name the file at fault, though the code that finds the fault does not know it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import InputError

_DAMAGE = (
    ValueError,
    TypeError,
    IndexError,
    AttributeError,
    RuntimeError,
    OverflowError,
    struct.error,
)


class AssetError(InputError):
    """A sentence about an asset, of which `predicate` is all but the subject."""

    def __init__(self, predicate: str, subject: str = "The asset") -> None:
        super().__init__(f"{subject} {predicate}")
        self.predicate = predicate


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns whatever fails in the block into one message about the file `name`."""
    try:
        yield
    except AssetError as error:
        raise AssetError(error.predicate, name) from error
    except InputError:
        raise
    except KeyError as error:
        raise AssetError(f"is damaged: the entry {error} is missing.", name) from error
    except _DAMAGE as error:
        raise AssetError(f"is damaged or truncated: {error}", name) from error
