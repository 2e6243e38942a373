"""The two programs that expand array rules: the moves at a state, and the result of a move.

Both are compiled for one size of chunk, and tracing them checks the shapes that the rules give.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.conforming import as_mover, like, per_player, shaped
from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.kernels.options import NO_LIBRARIES, ONE_CORE, PLAIN_EMITTERS

_MAX_CHUNK, _CHUNK_BYTES = 4096, 1 << 20

# Most games take longer to compile than to expand. These settings halve that time on a CPU.
QUICK_TO_COMPILE: dict[str, Any] = {
    **ONE_CORE,
    **NO_LIBRARIES,
    **PLAIN_EMITTERS,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_backend_optimization_level": 1,
}


@functools.lru_cache(maxsize=32)
def programs(kind: Any, shapes: tuple[Any, ...]) -> tuple[Any, int, Any, Any]:
    """A state's shapes, the size of a chunk, and `options` and `advance` compiled for chunks."""
    rules = kind.unflatten(shapes)
    state = jax.eval_shape(_initial, rules)
    leaves, structure = jax.tree.flatten(state)
    # Under `jit`, each is traced once for both its shapes and its batches.
    options = jax.jit(lambda rules, state: _options(rules, jax.tree.unflatten(structure, state)))
    row = jax.tree.leaves((leaves, options.eval_shape(rules, leaves)))
    fitting = _CHUNK_BYTES // max(1, sum(leaf.size * leaf.dtype.itemsize for leaf in row))
    chunk = min(_MAX_CHUNK, 1 << max(4, fitting.bit_length()))

    def advance(rules: ArrayRules, state: list[jax.Array], mover: Any, move: Any) -> Any:
        return _advance(rules, jax.tree.unflatten(structure, state), mover, move)

    def lowered(function: Callable[..., Any], *inputs: Any) -> Any:
        batched = jax.vmap(function, (None, *(0,) * len(inputs)))
        return jax.jit(batched, compiler_options=QUICK_TO_COMPILE).lower(rules, *inputs)

    states = [jax.ShapeDtypeStruct((chunk, *leaf.shape), leaf.dtype) for leaf in leaves]
    numbers = jax.ShapeDtypeStruct((chunk,), np.int32)
    # Lowering can crash while another thread compiles, so it all comes first.
    both = lowered(options, states), lowered(advance, states, numbers, numbers)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda program: program.compile(), both)
    return state, chunk, first, second


def _initial(rules: ArrayRules) -> Any:
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), rules.initial())
    if not jax.tree.leaves(state):
        raise ValueError(f"initial() must give a state that holds an array, not {state!r}")
    return state


def _options(rules: ArrayRules, state: Any) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    legal = shaped("legal(state)", rules.legal(state), bool, None)
    chance = shaped("chance(state)", rules.chance(state), float, None)
    if (key := rules.infoset(state)) is not None:
        key = jnp.asarray(key).ravel()
        if jnp.issubdtype(key.dtype, jnp.inexact):
            raise ValueError(f"infoset(state) must give integers, not {key.dtype}")
    return legal, chance, key


def successor(rules: ArrayRules, state: Any, mover: jax.Array, move: jax.Array) -> Any:
    """The state after an action or an outcome of chance, in the types of the one before."""
    is_chance = mover == CHANCE
    acted = like(state, rules.child(state, jnp.where(is_chance, 0, move)), "child")
    drawn = like(state, rules.chance_child(state, jnp.where(is_chance, move, 0)), "chance_child")
    return jax.tree.map(functools.partial(jax.lax.select, is_chance), drawn, acted)


def _advance(rules: ArrayRules, state: Any, mover: jax.Array, move: jax.Array) -> tuple[Any, ...]:
    # The move from a terminal state starts a new game, which saves compiling a third program.
    restart = functools.partial(jax.lax.select, mover == TERMINAL)
    child = jax.tree.map(restart, _initial(rules), successor(rules, state, mover, move))
    after, players = as_mover(rules.player(child)), rules.num_players
    payoffs = jnp.where(after == TERMINAL, per_player("payoffs", rules.payoffs(child), players), 0)
    if (rewards := rules.rewards(state, jnp.where(mover >= 0, move, 0))) is not None:
        rewards = jnp.where(mover >= 0, per_player("rewards", rewards, players), 0)
    return jax.tree.leaves(child), after, payoffs, rewards
