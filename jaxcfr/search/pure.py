"""`expectimax`: the compiled search of a batch of states to a depth, on one device or several.

It chooses between the dense loop and the pruned one. The host's searches run the same program,
through `search_on_devices`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxcfr.compiler.array_rules import ArrayRules, ArrayState
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.devices import over_batch
from jaxcfr.kernels.xla import BRIEF, SHORT_LANES, WIDE_VECTORS, as_one_kernel
from jaxcfr.search.alpha_beta import search_pruned
from jaxcfr.search.checks import array_source, checked_limit
from jaxcfr.search.dense import count_lanes, search_dense
from jaxcfr.search.results import BatchResult, Fault
from jaxcfr.search.rules import (
    Evaluation,
    Params,
    SearchRules,
    SearchTask,
    checked_roots,
    checked_search_rules,
    measure,
    with_keys,
)
from jaxcfr.search.windows import PruningOptions, checked_pruning
from jaxcfr.utils.checks import check_count
from jaxcfr.utils.defaults import MAX_DEPTH

MAX_BYTES = 2**28
MAX_CHANCES = 2

_LEAST_ROOM = 64  # the fewest roots that a device's share is padded to
_OPTIONS = SHORT_LANES | WIDE_VECTORS


def expectimax(
    rules: ArrayRules,
    roots: ArrayState,
    depth: int,
    *,
    evaluate: Evaluation | None = None,
    params: Params = None,
    pruning: str | None = None,
    bounds: tuple[float, float] | None = None,
    every_action: bool = False,
    samples: int | None = None,
    key: jax.Array | None = None,
    max_chances: int = MAX_CHANCES,
    max_nodes: float = math.inf,
    max_bytes: float = MAX_BYTES,
) -> BatchResult:
    """Search each root `depth` decisions deep: by expectimax, expectiminimax or max^n.

    With d decisions left, a state s has a value for each player:

        V(s, d) = payoffs(s)                              if s is terminal
        V(s, 0) = evaluate(s)
        V(s, d) = sum over o of P(o) V(child(s, o), d)    if chance moves
        V(s, d) = rewards(s, a) + V(child(s, a), d - 1)   for the a that is best for the mover

    Of equal actions the lowest is taken. The function works inside `jit`, follows the caller's
    precision, and passes no gradient. It ignores `infoset`, and so sees the whole of each state.

    Args:
        rules: the game.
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

    Returns:
        Each root's values and best action. Broken rules or a passed limit give NaN values and a
        `fault`, which `check()` on the result turns into a `ValueError`.

    Raises:
        ValueError: if an option is bad, or the roots or the rules have the wrong shapes.

    References:
        Ballard, Artificial Intelligence 21, 1983, for Star1 and Star2.
        Lanctot et al., "Monte Carlo *-Minimax Search", IJCAI 2013, for sampling chance.

    Examples:
        >>> import jax
        >>> from jaxcfr.games.pig import pig
        >>> rules = pig(goal=10)
        >>> roots = jax.tree.map(lambda x: x[None], rules.initial())
        >>> found = jax.jit(lambda roots: jaxcfr.search.expectimax(rules, roots, 2))(roots)
        >>> found.check()
        >>> found.values.shape, rules.action_name(int(found.action[0]))
        ((1, 2), 'roll')
    """
    depth = check_count("depth", depth, 0, MAX_DEPTH)
    rules = array_source(rules).rules
    search_rules = checked_search_rules(rules, evaluate, params, samples)
    plies = count_plies(depth, check_count("max_chances", max_chances, 0, MAX_DEPTH))
    max_nodes = checked_limit("max_nodes", max_nodes, math.inf)
    max_bytes = checked_limit("max_bytes", max_bytes, MAX_BYTES)
    prunes = checked_pruning(rules, pruning, bounds, every_action)
    keyed = with_keys(search_rules, checked_roots(rules, roots), key)
    # Only the outermost `jit` may set compiler options. Inside another, even this sum is traced.
    is_nested = isinstance(jnp.add(0, 0), jax.core.Tracer)
    run = _NESTED if is_nested else _OUTERMOST
    limits = _traced(depth, max_nodes)
    found: BatchResult = run(
        keyed, _count(keyed), search_rules, *limits, prunes, plies, max_bytes, is_nested
    )
    return found


def count_plies(depth: int, chances: int = MAX_CHANCES) -> int:
    """The most moves in a line, chance's included, which is the height of the search's stack.

    It is rounded up, so that several depths share a compilation.
    """
    return 8 * max(1, math.ceil((chances + 1) * depth / 8))


def search_on_devices(
    search_rules: SearchRules,
    roots: Any,
    depth: int,
    pruning: PruningOptions | None,
    plies: int,
    max_nodes: float,
    max_bytes: float,
    mesh: Mesh | None,
    is_brief: bool,
) -> BatchResult:
    """The search from the host, in NumPy. After a fault its values mean nothing.

    Each device's share is padded to a power of two, so that most batches reuse a compilation.
    `is_brief` says that the search is too small to repay the compiler's optimisations.
    """
    count, devices = _count(roots), 1 if mesh is None else mesh.size
    share = -(-count // devices)
    slot = np.arange(max(_LEAST_ROOM, 1 << (share - 1).bit_length()))
    number = share * np.arange(devices)[:, None] + slot
    is_used = (slot < share) & (number < count)
    padded = jax.tree.map(lambda x: np.asarray(x).take(number, 0, mode="clip"), roots)
    found = _on_devices(mesh, plies, max_bytes, is_brief)(
        (padded, is_used.sum(1)), search_rules, *_traced(depth, max_nodes), pruning
    )
    # The totals are taken here, since devices may finish minutes apart and a collective times out.
    nodes = found.nodes.sum()
    fault = found.fault.max() or Fault.NODES * (nodes > max_nodes)
    by_root = found.values[is_used], found.action[is_used], found.action_values[is_used]
    return BatchResult(*by_root, nodes, fault)


def _traced(depth: int, max_nodes: float) -> tuple[Any, Any]:
    """The depth and the limit as traced arguments. Depth 0 is None, as it has its own program."""
    return np.int32(depth) if depth else None, np.float64(max_nodes)


def _search(
    roots: Any,
    used: Any,
    search_rules: SearchRules,
    depth: jax.Array | None,
    max_nodes: jax.Array,
    pruning: PruningOptions | None,
    plies: int,
    max_bytes: float,
    is_nested: bool = False,
    is_brief: bool = False,
) -> BatchResult:
    """The compiled search. The roots after the first `used` are padding."""
    search_rules, roots, pruning = lax.stop_gradient((search_rules, roots, pruning))
    sizes = measure(search_rules, jax.tree.map(lambda x: x[0], roots))
    count = _count(roots)
    lanes = count_lanes(sizes, search_rules.players, plies, max_bytes, is_nested, is_brief)
    if depth is None:
        values = lax.map(search_rules.leaf, roots, batch_size=lanes)
        table = jnp.full((count, sizes.actions, search_rules.players), jnp.nan, float)
        nodes = jnp.asarray(used, float)
        found = BatchResult(values, jnp.full(count, -1, "int32"), table, nodes, jnp.int32(0))
    else:
        task = SearchTask(search_rules, sizes, depth, max_nodes, plies)
        if pruning is None:
            found = search_dense(task, lanes, roots, used)
        else:
            found = as_one_kernel(lambda: search_pruned(task, pruning, roots, used))
    not_finite = ~jnp.isfinite(found.values) & (jnp.arange(count)[:, None] < used)
    fault = jnp.where(found.fault > 0, found.fault, Fault.NOT_FINITE.where(not_finite))
    return BatchResult(
        jnp.where(fault > 0, jnp.nan, found.values),
        jnp.where(fault > 0, -1, found.action),
        jnp.where(fault > 0, jnp.nan, found.action_values),
        found.nodes,
        fault,
    )


_STATIC = "used", "plies", "max_bytes", "is_nested"
_NESTED = jit(_search, static_argnames=_STATIC)
_OUTERMOST = jit(_search, static_argnames=_STATIC, compiler_options=_OPTIONS)


@functools.lru_cache(maxsize=16)
def _on_devices(
    mesh: Mesh | None, plies: int, max_bytes: float, is_brief: bool
) -> Callable[..., Any]:
    """`_search`, compiled for roots with a leading axis over the devices."""

    def search(share: Any, rules: SearchRules, depth: Any, max_nodes: Any, pruning: Any) -> Any:
        roots, used = jax.tree.map(lambda x: x[0], share)
        found = _search(
            roots, used, rules, depth, max_nodes, pruning, plies, max_bytes, is_brief=is_brief
        )
        return jax.tree.map(lambda x: x[None], found)

    return over_batch(search, mesh, compiler_options=BRIEF if is_brief else _OPTIONS)


def _count(roots: Any) -> int:
    return len(jax.tree.leaves(roots)[0])
