"""The games that installed packages register in the entry-point group `jaxcfr.games`."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from jaxcfr.specs import unknown

_GROUP = "jaxcfr.games"


def game_names() -> list[str]:
    """The names that `load` knows."""
    return sorted(entry_points(group=_GROUP).names)


def game_factory(name: str) -> Callable[..., Any]:
    """The function from a game's parameters to its initial state."""
    for entry in entry_points(group=_GROUP, name=name):
        factory: Callable[..., Any] = entry.load()
        return factory
    raise unknown("game", name, [*game_names(), "openspiel:NAME"])
