"""Payoffs with their scale and shift taken out, which no equilibrium or dominance depends on."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxcfr.normal.payoffs import above_worst
from jaxcfr.normal.records.game import NormalForm
from jaxcfr.normal.records.rationals import on_grid, ranks

Floats: TypeAlias = npt.NDArray[np.float64]
Flags: TypeAlias = npt.NDArray[np.bool_]
Whole: TypeAlias = npt.NDArray[Any]  # int64, or Python's integers where those could overflow

_OPPOSED = 1e-10  # of the range, by which payoffs may miss a constant sum


class Scaled:
    """Each player's payoffs, less that player's worst against the same actions of the others."""

    def __init__(self, game: NormalForm) -> None:
        self.game = game

    @functools.cached_property
    def _grids(self) -> list[Whole | None]:
        return [on_grid(table) for table in self.game.stated]

    @functools.cached_property
    def comparable(self) -> npt.NDArray[Any]:
        """Numbers that are quick to compare, in the payoffs' order, with 0.1 equal to 1/10."""
        stated = self.game.stated
        ranked = ranks(stated) if stated.dtype == object else None
        return stated if ranked is None else ranked

    @property
    def is_rational(self) -> bool:
        """Whether `whole` holds what the user meant, and not the binary digits of floats."""
        return all(grid is not None for grid in self._grids) or self.game.exact is not None

    @functools.cached_property
    def unit(self) -> Floats:
        """`[player, *actions]` from 0 to 1."""
        players = range(self.game.num_players)
        return np.array([_unit(above_worst(self._numbers(p), p)) for p in players])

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
            table = above_worst(self._integers(player).astype(object), player)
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


def _numerators(table: npt.NDArray[Any]) -> Whole:
    """The numbers over a common denominator. A float counts as its binary value."""
    ratios = [number.as_integer_ratio() for number in table.ravel().tolist()]
    common = math.lcm(*{below for _, below in ratios})
    scaled = [above * (common // below) for above, below in ratios]
    return np.array(scaled, object).reshape(table.shape)
