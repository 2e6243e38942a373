"""The games that installed packages register in the entry-point group `jaxcfr.games`."""

import functools
from collections.abc import Callable
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from jaxcfr.specs import unknown


@functools.cache
def _entries() -> EntryPoints:
    """Finding them reads the metadata of every installed package."""
    return entry_points(group="jaxcfr.games")


def game_names() -> list[str]:
    """The names that `load` knows."""
    return sorted(_entries().names)


def game_factory(name: str) -> Callable[..., Any]:
    """The function from a game's parameters to its initial state."""
    for entry in _entries().select(name=name):
        factory: Callable[..., Any] = entry.load()
        return factory
    raise unknown("game", name, [*game_names(), "openspiel:NAME"])
