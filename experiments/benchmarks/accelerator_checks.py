"""Small jobs whose numbers must be the same on every device. `accelerator.py` compares them.

Regret matching turns a tie, broken by rounding, into another strategy. So the operators are checked
with a smooth rule, and the solvers with payoffs that have no ties.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxcfr.games.pig import pig

import jaxcfr
from jaxcfr import betting, normal, pure, search
from jaxcfr.holdem import Spot
from jaxcfr.kernels.sums import add_at, take

_ITERATIONS = 20
_RANGES = "AA,KQs:0.6,JTo:0.3,99,76s", "QQ:0.8,AKo:0.7,T9s,55"


class Smooth(jaxcfr.Rule):
    """CFR+ with a rounded corner. Like the usual rules, its weights are its whole state."""

    def update(self, state: jax.Array, feedback: jaxcfr.Feedback) -> tuple[jax.Array, jax.Array]:
        weights = jnp.logaddexp(state + feedback.regrets, 0)
        return weights, weights


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).normal(size=shape)


@functools.cache
def without_ties(spec: str = "leduc(raises=1)") -> jaxcfr.Game:
    """A catalogue game on the sparse operator, with noise in its payoffs that sums to zero."""
    game = jaxcfr.load(spec)
    added = noise(*game.payoffs.shape)
    return game.with_payoffs(game.payoffs + added - added.mean(1, keepdims=True))


def spot(board: str, bets: str = "50%") -> Spot:
    return Spot(board, 100, 200, *_RANGES, bets=bets, raises="a")


def solved(game: Any, algorithm: Any, iterations: int = _ITERATIONS, **options: Any) -> Any:
    result = jaxcfr.solve(game, algorithm, iterations, **options)
    return result.values, result.nash_conv, result.policy.probabilities


def solver(algorithm: str, iterations: int = _ITERATIONS) -> Callable[[], Any]:
    return lambda: solved(without_ties(), algorithm, iterations)


def operator(game: Callable[[], Any], dtype: str) -> Any:
    return solved(game(), Smooth(), 5, dtype=dtype)


def by_index(function: Callable[..., Any]) -> Any:
    """A function of (table, indices, rows), where so many rows meet that a race would show."""
    index = np.random.default_rng(0).integers(0, 50, 100_000).astype(np.uint16)
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(function)(noise(64, 8), index, noise(len(index), 8)))


def take_gradient(table: jax.Array, index: jax.Array, slopes: jax.Array) -> Any:
    return jax.grad(lambda table: jnp.sum(take(table, index) * slopes))(table)


def policy_gradient() -> Any:
    game = without_ties()
    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(pure.nash_conv, 1))(game, jaxcfr.uniform_policy(game))
        return jax.device_get(slopes.probabilities)


def rough_policy() -> jaxcfr.Policy:
    return jaxcfr.solve(without_ties(), "dcfr", _ITERATIONS).policy


def with_no_tree() -> Any:
    run: Any = jaxcfr.solve("goofspiel", jaxcfr.mccfr_external(Smooth()), 5, tree=False)
    return run.policy.at(run.rules.initial())


def searched(**options: Any) -> Callable[[], Any]:
    return lambda: search.search(pig(goal=20), 4, **options).values


def hidden_search() -> Any:
    states = [pig(goal=20).initial()._replace(total=total) for total in (3, 8)]
    return search.search_hidden(pig(goal=20), 4, states, [0.3, 0.7]).action_values


def tree_values() -> Any:
    game = jaxcfr.load("tic_tac_toe")
    return search.tree_values(game, noise(4, *game.payoffs.shape)).values


def over_matrices(function: Callable[..., Any]) -> Any:
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(jax.vmap(function))(*noise(2, 100, 3, 3)))


def match() -> Any:
    game = without_ties()
    played = jaxcfr.match(game, rough_policy(), jaxcfr.uniform_policy(game), 10_000, aivat="a")
    return played.mean, played.deviations


def resolved() -> Any:
    """The gadget's game is that of re-solving, whose own run would depend on ties."""
    game = jaxcfr.load(spot("Kh9d5c3s2h"))
    blueprint = jaxcfr.solve(game, Smooth(), 5, dtype="float64").policy
    return solved(jaxcfr.gadget(game, blueprint, "check", 0).game, Smooth(), 5, dtype="float64")


OPERATORS: dict[str, Callable[[], Any]] = {
    "sparse": without_ties,
    "dense": lambda: noise(60, 50),
    "matrix": lambda: "leduc(ranks=17,raises=1)",  # enough hands for a matrix product
    "cards": lambda: spot("Kh9d5c3s2h"),
}
# Those on which the benchmark's figures rest, and the sums whose order a GPU could change.
FIRST_CHECKS: dict[str, Callable[[], Any]] = {
    **{
        f"{name}-{dtype}": functools.partial(operator, game, dtype)
        for name, game in OPERATORS.items()
        for dtype in ("float32", "float64")
    },
    "three-streets-float32": lambda: operator(lambda: spot("Kh9h5c", "a"), "float32"),
    "bucket-sums": lambda: by_index(add_at),
    "buckets": lambda: solved(
        jaxcfr.abstract(spot("Kh9h5c3s"), "strength(count=2)"), Smooth(), 5, dtype="float64"
    ),
    "take-gradient": lambda: by_index(take_gradient),
    "policy-gradient": policy_gradient,
}
CHECKS: dict[str, Callable[[], Any]] = {
    **FIRST_CHECKS,
    "three-players": lambda: solved(without_ties("kuhn(players=3)"), "cfr+"),
    "regret-matching": solver("regret-matching"),
    "dcfr": solver("dcfr"),
    "pdcfr+": solver("pdcfr+"),
    "cfr-br": solver("cfr-br"),
    "zero-reach": solver("zero-reach"),
    "partial-pruning": solver("partial-pruning(threshold=2)", 100),
    "rbp": solver("rbp(threshold=2)", 100),
    "brp": solver("brp(threshold=2)", 100),
    "mccfr-external": lambda: solved(
        without_ties(), jaxcfr.mccfr_external(Smooth(), baseline=True)
    ),
    "mccfr-outcome": lambda: solved(without_ties(), jaxcfr.mccfr_outcome(Smooth())),
    "mccfr-chance": lambda: solved(without_ties(), jaxcfr.mccfr_chance(Smooth())),
    "warm-start": lambda: solved(without_ties(), "cfr", warm_start=rough_policy()),
    "expectimax": searched(),
    "sampled-search": searched(samples=3),
    "star2": searched(pruning="star2"),
    "hidden-search": hidden_search,
    "tree-values": tree_values,
    "repeating-states": lambda: search.solve_states("pig(goal=10)").values,
    "equilibria": lambda: over_matrices(normal.extreme_equilibria),
    "lemke-howson": lambda: over_matrices(normal.lemke_howson),
    "fictitious-play": lambda: over_matrices(lambda row, _: normal.fictitious_play(row).strategies),
    "descent": lambda: normal.exploitability_descent(without_ties(), steps=5).history,
    "match": match,
    "re-solving": resolved,
    "saef": lambda: betting.saef("continuous_leduc", 10, grid=3).exploitability,
    "no-tree": with_no_tree,  # last, as it may be slow to compile for a GPU
}


def check(name: str) -> dict[str, Any]:
    numbers = np.concatenate(jax.tree.leaves(CHECKS[name]()), axis=None, dtype=float)
    dtype = "float32" if name.endswith("float32") else "float64"
    return {"numbers": numbers.tolist(), "dtype": dtype}
