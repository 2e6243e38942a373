"""Work in float64 for callers in float32, where rounding would change the number of equilibria."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.sums import largest, materialise

_T = TypeVar("_T")
_COINCIDENCE = 0.25  # about how often a single random float seems to be a fraction
_TERMS = 8  # of a continued fraction; each at least doubles the denominator


def in_64_bits(
    solve: Callable[[jax.Array, jax.Array], _T], row: jax.Array, column: jax.Array
) -> _T:
    """Run `solve` on `[game, row action, column action]` payoffs in 64-bit mode, with no gradient.

    The leading axes of the payoffs become the games, and so do those of any `vmap`, which could
    not transform 64-bit operations from outside the mode.
    """

    @jax.custom_batching.custom_vmap
    def flat(row: jax.Array, column: jax.Array) -> Any:
        with jax.enable_x64(True):
            found = solve(*(table.reshape(-1, *row.shape[-2:]) for table in (row, column)))
        return jax.tree.map(lambda field: field.reshape(row.shape[:-2] + field.shape[1:]), found)

    @flat.def_vmap
    def _(count: int, batched: list[bool], *tables: jax.Array) -> tuple[Any, Any]:
        pairs = zip(tables, batched, strict=True)
        found = flat(*(x if is_many else lax.broadcast(x, [count]) for x, is_many in pairs))
        return found, jax.tree.map(lambda _: True, found)

    found: _T = flat(*lax.stop_gradient((row, column)))
    return found


def widened(payoffs: jax.Array) -> jax.Array:
    """`[reply, action, game]` payoffs in float64, up to a scale and a shift. Needs 64-bit mode.

    A game of narrow floats that are all simple fractions of their range becomes those fractions, so
    that `0.1 * A + 0.3` has the ties of `A`. Any other game keeps its binary values.
    """
    wide = materialise(payoffs.astype(jnp.float64))
    if wide.dtype == payoffs.dtype or not jnp.issubdtype(payoffs.dtype, jnp.floating):
        return wide
    high, low = materialise((largest(largest(wide)), -largest(largest(-wide))))
    span = jnp.where(high > low, high - low, 1)
    error = 2 * _epsilon(payoffs) * jnp.maximum(high, -low) / span
    fractions = materialise(_simplest((wide - low) / span, materialise(error)))
    # Payoffs that differ stay different, however close they are.
    new, old = (table.reshape(-1, table.shape[-1]) for table in (fractions, wide))
    unfit = largest(largest((new[:, None] == new) & (old[:, None] != old)) | jnp.isnan(new))
    return jnp.where(materialise(unfit | are_whole(payoffs)), wide, fractions)


def are_whole(payoffs: jax.Array) -> jax.Array:
    """`[game]`: whether all of a game's payoffs are whole, and too small to have been rounded."""
    too_large = jnp.abs(payoffs) * _epsilon(payoffs) > 2
    return ~largest(largest(too_large | (payoffs != payoffs.round())))


def _epsilon(floats: jax.Array) -> float:
    return float(jnp.finfo(floats.dtype).eps)  # type: ignore[no-untyped-call, unused-ignore]


def _simplest(shares: jax.Array, error: jax.Array) -> jax.Array:
    """The simplest fraction within the error of each share, or NaN if chance could explain it."""
    # Euclid's algorithm; a remainder is its denominator times the share, less a whole number.
    earlier, remainder = jnp.ones_like(shares), shares - shares.round()
    before, below = jnp.zeros_like(shares), jnp.ones_like(shares)
    for _ in range(_TERMS):
        going = jnp.abs(remainder) > error * jnp.abs(below)
        times = (earlier / remainder).round()
        earlier, remainder = remainder, jnp.where(going, earlier - times * remainder, remainder)
        before, below = below, jnp.where(going, before - times * below, below)
    fits = (jnp.abs(remainder) <= error * jnp.abs(below)) & (below**2 * error <= _COINCIDENCE)
    return jnp.where(fits, (shares * below).round() / below, jnp.nan)
