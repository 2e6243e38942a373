"""`search_tree`: search of Python or OpenSpiel states, whole or to a depth, with nothing compiled.

This module reads the game, refuses what a walk cannot take, and chooses the walk. It also finds the
advice for a game that was given to the wrong search.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import Any

from jaxcfr.compiler.array_batches import BatchedRules
from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.compiler.openspiel import is_openspiel_game, openspiel_name, playing
from jaxcfr.compiler.size_limits import TooLarge
from jaxcfr.compiler.states import TERMINAL, python_rules
from jaxcfr.formats.extensive_form import GambitNode
from jaxcfr.formats.normal_form import NormalForm
from jaxcfr.game import Game
from jaxcfr.holdem.spot import Spot
from jaxcfr.search.checks import checked_limit, hidden_information
from jaxcfr.search.compiled_trees import game_tree
from jaxcfr.search.pruned_walk import PrunedWalker
from jaxcfr.search.results import TreeSearchResult
from jaxcfr.search.state_walk import (
    TRIAL_HISTORIES,
    FullWalker,
    StateEvaluation,
    WalkTask,
    cfr_advice,
)
from jaxcfr.search.windows import checked_pruning
from jaxcfr.sources import GameLike, GameSource, game_source
from jaxcfr.utils.checks import check_count
from jaxcfr.utils.defaults import MAX_DEPTH, MAX_HISTORIES


def search_tree(
    game: GameLike,
    depth: int | None = None,
    evaluate: StateEvaluation | None = None,
    *,
    pruning: str | None = None,
    bounds: tuple[float, float] | None = None,
    every_action: bool = False,
    max_histories: float | None = None,
) -> TreeSearchResult:
    """Search a game with perfect information from one state, with nothing compiled.

    It follows the recursion that `expectimax` states, at Python's speed.

    Args:
        game: a `State`, an OpenSpiel game or state, or the spec or file of one.
        depth: how many decisions to look ahead; chance's moves are free. None searches to the end.
        evaluate: gives each player's value of a state where the depth runs out. By default that is
            0, or what an OpenSpiel state has returned so far.
        pruning: `alpha-beta`, `star1` or `star2`, for one player or two whose values sum to zero.
            It keeps the values and the best action. A `State` is checked only where it is visited.
        bounds: the least and the most that a state can be worth to player 0, for Star1 and Star2.
            By default they are those of an OpenSpiel game or a file, widened to hold 0 if there is
            a depth.
        every_action: whether pruning must find each first action's value, and not only the best.
        max_histories: the most states to visit; by default 20 million.

    Returns:
        Each player's value, the best first action, and the values after every first move.

    Raises:
        ValueError: if information is hidden, the rules are inconsistent, the values do not suit the
            pruning or its bounds, or the search passes the limit or is estimated to.

    Examples:
        >>> from typing import NamedTuple
        >>> class Nim(NamedTuple):
        ...     left: int
        ...     mover: int = 0
        ...     num_players = 2
        ...     def player(self):
        ...         return self.mover if self.left else jaxcfr.TERMINAL
        ...     def actions(self, player):
        ...         return [1, 2][: self.left]
        ...     def child(self, action):
        ...         return Nim(self.left - action, 1 - self.mover)
        ...     def payoffs(self):
        ...         return (1, -1) if self.mover else (-1, 1)
        >>> found = jaxcfr.search.search_tree(Nim(5))
        >>> found.action, found.values.tolist()
        ('2', [1.0, -1.0])
        >>> pruned = jaxcfr.search.search_tree(Nim(5), pruning="star1", bounds=(-1, 1))
        >>> pruned.action, pruned.nodes, found.nodes
        ('2', 16, 20)
    """
    if depth is not None:
        depth = check_count("depth", depth, 1, MAX_DEPTH)
    limit = int(checked_limit("max_histories", max_histories, MAX_HISTORIES))
    name, root, _ = game_source(game)
    with contextlib.ExitStack() as stack:
        if is_openspiel_game(game := root.get_game() if hasattr(root, "get_game") else root):
            name = openspiel_name(game)
            _check_openspiel(game, name)
            rules = stack.enter_context(playing(game))
            rules = rules if root is game else rules._replace(root=root)
            evaluate = evaluate or rules.payoffs
        else:
            _check_kind(root, name)
            rules = python_rules(root)
        evaluate = evaluate or (lambda state: [0.0] * rules.num_players)
        task = WalkTask(rules, name, depth, evaluate, limit)
        options = checked_pruning(_StatedBounds(task), pruning, bounds, every_action)
        if options is None:
            return FullWalker(task).search()
        walker = PrunedWalker(task, options)
        _check_beforehand(walker)
        return walker.search()


@dataclasses.dataclass(frozen=True)
class _StatedBounds:
    """What a game says of its values before it is searched."""

    task: WalkTask

    @property
    def num_players(self) -> int:
        return self.task.rules.num_players

    @property
    def bounds(self) -> tuple[float, float] | None:
        root, game = self.task.rules.root, self.task.rules.openspiel
        if game is not None:
            values = [game.min_utility(), game.max_utility()]
        elif isinstance(root, GambitNode):
            values = [float(n.payoffs()[0]) for n in root.descendants() if n.player() == TERMINAL]
        else:
            return None
        if self.task.depth:
            values.append(0.0)  # the default evaluation
        # Bounds must differ, even if all payoffs are equal.
        return min(values), max(*values, math.nextafter(min(values), math.inf))


def _check_beforehand(walker: PrunedWalker) -> None:
    """Check what pruning would skip, where the game says it or its whole tree is in memory."""
    root, game = walker.rules.root, walker.rules.openspiel
    if game is not None and walker.players == 2:
        if (utility := game.get_type().utility) != utility.ZERO_SUM:
            raise ValueError(
                "pruning needs two players' payoffs to sum to zero, and OpenSpiel does not list "
                f"{walker.name} as zero-sum. Search without pruning"
            )
    elif isinstance(root, GambitNode):
        for node in root.descendants():
            if (player := node.player()) == TERMINAL:
                walker.check_values(walker.values_at(node, True).tolist(), node)
            elif player >= 0:
                walker.decision(node, player, 0, 0)


def search_advice(source: GameSource) -> str:
    """What to do with a game that is not stated as array rules."""
    try:
        search_tree(source, max_histories=TRIAL_HISTORIES)
    except TooLarge:
        return "Unless it hides information, use search_tree with a depth"
    except ValueError as error:
        return str(error)
    return "Use search_tree"


def _check_kind(root: Any, name: str) -> None:
    """Refuse a game that is not stated as Python states, and say why or what takes it."""
    if isinstance(root, Game):
        game_tree(root)  # it refuses hidden information, as `tree_values` would
        raise ValueError(f"{name} is compiled: use tree_values")
    if isinstance(root, ArrayRules):
        if BatchedRules(root).has_infosets:
            raise hidden_information(name, "its rules have an infoset")
        raise ValueError(f"{name} is stated as array rules: use search, or solve_states if small")
    if isinstance(root, NormalForm):
        raise hidden_information(name, "its players move at once")
    if isinstance(root, Spot) or hasattr(root, "pair_weights"):
        raise hidden_information(name, "its players have private hands")


def _check_openspiel(game: Any, name: str) -> None:
    """Refuse an OpenSpiel game that hides something."""
    kind = game.get_type()
    if kind.dynamics == kind.Dynamics.SIMULTANEOUS:
        raise hidden_information(name, "its players move at once", cfr_advice(game))
    if kind.information != kind.Information.PERFECT_INFORMATION:
        raise hidden_information(name, "OpenSpiel lists it as imperfect", cfr_advice(game))
