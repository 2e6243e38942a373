"""What alpha-beta, Star1 and Star2 (Ballard, 1983) compute and check, however a game is stated.

`alpha_beta.py` runs these steps on traced numbers, and `pruned_walk.py` on Python's floats. Values
are player 0's. Every node returns an interval that holds its value. The interval is a point, unless
it lies wholly outside the node's window or the node was only probed. Alpha-beta is Star1 with
infinite bounds, and Star2 is Star1 after a round of probes, each of which tries one move below an
outcome.

A window only decides where to stop, and never enters an interval. So a window that rounds the wrong
way leaves an interval too wide by that rounding, and cannot pass a bound off as a value.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from jaxcfr.kernels.sums import Data
from jaxcfr.search.backup import choose
from jaxcfr.search.results import TOLERANCE
from jaxcfr.utils.specs import unknown

LOW, HIGH = 0, 1  # the ends of an interval
_ULPS = 32  # units of rounding by which a mean of values at a bound may stray past it

_PRUNINGS = ("alpha-beta", "star1", "star2")

# The two ends of an interval, or a window's alpha and beta, as a tuple or a `[2]` array.
Ends: TypeAlias = Any


class PruningOptions(NamedTuple):
    """The kind of pruning. The fields are traced, so all kinds share one compilation."""

    bounds: Data  # [2]: of any state's value
    probes: Data  # whether chance first tries one move after each outcome
    every_action: Data  # whether each action at the root gets its exact value


class Bounded(Protocol):
    """What pruning asks of a game before it starts."""

    @property
    def num_players(self) -> int: ...

    @property
    def bounds(self) -> tuple[float, float] | None: ...


def checked_pruning(
    game: Bounded, name: str | None, bounds: Any, every_action: bool
) -> PruningOptions | None:
    """The options for a caller's choice of pruning, or None for a search without it."""
    if name is not None and name not in _PRUNINGS:
        raise unknown("pruning", name, _PRUNINGS)
    if bounds is not None and name in (None, "alpha-beta"):
        raise ValueError("bounds are for star1 and star2 only")
    if name is None:
        return None
    if game.num_players > 2:
        raise ValueError(
            f"pruning needs one player, or two whose payoffs sum to zero, not {game.num_players}. "
            "Search without pruning"
        )
    if name == "alpha-beta":
        bounds = -math.inf, math.inf
    else:
        bounds = game.bounds if bounds is None else bounds
        if bounds is None:
            raise ValueError(
                f"{name} needs bounds on the values, and this game states none: "
                "prune by alpha-beta, or in Python pass bounds"
            )
        if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise ValueError(f"bounds must be two finite numbers in rising order, not {bounds!r}")
    probes = np.array(name == "star2")
    return PruningOptions(np.array(bounds, float), probes, np.array(every_action, bool))


@dataclasses.dataclass(frozen=True)
class Intervals:
    """The steps that take the larger or smaller of two numbers, for one kind of number.

    A `player` is a Python integer, and `searched` is the interval of their best move so far.
    """

    maximum: Callable[[Any, Any], Any]
    minimum: Callable[[Any, Any], Any]

    def intersection(self, one: Ends, other: Ends) -> Ends:
        return self.maximum(one[LOW], other[LOW]), self.minimum(one[HIGH], other[HIGH])

    def best_of(self, player: int, searched: Ends, move: Ends) -> Ends:
        """`searched`, with the interval of one more move taken in."""
        better = self.minimum if player else self.maximum
        return better(searched[LOW], move[LOW]), better(searched[HIGH], move[HIGH])

    def action_window(self, player: int, window: Ends, searched: Ends) -> Ends:
        """Alpha-beta's window for the next move, which matters only if it beats those before."""
        alpha, beta = window
        if player:
            return alpha, self.minimum(beta, searched[HIGH])
        return self.maximum(alpha, searched[LOW]), beta

    def breaks_bounds(self, interval: Ends, bounds: Ends, epsilon: float) -> Any:
        """Whether the interval lies outside the bounds by more than rounding explains."""
        least, most = bounds
        # A value within the slack is taken for the bound, so a shift or a loose end must not
        # widen the slack.
        below, above = (
            TOLERANCE * self.minimum(most - least, 1 + abs(end)) + _ULPS * epsilon * abs(end)
            for end in (least, most)
        )
        return (interval[LOW] > most + above) | (interval[HIGH] < least - below)


def with_moves_left(player: int, searched: Ends, bounds: Ends) -> Ends:
    """A node's interval, while a move that is not yet searched may be as good as the bounds."""
    return (bounds[LOW], searched[HIGH]) if player else (searched[LOW], bounds[HIGH])


def outcome_window(window: Ends, others: Ends, probability: Any) -> Ends:
    """Star1's window for an outcome. Outside it the mean passes alpha or beta in any case.

    `others` is the sum of the other outcomes' intervals, each times its probability.
    """
    alpha, beta = window
    return (alpha - others[HIGH]) / probability, (beta - others[LOW]) / probability


def is_outside(interval: Ends, window: Ends) -> Any:
    """Whether a value in this interval cannot matter to the nodes above."""
    return (interval[LOW] >= window[HIGH]) | (interval[HIGH] <= window[LOW])


def is_cut(interval: Ends, window: Ends) -> Any:
    """Whether a node's other moves need no search: its value cannot matter, or is known."""
    return is_outside(interval, window) | (interval[LOW] >= interval[HIGH])


def is_unbalanced(values: Any) -> Any:
    """Whether the `[player]` values are two that do not sum to zero."""
    excess = abs(values[0] + values[1]) if len(values) == 2 else 0
    return excess > TOLERANCE * (1 + abs(values[0]))


def root_result(
    mover: Data, interval: Data, moves: Data, players: int, every_action: Data | bool
) -> tuple[Data, Data, Data]:
    """The root's values `[player]`, its best move, and the values `[move, player]` that are known.

    Args:
        interval: `[2]`, the root's own.
        moves: `[move, 2]`, the interval after each, or NaN if it was not searched.
    """
    xp, (low, high) = moves.__array_namespace__(), moves.T
    signs = xp.array([1, -1])[:players]
    # The mover can count only on the end of an interval that is worse for them.
    table = xp.where(mover == 1, high, low)[:, None] * signs
    _, best = choose(mover, table, ~xp.isnan(low))
    is_known = (low >= high) | (xp.arange(len(low)) == best) | every_action
    values = xp.where(mover == 1, interval[HIGH], interval[LOW]) * signs
    return values, best, xp.where(is_known[:, None], table, np.nan)
