"""`load`: from any statement of a game to a compiled one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.compiler.layout import Layout, compact_layout
from jaxcfr.compiler.openspiel import is_openspiel_game, walk_openspiel
from jaxcfr.compiler.outline import Outline, Tree
from jaxcfr.compiler.payoff_table import compile_table
from jaxcfr.compiler.public_tree import PublicTree, public_layout, walk_public
from jaxcfr.compiler.size_limits import TooLarge, lack_of_memory
from jaxcfr.compiler.state_tree import walk_tree
from jaxcfr.compiler.states import python_rules
from jaxcfr.formats.normal_form import NormalForm
from jaxcfr.game import Game, compiled_game
from jaxcfr.holdem.outline import compile_spot
from jaxcfr.holdem.spot import Spot
from jaxcfr.kernels.operators import OnesOperator, Operator
from jaxcfr.sources import GameLike, game_source
from jaxcfr.utils.checks import check_count
from jaxcfr.utils.defaults import MAX_ARRAY_HISTORIES, MAX_HISTORIES
from jaxcfr.utils.display import progress


def load(
    game: GameLike, *, max_histories: float | None = None, max_bytes: float | None = None
) -> Game:
    """Compile a game.

    Args:
        game: a spec such as `"leduc(ranks=5)"` or `"openspiel:liars_dice"`, a `pyspiel.Game`, a
            zero-sum matrix, a `NormalForm`, a hold'em `Spot`, the path of a game's file, or your
            own game (see `State`, `PublicState` and `ArrayRules`). A compiled game is returned as
            it is.
        max_histories: the largest tree to walk: by default 20 million histories, or 100 million
            for array rules. A table of payoffs has no limit unless one is given.
        max_bytes: the most memory that a hold'em spot may need; by default the device's.

    Returns:
        The game, as padded float64 NumPy arrays with its names.

    Raises:
        ValueError: if the game is unknown, too large for the limit or the memory, or its
            rules are inconsistent.

    Examples:
        >>> game = jaxcfr.load("kuhn")
        >>> game.num_players, len(game.infosets(0)), game.shapes
        (2, 6, [(13,), (13,)])
    """
    return compile_game(game, max_histories, max_bytes, with_state=True)


def compile_game(
    game: GameLike, max_histories: float | None, max_bytes: float | None, with_state: bool
) -> Game:
    """`load`, where a spot needs room for the state of a solve only if `with_state` is set."""
    if isinstance(game, Game):
        return game
    if max_histories is not None and not max_histories >= 1:
        raise ValueError(f"max_histories must be at least 1, not {max_histories}")
    with progress("reading the game") as update:
        name, rules, file = game_source(game)
        update(f"building {name}")
        if isinstance(rules, NormalForm):
            return compiled_game(*_from_table(rules, name, max_histories), file=file)
        if isinstance(rules, Spot):
            return compiled_game(*compile_spot(rules, max_bytes, with_state), file=file)
        tree = _tree(rules, name, max_histories)
        update(f"laying out {name}: {tree.histories:,} histories")
        layout = compact_layout(tree) if isinstance(tree, Tree) else public_layout(tree)
        return compiled_game(tree, layout, file=file)


def operator_game(actions: Sequence[int], operators: Sequence[Operator]) -> Game:
    """Make a normal-form game from operators alone, so that no table of payoffs is ever built.

    Args:
        actions: how many each player has.
        operators: one for each player. In their plans, slot 0 is the empty sequence, which wins
            nothing, and the actions follow in order.

    Returns:
        A game for any full-width solver or evaluator, as from `Game.with_operators`. Its infosets
        and actions are named by their numbers.

    Examples:
        A zero-sum game whose matrix is `u @ v.T`:

        >>> import numpy as np
        >>> class LowRank(jaxcfr.Operator):
        ...     own: np.ndarray  # [own slot, rank]
        ...     other: np.ndarray  # [other's slot, rank]
        ...
        ...     def apply(self, plans, player, board):
        ...         return self.own @ (plans[1 - player] @ self.other)
        >>> u, v = np.array([[0.0], [1], [-1]]), np.array([[0.0], [1], [-3]])
        >>> game = jaxcfr.operator_game([2, 2], [LowRank(u, v), LowRank(-v, u)])
        >>> round(jaxcfr.solve(game, target=1e-6).policy.to_dict()[1]["1"]["0"], 3)
        0.75
    """
    shape = [check_count("each count of actions", count, 1, MAX_HISTORIES) for count in actions]
    players = list(map(str, range(check_count("the number of players", len(shape), 1))))
    names = [tuple(map(str, range(count))) for count in shape]
    ones = np.broadcast_to(1.0, (len(shape), *shape))  # which takes no memory
    name = f"a {'x'.join(map(str, shape))} game of operators"
    table = compile_table(ones, players, names, name, [OnesOperator()] * len(shape))
    return compiled_game(*table).with_operators(operators)


def _tree(rules: Any, name: str, max_histories: float | None) -> Tree | PublicTree:
    usual = MAX_ARRAY_HISTORIES if isinstance(rules, ArrayRules) else MAX_HISTORIES
    limit = int(min(max_histories or usual, 2**62))
    if is_openspiel_game(rules):
        return walk_openspiel(rules, limit)
    if isinstance(rules, ArrayRules):
        from jaxcfr.compiler.array_tree import expand_rules

        return expand_rules(rules, name, limit)
    if hasattr(rules, "pair_weights"):
        return walk_public(rules, name, limit)
    return walk_tree(python_rules(rules), name, limit)


def _from_table(
    table: NormalForm, name: str, max_histories: float | None
) -> tuple[Outline, Layout]:
    if lack := lack_of_memory(2 * table.payoffs.nbytes):  # each player's operator is a copy
        raise TooLarge(name, f"its table {lack}")
    outline, layout = compile_table(table.payoffs, table.players, table.actions, name)
    if max_histories is not None and outline.histories > max_histories:
        cause = f"it has {outline.histories:,} histories and the limit is {max_histories:,.0f}"
        raise TooLarge(name, cause)
    return outline, layout
