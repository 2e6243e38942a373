"""Payoffs with their scale and shift taken out, which no equilibrium or dominance depends on."""

import functools
import math
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxcfr.normal.game import NormalForm

Floats: TypeAlias = npt.NDArray[np.float64]
Flags: TypeAlias = npt.NDArray[np.bool_]
Whole: TypeAlias = npt.NDArray[Any]  # int64, or Python's integers where those could overflow

_OPPOSED = 1e-10  # of the range, by which payoffs may miss a constant sum
_LOST_BITS = 2  # to scaling and shifting a float
_COINCIDENCE = 1e-3  # how often a random float may seem to lie on a grid


class Scaled:
    """Each player's payoffs, less that player's worst against the same actions of the others."""

    def __init__(self, game: NormalForm) -> None:
        self.game = game
        self._grids = [_on_grid(table) for table in game.stated]

    @property
    def is_rational(self) -> bool:
        """Whether `whole` holds what the user meant, and not the binary digits of floats."""
        return all(grid is not None for grid in self._grids) or self.game.exact is not None

    @functools.cached_property
    def unit(self) -> Floats:
        """`[player, *actions]` from 0 to 1."""
        players = range(self.game.num_players)
        return np.array([_unit(_above_worst(self._numbers(p), p)) for p in players])

    @functools.cached_property
    def zero_sum(self) -> Floats | None:
        """The first of two players' payoffs from 0 to 1, if the second's are their opposite."""
        row, column = (_unit(table - table.min()) for table in map(self._numbers, range(2)))
        return row if np.ptp(row + column) <= _OPPOSED else None

    @functools.cached_property
    def whole(self) -> list[Whole]:
        """Each player's table in Python's integers, with no common factor."""
        tables = []
        for player in range(self.game.num_players):
            table = _above_worst(self._integers(player).astype(object), player)
            tables.append(table // (math.gcd(*table.flat) or 1))
        return tables

    def _integers(self, player: int) -> Whole:
        if (grid := self._grids[player]) is not None:
            return grid
        return _numerators(
            (self.game.stated if self.game.exact is None else self.game.exact)[player]
        )

    def _numbers(self, player: int) -> npt.NDArray[Any]:
        """A player's payoffs in the cheapest type that can subtract them."""
        if self._grids[player] is None and self.game.stated.dtype != object:
            # Halving keeps the differences of the largest floats finite.
            halves: Floats = self.game.payoffs[player] / 2
            return halves
        return self._integers(player)


def _unit(table: npt.NDArray[Any]) -> Floats:
    return np.asarray(table / (table.max() or 1), np.float64)


def _above_worst(table: npt.NDArray[Any], player: int) -> npt.NDArray[Any]:
    above: npt.NDArray[Any] = table - table.min(player, keepdims=True)
    return above


def _numerators(table: npt.NDArray[Any]) -> Whole:
    """The numbers over a common denominator. A float counts as its binary value."""
    ratios = [number.as_integer_ratio() for number in table.ravel().tolist()]
    common = math.lcm(*{below for _, below in ratios})
    scaled = [above * (common // below) for above, below in ratios]
    return np.array(scaled, object).reshape(table.shape)


def _on_grid(table: npt.NDArray[Any]) -> Whole | None:
    """Small integers that the table is, but for a scale, a shift and their rounding.

    Exact arithmetic on `0.1 * A + 0.3` would otherwise break ties that `A` has between mixtures.
    """
    if table.dtype.kind != "f":
        return None if table.dtype == object else table
    if np.abs(table).max() <= 2**53 and (table == table.round()).all():
        return table.astype(np.int64)
    values = np.unique(table) / 2
    span = values[-1] - values[0]
    if span == 0:
        return None
    shares = (values - values[0]) / span
    error = 2**_LOST_BITS * math.ulp(np.abs(values).max()) / span
    most, steps = int(math.sqrt(_COINCIDENCE / error)), 1
    while len(off := shares[np.abs(shares * steps - (shares * steps).round()) > error * steps]):
        finer = math.lcm(steps, Fraction(off[0]).limit_denominator(max(most, 1)).denominator)
        if not steps < finer <= most:
            return None
        steps = finer
    marks: Whole = (shares * steps).round().astype(np.int64)
    # Payoffs that differ stay different, however close they are.
    return marks[np.searchsorted(values, table / 2)] if np.diff(marks).all() else None
