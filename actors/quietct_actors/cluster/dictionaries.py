"""The dictionary actor. It imports little, so that it starts quickly."""

from functools import lru_cache

from upath import UPath

# More than an actor's share of the scans in flight.
_HELD_MODELS = 64


class Dictionaries:
    """Holds the models of the scans in flight, and hands them to slab tasks by reference.

    OUT has every model, so an actor that restarts needs nothing from its earlier life.
    """

    def __init__(self) -> None:
        self._load = lru_cache(_HELD_MODELS)(lambda file, checksum: UPath(file).read_bytes())

    def model(self, file: str, checksum: str) -> bytes:
        """`checksum` tells the model from one that an earlier attempt stored in the same file."""
        return self._load(file, checksum)
