"""Equilibria of two-player games from their supports, as JAX functions with fixed shapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.kernels.sums import total
from jaxcfr.normal.payoffs import above_worst, regrets, tables_of
from jaxcfr.normal.scaling import Flags
from jaxcfr.normal.widening import in_64_bits, widened

MAX_SUPPORTS = 200_000  # a 10x10 game has 184,755 pairs
_AT_ONCE = 4096


class Candidate(NamedTuple):
    """A strategy for each of two players, both all zeros unless they are an equilibrium."""

    row: jax.Array  # [..., row action]
    column: jax.Array  # [..., column action]
    mask: jax.Array  # [...]: whether they are one

    @classmethod
    def checked(
        cls, row: jax.Array, column: jax.Array, weights: Sequence[jax.Array], valid: Any = True
    ) -> "Candidate":
        """Normalise the weights, and keep them if they are an equilibrium of the unit matrices."""
        tolerance = _tolerance(row)
        strategies = []
        for own in weights:
            own = jnp.where(own > tolerance * own.max(), own, 0)
            valid &= own.sum() > 0
            strategies.append(own / jnp.where(own.sum() > 0, own.sum(), 1))
        valid &= regrets((row, column), strategies).max() <= 8 * tolerance
        return cls(jnp.where(valid, strategies[0], 0), jnp.where(valid, strategies[1], 0), valid)


def working_type(*tables: jax.Array) -> Any:
    """The caller's precision, but at least float32."""
    return jnp.promote_types(jnp.result_type(*tables, float), jnp.float32)


def unit_matrices(row: Any, column: Any) -> tuple[jax.Array, jax.Array]:
    """Both players' payoffs as floats from 0 to 1, which have the same equilibria."""
    tables = tables_of([jnp.asarray(row), jnp.asarray(column)])
    dtype, scaled = working_type(*tables), []
    for player, table in enumerate(tables):
        above = above_worst(table, player).astype(dtype)
        scaled.append(above / jnp.where(above.max() == 0, 1, above.max()))
    return scaled[0], scaled[1]


@jax.jit
def equilibrium_on(row: Any, column: Any, row_support: Any, column_support: Any) -> Candidate:
    """The strategies on these supports that make each player indifferent among the own support.

    Where there are many, this takes those of least norm. The `mask` says whether they are an
    equilibrium that uses every action of the supports.

    Args:
        row, column: the two players' payoffs, each `[row action, column action]`.
        row_support, column_support: a flag for each action.
    """
    row, column = unit_matrices(row, column)
    flags = jnp.asarray(row_support), jnp.asarray(column_support)
    if (shapes := tuple(own.shape for own in flags)) != tuple((size,) for size in row.shape):
        raise ValueError(f"supports need a flag per action, {row.shape}, not the shapes {shapes}")
    return _on_supports(row, column, flags[0] != 0, flags[1] != 0)


@jax.jit
def support_enumeration(row: Any, column: Any) -> Candidate:
    """Try every pair of supports of equal size; each field has a leading axis of the pairs.

    This finds every equilibrium of a game that is not degenerate. `extreme_equilibria` is faster
    and right on all games.
    """
    row, column = tables_of([jnp.asarray(row), jnp.asarray(column)])
    pairs, dtype = support_pairs(*row.shape), working_type(row, column)

    def solve(*tables: jax.Array) -> Candidate:
        unit = unit_matrices(*(widened(table[..., None])[..., 0] for table in tables))
        x, y, mask = jax.lax.map(lambda on: _on_supports(*unit, *on), pairs, batch_size=_AT_ONCE)
        return Candidate(x.astype(dtype), y.astype(dtype), mask)

    return in_64_bits(jax.vmap(solve), row, column)


def support_pairs(rows: int, columns: int) -> tuple[Flags, Flags]:
    """The `[pair, action]` flags of all supports of equal size, smallest first."""
    if math.comb(rows + columns, rows) > MAX_SUPPORTS:
        raise ValueError(
            f"a {rows}x{columns} game has too many supports to try them all: use nash, which walks "
            "over vertices, or for one equilibrium of a large game its method lemke-howson"
        )
    left, right = [], []
    for size in range(1, min(rows, columns) + 1):
        ours, theirs = _subsets(rows, size), _subsets(columns, size)
        left.append(np.repeat(ours, len(theirs), 0))
        right.append(np.tile(theirs, (len(ours), 1)))
    return np.concatenate(left), np.concatenate(right)


def _subsets(count: int, size: int) -> Flags:
    members = np.array(list(itertools.combinations(range(count), size)))
    flags = np.zeros((len(members), count), bool)
    np.put_along_axis(flags, members, True, 1)
    return flags


def _on_supports(
    row: jax.Array, column: jax.Array, ours: jax.Array, theirs: jax.Array
) -> Candidate:
    x, y = _levelling(column.T, theirs, ours), _levelling(row, ours, theirs)
    tolerance = _tolerance(row)
    full = ((x > tolerance * x.max()) == ours).all() & ((y > tolerance * y.max()) == theirs).all()
    return Candidate.checked(row, column, [x, y], full)


def _levelling(matrix: jax.Array, replies: jax.Array, own: jax.Array) -> jax.Array:
    """The least weights on the own actions that give each of the replies a payoff of 1.

    Gram-Schmidt on the equations needs no pivots, and passes over those that add nothing.
    """
    system = jnp.where(replies[:, None] & own, 1 + matrix, 0)

    def project(remainders: jax.Array, reply: jax.Array) -> tuple[jax.Array, jax.Array]:
        direction = remainders[reply]
        is_new = jnp.abs(direction).max() > _tolerance(matrix)
        dual = jnp.where(is_new, direction, 0) / jnp.where(is_new, total(direction**2), 1)
        return remainders - total(remainders * dual, 1)[:, None] * direction, dual

    def satisfy(weights: jax.Array, reply: jax.Array) -> tuple[jax.Array, None]:
        return weights + (1 - total(system[reply] * weights)) * duals[reply], None

    order = jnp.arange(len(system))
    duals = jax.lax.scan(project, system, order)[1]
    # A nearly dependent equation disturbs those before it, which a second pass restores.
    weights: jax.Array = jax.lax.scan(satisfy, jnp.zeros_like(system[0]), jnp.tile(order, 2))[0]
    return weights


def _tolerance(array: jax.Array) -> float:
    return math.pow(np.finfo(array.dtype).eps, 0.75)
