"""The steps of the dense search on one chunk of nodes. `dense.py` has the loop that takes them.

A chunk holds a fixed number of nodes, each in a lane on the last axis of its arrays. Opening it
(`open_chunk`) gives a frame, which knows every node's moves. The children are then made in turns,
one chunk each (`next_chunk`), and their values are backed up into the frame (`back_up_turn`).

All nodes of a chunk have the same decisions left, and either chance moves or players do. Where the
kinds are mixed, chance goes first, and each player's node waits as its own only child.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.compiler.array_rules import is_bad_mover
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.kernels.chunks import (
    ChildIndex,
    count_children,
    index_children,
    nth_bit,
    pack_mask,
    pad_mask,
    pop_child,
    select,
    take_lanes,
)
from jaxcfr.kernels.lanewise import each
from jaxcfr.kernels.sums import take, total
from jaxcfr.kernels.xla import materialise, traced_once
from jaxcfr.search.backup import average, backup, choose
from jaxcfr.search.results import Fault, is_bad_chance
from jaxcfr.search.rules import RuleSizes, SearchRules

# The last decision is unrolled only in a game within these three limits.
_MAX_ACTIONS = 12
_MAX_OUTCOMES = 256
_MAX_LEAF_BYTES = 4096  # a costlier evaluation should not be wasted on illegal actions

_ALIGNED_SHARE = 0.85  # compacting must cut the turns to under this share to pay for its gathers

_T = TypeVar("_T")


class Edges(NamedTuple):
    """How each node of a chunk hangs from the chunk above."""

    parent: jax.Array  # [lane]: its lane there
    move: jax.Array  # [lane]: the action or outcome
    weight: jax.Array  # [lane]: its probability, 1 under a player, and 0 for padding
    rewards: jax.Array  # [player, lane]


class NodeChunk(NamedTuple):
    """A fixed number of nodes, some of which may be padding."""

    states: Any  # [..., lane]
    root: jax.Array  # [lane]: which root this is, or -1
    depth: jax.Array  # decisions left
    edges: Edges


class Frame(NamedTuple):
    """An opened chunk. Its children come in `turns` chunks of their own."""

    chunk: NodeChunk
    mover: jax.Array  # [lane]
    is_chance: jax.Array  # whether chance moves in this frame, while the players' nodes wait
    probabilities: jax.Array  # [outcome, lane]
    child_index: ChildIndex
    turns: jax.Array
    # Whether turn k gives every lane its own kth child, which needs no gathers. Where that would
    # leave many lanes idle, the children are compacted. It is None with over 32 moves, as
    # they then always are.
    is_aligned: jax.Array | None


class OpenedChunk(NamedTuple):
    """What `open_chunk` finds."""

    frame: Frame
    values: jax.Array  # [player, lane]: of the nodes that need no more search
    nodes: jax.Array  # how many states it adds to the count of those visited
    children: jax.Array  # how many it has
    fault: jax.Array


def root_chunk(
    rules: SearchRules, roots: Any, used: Any, chosen: jax.Array, depth: jax.Array
) -> NodeChunk:
    """Some of the roots `[root, ...]`, with padding where a number is not below `used`."""
    last, lane = len(jax.tree.leaves(roots)[0]) - 1, jnp.arange(len(chosen), dtype="int32")
    states = jax.tree.map(lambda x: jnp.moveaxis(take(x, jnp.minimum(chosen, last)), 0, -1), roots)
    edges = Edges(lane, lane, (chosen < used).astype(float), jnp.zeros((rules.players, len(lane))))
    return NodeChunk(states, lane, depth, edges)


def open_chunk(
    rules: SearchRules, sizes: RuleSizes, chunk: NodeChunk, is_last: jax.Array
) -> OpenedChunk:
    """Find the nodes' movers and moves, and plan the turns in which their children are made.

    `is_last` says that one decision is left, so that `last_decision` may finish nodes at once.
    """
    states, width = chunk.states, max(sizes.actions, sizes.outcomes)
    is_real = chunk.edges.weight > 0
    mover = materialise(jnp.where(is_real, each(rules.player)(states), TERMINAL))
    is_chance, decides = mover == CHANCE, mover >= 0
    has_chance = is_chance.any()
    values = jnp.where(mover == TERMINAL, each(rules.payoffs)(states), 0)
    # A player's node that waits for chance's has a single outcome, which leads to itself.
    waiting = (decides & (jnp.arange(sizes.outcomes)[:, None] == 0)).astype(float)

    def roll() -> tuple[jax.Array, jax.Array, jax.Array]:
        probabilities = materialise(jnp.where(is_chance, each(rules.chance)(states), waiting))
        fault = Fault.CHANCE.where(is_chance & is_bad_chance(probabilities))
        return probabilities, pack_mask(probabilities > 0, sizes.outcomes), fault

    probabilities, outcomes, fault = lax.cond(
        has_chance, roll, lambda: (waiting, pack_mask(decides[None], sizes.outcomes), jnp.int32(0))
    )
    is_open, below = is_chance | decides, jnp.zeros_like(mover)
    if can_unroll_last_decision(sizes):
        last = last_decision(rules, states, mover, outcomes * is_last, probabilities)
        is_closed = is_last & is_open & (last.nodes >= 0)
        values = jnp.where(is_closed, last.values, values)
        is_open, below = is_open & ~is_closed, jnp.maximum(last.nodes, 0)

    def of_chance() -> tuple[jax.Array, jax.Array]:
        return pad_mask(outcomes * is_open, width), jnp.int32(0)

    def of_players() -> tuple[jax.Array, jax.Array]:
        words = materialise(pack_mask(materialise(each(rules.legal)(states)), width) * is_open)
        return words, Fault.NO_ACTION.where(is_open & ~words.any(0))

    words, stuck = lax.cond(is_open.any() & ~has_chance, of_players, of_chance)
    counts = count_children(words)
    children, most = counts.sum(dtype="int32"), counts.max()
    compacted = -(-children // len(mover))
    if len(words) > 1:
        is_aligned, child_index, turns = None, index_children(words), compacted
    else:
        is_aligned = _ALIGNED_SHARE * most <= compacted
        unnumbered = ChildIndex(words.T, jnp.zeros(words.T.shape, "int32"))
        child_index = lax.cond(is_aligned, lambda: unnumbered, lambda: index_children(words))
        turns = jnp.where(is_aligned, most, compacted)
    frame = Frame(chunk, mover, has_chance, probabilities, child_index, turns, is_aligned)
    fault = jnp.stack([fault, stuck, Fault.PLAYER.where(is_bad_mover(mover, rules.players))]).max()
    nodes = (below + (is_real & ~(has_chance & decides & is_open))).sum(dtype="int32")
    return OpenedChunk(frame, values, nodes, children, fault)


def next_chunk(rules: SearchRules, frame: Frame, turn: jax.Array) -> NodeChunk:
    """The frame's children that belong to this turn."""
    edges, (states, mover, root) = _parents(frame, turn)
    depth = frame.chunk.depth

    def by_chance() -> NodeChunk:
        waits = mover >= 0
        odds = take(frame.probabilities.ravel(), edges.move * len(mover) + edges.parent)
        children = select(waits, states, each(rules.chance_child)(states, edges.move))
        weighted = edges._replace(weight=edges.weight * odds)
        return NodeChunk(children, jnp.where(waits, root, -1), depth, weighted)

    def by_players() -> NodeChunk:
        children, rewards = each(rules.move)(states, edges.move)
        paid = edges._replace(rewards=rewards)
        return NodeChunk(children, jnp.full_like(root, -1), depth - 1, paid)

    chunk: NodeChunk = lax.cond(frame.is_chance, by_chance, by_players)
    return chunk


