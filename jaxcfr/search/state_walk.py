"""The walks of `search_tree`: what they all check, and the one that visits every state.

That one records a table of the histories within reach, and NumPy then backs their values up.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
from array import array
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.histories import Histories, HistoriesBuilder
from jaxcfr.compiler.size_limits import TooLarge, check_size, depth_limited
from jaxcfr.compiler.states import CHANCE, TERMINAL, StateFunctions
from jaxcfr.compiler.walk import Actions, Outcomes, Walker, bad_payoffs, checked_probabilities
from jaxcfr.loading import load
from jaxcfr.search.backup import backup
from jaxcfr.search.checks import USE_CFR, hidden_information, shared_infoset
from jaxcfr.search.results import TreeSearchResult, name_first_moves
from jaxcfr.utils.defaults import MAX_DEPTH

# From a `State`, or an OpenSpiel state, to a guess at each player's value.
StateEvaluation: TypeAlias = Callable[[Any], Sequence[float]]

TRIAL_HISTORIES = 20_000  # that a refusal may walk, to see whether its advice works
SMALLER_DEPTH = "Set a smaller depth (--depth)"
_HISTORY_BYTES = 110  # measured, as the peak of a search


class WalkTask(NamedTuple):
    """What a search of states is to do, with or without pruning."""

    rules: StateFunctions
    name: str  # the game's
    depth: int | None  # in decisions, or None for no limit
    evaluate: StateEvaluation
    limit: int  # on the states that are visited

    @property
    def label(self) -> str:
        """What a refusal calls the search."""
        return f"{self.name} to a depth of {self.depth}" if self.depth else self.name

    @property
    def within_reach(self) -> StateFunctions:
        """The game as far as the depth, for estimates of its size."""
        return depth_limited(self.rules, self.depth or MAX_DEPTH + 1)


class SearchWalker(Walker):
    """Reads the values at the ends of lines of play, and refuses hidden moves."""

    def __init__(self, task: WalkTask) -> None:
        super().__init__(rules := task.rules, task.name)
        self.task, self.payoffs_of, self.players = task, rules.payoffs, rules.num_players
        self.is_exact = True  # whether every leaf so far is terminal
        # OpenSpiel says itself whether anything is hidden.
        self.has_infosets = rules.openspiel is None and hasattr(rules.root, "infoset")
        self.first_states: dict[tuple[int, Hashable], Any] = {}  # of each player and infoset

    @abc.abstractmethod
    def search(self) -> TreeSearchResult:
        """Walk the tree, and give what was found at its root."""

    def result(self, values: Floats, best: Any, moves: Floats, nodes: int) -> TreeSearchResult:
        """Name the `[move, player]` values after the root's moves, and the place of the best."""
        is_decision = self.rules.player(self.rules.root) >= 0
        named = name_first_moves(self.first_moves(), best if is_decision else None, moves)
        return TreeSearchResult(values, *named, nodes, self.is_exact)

    def first_moves(self) -> Sequence[str]:
        """The names of the root's actions or outcomes."""
        rules, root = self.rules, self.rules.root
        if (mover := rules.player(root)) == CHANCE:
            return [rules.outcome_name(root, outcome) for outcome, _ in rules.chance_outcomes(root)]
        return rules.action_names(root, mover, rules.actions(root, mover)) if mover >= 0 else []

    def values_at(self, state: Any, is_terminal: bool) -> array[float]:
        """Each player's payoff or evaluation at a leaf."""
        if is_terminal:
            values = self.payoffs_of(state)
        else:
            values, self.is_exact = self.task.evaluate(state), False
        try:
            numbers = array("d", values)
        except (TypeError, OverflowError):
            raise bad_payoffs(values, state) from None
        if len(numbers) != self.players:
            raise bad_payoffs(values, state)
        return numbers

    def decision(self, state: Any, player: int, parent: int, level: int) -> Actions:
        if not (actions := self.rules.actions(state, player)):
            raise ValueError(f"player {player} is to move but has no action at {state!r}")
        if self.has_infosets and len(actions) > 1:
            self._check_infoset(state, player)
        return actions, 0

    def simultaneous(self, state: Any, sequences: tuple[int, ...], level: int) -> list[Actions]:
        advice = cfr_advice(self.rules.root)
        raise hidden_information(self.name, "its players move at once", advice)

    def _check_infoset(self, state: Any, player: int) -> None:
        """An infoset may recur only where two lines of play lead to equal states."""
        key = self.rules.infoset(state, player)
        try:
            other = self.first_states.setdefault((player, key), state)
        except TypeError:
            raise ValueError(
                f"the infoset {str(key)!r} is not hashable: use a str or a tuple"
            ) from None
        with contextlib.suppress(ValueError):  # states that hold arrays do not compare
            if other is state or other == state:
                return
        raise shared_infoset(self.name, player, key, cfr_advice(self.rules.root))


