"""`expectimax`: depth-limited search of a batch of states, as a pure function."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.defaults import MAX_DEPTH
from jaxcfr.search.dense import count_lanes, search_dense
from jaxcfr.search.findings import Fault, Findings
from jaxcfr.search.lanes import measure
from jaxcfr.search.pruning import search_pruned
from jaxcfr.search.views import View, check_structure
from jaxcfr.search.windows import Pruning
from jaxcfr.specs import unknown

PRUNINGS = ("alpha-beta", "star1", "star2")
MAX_BYTES = 2**28
MAX_CHANCES = 2
_MAX_SAMPLES = 100_000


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
    if not max_nodes >= 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes!r}")
    if not 0 < max_bytes < math.inf:
        raise ValueError(f"max_bytes must be a positive number, not {max_bytes!r}")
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
        found = search_pruned(view, sizes, roots, depth, max_nodes, plies, pruning)
    not_finite = Fault.NOT_FINITE.where(~jnp.isfinite(found.values))
    fault = jnp.where(found.fault > 0, found.fault, not_finite)
    return Findings(
        jnp.where(fault > 0, jnp.nan, found.values),
        jnp.where(fault > 0, -1, found.action),
        jnp.where(fault > 0, jnp.nan, found.action_values),
        found.nodes,
        fault,
    )


_NESTED = jax.jit(_search, static_argnames=("plies", "max_bytes", "is_nested"))
# A chunk's kernels take microseconds, so splitting each between cores only slows them.
_OUTERMOST = jax.jit(
    _search,
    static_argnames=("plies", "max_bytes", "is_nested"),
    compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
)


def count_plies(depth: int, chances: int = MAX_CHANCES) -> int:
    """The height of the stack, rounded up so that several depths share a compilation."""
    return 8 * max(1, math.ceil((chances + 1) * depth / 8))


def check_count(name: str, value: Any, least: int, most: int) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def checked_view(rules: Any, evaluate: Any, params: Any, samples: int | None) -> View:
    if not isinstance(rules, ArrayRules):
        raise ValueError(
            f"a depth-limited search needs a game stated as ArrayRules, not {type(rules).__name__}"
        )
    if samples is not None:
        check_count("samples", samples, 1, _MAX_SAMPLES)
    if evaluate is None:
        if params is not None:
            raise ValueError("params are for a function passed as evaluate, and there is none")
        return View(rules, None, samples)
    if not callable(evaluate):
        raise ValueError(f"evaluate must be a function of a state, not {evaluate!r}")
    bound = () if params is None else (params,)
    return View(rules, jax.tree_util.Partial(evaluate, *bound), samples)


def checked_roots(rules: ArrayRules, roots: Any) -> Any:
    """The roots in the dtypes of the initial state."""
    state = jax.eval_shape(type(rules).initial, rules)
    check_structure("a root", roots, state)
    roots = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), roots, state)
    count = max(len(jnp.atleast_1d(x)) for x in jax.tree.leaves(roots))
    if not count:
        raise ValueError("there must be at least one root")
    for array, like in zip(jax.tree.leaves(roots), jax.tree.leaves(state), strict=True):
        if array.shape != (count, *like.shape):
            raise ValueError(
                f"each array of the roots needs one leading axis over them: expected the shape "
                f"{(count, *like.shape)}, not {array.shape}"
            )
    return roots


def with_keys(view: View, roots: Any, key: jax.Array | None) -> Any:
    """The roots as states of the view."""
    if view.samples is None:
        return roots, None
    if key is None:
        raise ValueError("samples need a key, such as jax.random.key(0)")
    typed = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    return roots, jax.random.bits(typed, (len(jax.tree.leaves(roots)[0]), 2), "uint32")


def checked_pruning(
    rules: ArrayRules, name: str | None, bounds: Any, every_action: bool
) -> Pruning | None:
    if name is not None and name not in PRUNINGS:
        raise unknown("pruning", name, PRUNINGS)
    if bounds is not None and name in (None, "alpha-beta"):
        raise ValueError("bounds are for star1 and star2 only")
    if name is None:
        return None
    if rules.num_players > 2:
        raise ValueError(
            f"pruning needs one player, or two whose payoffs sum to zero, not {rules.num_players}"
        )
    if name == "alpha-beta":
        bounds = -math.inf, math.inf
    else:
        bounds = rules.bounds if bounds is None else bounds
        if bounds is None:
            raise ValueError(f"{name} needs bounds on the values, and this game states none")
        if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise ValueError(f"bounds must be two finite numbers in rising order, not {bounds!r}")
    return Pruning(jnp.array(bounds, float), jnp.bool_(name == "star2"), jnp.bool_(every_action))
