"""What follows directly from a table of payoffs, for any number of players.

Each function is written once for two libraries. NumPy arrays, of Fractions too, give NumPy arrays
without importing JAX, which is how the host code uses this module. JAX arrays give JAX arrays,
under `jit`, `vmap` and `grad` as well.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxcfr.formats.normal_form import NormalForm

if TYPE_CHECKING:
    import jax

Array: TypeAlias = "npt.NDArray[Any] | jax.Array"  # whichever the caller's arrays are
Payoffs: TypeAlias = NormalForm | npt.ArrayLike | Sequence[npt.ArrayLike]  # [player, *actions]
Strategies: TypeAlias = Iterable[npt.ArrayLike]  # for each player, [action] probabilities
Floats: TypeAlias = npt.NDArray[np.float64]
Flags: TypeAlias = npt.NDArray[np.bool_]
Indices: TypeAlias = npt.NDArray[np.intp]

_TOLERANCE = 1e-9  # of the payoffs in which two actions differ: a smaller gain in floats is a tie
_ROUNDING = 64  # units in the last place that an expectation may lose
_STATED_ROUNDING = 2  # units in the last place that a payoff may have lost before it was passed in


def action_values(payoffs: Payoffs, strategies: Strategies, player: int) -> Array:
    """Give what each of a player's actions earns against the others' strategies.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        strategies: each player's `[action]` probabilities. The player's own are ignored.
        player: whose actions to value, counted from 0.

    Returns:
        The `[action]` expected payoffs.

    Raises:
        ValueError: if the shapes do not fit, or there is no such player.
    """
    tables, mixtures = _profile(payoffs, strategies)
    return average(tables[_checked_player(player, tables)], mixtures, keep=[player])


def expected_payoffs(payoffs: Payoffs, strategies: Strategies) -> Array:
    """Give what each player expects when all follow the strategies.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        strategies: each player's `[action]` probabilities.

    Returns:
        The `[player]` expected payoffs.

    Raises:
        ValueError: if the shapes do not fit.

    Examples:
        >>> A, B = [[2, 0], [0, 1]], [[1, 0], [0, 2]]
        >>> jaxcfr.normal.expected_payoffs((A, B), ([1, 0], [0.5, 0.5])).tolist()
        [1.0, 0.5]
    """
    tables, mixtures = _profile(payoffs, strategies)
    return _stack([average(table, mixtures, keep=[]) for table in tables])


def regrets(payoffs: Payoffs, strategies: Strategies) -> Array:
    """Give what each player would gain by switching to a best response.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        strategies: each player's `[action]` probabilities.

    Returns:
        The `[player]` gains. Their sum is NashConv.

    Raises:
        ValueError: if the shapes do not fit.
    """
    tables, mixtures = _profile(payoffs, strategies)
    gains = []
    for player, own in enumerate(mixtures):
        values = average(unshifted(tables[player], player), mixtures, keep=[player])
        gains.append((own * _below_best(values)).sum(-1))
    return _stack(gains)


def best_responses(
    payoffs: Payoffs, strategies: Strategies, player: int, tolerance: float | None = None
) -> Array:
    """Mark the actions of a player that are best against the others' strategies.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        strategies: each player's `[action]` probabilities. The player's own are ignored.
        player: who responds, counted from 0.
        tolerance: how far below the best an action may be; by default, rounding error.

    Returns:
        An `[action]` mask.

    Raises:
        ValueError: if the shapes do not fit, or there is no such player.
    """
    tables, mixtures = _profile(payoffs, strategies)
    shortfalls, is_tied = shortfalls_of(tables, mixtures, _checked_player(player, tables))
    return is_tied if tolerance is None else shortfalls <= tolerance


def is_nash(
    payoffs: Payoffs, strategies: Strategies, tolerance: float | None = None
) -> np.bool_ | Array:
    """Tell whether the strategies are distributions from which no player gains by deviating.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        strategies: each player's `[action]` probabilities.
        tolerance: the regret to allow each player; by default, rounding error.

    Returns:
        A boolean scalar.

    Raises:
        ValueError: if the shapes do not fit.
    """
    tables, mixtures = _profile(payoffs, strategies)
    precision, checks = _precision([*tables, *mixtures]), []
    slack = precision and _TOLERANCE + _ROUNDING * precision
    for player, own in enumerate(mixtures):
        shortfalls, is_tied = shortfalls_of(tables, mixtures, player)
        if tolerance is None:
            is_best = (own * ~is_tied).sum(-1) <= slack
        else:
            is_best = (own * shortfalls).sum(-1) <= tolerance
        checks.append(is_best & (own.min(-1) >= -slack) & (abs(own.sum(-1) - 1) <= slack**0.5))
    return _stack(checks).all(-1)


def pure_equilibria(payoffs: Payoffs) -> Array:
    """Mark the cells in which every player's action is a best response to the others'.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.

    Returns:
        A `[*actions]` mask.

    Raises:
        ValueError: if the shapes do not fit.

    Examples:
        >>> jaxcfr.normal.pure_equilibria(([[3, 0], [5, 1]], [[3, 5], [0, 1]])).tolist()
        [[False, False], [False, True]]
    """
    tables = tables_of(payoffs)
    best: list[Array] = [own == own.max(p, keepdims=True) for p, own in enumerate(tables)]
    return functools.reduce(lambda so_far, own: so_far & own, best)


def dominates(payoffs: Payoffs, player: int, weak: bool = False) -> Array:
    """Compare every two actions of a player. For mixtures that dominate, see `dominated`.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        player: whose actions to compare, counted from 0.
        weak: whether never worse and sometimes better is enough.

    Returns:
        An `[action, other action]` mask: whether the first is better whatever the others play.

    Raises:
        ValueError: if the shapes do not fit, or there is no such player.
    """
    tables = tables_of(payoffs)
    return dominates_on(by_action(tables[_checked_player(player, tables)], player), True, weak)


def dominates_on(own: Any, profiles: Any, weak: bool) -> Array:
    """`dominates` for an `[action, profile]` table, on the profiles that a mask marks."""
    first, other, ignored = own[:, None], own[None], profiles ^ True
    if not weak:
        mask: Array = ((first > other) | ignored).all(-1)
        return mask
    never_worse: Array = ((first >= other) | ignored).all(-1)
    return never_worse & ~never_worse.T


def unshifted(table: Any, player: int) -> Any:
    """A player's table, less a number for each profile of the others' actions.

    That changes no best response, and keeps a large common offset from swamping the sums. The
    number is the least that brings 0 into range, which keeps small payoffs beside a huge one.
    """
    table = table + 0  # flags cannot be subtracted
    low, high = table.min(player, keepdims=True), table.max(player, keepdims=True)
    return table - _library([table]).clip(0 * low, low, high)


def joint(strategies: Sequence[Any]) -> Any:
    """`[..., profile]`: the product of some players' strategies, in the order of `by_action`."""
    product = strategies[0] if strategies else np.ones(1, int)
    for own in strategies[1:]:
        pairs = product[..., None] * own[..., None, :]
        product = pairs.reshape(*pairs.shape[:-2], -1)
    return product


