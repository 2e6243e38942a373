"""Linear programs in integers, and the exact measure of how well a solution solves one."""

import dataclasses
import functools
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxcfr.solvers.integers import Whole, typical

_CLOSE_BITS = 64
_LARGEST_FLOAT = 2**500


class Entries(NamedTuple):
    """A sparse matrix of Python's integers, which SciPy cannot hold. No place occurs twice."""

    rows: npt.NDArray[np.intp]
    columns: npt.NDArray[np.intp]
    values: Whole
    shape: tuple[int, int]

    @classmethod
    def of(cls, dense: Whole) -> "Entries":
        rows, columns = np.nonzero(dense)
        return cls(rows, columns, dense[rows, columns].astype(object), dense.shape)

    def transposed(self) -> "Entries":
        return Entries(self.columns, self.rows, self.values, self.shape[::-1])

    def times(self, vector: Whole) -> Whole:
        """`matrix @ vector`."""
        used, sums = (vector != 0)[self.columns], np.zeros(self.shape[0], object)
        np.add.at(sums, self.rows[used], self.values[used] * vector[self.columns[used]])
        return sums


class Point(NamedTuple):
    """A vector of fractions."""

    numerators: Whole
    denominator: int


class Solution(NamedTuple):
    primal: Point  # [column]
    dual: Point  # [row]


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Maximise `gains @ x` where `matrix @ x <= bounds` and x >= 0. An optimum must exist.

    The `equal` rows are equations, and the `free` columns may be negative.
    """

    gains: Whole  # [column]
    matrix: Entries
    bounds: Whole  # [row]
    equal: npt.NDArray[np.bool_]  # [row]
    free: npt.NDArray[np.bool_]  # [column]
    unit: int  # the size of a typical entry, which floats take for 1

    @functools.cached_property
    def largest(self) -> int:
        return int(np.abs(self.matrix.values).max(initial=self.unit))

    @property
    def close_bits(self) -> int:
        """The binary places of a solution whose errors add up to far less than an entry of 1."""
        return (self.largest * sum(self.matrix.shape)).bit_length() + _CLOSE_BITS

    def floats(self, numbers: Whole) -> npt.NDArray[np.float64]:
        """Entries, gains or bounds in units."""
        if self.largest > (limit := self.unit * _LARGEST_FLOAT):
            numbers = numbers.clip(-limit, limit)
        return np.asarray(numbers / self.unit, np.float64)

    def error(self, solution: Solution) -> Fraction:
        """The worst violation of the program, of its dual or of their equal values, in units.

        It is computed exactly, so 0 proves that the solution is optimal.
        """
        (x, p), (y, q) = solution
        over = self.matrix.times(x) - self.bounds * p
        short = self.gains * q - self.matrix.transposed().times(y)

        def worst(misses: Whole, equations: Any, point: Whole, free: Any) -> int:
            return int(max(0, *misses, *-misses[equations], *-point[~free] * self.unit))

        violations = (
            Fraction(worst(over, self.equal, x, self.free), p),
            Fraction(worst(short, self.free, y, self.equal), q),
            abs(Fraction(int(self.gains @ x), p) - Fraction(int(self.bounds @ y), q)),
        )
        return max(violations) / self.unit


def unit_of(entries: Whole) -> int:
    """The size of a typical entry that is not 0."""
    return int(typical(np.abs(entries[entries != 0]), default=1))


def maximin_program(payoffs: Entries, first: Entries, second: Entries, unit: int) -> Program:
    """The program of a zero-sum game in sequence form (Koller, Megiddo and von Stengel, 1996).

    It maximises v[0] over plans x and the opponent's infoset values v, where F'v <= A'x and
    Ex = (1, 0, ..., 0). The first dual variables are the opponent's plan.

    Args:
        payoffs: A, which the first player wins.
        first, second: each player's constraints, E and F.
        unit: the size of a typical payoff, in which v is measured.
    """
    (plans, replies), equations, values = payoffs.shape, first.shape[0], second.shape[0]
    matrix = Entries(
        np.concatenate([payoffs.columns, second.columns, replies + first.rows]),
        np.concatenate([payoffs.rows, plans + second.rows, first.columns]),
        np.concatenate([-payoffs.values, second.values * unit, first.values * unit]),
        (replies + equations, plans + values),
    )
    bounds, gains = (np.zeros(count, object) for count in matrix.shape)
    bounds[replies] = gains[plans] = unit
    equal, free = np.arange(len(bounds)) >= replies, np.arange(len(gains)) >= plans
    return Program(gains, matrix, bounds, equal, free, unit)