class FullWalker(SearchWalker):
    """Records every history within reach, and the values at their ends."""

    def __init__(self, task: WalkTask) -> None:
        super().__init__(task)
        self.table, self.values = HistoriesBuilder(), array("d")  # `[leaf, player]`, flattened
        self.add_node = self.table.add

    def search(self) -> TreeSearchResult:
        self.run(self.task.depth)
        table, leaves = self.table.finish([]), np.frombuffer(self.values).reshape(-1, self.players)
        for row in leaves[~np.isfinite(leaves).all(axis=1)][:1].tolist():
            raise not_finite(row)
        values, best = _back_up(table, leaves)
        moves = values[1 : 1 + table.width[0]].copy()
        return self.result(values[0].copy(), best[0], moves, len(table))

    def leaf(
        self, state: Any, is_terminal: bool, sequences: tuple[int, ...], chance: float, level: int
    ) -> None:
        self.add_node((level, TERMINAL, 0, 0))
        self.values += self.values_at(state, is_terminal)

    def decision(self, state: Any, player: int, parent: int, level: int) -> Actions:
        found = super().decision(state, player, parent, level)
        self.add_node((level, player, len(found[0]), 0))
        return found

    def chance(self, state: Any, outcomes: Outcomes, level: int) -> None:
        self.table.add_chance(level, checked_probabilities(outcomes, state))

    def check_size(self, seen: int, visited: int) -> int:
        task = self.task
        rules = task.within_reach
        return check_size(rules, task.label, seen, task.limit, SMALLER_DEPTH, _HISTORY_BYTES)


def _back_up(table: Histories, payoffs: Floats) -> tuple[Floats, Ints]:
    """Each node's values `[node, player]` and best child, a level at a time in NumPy.

    A compiled `TreeLayout` would take longer to compile than this takes to run.
    """
    values, best = np.zeros((payoffs.shape[1], len(table))), np.zeros(len(table), np.int32)
    ends = table.mover == TERMINAL
    values[:, ends] = payoffs[table.index[ends]].T
    for start, stop in reversed(list(itertools.pairwise(table.levels[:-1]))):
        widths = table.width[start:stop]
        for width in np.unique(widths[widths > 0]):
            nodes = start + np.flatnonzero(widths == width)
            children = table.first_child[nodes] + np.arange(width)[:, None]
            below, weights = values[:, children].swapaxes(0, 1), table.probability[children]
            values[:, nodes], best[nodes] = backup(table.mover[nodes], below, weights)
    return values.T, best


def not_finite(values: list[float]) -> ValueError:
    return ValueError(f"payoffs and evaluations must not be NaN or infinite, but one is {values}")


def cfr_advice(game: Any) -> str:
    """What a refusal says of CFR. That needs infosets and perfect recall, so it is tried first."""
    try:
        load(game, max_histories=TRIAL_HISTORIES)
    except TooLarge:
        return ""
    except ValueError as error:
        return f", and CFR cannot take it either: {error}"
    return USE_CFR