def by_action(table: Any, player: int) -> Any:
    """A player's table as `[own action, the others' actions]`."""
    return _library([table]).moveaxis(table, player, 0).reshape(table.shape[player], -1)


def average(table: Any, strategies: Sequence[Any], keep: Sequence[int]) -> Array:
    """A table averaged over the actions of all players but some. Strategies may be stacked."""
    operands = [table, list(range(table.ndim))]
    for player, own in enumerate(strategies):
        if player not in keep:
            operands += [own, [..., player]]
    library = _library(operands[::2])
    options = {} if library is np else {"precision": "highest"}
    mean: Array = library.asarray(library.einsum(*operands, [..., *keep], **options))
    return mean


def tables_of(payoffs: Payoffs) -> list[Any]:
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


def _profile(payoffs: Payoffs, strategies: Strategies) -> tuple[list[Any], list[Any]]:
    """The tables and the strategies as checked arrays, either all exact or with no Fractions."""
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
        tables = [x.astype(float) if x.dtype == object else x for x in tables]
        mixtures = [x.astype(float) if x.dtype == object else x for x in mixtures]
    return tables, mixtures


def _precision(arrays: Sequence[Any]) -> float:
    """The relative rounding of the coarsest array; 0 for integers and Fractions."""
    library = _library(arrays)
    floats = [x.dtype for x in arrays if library.issubdtype(x.dtype, np.floating)]
    return max((float(library.finfo(dtype).eps) for dtype in floats), default=0)


