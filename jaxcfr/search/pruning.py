"""Alpha-beta, Star1 and Star2 (Ballard, 1983), as one walk that visits a node at a time.

Values are player 0's. Every node returns an interval that holds its value. The interval is a
point, unless it lies wholly outside the node's window or the node was only probed. Alpha-beta is
Star1 with infinite bounds, and Star2 is Star1 after a round of probes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.kernels.sums import put
from jaxcfr.search.backup import average, choose
from jaxcfr.search.findings import TOLERANCE, Fault, Findings, is_bad_chance, is_bad_mover
from jaxcfr.search.lanes import Sizes, blank_rows, put_row, row
from jaxcfr.search.views import View

_LOW, _HIGH = 0, 1


class Pruning(NamedTuple):
    bounds: jax.Array  # [2]: of any state's value
    probes: jax.Array  # whether chance first tries one move after each outcome
    every_action: jax.Array  # whether each action at the root gets its exact value


class _Node(NamedTuple):
    state: Any
    mover: jax.Array  # `TERMINAL` for any leaf
    depth: jax.Array
    window: jax.Array  # [2]: alpha and beta
    reward: jax.Array  # on the way here
    is_probe: jax.Array  # whether to stop after one move
    child: jax.Array  # the action or outcome to search next, or -1
    # Of a player's node:
    legal: jax.Array  # [action]
    searched: jax.Array  # [2]: the interval of the best move so far, or a leaf's value
    # Of chance's:
    probabilities: jax.Array  # [outcome]
    intervals: jax.Array  # [outcome, 2]
    probed: jax.Array  # [outcome, 2]: what its probe had `searched`, or NaN
    is_probing: jax.Array


class _Walk(NamedTuple):
    top: _Node
    stack: _Node  # [ply, ...]
    ply: jax.Array
    actions: jax.Array  # [action, 2]: the intervals of the root's moves
    nodes: jax.Array
    fault: jax.Array


def search_pruned(
    view: View,
    sizes: Sizes,
    roots: Any,
    depth: jax.Array,
    max_nodes: jax.Array,
    plies: int,
    pruning: Pruning,
) -> Findings:
    """Search roots `[root, ...]` at least one decision deep, one after another."""

    def search_root(totals: Any, root: Any) -> tuple[Any, Any]:
        walk = _walk(view, sizes, pruning, root, depth, max_nodes - totals[0], totals[1], plies)
        mover, (low, high) = walk.top.mover, walk.actions.T
        signs = jnp.array([1, -1])[: view.players]
        # The mover is sure of the end of an interval that is worse for them.
        table = jnp.where(mover == 1, high, low)[:, None] * signs
        _, action = choose(mover, table, ~jnp.isnan(low))
        is_exact = (low == high) | (jnp.arange(len(low)) == action) | pruning.every_action
        value = _interval(walk.top, pruning)[jnp.where(mover == 1, _HIGH, _LOW)]
        found = value * signs, jnp.int32(action), jnp.where(is_exact[:, None], table, jnp.nan)
        return (totals[0] + walk.nodes, walk.fault), found

    (nodes, fault), (values, action, table) = lax.scan(
        search_root, (jnp.zeros(()), jnp.int32(0)), roots
    )
    return Findings(values, action, table, nodes, fault)


def _walk(
    view: View,
    sizes: Sizes,
    pruning: Pruning,
    root: Any,
    depth: jax.Array,
    max_nodes: jax.Array,
    fault: jax.Array,
    plies: int,
) -> _Walk:
    def is_done(node: _Node, ply: jax.Array) -> Any:
        (low, high), (alpha, beta) = _interval(node, pruning), node.window
        is_cut = (low >= beta) | (high <= alpha) | (low >= high)
        has_probed = node.is_probe & ((node.mover == CHANCE) | jnp.isfinite(node.searched[_LOW]))
        return (node.child < 0) | has_probed | (is_cut & ~((ply == 0) & pruning.every_action))

    def descend(walk: _Walk) -> _Walk:
        top, ply = walk.top, walk.ply
        is_exact = (ply == 0) & pruning.every_action & (top.mover >= 0)
        child, fault = _child(view, sizes, pruning, top, is_exact)
        is_again = (top.mover == CHANCE) & pruning.probes & ~top.is_probing
        nodes = walk.nodes + ~is_again
        faults = [fault, Fault.NODES.where(nodes > max_nodes), Fault.PLIES.where(ply >= plies)]
        stack = put_row(walk.stack, top, ply)
        walk = _Walk(child, stack, ply + 1, walk.actions, nodes, jnp.stack(faults).max())
        return lax.while_loop(
            lambda walk: (walk.ply > 0) & is_done(walk.top, walk.ply), climb, walk
        )

    def climb(walk: _Walk) -> _Walk:
        ply, child = walk.ply - 1, walk.top
        parent = row(walk.stack, ply)
        interval = _interval(child, pruning)
        at_root = (ply == 0) & (parent.mover >= 0)
        entry = jnp.where(at_root, interval + child.reward, walk.actions[parent.child])
        return walk._replace(
            top=_absorb(parent, child, interval),
            ply=ply,
            actions=put(walk.actions, entry, parent.child),
            fault=jnp.maximum(walk.fault, _check(interval, pruning)),
        )

    top, at_root = _open(view, sizes, pruning, root, depth)
    stack = blank_rows(top, plies)
    actions = jnp.full((sizes.actions, 2), jnp.nan, float)
    walk = _Walk(top, stack, jnp.int32(0), actions, jnp.ones((), int), jnp.maximum(fault, at_root))
    walk = lax.while_loop(lambda w: (w.fault == 0) & ~is_done(w.top, w.ply), descend, walk)
    return walk._replace(
        fault=jnp.maximum(walk.fault, _check(_interval(walk.top, pruning), pruning))
    )


def _open(
    view: View, sizes: Sizes, pruning: Pruning, state: Any, depth: jax.Array
) -> tuple[_Node, jax.Array]:
    """A node with a full window and nothing searched, and any fault."""
    mover = view.player(state)
    blank = _Node(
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
        is_probing=pruning.probes,
    )

    def leaf() -> tuple[_Node, jax.Array]:
        value, fault = _own(view.leaf(state))
        return blank._replace(searched=jnp.full(2, value)), fault

    def chance() -> tuple[_Node, jax.Array]:
        probabilities = view.chance(state)
        node = blank._replace(probabilities=probabilities, child=_after(probabilities > 0, -1))
        return node, Fault.CHANCE.where(is_bad_chance(probabilities))

    def decision() -> tuple[_Node, jax.Array]:
        legal = view.legal(state)
        node = blank._replace(legal=legal, child=_after(legal, -1))
        return node, Fault.NO_ACTION.where(node.child < 0)

    node, fault = lax.switch(jnp.minimum(blank.mover, 0) + 2, [leaf, chance, decision])
    return node, jnp.maximum(fault, Fault.PLAYER.where(is_bad_mover(mover, view.players)))


def _child(
    view: View, sizes: Sizes, pruning: Pruning, node: _Node, is_exact: jax.Array
) -> tuple[_Node, jax.Array]:
    """Open the next child, with the window in which its value matters to the node."""
    index, is_chance = node.child, node.mover == CHANCE

    def by_chance() -> Any:
        weight, known = node.probabilities[index], node.intervals[index]
        others = jnp.where(jnp.arange(sizes.outcomes) == index, 0, node.probabilities)
        alpha, beta = (node.window - average(node.intervals, others)[::-1]) / weight
        window = jnp.stack([jnp.maximum(alpha, known[_LOW]), jnp.minimum(beta, known[_HIGH])])
        return view.chance_child(node.state, index), window, jnp.zeros(()), jnp.int32(0)

    def by_player() -> Any:
        (alpha, beta), (low, high) = node.window, node.searched
        alpha = jnp.where((node.mover == 0) & ~is_exact, jnp.maximum(alpha, low), alpha)
        beta = jnp.where((node.mover == 1) & ~is_exact, jnp.minimum(beta, high), beta)
        state, rewards = view.move(node.state, index)
        reward, fault = _own(rewards)
        return state, jnp.stack([alpha, beta]) - reward, reward, fault

    state, window, reward, on_move = lax.cond(is_chance, by_chance, by_player)
    child, fault = _open(view, sizes, pruning, state, node.depth - ~is_chance)
    # A probed node goes on from its second move.
    probed = node.probed[index]
    resumes = is_chance & jnp.isfinite(probed[_LOW])
    child = child._replace(
        window=window,
        reward=reward,
        is_probe=is_chance & node.is_probing,
        searched=jnp.where(resumes, probed, child.searched),
        child=jnp.where(resumes, _after(child.legal, child.child), child.child),
    )
    return child, jnp.maximum(on_move, fault)


def _absorb(node: _Node, child: _Node, interval: jax.Array) -> _Node:
    """The node with what its child came to, and pointing at the next."""

    def chance() -> _Node:
        low, high = node.intervals[node.child]
        known = jnp.stack([jnp.maximum(low, interval[_LOW]), jnp.minimum(high, interval[_HIGH])])
        intervals = put(node.intervals, known, node.child)
        is_open = (node.probabilities > 0) & (intervals[:, _LOW] < intervals[:, _HIGH])
        following = _after(is_open, node.child)
        starts_over = node.is_probing & (following < 0)
        return node._replace(
            intervals=intervals,
            probed=put(node.probed, child.searched, node.child),
            child=jnp.where(starts_over, _after(is_open, -1), following),
            is_probing=node.is_probing & ~starts_over,
        )

    def decision() -> _Node:
        ends = node.searched, interval + child.reward
        searched = jnp.where(node.mover == 0, jnp.maximum(*ends), jnp.minimum(*ends))
        return node._replace(searched=searched, child=_after(node.legal, node.child))

    absorbed: _Node = lax.cond(node.mover == CHANCE, chance, decision)
    return absorbed


def _interval(node: _Node, pruning: Pruning) -> jax.Array:
    """What is known of the node's value."""
    # A move that is still to be searched may be as good for the mover as the bounds allow.
    hopeful = (node.child >= 0) & (jnp.array([1, 0]) == node.mover)
    own = jnp.where(hopeful | jnp.isinf(node.searched), pruning.bounds, node.searched)
    return jnp.where(node.mover == CHANCE, average(node.intervals, node.probabilities), own)


def _after(mask: jax.Array, index: Any) -> jax.Array:
    """The first true entry past the index, or -1."""
    entries = jnp.arange(len(mask), dtype="int32")
    first = jnp.where(mask & (entries > index), entries, len(mask)).min()
    return jnp.where(first < len(mask), first, -1)


def _own(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Player 0's entry, and a fault if it does not tell the whole."""
    excess = abs(values[0] + values[1]) if len(values) == 2 else 0
    unbalanced = Fault.ZERO_SUM.where(excess > TOLERANCE * (1 + abs(values[0])))
    return values[0], jnp.maximum(unbalanced, Fault.NOT_FINITE.where(~jnp.isfinite(values)))


def _check(interval: jax.Array, pruning: Pruning) -> jax.Array:
    least, most = pruning.bounds
    slack = TOLERANCE * abs(pruning.bounds)
    return Fault.BOUNDS.where(
        (interval[_LOW] > most + slack.max()) | (interval[_HIGH] < least - slack.max())
    )
