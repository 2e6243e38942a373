"""Dominance by pure and mixed strategies, and its iterated elimination, exactly.

There are three tests, from the cheapest up: a single better action (`_better_row`), a chain of
weakly better actions (`_better_chain`), and a linear program for the best mixture
(`_better_mixture`). The first two only compare payoffs, so they are exact at any size.

Throughout, `own` is a player's `[action, profile of the others]` table, `place` is the row of the
action in question, and `advantages` is the table less that row.
"""

from __future__ import annotations

import dataclasses
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxcfr.exact.linear_program import IntegerMatrix, Integers, LinearProgram, unit_of
from jaxcfr.exact.optimum import minimax, optimum
from jaxcfr.formats.normal_form import NormalForm, check_concrete
from jaxcfr.normal.conversions import normal_form
from jaxcfr.normal.host.results import mixture_text
from jaxcfr.normal.host.scaling import ScaledPayoffs
from jaxcfr.normal.traceable.payoffs import Indices, by_action
from jaxcfr.sources import GameLike
from jaxcfr.utils.display import Update, progress

_TRACEABLE = "jaxcfr.normal.{}, which compares single actions"
_EXACT_CELLS = 1_000  # in a larger game, any mixture that dominates will do, and not only the best

_SCREEN = 16  # profiles that rule out most rivals before whole rows are compared
_CHAIN_CELLS = 40_000  # in a larger table, long chains would take many seconds


@dataclasses.dataclass(frozen=True)
class Domination:
    """An action, and the mixture of its player's other actions that dominates it.

    Attributes:
        player: the name of the player.
        action: the name of the dominated action.
        by: the probability of each action in the mixture. In a game of up to 1,000 cells, a true
            mixture is the one with the largest margin, in Fractions if the payoffs are rational.
        strict: whether the mixture is better against everything that the others can do.
    """

    player: str
    action: str
    by: dict[str, Fraction | float]
    strict: bool

    def __str__(self) -> str:
        how = "strictly" if self.strict else "weakly"
        return f"{self.player} drops {self.action}, {how} dominated by {mixture_text(self.by)}"


class Elimination(NamedTuple):
    """What is left of a game after iterated dominance.

    Attributes:
        game: the table of the actions that remain.
        steps: the actions that were dropped, in order.
    """

    game: NormalForm
    steps: tuple[Domination, ...]


def dominated(game: GameLike, *, weak: bool = False, mixed: bool = True) -> list[Domination]:
    """List every action that is dominated in the game as it stands.

    A mixture x of a player's other actions strictly dominates the action a if u(x, s) > u(a, s) for
    every profile s of the other players' actions.

    Args:
        game: anything that `normal_form` takes.
        weak: whether never worse and sometimes better is enough.
        mixed: whether a mixture may dominate, and not only a single action.

    Returns:
        One entry for each dominated action, by player and then by action.

    Examples:
        >>> print(*jaxcfr.normal.dominated([[3, 0], [1, 1], [0, 3]]))
        Row drops 2, strictly dominated by 1/2 [1] + 1/2 [3]
    """
    check_concrete("dominated", _TRACEABLE.format("dominates((A, B), player)"), game)
    with progress("Looking for dominated actions") as update:
        actions = _RemainingActions(normal_form(game), update)
        found = (
            actions.domination(player, place, weak, mixed)
            for player, size in enumerate(actions.game.shape)
            for place in range(size)
        )
        return [domination for domination in found if domination]


