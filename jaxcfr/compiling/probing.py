"""Refuse array rules whose tree is too large or endless, long before the limit is reached."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.batches import Batched, Leaves, select
from jaxcfr.compiling.programs import successor
from jaxcfr.compiling.rows import differ, packed
from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.compiling.size import (
    HUGE,
    MARGIN,
    MAX_NUMBERED,
    SEQUENCE_BYTES,
    TooLarge,
    obstacle,
    terminal_bytes,
    too_deep,
    too_large,
)
from jaxcfr.defaults import MAX_DEPTH
from jaxcfr.jitting import jit

_LINES = 1024
_REPEATS = 3
_LONG_LINE = 500
_SEARCH = (
    "It can be searched with no tree: `jaxcfr search` looks ahead with --depth 2, and with no "
    "depth solves it if its distinct states are few enough. In Python these are "
    "jaxcfr.search.search(game, 2) and jaxcfr.search.solve_states"
)


class _Size(NamedTuple):
    histories: float
    needed: float  # bytes


def check_tree(batched: Batched, name: str, seen: int, limit: int, held: float) -> float:
    """Raise if the tree is sure enough to pass the limit or the memory, or else estimate its size.

    Args:
        held: the bytes that the infosets found so far will need, if the game hides anything.
    """
    rng = np.random.default_rng(0)
    sizes = []
    # One estimate can be far too high, so each of several must be too large.
    for _ in range(_REPEATS):
        sizes.append(size := _estimate(batched, name, rng))
        histories = max(seen, size.histories / MARGIN)
        if histories <= limit and not obstacle(histories, held + size.needed / MARGIN):
            return size.histories
    histories, needed = np.median(sizes, axis=0).tolist()
    histories = max(seen, histories)
    raise too_large(
        name, histories, limit, obstacle(histories, held + needed), _advice(batched.rules)
    )


def check_states(rules: ArrayRules, name: str) -> None:
    """Raise before anything is compiled, if the rules tell of more states than any tree holds."""
    if rules.least_states > MAX_NUMBERED:
        raise TooLarge(
            f"{name} is too large: it has more states than the {MAX_NUMBERED:,} histories that a "
            f"tree can number. {_advice(rules)}"
        )


def _advice(rules: ArrayRules) -> str:
    hides = type(rules).infoset is not ArrayRules.infoset
    return "Only a smaller game can be compiled" if hides else _SEARCH


def _estimate(batched: Batched, name: str, rng: np.random.Generator) -> _Size:
    """Expand the tree, but keep only a random few histories of each depth, which stand for all."""
    states, mover, _, _ = batched.root()
    earlier = packed(states)  # of each line, its state at the last depth that is a power of two
    size = weight = 1.0
    kept_bytes = level_bytes = 0.0  # a level of states is let go before the layout is made
    for depth in range(1, MAX_DEPTH + 2):
        going = np.flatnonzero(mover != TERMINAL)
        if not len(going) or size >= HUGE:
            return _Size(size, max(kept_bytes, level_bytes))
        level_bytes = max(level_bytes, weight * len(going) * batched.state_bytes)
        states, mover, earlier = select(states, going), mover[going], earlier[going]
        if depth == _LONG_LINE and _is_endless(batched, states, depth):
            break
        moves = batched.moves(states, mover)
        count = len(moves.move)
        kept = rng.choice(count, min(count, _LINES), replace=False)
        size += weight * count
        if not batched.has_infosets:
            kept_bytes += weight * moves.width[mover >= 0].sum() * SEQUENCE_BYTES
        weight *= count / len(kept)
        parent = moves.parent[kept]
        states, mover, payoffs, won = batched.children(states, mover, parent, moves.move[kept])
        if len(ends := payoffs[mover == TERMINAL]):
            paying = np.count_nonzero(ends) / ends.size if won is None else 1
            kept_bytes += weight * len(ends) * terminal_bytes(ends.shape[1], paying)
        now, earlier = packed(states), earlier[parent]
        for again in np.flatnonzero(~differ(now, earlier))[:1]:
            raise TooLarge(
                f"{name} is too large: it can return to {batched.show(states, again)}, so a line "
                f"of play never ends. {_advice(batched.rules)}"
            )
        if depth.bit_count() == 1:
            earlier = now
    raise too_deep(name)


def _is_endless(batched: Batched, states: Leaves, depth: int) -> bool:
    """Follow one long line on the device, where a call for each move would take many seconds."""
    with jax.enable_x64(True):
        return bool(_outlasts(batched.rules, batched.one(states, 0), MAX_DEPTH - depth + 1))


@jit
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