def next_leaves(rules: SearchRules, frame: Frame, turn: jax.Array) -> tuple[Edges, jax.Array]:
    """The edges to this turn's children and their values, if the children are all leaves."""
    edges, (states, _, _) = _parents(frame, turn)
    children, rewards = materialise(each(rules.move)(states, edges.move))
    return edges._replace(rewards=rewards), each(rules.leaf)(children)


@traced_once
def back_up_turn(
    frame: Frame, turn: jax.Array, so_far: jax.Array, edges: Edges, values: jax.Array
) -> jax.Array:
    """The frame's values `[player, lane]`, with those of this turn's children backed up."""
    mover, so_far = materialise((jnp.where(frame.is_chance, CHANCE, frame.mover), so_far))
    values = materialise(edges.weight * (edges.rewards + values))

    def aligned() -> jax.Array:
        merged = _merge(mover, so_far, jnp.full(mover.shape, turn > 0), values)
        return jnp.where(edges.weight > 0, merged, so_far)

    def compacted() -> jax.Array:
        lanes = len(mover)
        first, end = materialise([span - turn * lanes for span in frame.child_index.spans()])
        rank = jnp.arange(lanes, dtype="int32") - jnp.maximum(take(first, edges.parent), 0)
        rank = jnp.where(edges.weight > 0, rank, 0)
        runs = _scan_siblings(take(mover, edges.parent), rank, values)
        merged = _merge(mover, so_far, first < 0, take_lanes(runs, jnp.clip(end - 1, 0, lanes - 1)))
        return jnp.where(jnp.maximum(first, 0) < jnp.minimum(end, lanes), merged, so_far)

    return _by_alignment(frame, aligned, compacted)


@traced_once
def _parents(frame: Frame, turn: jax.Array) -> tuple[Edges, Any]:
    """The edges to this turn's children, and each one's parent: its state, mover and root."""
    lane, children = jnp.arange(len(frame.mover), dtype="int32"), frame.child_index
    parents = frame.chunk.states, frame.mover, frame.chunk.root

    def edges(parent: jax.Array, move: jax.Array, is_real: jax.Array) -> Edges:
        return Edges(parent, move, is_real.astype(float), jnp.zeros_like(frame.chunk.edges.rewards))

    def aligned() -> tuple[Edges, Any]:
        move = materialise(nth_bit(children.words[:, 0], turn))
        return edges(lane, jnp.maximum(move, 0), move >= 0), parents

    def compacted() -> tuple[Edges, Any]:
        numbers = turn * len(lane) + lane  # one that is too high is padding
        parent, move = children.find(jnp.minimum(numbers, children.size - 1))
        return edges(parent, move, numbers < children.size), take_lanes(parents, parent)

    return _by_alignment(frame, aligned, compacted)


