"""What follows directly from a table of payoffs, for any number of players.

`payoffs` is a `NormalForm`, an array `[player, *actions]` or one array per player, and
`strategies` holds a vector of probabilities per player. NumPy arrays, of Fractions too, give NumPy
arrays without importing JAX. JAX arrays give JAX arrays, under `jit`, `vmap` and `grad` as well.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxcfr.normal.records.game import NormalForm

Array: TypeAlias = Any  # NumPy's or JAX's, as the caller's arrays are

TOLERANCE = 1e-9  # of the range of a player's payoffs: a smaller difference in floats is a tie
_ROUNDING = 64  # units in the last place that an expectation may lose
_STATED_ROUNDING = 2  # and that the caller's scale and shift may have cost a payoff


def action_values(payoffs: Any, strategies: Sequence[Any], player: int) -> Array:
    """`[action]`: what each of a player's actions earns against the others' strategies."""
    tables, mixtures = _profile(payoffs, strategies)
    return average(tables[_checked(player, tables)], mixtures, keep=[player])


def expected_payoffs(payoffs: Any, strategies: Sequence[Any]) -> Array:
    """`[player]`: the expected payoffs."""
    tables, mixtures = _profile(payoffs, strategies)
    return _stack([average(table, mixtures, keep=[]) for table in tables])


def regrets(payoffs: Any, strategies: Sequence[Any]) -> Array:
    """`[player]`: what each would gain by switching to a best response. Their sum is NashConv."""
    tables, mixtures = _profile(payoffs, strategies)
    gains = []
    for player, own in enumerate(mixtures):
        values = average(above_worst(tables[player], player), mixtures, keep=[player])
        gains.append((own * (values.max(-1, keepdims=True) - values)).sum(-1))
    return _stack(gains)


def best_responses(
    payoffs: Any, strategies: Sequence[Any], player: int, tolerance: float | None = None
) -> Array:
    """`[action]`: whether each of a player's actions is a best response to the others.

    Args:
        tolerance: how far below the best an action may be; by default, rounding error.
    """
    tables, mixtures = _profile(payoffs, strategies)
    table = tables[_checked(player, tables)]
    values = average(above_worst(table, player), mixtures, keep=[player])
    if tolerance is None:
        tolerance = _negligible(table, player, _precision([*tables, *mixtures]))
    return values >= values.max(-1, keepdims=True) - tolerance


def is_nash(payoffs: Any, strategies: Sequence[Any], tolerance: float | None = None) -> Array:
    """Whether the strategies are distributions from which no player gains by deviating.

    Args:
        tolerance: the regret to allow; by default, rounding error.
    """
    tables, mixtures = _profile(payoffs, strategies)
    gains, precision = regrets(tables, mixtures), _precision([*tables, *mixtures])
    slack, checks = _negligible(np.arange(2), 0, precision), []
    for player, (table, own) in enumerate(zip(tables, mixtures, strict=True)):
        allowed = _negligible(table, player, precision) if tolerance is None else tolerance
        is_distribution = (own.min(-1) >= -slack) & (abs(own.sum(-1) - 1) <= slack**0.5)
        checks.append(is_distribution & (gains[..., player] <= allowed))
    return _stack(checks).all(-1)


def pure_equilibria(payoffs: Any) -> Array:
    """`[*actions]`: whether each profile of actions is an equilibrium."""
    tables = tables_of(payoffs)
    best = [table == table.max(player, keepdims=True) for player, table in enumerate(tables)]
    return functools.reduce(lambda so_far, own: so_far & own, best)


def dominates(payoffs: Any, player: int, weak: bool = False) -> Array:
    """`[action, other action]`: whether the first is better whatever the other players do.

    Args:
        weak: whether never worse and sometimes better is enough.
    """
    tables = tables_of(payoffs)
    own = by_action(tables[_checked(player, tables)], player)
    better = own[:, None] > own[None]
    return better.any(-1) & ~better.any(-1).T if weak else better.all(-1)


def above_worst(table: Array, player: int) -> Array:
    """A player's table less the worst against the same actions, so that no shift swamps a sum."""
    table = table + 0  # flags cannot be subtracted
    above = table - table.min(player, keepdims=True)
    # A difference that has wrapped around is right as an unsigned number.
    return above.astype(f"u{above.dtype.itemsize}") if above.dtype.kind == "i" else above


