"""`load`: from any statement of a game to a compiled one."""

from typing import Any

from jaxcfr import specs
from jaxcfr.catalogue import game_factory
from jaxcfr.compiling.openspiel import is_openspiel_game, load_openspiel, walk_openspiel
from jaxcfr.compiling.rules import python_rules
from jaxcfr.compiling.walk import walk
from jaxcfr.defaults import MAX_HISTORIES
from jaxcfr.game import Game


def load(game: Any, *, max_histories: float = MAX_HISTORIES) -> Game:
    """Compile a game.

    Args:
        game: a spec such as `"leduc(ranks=5)"` or `"openspiel:liars_dice"`, a `pyspiel.Game`, or
            the initial state of your own game (see `State`). A compiled game is returned as it is.
        max_histories: the largest tree to accept.

    Raises:
        ValueError: if the game is unknown or too large, or its rules are inconsistent.
    """
    if isinstance(game, Game):
        return game
    if not max_histories >= 1:
        raise ValueError(f"max_histories must be at least 1, not {max_histories}")
    limit = int(min(max_histories, 2**62))
    if isinstance(game, str) and game.strip().startswith("openspiel:"):
        game = load_openspiel(game.partition(":")[2].strip())
    if is_openspiel_game(game):
        return Game.from_tree(walk_openspiel(game, limit))

    if isinstance(game, str):
        name, arguments = specs.parse(game)
        root, name = specs.call(name, game_factory(name), arguments), game.strip()
    elif isinstance(game, type):
        raise ValueError(f"pass the initial state, such as {game.__name__}(), not its class")
    else:
        root, name = game, type(game).__name__
    return Game.from_tree(walk(python_rules(root), name, limit))
