"""`load`: from any statement of a game to a compiled one."""

import os
import re
from pathlib import Path
from typing import Any

from jaxcfr import specs
from jaxcfr.catalogue import game_factory, game_names
from jaxcfr.compiling.layout import compact_layout
from jaxcfr.compiling.openspiel import is_openspiel_game, load_openspiel, walk_openspiel
from jaxcfr.compiling.public import public_layout, walk_public
from jaxcfr.compiling.rules import python_rules
from jaxcfr.compiling.tree import Tree
from jaxcfr.compiling.walk import walk
from jaxcfr.defaults import MAX_HISTORIES
from jaxcfr.game import Game
from jaxcfr.holdem.compiler import compile_spot
from jaxcfr.holdem.files import read_spot
from jaxcfr.holdem.spot import Spot


def load(
    game: Any, *, max_histories: float = MAX_HISTORIES, max_bytes: float | None = None
) -> Game:
    """Compile a game.

    Args:
        game: a spec such as `"leduc(ranks=5)"` or `"openspiel:liars_dice"`, a `pyspiel.Game`, a
            hold'em `Spot` or the path of its file, or the initial state of your own game (see
            `State` and `PublicState`). A compiled game is returned as it is.
        max_histories: the largest tree to walk.
        max_bytes: the most memory that a hold'em spot may need; by default the device's.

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
        return _from_tree(walk_openspiel(game, limit))
    if (spot := as_spot(game)) is not None:
        return Game.compiled(*compile_spot(spot, max_bytes))

    if isinstance(game, str):
        name, arguments = specs.parse(game)
        root, name = specs.call(name, game_factory(name), arguments), game.strip()
    elif isinstance(game, type):
        raise ValueError(f"pass the initial state, such as {game.__name__}(), not its class")
    else:
        root, name = game, type(game).__name__
    if hasattr(root, "pair_weights"):
        public = walk_public(root, name, limit)
        return Game.compiled(public, public_layout(public))
    return _from_tree(walk(python_rules(root), name, limit))


def as_spot(game: Any) -> Spot | None:
    """A hold'em spot, given as itself or by a file's path; None for any other game."""
    if isinstance(game, str) and not game.strip().startswith("openspiel:"):
        is_path = re.search(r"[./\\]", game.partition("(")[0]) or (
            game.partition("(")[0].strip() not in game_names() and os.path.isfile(game)  # noqa: PTH113
        )
        game = Path(game) if is_path else game
    if isinstance(game, os.PathLike):
        try:
            return read_spot(Path(game).expanduser())
        except OSError as error:
            raise ValueError(f"cannot read {game}: {error.strerror}") from None
    return game if isinstance(game, Spot) else None


def _from_tree(tree: Tree) -> Game:
    return Game.compiled(tree, compact_layout(tree))