def shortfalls_of(
    tables: Sequence[Any], mixtures: Sequence[Any], player: int, tolerance: float = 0
) -> tuple[Array, Array]:
    """How far each `[..., action]` is below the best, and whether rounding explains that.

    A tie is judged by the payoffs in which the two actions differ, and that the others may play. A
    share of the largest payoff would let one large payoff hide every other.

    Args:
        tables: each player's `[*actions]` payoffs.
        mixtures: each player's `[..., action]` probabilities.
        player: whose actions to judge.
        tolerance: the share of those payoffs that counts as a tie. With 0, the share follows from
            the precision, and the payoffs themselves may have been rounded too.
    """
    table, library = tables[player] + 0, _library([*tables, *mixtures])
    values = average(unshifted(table, player), mixtures, keep=[player])
    if not (precision := _precision([*tables, *mixtures])):
        return _below_best(values), values == values.max(-1, keepdims=True)
    own = library.asarray(by_action(table, player))
    others = joint([x for p, x in enumerate(mixtures) if p != player])[..., None, :] * 1.0
    share = tolerance or _TOLERANCE + _ROUNDING * precision
    ties = share * (others * abs(unshifted(own, 0))).sum(-1)
    # The others are compared with the action that is surest to be good. The first values may be
    # too coarse to tell which that is.
    for _ in range(2):
        best = own[_argmax(values - ties)][..., None, :]
        gaps = _gap(library.maximum(own, best), library.minimum(own, best))
        values = (library.where(own > best, others, -others) * gaps).sum(-1)
        ties = share * (others * gaps).sum(-1)
    # Rounding may have moved a little of the others' weight to a profile that now has none. The
    # least difference between the two actions' payoffs allows for that.
    ties += share * library.where(gaps > 0, gaps, gaps.max(-1, keepdims=True)).min(-1)
    if not tolerance and (epsilon := _precision([table])):
        ulps = epsilon * library.maximum(abs(own), abs(best))
        are_whole = (own == own.round()) & (best == best.round()) & (ulps <= 2)
        ties += _STATED_ROUNDING * library.where(are_whole | (gaps == 0), 0, others * ulps).sum(-1)
    return _below_best(values), values + ties >= (values - ties).max(-1, keepdims=True)


def _argmax(values: Any) -> Any:
    """`values.argmax(-1)`, which JAX cannot lower in 64 bits for a caller outside 64-bit mode."""
    if _library([values]) is np:
        return values.argmax(-1)
    import jax

    behind = _below_best(values)
    shares = behind / jax.numpy.where(behind == 0, 1, behind.max(-1, keepdims=True))
    return jax.lax.argmin(shares.astype("float32"), values.ndim - 1, "int32")


def _below_best(values: Any) -> Any:
    """`[..., action]`: the best value less each value."""
    return _gap(values.max(-1, keepdims=True), values)


def _gap(high: Any, low: Any) -> Any:
    """A difference of integers that has wrapped around is right as an unsigned number."""
    gap = high - low
    return gap.astype(f"u{gap.dtype.itemsize}") if gap.dtype.kind == "i" else gap


def _checked_player(player: int, tables: Sequence[Any]) -> int:
    if player not in range(len(tables)):
        raise ValueError(f"player must be from 0 to {len(tables) - 1}, not {player!r}")
    return player


def _arrays(items: Any) -> list[Any]:
    return [item if hasattr(item, "shape") else np.asarray(item) for item in items]


def _stack(arrays: Sequence[Any]) -> Array:
    stacked: Array = _library(arrays).stack(arrays, axis=-1)
    return stacked


def _library(arrays: Sequence[Any]) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    owners = [x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__")]
    return next((owner for owner in owners if owner is not np), np)
