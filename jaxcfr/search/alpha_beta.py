"""Search of array rules with pruning, by the steps in `windows.py`.

The search is one compiled loop over a stack, and visits one node at a time.

XLA copies a sum into each of its readers, and the copies can round differently, so two loops that
each compared it with a window could disagree at a tie. A node's interval, and whether it is done,
are therefore worked out once when the node changes, and kept in the loops' state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiler.array_rules import is_bad_mover
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.kernels.chunks import blank_rows, put_row, row, select
from jaxcfr.kernels.sums import put
from jaxcfr.kernels.xla import materialise
from jaxcfr.search.backup import average
from jaxcfr.search.results import BatchResult, Fault, is_bad_chance
from jaxcfr.search.rules import SearchTask
from jaxcfr.search.windows import (
    HIGH,
    LOW,
    Ends,
    Intervals,
    PruningOptions,
    is_cut,
    is_unbalanced,
    outcome_window,
    root_result,
    with_moves_left,
)

_TRACED = Intervals(jnp.maximum, jnp.minimum)


class WindowNode(NamedTuple):
    """A node on the stack, with its window and what its children have given so far."""

    state: Any
    mover: jax.Array  # `TERMINAL` for any leaf
    depth: jax.Array  # decisions left
    window: jax.Array  # [2]: alpha and beta
    reward: jax.Array  # on the way here
    is_probe: jax.Array  # whether to stop after one move
    child: jax.Array  # the action or outcome to search next, or -1
    # Of a player's node:
    legal: jax.Array  # [action]
    searched: jax.Array  # [2]: the interval of the best move so far, or a leaf's value
    # Of chance's:
    probabilities: jax.Array  # [outcome]
    intervals: jax.Array  # [outcome, 2]: what is known of each child's value
    probed: jax.Array  # [outcome, 2]: what its probe had `searched`, or NaN
    is_probing: jax.Array  # whether it is in its first round, which only probes the children


def _open_node(
    task: SearchTask, pruning: PruningOptions, state: Any, depth: jax.Array
) -> tuple[WindowNode, jax.Array]:
    """A node with a full window and nothing searched, and any fault."""
    rules, sizes = task.rules, task.sizes
    # The rules may compare floats, so each answer is computed once: copies could disagree.
    mover = materialise(rules.player(state))
    blank = WindowNode(
        state,
        mover=jnp.where(depth == 0, TERMINAL, mover),
        depth=depth,
        window=jnp.array([-jnp.inf, jnp.inf]),
        reward=jnp.zeros(()),
        is_probe=jnp.bool_(False),
        child=jnp.int32(-1),
        legal=jnp.zeros(sizes.actions, bool),
        searched=jnp.full(2, jnp.where(mover == 1, jnp.inf, -jnp.inf), float),
        probabilities=jnp.zeros(sizes.outcomes),
        intervals=jnp.tile(pruning.bounds, (sizes.outcomes, 1)),
        probed=jnp.full((sizes.outcomes, 2), jnp.nan, float),
        is_probing=jnp.asarray(pruning.probes),
    )

    def leaf() -> tuple[WindowNode, jax.Array]:
        value, fault = _first_player(rules.leaf(state))
        return blank._replace(searched=jnp.full(2, value)), fault

    def chance() -> tuple[WindowNode, jax.Array]:
        probabilities = materialise(rules.chance(state))
        node = blank._replace(probabilities=probabilities, child=_next_true(probabilities > 0, -1))
        return node, Fault.CHANCE.where(is_bad_chance(probabilities))

    def decision() -> tuple[WindowNode, jax.Array]:
        legal = materialise(rules.legal(state))
        node = blank._replace(legal=legal, child=_next_true(legal, -1))
        return node, Fault.NO_ACTION.where(node.child < 0)

    node, fault = lax.switch(jnp.minimum(blank.mover, 0) + 2, [leaf, chance, decision])
    return node, jnp.maximum(fault, Fault.PLAYER.where(is_bad_mover(mover, rules.players)))


def _open_child(
    task: SearchTask, pruning: PruningOptions, node: WindowNode, is_exact: jax.Array
) -> tuple[WindowNode, jax.Array]:
    """Open the next child, with the window in which its value matters to the node."""
    rules, index, is_chance = task.rules, node.child, node.mover == CHANCE

    def by_chance() -> Any:
        weight, known = node.probabilities[index], node.intervals[index]
        others = jnp.where(jnp.arange(task.sizes.outcomes) == index, 0, node.probabilities)
        matters = outcome_window(node.window, average(node.intervals, others), weight)
        window = jnp.stack(_TRACED.intersection(matters, known))
        return rules.chance_child(node.state, index), window, jnp.zeros(()), jnp.int32(0)

    def by_player() -> Any:
        window = _for_mover(_TRACED.action_window, node.mover, node.window, node.searched)
        state, rewards = rules.move(node.state, index)
        reward, fault = _first_player(rewards)
        return state, jnp.where(is_exact, node.window, window) - reward, reward, fault

    state, window, reward, on_move = lax.cond(is_chance, by_chance, by_player)
    child, fault = _open_node(task, pruning, state, node.depth - ~is_chance)
    # A probed node goes on from its second move.
    probed = node.probed[index]
    resumes = is_chance & jnp.isfinite(probed[LOW])
    child = child._replace(
        window=window,
        reward=reward,
        is_probe=is_chance & node.is_probing,
        searched=jnp.where(resumes, probed, child.searched),
        child=jnp.where(resumes, _next_true(child.legal, child.child), child.child),
    )
    return child, jnp.maximum(on_move, fault)


def _back_up_child(node: WindowNode, child: WindowNode, interval: jax.Array) -> WindowNode:
    """The node, with the interval of its current child taken in, and moved on to the next."""

    def chance() -> WindowNode:
        known = jnp.stack(_TRACED.intersection(node.intervals[node.child], interval))
        intervals = put(node.intervals, known, node.child)
        is_open = (node.probabilities > 0) & (intervals[:, LOW] < intervals[:, HIGH])
        following = _next_true(is_open, node.child)
        starts_over = node.is_probing & (following < 0)
        return node._replace(
            intervals=intervals,
            probed=put(node.probed, child.searched, node.child),
            child=jnp.where(starts_over, _next_true(is_open, -1), following),
            is_probing=node.is_probing & ~starts_over,
        )

    def decision() -> WindowNode:
        searched = _for_mover(_TRACED.best_of, node.mover, node.searched, interval + child.reward)
        return node._replace(searched=searched, child=_next_true(node.legal, node.child))

    absorbed: WindowNode = lax.cond(node.mover == CHANCE, chance, decision)
    return absorbed


def _interval_of(node: WindowNode, pruning: PruningOptions) -> jax.Array:
    """What is known of the node's value."""
    searched = jnp.where(jnp.isinf(node.searched), pruning.bounds, node.searched)
    unfinished = _for_mover(with_moves_left, node.mover, searched, pruning.bounds)
    own = jnp.where(node.child >= 0, unfinished, searched)
    return jnp.where(node.mover == CHANCE, average(node.intervals, node.probabilities), own)


