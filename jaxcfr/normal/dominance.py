"""Dominance by pure and mixed strategies, and its iterated elimination, on the host."""

import dataclasses
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxcfr.normal.comparisons import better_chain, better_row, chain_weights
from jaxcfr.normal.conversions import normal_form
from jaxcfr.normal.payoffs import by_action
from jaxcfr.normal.programs import by_exact_simplex, by_highs
from jaxcfr.normal.records.game import NormalForm
from jaxcfr.normal.results import mixture_text
from jaxcfr.normal.scaling import Scaled

_EXACT_CELLS = 1_000  # a larger game's mixtures are found by HiGHS
_MARGIN = 1e-9  # of the payoffs' range, by which those must be better


@dataclasses.dataclass(frozen=True)
class Domination:
    """An action, and the mixture of its player's other actions that dominates it."""

    player: str
    action: str
    by: dict[str, Fraction | float]
    strict: bool

    def __str__(self) -> str:
        how = "strictly" if self.strict else "weakly"
        return f"{self.player} drops {self.action}, {how} dominated by {mixture_text(self.by)}"


class Elimination(NamedTuple):
    """What is left of a game, and the steps that led there, in order."""

    game: NormalForm
    steps: tuple[Domination, ...]


def dominated(game: Any, *, weak: bool = False, mixed: bool = True) -> list[Domination]:
    """Every action that is dominated in the game as it stands.

    Args:
        weak: whether never worse and sometimes better is enough.
        mixed: whether a mixture of actions may dominate.
    """
    rivals = _Rivals(normal_form(game))
    found = (
        rivals.domination(player, place, weak, mixed)
        for player, size in enumerate(rivals.game.shape)
        for place in range(size)
    )
    return [domination for domination in found if domination]


def eliminate(game: Any, *, weak: bool = False, mixed: bool = True) -> Elimination:
    """Drop dominated actions until none is left.

    The players take turns, and each goes through the own actions in order. With weak dominance,
    another order may leave another game, and equilibria may be lost.
    """
    rivals = _Rivals(normal_form(game))
    steps: list[Domination] = []
    # Linear programs are tried only when no single action dominates.
    while more := rivals.sweep(weak, False) or (rivals.sweep(weak, True) if mixed else []):
        steps += more
    return Elimination(rivals.game.restrict([own.tolist() for own in rivals.kept]), tuple(steps))


class _Rivals:
    """The actions that are still in a game."""

    def __init__(self, game: NormalForm) -> None:
        self.game, self._scaled = game, Scaled(game)
        self.kept = [np.arange(size) for size in game.shape]
        self._is_exact = game.payoffs[0].size <= _EXACT_CELLS
        self._own: dict[int, tuple[npt.NDArray[Any], npt.NDArray[Any]]] = {}

    def sweep(self, weak: bool, mixed: bool) -> list[Domination]:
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
        if player not in self._own:
            table = self._rows(self._scaled.comparable, player)
            self._own[player] = table, table.max(0)
        own, best = self._own[player]
        # A best response to something is not strictly dominated, nor weakly if it is the only one.
        tops = own[place] == best
        if tops.any() and (not weak or ((own[:, tops] == best[tops]).sum(0) == 1).any()):
            return None
        names = [self.game.actions[player][action] for action in self.kept[player]]
        for is_weak in (False, True)[: 1 + weak]:
            if (row := better_row(own, place, is_weak)) is not None:
                by: dict[str, Fraction | float] = {names[row]: Fraction(1)}
                return Domination(self.game.players[player], names[place], by, not is_weak)
        for is_weak in (False, True)[: 1 + weak] if mixed and len(own) > 2 else ():
            if (weights := self._mixture(player, place, is_weak)) is not None:
                is_rational = weights.dtype == object and self._scaled.is_rational
                shares = zip(names, weights / weights.sum(), strict=True)
                by = {name: p if is_rational else float(p) for name, p in shares if p}
                return Domination(self.game.players[player], names[place], by, not is_weak)
        return None

    def _mixture(self, player: int, place: int, weak: bool) -> npt.NDArray[Any] | None:
        """Weights that dominate an action, in Fractions if they are exact."""
        chain = [] if self._is_exact or weak else better_chain(self._own[player][0], place)
        own = self._rows(
            self._scaled.whole if self._is_exact or chain else self._scaled.unit, player
        )
        if chain:
            return np.array(list(map(Fraction, chain_weights(own - own[place], chain))))
        return _better_mixture(own - own[place], weak)

    def _rows(self, tables: Any, player: int) -> Any:
        return by_action(tables[player][np.ix_(*self.kept)], player)


def _better_mixture(edges: npt.NDArray[Any], weak: bool) -> npt.NDArray[Any] | None:
    """Weights whose sum of the `[action, profile]` advantages is positive, or for `weak` not 0."""
    actions, profiles = edges.shape
    # The variables are the shares, which add up to at most 1, and the least advantage.
    matrix = np.zeros((profiles + 1, actions + 1), edges.dtype)
    matrix[:-1, :-1], matrix[:-1, -1], matrix[-1, :-1] = -edges.T, 1, 1
    bounds, gains = np.zeros_like(matrix[:, 0]), np.zeros_like(matrix[0])
    bounds[-1] = 1
    if weak:
        gains[:-1] = edges.sum(1)
    else:
        gains[-1] = 1
    solution: npt.NDArray[Any]
    if edges.dtype == object:
        solution, margin = by_exact_simplex(gains, matrix, bounds), 0.0
    else:
        solution, margin = by_highs(gains, matrix, bounds)[0], _MARGIN
    return solution[:-1] if gains @ solution > margin else None
