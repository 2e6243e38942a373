"""Refuse array rules whose tree is too large or endless, long before the limit is reached."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.batches import Batched, Leaves, select
from jaxcfr.compiling.programs import successor
from jaxcfr.compiling.rows import differ, packed
from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.compiling.size import TooLarge, too_deep, too_large
from jaxcfr.defaults import MAX_DEPTH

_LINES = 1024
_REPEATS = 3
_LONG_LINE = 500
_HUGE = 1e30


def check_tree(batched: Batched, name: str, seen: int, limit: int) -> None:
    """Raise if the tree has, or is sure enough to have, more histories than the limit."""
    rng = np.random.default_rng(0)
    estimates = []
    # One estimate can be far too high, so each of several must be past the limit.
    for _ in range(_REPEATS):
        estimates.append(_estimate(batched, name, rng))
        if seen <= limit and estimates[-1] <= 1.25 * limit:
            return
    raise too_large(name, max(seen, float(np.median(estimates))), limit, _HUGE)


def _estimate(batched: Batched, name: str, rng: np.random.Generator) -> float:
    """Expand the tree, but keep only a random few histories of each depth, which stand for all."""
    states, mover, _, _ = batched.root()
    earlier = packed(states)  # of each line, its state at the last depth that is a power of two
    size = weight = 1.0
    for depth in range(1, MAX_DEPTH + 2):
        going = np.flatnonzero(mover != TERMINAL)
        if not len(going) or size >= _HUGE:
            return size
        states, mover, earlier = select(states, going), mover[going], earlier[going]
        if depth == _LONG_LINE and _is_endless(batched, states, depth):
            break
        moves = batched.moves(states, mover)
        count = len(moves.move)
        kept = rng.choice(count, min(count, _LINES), replace=False)
        size += weight * count
        weight *= count / len(kept)
        parent = moves.parent[kept]
        states, mover, _, _ = batched.children(states, mover, parent, moves.move[kept])
        now, earlier = packed(states), earlier[parent]
        for again in np.flatnonzero(~differ(now, earlier))[:1]:
            raise TooLarge(
                f"{name} is too large: it can return to {batched.show(states, again)}, so a line "
                "of play never ends. `jaxcfr search` solves games whose states repeat"
            )
        if depth.bit_count() == 1:
            earlier = now
    raise too_deep(name)


def _is_endless(batched: Batched, states: Leaves, depth: int) -> bool:
    """Follow one long line on the device, where a call for each move would take many seconds."""
    with jax.enable_x64(True):
        return bool(_outlasts(batched.rules, batched.one(states, 0), MAX_DEPTH - depth + 1))


@jax.jit
def _outlasts(rules: ArrayRules, state: Any, moves: int) -> jax.Array:
    def step(line: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        state, made, _ = line
        mover = jnp.asarray(rules.player(state))
        legal, chance = jnp.asarray(rules.legal(state), bool), jnp.asarray(rules.chance(state)) > 0
        width = max(len(legal), len(chance))
        legal, chance = (jnp.pad(mask, (0, width - len(mask))) for mask in (legal, chance))
        numbers = jnp.arange(width, dtype=np.int32)
        children = jax.vmap(lambda move: successor(rules, state, mover, move))(numbers)
        going = jnp.where(mover == CHANCE, chance, legal)
        going &= jax.vmap(rules.player)(children) != TERMINAL
        return jax.tree.map(lambda leaf: leaf[going.argmax()], children), made + 1, going.any()

    start: tuple[Any, Any, Any] = state, 0, True
    going: jax.Array = jax.lax.while_loop(lambda line: line[2] & (line[1] < moves), step, start)[2]
    return going