def eliminate(game: GameLike, *, weak: bool = False, mixed: bool = True) -> Elimination:
    """Drop dominated actions until none is left.

    The players take turns, and each goes through the own actions in order. Strict elimination keeps
    every equilibrium. With weak dominance, another order may leave another game, and equilibria may
    be lost.

    Args:
        game: anything that `normal_form` takes.
        weak: whether never worse and sometimes better is enough.
        mixed: whether a mixture may dominate, and not only a single action.

    Returns:
        The game that is left, and the steps that led there.

    Examples:
        >>> game, steps = jaxcfr.normal.eliminate("prisoners_dilemma")
        >>> game.shape, len(steps)
        ((1, 1), 2)
    """
    check_concrete("eliminate", _TRACEABLE.format("iterated_dominance((A, B))"), game)
    steps: list[Domination] = []
    with progress("Looking for dominated actions") as update:
        actions = _RemainingActions(normal_form(game), update)
        drop = actions.drop_dominated
        # Linear programs are tried only when no single action dominates.
        while more := drop(weak, False) or (drop(weak, True) if mixed else []):
            steps += more
    return Elimination(actions.game.restrict([own.tolist() for own in actions.kept]), tuple(steps))


class _RemainingActions:
    """The actions that are still in a game."""

    def __init__(self, game: NormalForm, update: Update) -> None:
        self.game, self._scaled, self._update = game, ScaledPayoffs(game), update
        self.kept = [np.arange(size) for size in game.shape]
        self._is_exact = game.payoffs[0].size <= _EXACT_CELLS
        self._own: dict[int, tuple[npt.NDArray[Any], npt.NDArray[Any]]] = {}

    def drop_dominated(self, weak: bool, mixed: bool) -> list[Domination]:
        """Give each player one turn to drop actions."""
        steps = []
        for player in range(self.game.num_players):
            place = 0
            while place < len(self.kept[player]):
                if step := self.domination(player, place, weak, mixed):
                    steps.append(step)
                    self.kept[player] = np.delete(self.kept[player], place)
                    self._own.clear()
                else:
                    place += 1
        return steps

    def domination(self, player: int, place: int, weak: bool, mixed: bool) -> Domination | None:
        """What dominates the player's action at this place among those kept, if anything does."""
        if player not in self._own:
            table = self._rows(self._scaled.comparable, player)
            self._own[player] = table, table.max(0)
        own, best = self._own[player]
        # A best response to something is not strictly dominated, nor weakly if it is the only one.
        tops = own[place] == best
        if tops.any() and (not weak or ((own[:, tops] == best[tops]).sum(0) == 1).any()):
            return None
        who = self.game.players[player]
        names = [self.game.actions[player][action] for action in self.kept[player]]
        for is_weak in (False, True)[: 1 + weak]:
            if (row := _better_row(own, place, is_weak)) is not None:
                return Domination(who, names[place], {names[row]: Fraction(1)}, not is_weak)
        if not mixed or len(own) <= 2:
            return None
        self._update(f"Looking for dominated actions of {who}", place / len(own))
        table = self._rows(self._scaled.whole, player)
        advantages = table - table[place]
        if not self._is_exact and (chain := _better_chain(own, place)):
            weights, is_simple = _chain_weights(advantages, chain), True
        else:
            found = _better_mixture(np.delete(advantages, place, 0), weak, self._is_exact)
            if found is None:
                return None
            weights, is_simple = np.insert(found, place, 0), self._is_exact
        kind = Fraction if is_simple and self._scaled.is_rational else float
        total, shares = weights.sum(), zip(names, weights, strict=True)
        by = {name: kind(Fraction(p, total)) for name, p in shares if p}
        is_strict = bool((weights @ advantages).min() > 0)
        return Domination(who, names[place], by, is_strict)

    def _rows(self, tables: Any, player: int) -> Any:
        """A player's `[action, profile of the others]` table, among the actions that are kept."""
        return by_action(tables[player][np.ix_(*self.kept)], player)