def by_action(table: Array, player: int) -> Array:
    """A player's table as `[own action, the others' actions]`."""
    return _library([table]).moveaxis(table, player, 0).reshape(table.shape[player], -1)


def average(table: Array, strategies: Sequence[Array], keep: Sequence[int]) -> Array:
    """A table averaged over the actions of all players but some. Strategies may be stacked."""
    operands = [table, list(range(table.ndim))]
    for player, own in enumerate(strategies):
        if player not in keep:
            operands += [own, [..., player]]
    library = _library(operands[::2])
    options = {} if library is np else {"precision": "highest"}
    return library.asarray(library.einsum(*operands, [..., *keep], **options))


def tables_of(payoffs: Any) -> list[Array]:
    """Each player's table, checked for its shape."""
    if isinstance(payoffs, NormalForm):
        return list(payoffs.payoffs)
    tables = _arrays(payoffs)
    shapes = [table.shape for table in tables]
    if len(set(shapes)) != 1 or len(shapes[0]) != len(tables) or 0 in shapes[0]:
        raise ValueError(
            "payoffs must hold one array per player, all of one shape with an axis per player, "
            f"such as (A, B), or (A, -A) for a zero-sum game; these have the shapes {shapes}"
        )
    return tables


def _profile(payoffs: Any, strategies: Sequence[Any]) -> tuple[list[Array], list[Array]]:
    mixtures = _arrays(strategies)
    has_fractions = any(own.dtype == object for own in mixtures)
    if isinstance(payoffs, NormalForm) and has_fractions and payoffs.exact is not None:
        payoffs = payoffs.exact
    tables = tables_of(payoffs)
    if [own.shape[-1:] for own in mixtures] != [(count,) for count in tables[0].shape]:
        raise ValueError(
            f"expected one strategy per player, of the lengths {tables[0].shape}, "
            f"not of the shapes {[own.shape for own in mixtures]}"
        )
    if _precision([*tables, *mixtures]):
        # A Fraction times a float is a float, which must not pass for exact.
        tables, mixtures = (
            [x.astype(float) if x.dtype == object else x for x in xs] for xs in (tables, mixtures)
        )
    return tables, mixtures


def _precision(arrays: Sequence[Array]) -> float:
    """The relative rounding of the coarsest array; 0 for integers and Fractions."""
    library = _library(arrays)
    floats = [x.dtype for x in arrays if library.issubdtype(x.dtype, np.floating)]
    return max((float(library.finfo(dtype).eps) for dtype in floats), default=0)


def _negligible(table: Array, player: int, precision: float) -> Any:
    """The largest difference between expectations over the table that counts as a tie."""
    if not precision:
        return 0
    computed = (TOLERANCE + _ROUNDING * precision) * above_worst(table, player).max()
    return computed + _STATED_ROUNDING * _precision([table]) * abs(table).max()


def _checked(player: int, tables: Sequence[Array]) -> int:
    if player not in range(len(tables)):
        raise ValueError(f"player must be from 0 to {len(tables) - 1}, not {player!r}")
    return player


def _arrays(items: Any) -> list[Array]:
    return [item if hasattr(item, "shape") else np.asarray(item) for item in items]


def _stack(arrays: Sequence[Array]) -> Array:
    return _library(arrays).stack(arrays, axis=-1)


def _library(arrays: Sequence[Array]) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    owners = [x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__")]
    return next((owner for owner in owners if owner is not np), np)