def _for_mover(step: Callable[..., Ends], mover: jax.Array, *pairs: Ends) -> jax.Array:
    """`[2]`: a step of pruning, for a player who is traced."""
    return jnp.where(mover == 0, jnp.stack(step(0, *pairs)), jnp.stack(step(1, *pairs)))


def _next_true(mask: jax.Array, index: Any) -> jax.Array:
    """The first true entry past the index, or -1."""
    entries = jnp.arange(len(mask), dtype="int32")
    first = jnp.where(mask & (entries > index), entries, len(mask)).min()
    return jnp.where(first < len(mask), first, -1)


def _first_player(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Player 0's entry, and a fault if the values are not finite or do not sum to zero."""
    unbalanced = Fault.ZERO_SUM.where(is_unbalanced(values))
    return values[0], jnp.maximum(unbalanced, Fault.NOT_FINITE.where(~jnp.isfinite(values)))


def _check_bounds(interval: jax.Array, pruning: PruningOptions) -> jax.Array:
    epsilon = float(np.finfo(interval.dtype).eps)
    return Fault.BOUNDS.where(_TRACED.breaks_bounds(interval, pruning.bounds, epsilon))


class _AlphaBetaState(NamedTuple):
    top: WindowNode  # the node that is being searched
    interval: jax.Array  # [2]: what is known of its value
    is_done: jax.Array  # whether it needs no more search
    stack: WindowNode  # [ply, ...]: its ancestors
    ply: jax.Array  # how many of those there are
    actions: jax.Array  # [action, 2]: the intervals of the root's moves
    nodes: jax.Array
    fault: jax.Array


def search_pruned(task: SearchTask, pruning: PruningOptions, roots: Any, used: Any) -> BatchResult:
    """Search the first `used` of the roots at least one decision deep, one after another."""

    def search_root(totals: Any, item: Any) -> tuple[Any, Any]:
        root, is_used = item
        budget = jnp.where(is_used, task.max_nodes - totals[0], 0)
        walk = _search_root(task._replace(max_nodes=budget), pruning, root, totals[1])
        values, action, table = root_result(
            walk.top.mover, walk.interval, walk.actions, task.rules.players, pruning.every_action
        )
        found = values, jnp.int32(action), table
        return select(is_used, (totals[0] + walk.nodes, walk.fault), totals), found

    items = roots, jnp.arange(len(jax.tree.leaves(roots)[0])) < used
    totals, found = lax.scan(search_root, (jnp.zeros(()), jnp.int32(0)), items)
    return BatchResult(*found, *totals)


def _search_root(
    task: SearchTask, pruning: PruningOptions, root: Any, fault: jax.Array
) -> _AlphaBetaState:
    """Search one root. The final state has its interval, and those of its actions."""
    _, sizes, depth, max_nodes, plies = task

    def with_status(node: WindowNode, ply: jax.Array) -> tuple[WindowNode, jax.Array, jax.Array]:
        """The node, its interval, and whether it is done."""
        interval = _interval_of(node, pruning)
        stops = is_cut(interval, node.window) & ~((ply == 0) & pruning.every_action)
        has_probed = node.is_probe & ((node.mover == CHANCE) | jnp.isfinite(node.searched[LOW]))
        return node, interval, (node.child < 0) | has_probed | stops

    def descend(walk: _AlphaBetaState) -> _AlphaBetaState:
        """Open the top node's next child, and then climb past every node that is done."""
        top, ply = walk.top, walk.ply
        is_exact = (ply == 0) & pruning.every_action & (top.mover >= 0)
        child, fault = _open_child(task, pruning, top, is_exact)
        # Star2 comes back to a child that it has probed, which is not counted twice.
        is_again = (top.mover == CHANCE) & pruning.probes & ~top.is_probing
        nodes = walk.nodes + ~is_again
        faults = [fault, Fault.NODES.where(nodes > max_nodes), Fault.PLIES.where(ply >= plies)]
        stack, fault = put_row(walk.stack, top, ply), jnp.stack(faults).max()
        status = with_status(child, ply + 1)
        walk = _AlphaBetaState(*status, stack, ply + 1, walk.actions, nodes, fault)
        return lax.while_loop(lambda walk: (walk.ply > 0) & walk.is_done, climb, walk)

    def climb(walk: _AlphaBetaState) -> _AlphaBetaState:
        """Give a finished node's interval to its parent, which becomes the top."""
        ply, child, interval = walk.ply - 1, walk.top, walk.interval
        parent = row(walk.stack, ply)
        at_root = (ply == 0) & (parent.mover >= 0)
        entry = jnp.where(at_root, interval + child.reward, walk.actions[parent.child])
        return _AlphaBetaState(
            *with_status(_back_up_child(parent, child, interval), ply),
            stack=walk.stack,
            ply=ply,
            actions=put(walk.actions, entry, parent.child),
            nodes=walk.nodes,
            fault=jnp.maximum(walk.fault, _check_bounds(interval, pruning)),
        )

    top, at_root = _open_node(task, pruning, root, depth)
    stack, ply, fault = blank_rows(top, plies), jnp.int32(0), jnp.maximum(fault, at_root)
    actions = jnp.full((sizes.actions, 2), jnp.nan, float)
    walk = _AlphaBetaState(*with_status(top, ply), stack, ply, actions, jnp.ones((), int), fault)
    walk = lax.while_loop(lambda walk: (walk.fault == 0) & ~walk.is_done, descend, walk)
    return walk._replace(fault=jnp.maximum(walk.fault, _check_bounds(walk.interval, pruning)))