def surviving(payoffs: npt.NDArray[Any]) -> list[Indices]:
    """The actions that outlast iterated strict dominance by single actions and by chains."""
    kept = [np.arange(size) for size in payoffs.shape[1:]]
    while True:
        before = sum(map(len, kept))
        for player, table in enumerate(payoffs):
            own = by_action(table[np.ix_(*kept)], player)
            lost = [
                place
                for place in np.flatnonzero((own < own.max(0)).all(1)).tolist()
                if _better_row(own, place, False) is not None or _better_chain(own, place)
            ]
            kept[player] = np.delete(kept[player], lost)
        if sum(map(len, kept)) == before:
            return kept


def _better_row(own: npt.NDArray[Any], place: int, weak: bool) -> int | None:
    """The first row that dominates the one at `place`."""
    rivals = np.flatnonzero((own[:, :_SCREEN] >= own[place, :_SCREEN]).all(1))
    for rival in rivals.tolist():
        better = own[rival] > own[place]
        if better.any() and (own[rival] >= own[place]).all() if weak else better.all():
            return int(rival)
    return None


def _better_chain(own: npt.NDArray[Any], place: int) -> list[int]:
    """Rows that together beat the one at `place` everywhere, or none.

    Each dominates it weakly on the profiles where those before only tie. With weights that fall
    fast enough they dominate it strictly, by a margin that may be far too small for floats, as in
    the traveller's dilemma.
    """
    if own.size > _CHAIN_CELLS or _better_row(own, place, True) is None:
        return []
    worse, better = own < own[place], own > own[place]
    losses, tied, chain = worse.sum(1), np.ones(own.shape[1], bool), []
    while tied.any():
        safe = np.flatnonzero(losses == 0)
        wins = better[safe] & tied
        best = wins.sum(1).argmax()
        if not wins[best].any():
            return []
        chain.append(int(safe[best]))
        tied &= ~wins[best]
        losses -= worse[:, wins[best]].sum(1)
    return chain


def _chain_weights(advantages: Integers, chain: list[int]) -> Integers:
    """`[action]` weights for a chain, under which its advantage is positive everywhere."""
    weights, advantage = np.zeros(len(advantages), object), np.zeros(advantages.shape[1], object)
    decider = (advantages[chain] > 0).argmax(0)
    for link, row in reversed(list(enumerate(chain))):
        won = decider == link
        weights[row] = 1 + max(0, *(-advantage[won] // advantages[row, won]))
        advantage += weights[row] * advantages[row]
    return weights


def _better_mixture(advantages: Integers, weak: bool, exact: bool) -> Integers | None:
    """Weights for the rows of `advantages` that dominate, or None if there are none.

    This solves the zero-sum game in which the others choose a belief to make the advantage least.

    Args:
        advantages: `[other action, profile]`, what each earns more than the action in question.
        weak: whether a mixture that never loses and sometimes gains is enough.
        exact: whether to find the best weights, where any that dominate would do.
    """

    def dominates(weights: Integers) -> bool:
        return bool((weights[weights > 0] @ advantages[weights > 0]).min() > 0)

    def refutes(belief: Integers) -> bool:
        """Whether the action is a best response to the belief, and for `weak` the only one."""
        used = belief > 0
        return bool(belief.any() and (advantages[:, used] @ belief[used]).max() + weak <= 0)

    def suffices(weights: Integers, belief: Integers) -> bool:
        return refutes(belief) or (not exact and dominates(weights))

    weights, belief = minimax(advantages, True, suffices)
    if refutes(belief):
        return None
    if dominates(weights):
        return weights
    # The value is 0. Of the mixtures that lose nowhere, find the one that gains the most in all.
    unit = unit_of(advantages)
    matrix = np.vstack([-advantages.T, np.full(len(advantages), unit, object)])
    bounds = np.append(np.zeros(advantages.shape[1], object), matrix[-1, :1])
    gains = advantages.sum(1)
    equal, free = (np.zeros(count, bool) for count in matrix.shape)
    program = LinearProgram(gains, IntegerMatrix.of(matrix), bounds, equal, free, unit)
    weights = optimum(program, exact=True).primal.numerators
    return weights if gains @ weights > 0 else None
