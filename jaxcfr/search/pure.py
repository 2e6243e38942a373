"""`expectimax`: depth-limited search of a batch of states, as a pure function."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.defaults import MAX_DEPTH
from jaxcfr.kernels.options import ONE_CORE, WIDE_VECTORS
from jaxcfr.kernels.scalar_loops import as_one_kernel
from jaxcfr.search.checks import (
    check_count,
    check_limits,
    checked_pruning,
    checked_roots,
    checked_view,
    with_keys,
)
from jaxcfr.search.dense import count_lanes, search_dense
from jaxcfr.search.findings import Fault, Findings
from jaxcfr.search.lanes import measure
from jaxcfr.search.pruning import search_pruned
from jaxcfr.search.views import View
from jaxcfr.search.windows import Pruning

MAX_BYTES = 2**28
MAX_CHANCES = 2


def expectimax(
    rules: ArrayRules,
    roots: Any,
    depth: int,
    *,
    evaluate: Callable[..., Any] | None = None,
    params: Any = None,
    pruning: str | None = None,
    bounds: tuple[float, float] | None = None,
    every_action: bool = False,
    samples: int | None = None,
    key: jax.Array | None = None,
    max_chances: int = MAX_CHANCES,
    max_nodes: float = math.inf,
    max_bytes: float = MAX_BYTES,
) -> Findings:
    """Search each root `depth` decisions deep: by expectimax, expectiminimax or max^n.

    It works inside `jit`, and follows the caller's precision. Broken rules and passed limits give
    NaN values and a `fault`, which `check()` on the result turns into a `ValueError`.

    Args:
        roots: states, with a leading axis over them on every array.
        depth: how many decisions to look ahead. Chance's moves do not count, and the state after
            the last decision is evaluated even if chance is to move there.
        evaluate: gives `[player]` for one state, in place of the rules' own `evaluate`. It is
            called as `evaluate(state)`, or as `evaluate(params, state)` if there are `params`.
        params: a pytree of arrays. New values do not compile again.
        pruning: `alpha-beta`, `star1` or `star2`, for one player or two whose values sum to zero.
        bounds: the least and the most that a state can be worth to player 0, for Star1 and Star2.
            By default they are the rules'.
        every_action: whether pruning must find each action's value, and not only the best.
        samples: how many outcomes to draw, with replacement, in place of all those of chance.
        key: the random key for those draws.
        max_chances: how many moves of chance in a row to make room for.
        max_nodes: how many nodes to stop after, with a fault.
        max_bytes: the most working memory to use, apart from the roots and the result.
    """
    check_count("depth", depth, 0, MAX_DEPTH)
    view = checked_view(rules, evaluate, params, samples)
    check_count("max_chances", max_chances, 0, MAX_DEPTH)
    check_limits(max_nodes, max_bytes)
    plies = count_plies(depth, max_chances)
    prunes = checked_pruning(rules, pruning, bounds, every_action)
    keyed = with_keys(view, checked_roots(rules, roots), key)
    return search_roots(view, keyed, depth, prunes, plies, max_nodes, max_bytes)


def search_roots(
    view: View,
    roots: Any,
    depth: int,
    pruning: Pruning | None,
    plies: int,
    max_nodes: float,
    max_bytes: float,
) -> Findings:
    # The depth is traced, so that searches with room for as many plies share a compilation.
    limits = jnp.int32(depth) if depth else None, jnp.asarray(max_nodes, float)
    # Only the outermost `jit` may set options, and inside another even this sum is traced.
    is_nested = isinstance(jnp.add(0, 0), jax.core.Tracer)
    run = _NESTED if is_nested else _OUTERMOST
    findings: Findings = run(view, roots, *limits, pruning, plies, max_bytes, is_nested)
    return findings


def _search(
    view: View,
    roots: Any,
    depth: jax.Array | None,
    max_nodes: jax.Array,
    pruning: Pruning | None,
    plies: int,
    max_bytes: float,
    is_nested: bool,
) -> Findings:
    view, roots, pruning = lax.stop_gradient((view, roots, pruning))
    sizes = measure(view, jax.tree.map(lambda x: x[0], roots))
    lanes = count_lanes(sizes, view.players, plies, max_bytes, is_nested)
    if depth is None:
        values = lax.map(view.leaf, roots, batch_size=lanes)
        table = jnp.full((len(values), sizes.actions, view.players), jnp.nan, float)
        count = jnp.asarray(len(values), float)
        found = Findings(values, jnp.full(len(values), -1, "int32"), table, count, jnp.int32(0))
    elif pruning is None:
        found = search_dense(view, sizes, roots, depth, max_nodes, plies, lanes)
    else:
        found = as_one_kernel(
            lambda: search_pruned(view, sizes, roots, depth, max_nodes, plies, pruning)
        )
    not_finite = Fault.NOT_FINITE.where(~jnp.isfinite(found.values))
    fault = jnp.where(found.fault > 0, found.fault, not_finite)
    return Findings(
        jnp.where(fault > 0, jnp.nan, found.values),
        jnp.where(fault > 0, -1, found.action),
        jnp.where(fault > 0, jnp.nan, found.action_values),
        found.nodes,
        fault,
    )


_STATIC = "plies", "max_bytes", "is_nested"
_NESTED = jax.jit(_search, static_argnames=_STATIC)
_OUTERMOST = jax.jit(_search, static_argnames=_STATIC, compiler_options=ONE_CORE | WIDE_VECTORS)


def count_plies(depth: int, chances: int = MAX_CHANCES) -> int:
    """The height of the stack, rounded up so that several depths share a compilation."""
    return 8 * max(1, math.ceil((chances + 1) * depth / 8))