def _by_alignment(frame: Frame, aligned: Callable[[], _T], compacted: Callable[[], _T]) -> _T:
    """Run the branch that suits the frame."""
    if frame.is_aligned is None:
        return compacted()
    result: _T = lax.cond(frame.is_aligned, aligned, compacted)
    return result


def _scan_siblings(mover: jax.Array, rank: jax.Array, values: jax.Array) -> jax.Array:
    """Back each child up together with its earlier siblings, in the lanes just before it.

    `rank` counts those siblings. This is a segmented scan by doubling, so the last of a node's
    children ends up with the value of them all.
    """
    lanes, most = len(mover), rank.max()

    def double(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        shift, values = carry
        twice = materialise(jnp.concatenate([values, values], -1))
        earlier = lax.dynamic_slice_in_dim(twice, lanes - shift, lanes, -1)
        return 2 * shift, _merge(mover, earlier, rank >= shift, values)

    return lax.while_loop(lambda carry: carry[0] <= most, double, (jnp.int32(1), values))[1]


def _merge(
    mover: jax.Array, earlier: jax.Array, has_earlier: jax.Array, later: jax.Array
) -> jax.Array:
    """Back up two runs of siblings, whose values under chance are already weighted."""
    weights = has_earlier.astype(later.dtype), jnp.ones(mover.shape, later.dtype)
    return jnp.asarray(backup(mover, (earlier, later), weights)[0])


class LastDecision(NamedTuple):
    """What `last_decision` finds for each lane."""

    values: jax.Array  # [player, lane]
    # [lane]: the nodes below it, or a negative number if chance moved twice or the rules broke.
    # The general search then takes the lane, and names any fault.
    nodes: jax.Array


def can_unroll_last_decision(sizes: RuleSizes) -> bool:
    """Whether it pays to try every action, legal or not, in `last_decision`."""
    narrow = sizes.actions <= _MAX_ACTIONS and sizes.outcomes <= _MAX_OUTCOMES
    return narrow and sizes.leaf_bytes <= _MAX_LEAF_BYTES


def last_decision(
    rules: SearchRules, states: Any, mover: jax.Array, words: jax.Array, probabilities: jax.Array
) -> LastDecision:
    """Search the last decision, and one move of chance before it, in a game with few actions.

    Nearly all nodes of a search lie here. Each stays in its ancestor's lane, so nothing is gathered
    or stored, and each action is a constant that XLA can simplify the rules for. `words` is the
    packed mask of chance's outcomes, in which a player's lane has a single one.
    """
    lanes = len(mover)
    is_chance = mover == CHANCE

    def next_outcome(_: Any, carry: tuple[jax.Array, LastDecision]) -> Any:
        words, so_far = carry
        outcome, words = pop_child(words)
        index = materialise(jnp.maximum(outcome, 0))
        weight = take(probabilities.ravel(), index * lanes + jnp.arange(lanes, dtype="int32"))
        children = materialise(select(is_chance, each(rules.chance_child)(states, index), states))
        below = _decide(rules, children)
        added = average([below.values], [jnp.where(outcome < 0, 0, weight)])
        nodes = jnp.where(outcome < 0, 0, below.nodes + is_chance)
        return words, LastDecision(so_far.values + added, so_far.nodes + nodes)

    start = LastDecision(jnp.zeros((rules.players, lanes)), jnp.zeros(lanes, "int32"))
    rounds = count_children(words).max()
    end: LastDecision = lax.fori_loop(0, rounds, next_outcome, (words, start))[1]
    return end


def _decide(rules: SearchRules, states: Any) -> LastDecision:
    """Evaluate every action at some states, and take each mover's best."""
    mover, legal = materialise((each(rules.player)(states), each(rules.legal)(states)))

    @traced_once  # XLA still sees each action as a constant
    def after(states: Any, action: jax.Array) -> jax.Array:
        def value(state: Any) -> Any:
            child, rewards = rules.move(state, action)
            return rewards + rules.leaf(child)

        values: jax.Array = materialise(each(value)(states))
        return values

    best, _ = choose(mover, [after(states, jnp.int32(a)) for a in range(len(legal))], legal)
    over, moves = mover == TERMINAL, total(legal.astype("int32"))
    is_sound = (mover >= 0) & (mover < rules.players) & (moves > 0)
    # A lane that cannot be finished here gets a negative count, too large for its siblings to undo.
    nodes = jnp.where(over, 0, jnp.where(is_sound, moves, -_MAX_OUTCOMES * (_MAX_ACTIONS + 1)))
    return LastDecision(jnp.where(over, each(rules.payoffs)(states), best), nodes)
