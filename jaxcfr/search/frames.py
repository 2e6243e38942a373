"""A chunk of nodes in the dense search: how it is opened, gives children, and takes their values.

All nodes of a chunk have the same depth, and either chance moves or players do. Where the kinds
are mixed, chance goes first, and each player's node waits as its own only child.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.kernels.sums import materialise, take
from jaxcfr.search import horizon
from jaxcfr.search.backup import backup
from jaxcfr.search.compaction import Live, number, pack
from jaxcfr.search.findings import Fault, is_bad_chance, is_bad_mover
from jaxcfr.search.lanes import Sizes, pick, select
from jaxcfr.search.lanewise import each
from jaxcfr.search.views import View


class Edges(NamedTuple):
    """How each node of a chunk hangs from the chunk above."""

    parent: jax.Array  # [lane]: its lane there
    index: jax.Array  # [lane]: the action or outcome
    weight: jax.Array  # [lane]: its probability, 1 under a player, and 0 for padding
    rewards: jax.Array  # [player, lane]


class Chunk(NamedTuple):
    states: Any  # [..., lane]
    root: jax.Array  # [lane]: which root this is, or -1
    depth: jax.Array  # decisions left
    edges: Edges


class Frame(NamedTuple):
    chunk: Chunk
    mover: jax.Array  # [lane]
    is_chance: jax.Array
    probabilities: jax.Array  # [outcome, lane]
    live: Live
    taken: jax.Array  # how many children have given their values
    values: jax.Array  # [player, lane]: backed up from those

    @property
    def is_done(self) -> jax.Array:
        return self.taken >= self.live.count


def root_chunk(view: View, roots: Any, chosen: jax.Array, depth: jax.Array) -> Chunk:
    """Some of the roots `[root, ...]`, with padding where a number is past the last."""
    count, lane = len(jax.tree.leaves(roots)[0]), jnp.arange(len(chosen), dtype="int32")
    states = pick(
        jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), roots), jnp.minimum(chosen, count - 1)
    )
    edges = Edges(lane, lane, (chosen < count).astype(float), jnp.zeros((view.players, len(lane))))
    return Chunk(states, lane, depth, edges)


def open_chunk(
    view: View, sizes: Sizes, chunk: Chunk, is_last: jax.Array
) -> tuple[Frame, jax.Array, jax.Array]:
    """The frame, how many nodes it answers for, and any fault.

    `is_last` allows nodes that have one decision left to be finished at once.
    """
    states, width = chunk.states, max(sizes.actions, sizes.outcomes)
    is_real = chunk.edges.weight > 0
    mover = materialise(jnp.where(is_real, each(view.player)(states), TERMINAL))
    is_chance, decides = mover == CHANCE, mover >= 0
    has_chance = is_chance.any()
    values = jnp.where(mover == TERMINAL, each(view.payoffs)(states), 0)
    waiting = jnp.where(decides, jnp.arange(sizes.outcomes)[:, None] == 0, 0.0).astype(float)

    def roll() -> tuple[jax.Array, jax.Array]:
        probabilities = materialise(jnp.where(is_chance, each(view.chance)(states), waiting))
        return probabilities, Fault.CHANCE.where(is_chance & is_bad_chance(probabilities))

    probabilities, fault = lax.cond(has_chance, roll, lambda: (waiting, jnp.int32(0)))
    outcomes = pack(probabilities > 0, sizes.outcomes)
    is_open, below = is_chance | decides, jnp.zeros_like(mover)
    if horizon.suits(sizes):
        last = horizon.last_decision(view, states, mover, outcomes * is_last, probabilities)
        is_closed = is_last & is_open & (last.nodes >= 0)
        values = jnp.where(is_closed, last.values, values)
        is_open, below = is_open & ~is_closed, jnp.maximum(last.nodes, 0)

    def children_of_chance() -> tuple[Live, jax.Array]:
        words = jnp.pad(outcomes * is_open, ((0, -(-width // 32) - len(outcomes)), (0, 0)))
        return number(words), jnp.int32(0)

    def children_of_players() -> tuple[Live, jax.Array]:
        words = materialise(pack(materialise(each(view.legal)(states)), width) * is_open)
        return number(words), Fault.NO_ACTION.where(is_open & ~words.any(0))

    def no_children() -> tuple[Live, jax.Array]:
        return jax.tree.map(jnp.zeros_like, children_of_chance())

    kind = is_open.any() * (1 + has_chance)
    live, stuck = lax.switch(kind, [no_children, children_of_players, children_of_chance])
    fault = jnp.stack([fault, stuck, Fault.PLAYER.where(is_bad_mover(mover, view.players))]).max()
    nodes = (below + (is_real & ~(has_chance & decides & is_open))).sum()
    return Frame(chunk, mover, has_chance, probabilities, live, jnp.int32(0), values), nodes, fault


def next_chunk(view: View, frame: Frame, numbers: jax.Array | None = None) -> Chunk:
    """The next children of a frame, or those with these numbers."""
    parent, index, is_real = _next_edges(frame, numbers)
    chunk = frame.chunk
    states = pick(chunk.states, parent)

    def by_chance() -> Chunk:
        waits = take(frame.mover, parent) >= 0
        weight = take(frame.probabilities.ravel(), index * len(parent) + parent)
        return Chunk(
            select(waits, states, each(view.chance_child)(states, index)),
            jnp.where(waits, take(chunk.root, parent), -1),
            chunk.depth,
            Edges(parent, index, weight * is_real, jnp.zeros_like(frame.values)),
        )

    def by_players() -> Chunk:
        children, rewards = each(view.move)(states, index)
        edges = Edges(parent, index, is_real.astype(float), rewards)
        return Chunk(children, jnp.full_like(parent, -1), chunk.depth - 1, edges)

    children: Chunk = lax.cond(frame.is_chance, by_chance, by_players)
    return children


def next_leaves(view: View, frame: Frame) -> tuple[Edges, jax.Array]:
    """The next children of players who have the last decision, and their values."""
    parent, index, is_real = _next_edges(frame)
    states = pick(frame.chunk.states, parent)
    children, rewards = materialise(each(view.move)(states, index))
    return Edges(parent, index, is_real.astype(float), rewards), each(view.leaf)(children)


def absorb(frame: Frame, edges: Edges, values: jax.Array) -> Frame:
    """The frame with its next children's values `[player, lane]` backed up."""
    lanes = len(frame.mover)
    first, end = materialise([span - frame.taken for span in frame.live.spans()])
    mover, so_far = materialise((jnp.where(frame.is_chance, CHANCE, frame.mover), frame.values))
    childs_mover = take(mover, edges.parent)
    elder_siblings = jnp.arange(lanes, dtype="int32") - jnp.maximum(take(first, edges.parent), 0)
    elder_siblings = jnp.where(edges.weight > 0, elder_siblings, 0)

    # Siblings lie side by side. Each lane takes in twice as many of them at every step.
    def double(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        shift, values = carry
        padded = materialise(jnp.concatenate([values, values], -1))
        earlier = lax.dynamic_slice_in_dim(padded, lanes - shift, lanes, -1)
        return 2 * shift, _merge(childs_mover, earlier, elder_siblings >= shift, values)

    most = elder_siblings.max()
    start = jnp.int32(1), edges.weight * (edges.rewards + values)
    _, runs = lax.while_loop(lambda carry: carry[0] <= most, double, start)
    is_here = jnp.maximum(first, 0) < jnp.minimum(end, lanes)
    arrived = pick(runs, jnp.clip(end - 1, 0, lanes - 1))
    merged = _merge(mover, so_far, first < 0, arrived)
    return frame._replace(taken=frame.taken + lanes, values=jnp.where(is_here, merged, so_far))


def _merge(
    mover: jax.Array, earlier: jax.Array, has_earlier: jax.Array, later: jax.Array
) -> jax.Array:
    """Back up two runs of siblings, whose values under chance are already weighted."""
    weights = jnp.stack([has_earlier, jnp.ones_like(has_earlier)]).astype(later.dtype)
    return jnp.asarray(backup(mover, jnp.stack([earlier, later]), weights)[0])


def _next_edges(
    frame: Frame, numbers: jax.Array | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    if numbers is None:
        numbers = frame.taken + jnp.arange(len(frame.mover), dtype="int32")
    # Padding repeats the last child, so that the rules meet no state that play could not reach.
    return *frame.live.find(jnp.minimum(numbers, frame.live.count - 1)), numbers < frame.live.count
