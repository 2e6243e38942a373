"""The vertices of many small best-response polytopes at once, with no pivoting or solving.

A basis of the column player's polytope is a pair of supports (I, J) of one size. By Cramer's rule
its probabilities, and the shortfalls of the rows outside I, are determinants of the form
|A[I', J'] 1| up to sign. Each of these costs a few products by Laplace expansion, and is shared by
many bases. Only their signs decide which bases are vertices and which labels they hold.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.sums import largest, materialise, take, total
from jaxcfr.normal.tableaux import Indices
from jaxcfr.normal.widening import are_whole, widened

CODE_BITS = 30  # a vertex is coded as the labels it lacks, then the number of its basis
PAST = 2**CODE_BITS  # above every code
_ROUNDING = 2 * np.finfo(np.float64).eps


class _Plan(NamedTuple):
    """Where each term lies. Minors count from 1, so that a negative number can negate one."""

    entry: list[Indices]  # per size, [term, minor]: in the flattened matrix
    smaller: list[Indices]  # per size, [term, minor]: among the minors of the size before
    minor: Indices  # [basic variable, basis], signed
    variable: Indices  # [basic variable, basis]: an action, or a reply after the actions
    weight: Indices  # [basis, action], signed


@functools.cache
def _plan(replies: int, actions: int) -> _Plan:
    def pairs(tall: int, wide: int) -> list[tuple[tuple[int, ...], ...]]:
        parts = (itertools.combinations(range(n), k) for n, k in ((replies, tall), (actions, wide)))
        return list(itertools.product(*parts))

    def without(members: tuple[int, ...], place: int) -> tuple[int, ...]:
        return members[:place] + members[place + 1 :]

    levels = [pairs(size + 1, size) for size in range(min(replies - 1, actions) + 1)]
    number = {pair: place + 1 for place, pair in enumerate(itertools.chain(*levels))}
    entry, smaller = [], []
    for before, level in itertools.pairwise(levels):
        # The ones are the last column, and the expansion goes along the first.
        entry.append(np.array([[i * actions + J[0] for i in rows] for rows, J in level]).T)
        terms = [[number[without(R, t), J[1:]] for t in range(len(R))] for R, J in level]
        smaller.append(np.array(terms).T - number[before[0]])

    bases = []
    for size in range(1, min(replies, actions) + 1):
        for tight, support in pairs(size, size):
            basis = [
                (j, (-1) ** t * number[tight, without(support, t)]) for t, j in enumerate(support)
            ]
            for reply in sorted(set(range(replies)) - set(tight)):
                taller = tuple(sorted((*tight, reply)))
                sign = -((-1) ** taller.index(reply))
                basis.append((actions + reply, sign * number[taller, support]))
            bases.append(basis)
    variable, minor = np.array(bases).T
    weight = np.zeros((len(bases), actions + replies), int)
    np.put_along_axis(weight, variable.T, minor.T, 1)
    return _Plan(entry, smaller, minor, variable, weight[:, :actions])


class CodedVertices(NamedTuple):
    minors: jax.Array  # [minor, game], exactly 0 where rounding hides the sign
    codes: jax.Array  # [basis, game]: `PAST` unless the basis is feasible
    degenerate: jax.Array  # [game]
    settled: jax.Array  # [game]: whether its ties are surely ties, and not rounding's doing
    weight: Indices  # as in `_Plan`

    def strategies(self, codes: jax.Array) -> jax.Array:
        """`[game, slot, action]` for some `[game, slot]` codes."""
        bases, games = self.codes.shape
        basis = codes & (1 << (bases - 1).bit_length()) - 1
        places = take(jnp.asarray(np.abs(self.weight) * games, jnp.int32), basis)
        places += jnp.arange(games, dtype=jnp.int32)[:, None, None]
        weights = materialise(jnp.abs(take(self.minors.ravel(), places)))
        sums = total(weights, axis=2)[..., None]
        return weights / jnp.where(sums == 0, 1, sums)


def vertices_of(payoffs: jax.Array, labels: Indices) -> CodedVertices:
    """One player's vertices, from the other's `[reply, action, game]` payoffs. Needs 64 bits."""
    replies, actions, games = payoffs.shape
    plan, payoffs = _plan(replies, actions), materialise(widened(payoffs))
    high, low = largest(payoffs), -largest(-payoffs)
    span, reach = materialise((largest(high - low), largest(jnp.maximum(high, -low))))
    span = jnp.where(span == 0, 1, span)
    # The least shift that brings 0 into range keeps small payoffs small beside a huge one.
    matrix = materialise((payoffs - jnp.clip(0, low, high)) / span).reshape(-1, games)
    # Scaling and shifting has rounded the payoffs of the caller, unless they are whole.
    noise = materialise(_ROUNDING * jnp.where(are_whole(payoffs), 0, 1 + reach / span))

    levels, error = [jnp.ones((replies, games))], jnp.zeros((replies, games))
    for entry, smaller in zip(plan.entry, plan.smaller, strict=True):
        factors = [(take(matrix, e), s) for e, s in zip(entry, smaller, strict=True)]
        terms = [factor * take(levels[-1], s) for factor, s in factors]
        level = sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])
        # A term's error is that of each factor times the other, and its own rounding.
        error, spread = error + _ROUNDING * jnp.abs(levels[-1]), noise * jnp.abs(levels[-1])
        parts = [jnp.abs(factor) * take(error, s) + take(spread, s) for factor, s in factors]
        error = materialise(sum(parts[1:], parts[0]))
        levels.append(materialise(jnp.where(jnp.abs(level) <= error, 0, level)))
    minors = materialise(jnp.concatenate([jnp.zeros_like(span)[None], *levels]))

    shift = index_bits(replies, actions)
    positive = negative = jnp.zeros((), jnp.int32)
    for minor, variable in zip(plan.minor, plan.variable, strict=True):
        value = take(minors, np.abs(minor)) * np.sign(minor)[:, None].astype(span.dtype)
        bit = (labels[variable] << shift)[:, None].astype(np.int32)
        positive, negative = positive | bit * (value > 0), negative | bit * (value < 0)
    lacks, used = positive | negative, int(labels[:actions].sum()) << shift
    feasible = ((positive == 0) | (negative == 0)) & (lacks & used != 0) & jnp.isfinite(span)
    basis = jnp.arange(plan.minor.shape[1], dtype=jnp.int32)[:, None]
    codes = materialise(jnp.where(feasible, lacks | basis, PAST))
    fewest = least(jnp.where(codes < PAST, lax.population_count(codes >> shift), replies))
    degenerate = fewest < replies
    ties_are_sure = _resolves(_least_gap(payoffs, span) / span, noise, len(plan.entry))
    settled = jnp.isfinite(span) & (~degenerate | ties_are_sure)
    return CodedVertices(minors, codes, degenerate, settled, plan.weight)


def _least_gap(payoffs: jax.Array, span: jax.Array) -> jax.Array:
    """`[game]`: the least difference between two replies that do not earn the same."""
    differences = payoffs[:, None] - payoffs
    return -largest(largest(largest(-jnp.where(differences > 0, differences, span))))


def _resolves(gap: jax.Array, noise: jax.Array, factors: int) -> jax.Array:
    """Whether a product of gaps, which is all that cancelling may leave, outweighs rounding."""
    return gap**factors > factors * math.factorial(factors + 1) * (noise + _ROUNDING)


def least(codes: jax.Array) -> jax.Array:
    return materialise(codes.min(0))


def index_bits(rows: int, columns: int) -> int:
    return (math.comb(rows + columns, rows) - 2).bit_length()
