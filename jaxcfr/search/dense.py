"""The search without pruning: depth first over chunks of nodes, in one loop for any depth."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.sums import put, take
from jaxcfr.search import horizon
from jaxcfr.search.backup import choose
from jaxcfr.search.findings import Fault, Findings
from jaxcfr.search.frames import (
    Chunk,
    Edges,
    Frame,
    absorb,
    next_chunk,
    next_leaves,
    open_chunk,
    root_chunk,
)
from jaxcfr.search.lanes import Sizes
from jaxcfr.search.views import View

# Wider chunks leave the cache, and narrower ones pay more for starting each kernel.
_MAX_LANES = 4096
_MIN_LANES = 4


class _Walk(NamedTuple):
    pending: Chunk  # to be opened next
    stack: Frame  # [ply, ...]: the frames above it
    ply: jax.Array  # how many those are; 0 again when the walk is over
    values: jax.Array  # [player, lane]: of the last frame that was worked on
    action_values: jax.Array  # [root, action, player]
    nodes: jax.Array
    fault: jax.Array


def count_lanes(sizes: Sizes, players: int, plies: int, max_bytes: float) -> int:
    """The widest chunk that keeps the working memory under the cap, reckoned in float64."""
    words = -(-max(sizes.actions, sizes.outcomes) // 32)
    frame = sizes.state_bytes + 8 * (3 + sizes.outcomes + words + 2 * players)
    copies = sizes.actions if horizon.suits(sizes) else 1
    table = 8 * sizes.actions * players
    lane = (plies + 16) * frame + copies * sizes.work_bytes + 4 * table
    if max_bytes < _MIN_LANES * lane:
        raise ValueError(
            f"this search needs max_bytes of at least {_MIN_LANES * lane:,}, not {max_bytes:,.0f}"
        )
    return min(_MAX_LANES, 1 << (int(max_bytes // lane).bit_length() - 1))


def search_dense(
    view: View,
    sizes: Sizes,
    roots: Any,
    depth: jax.Array,
    max_nodes: jax.Array,
    plies: int,
    lanes: int,
) -> Findings:
    """Search roots `[root, ...]` at least one decision deep, `lanes` nodes at a time."""
    count = len(jax.tree.leaves(roots)[0])
    group = min(count, lanes)

    def search_group(totals: Any, first: jax.Array) -> tuple[Any, Any]:
        chunk = root_chunk(view, roots, first + jnp.arange(lanes, dtype="int32"), depth)
        walk = _walk(view, sizes, chunk, group, *totals, max_nodes, plies)
        return (walk.nodes, walk.fault), (walk.values.T[:group], walk.action_values)

    start = jnp.zeros(()), jnp.int32(0)
    (nodes, fault), found = lax.scan(search_group, start, jnp.arange(0, count, group, "int32"))
    values, action_values = (x.reshape(-1, *x.shape[2:])[:count] for x in found)
    table = jnp.moveaxis(action_values, 0, -1)
    _, action = choose(jax.vmap(view.player)(roots), table, ~jnp.isnan(table[:, 0]))
    return Findings(values, jnp.asarray(action, "int32"), action_values, nodes, fault)


def _walk(
    view: View,
    sizes: Sizes,
    roots: Chunk,
    count: int,
    nodes: jax.Array,
    fault: jax.Array,
    max_nodes: jax.Array,
    plies: int,
) -> _Walk:
    opened = jax.jit(functools.partial(open_chunk, view, sizes))

    def take_in(frame: Frame, edges: Edges, values: jax.Array, table: jax.Array) -> Any:
        def record(_: Any, table: jax.Array) -> jax.Array:
            root = take(frame.chunk.root, edges.parent)
            row = jnp.where((root >= 0) & (edges.weight > 0), root, count)
            return table.at[row, edges.index].set((edges.rewards + values).T, mode="drop")

        # A loop of one turn or none updates the table in place, where `cond` would copy it.
        at_root = (frame.chunk.depth == roots.depth) & ~frame.is_chance
        return absorb(frame, edges, values), lax.fori_loop(
            0, at_root.astype("int32"), record, table
        )

    def step(walk: _Walk) -> _Walk:
        depth = walk.pending.depth
        top, nodes, fault = opened(walk.pending, (depth == 1) & (roots.depth > 1))
        has_leaves = (depth == 1) & ~top.is_chance
        nodes = walk.nodes + nodes + has_leaves * top.live.count

        def evaluate(carry: tuple[Frame, jax.Array]) -> Any:
            return take_in(carry[0], *next_leaves(view, carry[0]), carry[1])

        def climb(carry: tuple[Frame, jax.Array, jax.Array]) -> Any:
            child, table, ply = carry
            parent = jax.tree.map(lambda x: x[ply - 1], walk.stack)
            return *take_in(parent, child.chunk.edges, child.values, table), ply - 1

        carry = lax.while_loop(
            lambda carry: has_leaves & ~carry[0].is_done, evaluate, (top, walk.action_values)
        )
        top, table, ply = lax.while_loop(
            lambda carry: carry[0].is_done & (carry[2] > 0), climb, (*carry, walk.ply)
        )
        stack = jax.tree.map(lambda rows, row: put(rows, row, ply), walk.stack, top)
        ply = jnp.where(top.is_done, 0, ply + 1)
        faults = [fault, Fault.NODES.where(nodes > max_nodes), Fault.PLIES.where(ply > plies)]
        pending = lax.cond(top.is_done, lambda: top.chunk, lambda: next_chunk(view, top))
        return _Walk(pending, stack, ply, top.values, table, nodes, jnp.stack(faults).max())

    frame = jax.eval_shape(opened, roots, jnp.bool_(False))[0]
    start = _Walk(
        pending=roots,
        stack=jax.tree.map(lambda x: jnp.zeros((plies, *x.shape), x.dtype), frame),
        ply=jnp.int32(0),
        values=roots.edges.rewards,
        action_values=jnp.full((count, sizes.actions, view.players), jnp.nan, float),
        nodes=nodes,
        fault=fault,
    )

    def goes_on(carry: tuple[_Walk, jax.Array]) -> jax.Array:
        walk, is_first = carry
        return (is_first | (walk.ply > 0)) & (walk.fault == 0)

    return lax.while_loop(goes_on, lambda carry: (step(carry[0]), False), (start, True))[0]
