"""The dense search of array rules, which prunes nothing and so can visit many nodes at once.

It goes depth first over chunks of nodes, in one compiled loop for any depth, and keeps a frame for
each ply on a stack of fixed height. A ply is one move, of a player or of chance. `dense_chunks.py`
explains chunks, frames and turns, and has the steps on them.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.chunks import blank_rows, put_row, row
from jaxcfr.kernels.sums import take
from jaxcfr.search.backup import choose
from jaxcfr.search.dense_chunks import (
    Edges,
    Frame,
    NodeChunk,
    back_up_turn,
    can_unroll_last_decision,
    next_chunk,
    next_leaves,
    open_chunk,
    root_chunk,
)
from jaxcfr.search.results import BatchResult, Fault
from jaxcfr.search.rules import RuleSizes, SearchTask

# The lanes of a chunk, for rules that are cheap or costly on a CPU, and on an accelerator.
# On a CPU, wider chunks leave the cache, and narrower ones pay more for starting each kernel.
# In a caller's `jit`, XLA would split heavy rules' kernels between cores unless they are short.
# A brief search is not vectorised, so there idle lanes cost most.
_LIGHT_LANES, _HEAVY_LANES, _DEVICE_LANES = 1024, 256, 2**17
_HEAVY_BYTES = 4096  # of work for one state, above which rules are heavy
_MIN_LANES = 4


class _FrameProgress(NamedTuple):
    """How far the search of one frame has come."""

    turn: jax.Array  # how many of a frame's turns are over
    values: jax.Array  # [player, lane]: backed up from those


class _DenseState(NamedTuple):
    """The state of the loop."""

    pending: NodeChunk  # to be opened next
    ply: jax.Array  # how many frames are above it; 0 again when the walk is over
    frames: Frame  # [ply, ...]
    progress: _FrameProgress  # [ply, ...]
    action_values: jax.Array  # [root, action, player]
    nodes: jax.Array
    fault: jax.Array


class _Climb(NamedTuple):
    """A frame on the way up, which gives its values to the one above if it is done."""

    ply: jax.Array
    own: _FrameProgress
    is_done: jax.Array
    edges: Edges
    table: jax.Array  # [root, action, player]: the roots' action values


def count_lanes(
    sizes: RuleSizes, players: int, plies: int, max_bytes: float, is_nested: bool, is_brief: bool
) -> int:
    """The widest chunk that keeps the working memory under the cap, reckoned in float64."""
    words = -(-max(sizes.actions, sizes.outcomes) // 32)
    frame = sizes.state_bytes + 8 * (3 + sizes.outcomes + words + 2 * players)
    copies = sizes.actions if can_unroll_last_decision(sizes) else 1
    table = 8 * sizes.actions * players
    lane = (plies + 16) * frame + copies * sizes.work_bytes + 4 * table
    if max_bytes < _MIN_LANES * lane:
        raise ValueError(
            f"this search needs max_bytes of at least {_MIN_LANES * lane:,}, not {max_bytes:,.0f}"
        )
    is_slow = is_brief or (is_nested and sizes.work_bytes > _HEAVY_BYTES)
    on_cpu = _HEAVY_LANES if is_slow else _LIGHT_LANES
    most = on_cpu if jax.default_backend() == "cpu" else _DEVICE_LANES
    return min(most, 1 << (int(max_bytes // lane).bit_length() - 1))


def search_dense(task: SearchTask, lanes: int, roots: Any, used: Any) -> BatchResult:
    """Search the first `used` of the roots at least one decision deep, `lanes` nodes at a time."""
    rules, depth, count = task.rules, task.depth, len(jax.tree.leaves(roots)[0])
    group = min(count, lanes)

    def search_group(totals: tuple[jax.Array, jax.Array], first: jax.Array) -> tuple[Any, Any]:
        chunk = root_chunk(rules, roots, used, first + jnp.arange(lanes, dtype="int32"), depth)
        walk = _search_chunk(task, chunk, group, *totals)
        return (walk.nodes, walk.fault), (walk.progress.values[0].T[:group], walk.action_values)

    start = jnp.zeros(()), jnp.int32(0)
    (nodes, fault), found = lax.scan(search_group, start, jnp.arange(0, count, group, "int32"))
    values, action_values = (x.reshape(-1, *x.shape[2:])[:count] for x in found)
    table = jnp.moveaxis(action_values, 0, -1)
    chosen, action = choose(jax.vmap(rules.player)(roots), table, ~jnp.isnan(table[:, 0]))
    # The loop chose among its own copies of these sums, which may round differently and so break
    # a tie another way. The values must be those of the action returned. A NaN stays, as a fault.
    values = jnp.where((action >= 0) & ~jnp.isnan(values.T), chosen, values.T).T
    return BatchResult(values, jnp.asarray(action, "int32"), action_values, nodes, fault)


def _search_chunk(
    task: SearchTask, roots: NodeChunk, count: int, nodes: jax.Array, fault: jax.Array
) -> _DenseState:
    """Search below one chunk of `count` roots. `nodes` and `fault` go on from earlier chunks."""
    rules, sizes, _, max_nodes, plies = task
    opener = jax.jit(functools.partial(open_chunk, rules, sizes))

    def take_in(
        frame: Frame, own: _FrameProgress, table: jax.Array, edges: Edges, values: jax.Array
    ) -> Any:
        """Back one turn's children up into a frame, and note the values of the roots' actions."""

        def record(table: jax.Array) -> jax.Array:
            root = take(frame.chunk.root, edges.parent)
            place = jnp.where((root >= 0) & (edges.weight > 0), root, count)
            return table.at[place, edges.move].set((edges.rewards + values).T, mode="drop")

        at_root = (frame.chunk.depth == roots.depth) & ~frame.is_chance
        own = _FrameProgress(own.turn + 1, back_up_turn(frame, own.turn, own.values, edges, values))
        return own, _when(at_root, record, table)

    def step(walk: _DenseState) -> _DenseState:
        """Open the pending chunk, climb past every frame that is done, and make the next chunk."""
        depth, ply = walk.pending.depth, walk.ply
        is_last = (depth == 1) & (roots.depth > 1)
        frame, values, nodes, children, fault = opener(walk.pending, is_last)
        has_leaves = (depth == 1) & ~frame.is_chance
        nodes = walk.nodes + nodes + has_leaves * children

        def evaluate(turn: jax.Array, carry: tuple[_FrameProgress, jax.Array]) -> Any:
            return take_in(frame, *carry, *next_leaves(rules, frame, turn))

        start = _FrameProgress(jnp.int32(0), values), walk.action_values
        own, table = lax.fori_loop(jnp.int32(0), has_leaves * frame.turns, evaluate, start)
        is_done = own.turn == frame.turns
        frames = _when(~is_done, lambda rows: put_row(rows, frame, ply), walk.frames)

        def climb(carry: _Climb) -> _Climb:
            ply = carry.ply - 1
            parent, own = row((frames, walk.progress), ply)
            own, table = take_in(parent, own, carry.table, carry.edges, carry.own.values)
            return _Climb(ply, own, own.turn == parent.turns, parent.chunk.edges, table)

        ply, own, is_done, _, table = lax.while_loop(
            lambda carry: carry.is_done & (carry.ply > 0),
            climb,
            _Climb(ply, own, is_done, frame.chunk.edges, table),
        )
        pending = lax.cond(
            is_done, lambda: roots, lambda: next_chunk(rules, row(frames, ply), own.turn)
        )
        progress = put_row(walk.progress, own, ply)
        ply = jnp.where(is_done, 0, ply + 1)
        faults = [fault, Fault.NODES.where(nodes > max_nodes), Fault.PLIES.where(ply > plies)]
        return _DenseState(pending, ply, frames, progress, table, nodes, jnp.stack(faults).max())

    shapes = jax.eval_shape(opener, roots, jnp.bool_(False))
    start = _DenseState(
        pending=roots,
        ply=jnp.int32(0),
        frames=blank_rows(shapes.frame, plies),
        progress=blank_rows(_FrameProgress(jnp.int32(0), shapes.values), plies),
        action_values=jnp.full((count, sizes.actions, rules.players), jnp.nan, float),
        nodes=nodes,
        fault=fault,
    )

    def goes_on(carry: tuple[_DenseState, Any]) -> Any:
        walk, is_first = carry
        return (is_first | (walk.ply > 0)) & (walk.fault == 0)

    return lax.while_loop(goes_on, lambda carry: (step(carry[0]), False), (start, True))[0]


def _when(condition: jax.Array, update: Callable[[Any], Any], arrays: Any) -> Any:
    """`update(arrays)` if the condition holds. A loop does that in place, where `cond` copies."""
    return lax.while_loop(
        lambda x: x[0], lambda x: (jnp.bool_(False), update(x[1])), (condition, arrays)
    )[1]
