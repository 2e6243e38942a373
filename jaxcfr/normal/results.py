"""Equilibria with their names, and the check that each passes before it is returned."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxcfr.normal.payoffs import TOLERANCE, average, expected_payoffs, regrets
from jaxcfr.normal.records.game import NormalForm
from jaxcfr.normal.scaling import Floats, Scaled

_READABLE = 10**20
_TYPED_DIGITS = 13  # few floats are this short by chance


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Equilibrium:
    """A strategy for each player. It unpacks into them: `row, column = equilibrium`."""

    game: NormalForm
    strategies: tuple[Floats, ...]  # per player, [action]
    payoffs: Floats  # [player]
    weights: tuple[npt.NDArray[Any], ...] | None  # whole multiples of the strategies, if exact

    @functools.cached_property
    def exact_strategies(self) -> tuple[tuple[Fraction, ...], ...] | None:
        """The strategies as Fractions, if the payoffs and the equilibrium are rational."""
        if self.weights is None:
            return None
        whole = [own.tolist() for own in self.weights]
        totals = zip(whole, map(sum, whole), strict=True)
        return tuple(tuple(Fraction(weight, total) for weight in own) for own, total in totals)

    @functools.cached_property
    def exact_payoffs(self) -> tuple[Fraction, ...] | None:
        """The payoffs as Fractions, if the game's and the strategies are rational."""
        if self.exact_strategies is None or self.game.exact is None:
            return None
        pairs = zip(self.exact_strategies, self.supports, strict=True)
        shares = [np.array(own)[support] for own, support in pairs]
        payoffs = []
        for player, table in enumerate(self.game.exact):
            # Every action in the support earns the same.
            cells = [own[:1] if p == player else own for p, own in enumerate(self.supports)]
            payoffs.append(average(table[np.ix_(*cells)], shares, keep=[player])[0])
        return tuple(payoffs)

    @property
    def supports(self) -> list[list[int]]:
        """The numbers of the actions that each player uses."""
        return [np.flatnonzero(own).tolist() for own in self.weights or self.strategies]

    @property
    def is_pure(self) -> bool:
        return all(len(support) == 1 for support in self.supports)

    def to_dict(self) -> dict[str, dict[str, Fraction | float]]:
        """Player -> action -> probability, for the actions in use. Exact ones are Fractions."""
        shares: Any = self.exact_strategies or [own.tolist() for own in self.strategies]
        named = zip(self.game.players, self.game.actions, shares, strict=True)
        return {
            player: {action: share for action, share in zip(actions, own, strict=True) if share}
            for player, actions, own in named
        }

    def __iter__(self) -> Iterator[Floats]:
        return iter(self.strategies)

    def __repr__(self) -> str:
        plays = "; ".join(f"{name}: {mixture_text(own)}" for name, own in self.to_dict().items())
        payoffs = ", ".join(map(number_text, self.exact_payoffs or self.payoffs))
        return f"Equilibrium({plays}; payoffs {payoffs})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Equilibria:
    """The equilibria that a method found, pure ones first. It can be indexed and iterated.

    Attributes:
        complete: whether these are all the extreme equilibria, or for `"pure"` all the pure ones.
        degenerate: whether some mixture has more pure best responses than actions in its support.
            None where that was not settled.
    """

    game: NormalForm
    equilibria: tuple[Equilibrium, ...]
    method: str
    complete: bool
    degenerate: bool | None = None

    def __len__(self) -> int:
        return len(self.equilibria)

    def __getitem__(self, index: int) -> Equilibrium:
        return self.equilibria[index]

    def __iter__(self) -> Iterator[Equilibrium]:
        return iter(self.equilibria)

    @property
    def summary(self) -> str:
        """How many were found, and what may be concluded from that."""
        kind = "pure " if self.method == "pure" else "extreme " if self.degenerate else ""
        count = f"{len(self):,} {kind}{'equilibrium' if len(self) == 1 else 'equilibria'}"
        if not self.complete:
            return f"{count}; there may be others"
        if self.degenerate and len(self) > 1:
            return (
                f"{count}; the game is degenerate, so some mixtures of them may be equilibria too"
            )
        return f"{count}, and no other{' pure one' * (self.method == 'pure')}" if self else count

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.game.name}: {self.summary}", *map(repr, self)])


def verified(scaled: Scaled, weights: Sequence[npt.NDArray[Any]]) -> list[Equilibrium]:
    """The candidates that are equilibria, from each player's `[candidate, action]` weights.

    Python's integers are checked exactly, and floats to within `TOLERANCE`.
    """
    is_exact = weights[0].dtype == object
    strategies = [(own / own.sum(1, keepdims=True)).astype(np.float64) for own in weights]
    if is_exact:
        passed = (regrets(scaled.whole, weights) == 0).all(-1)
    else:
        passed = (regrets(scaled.unit, strategies) <= TOLERANCE).all(-1)
    passed = passed & np.all([(own >= 0).all(1) for own in weights], 0)
    payoffs = expected_payoffs(scaled.game, strategies).reshape(-1, len(weights))
    # Pure ones first, and then those that favour the earlier actions.
    sizes = sum(np.count_nonzero(own, axis=1) for own in strategies)
    order = np.lexsort([*-np.hstack(strategies).round(9).T[::-1], sizes])
    return [
        Equilibrium(
            scaled.game,
            tuple(own[index] for own in strategies),
            payoffs[index],
            tuple(own[index] for own in weights) if is_exact else None,
        )
        for index in order[passed[order]]
    ]


def number_text(number: Any) -> str:
    """A fraction or a decimal as it is, unless it is too long to read."""
    if isinstance(number, Fraction) and abs(number.numerator) * number.denominator < _READABLE:
        return str(number)
    value = float(number) + 0
    return short if float(short := f"{value:.{_TYPED_DIGITS}g}") == value else f"{value:.6g}"


def mixture_text(shares: Mapping[str, Any]) -> str:
    """Such as `Left` or `1/3 [Left] + 2/3 [Right]`."""
    if len(shares) == 1:
        return next(iter(shares))
    return " + ".join(f"{number_text(share)} [{name}]" for name, share in shares.items())
