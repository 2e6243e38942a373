"""Search of array rules with pruning: alpha-beta, Star1 and Star2 (Ballard, 1983).

The search is one compiled loop over a stack, and visits one node at a time. Values are player 0's.
Every node returns an interval that holds its value. The interval is a point, unless it lies wholly
outside the node's window or the node was only probed. Alpha-beta is Star1 with infinite bounds, and
Star2 is Star1 after a round of probes, each of which tries one move below an outcome.

Two rules keep rounding harmless:

- A window only decides where to stop, and never enters an interval. So a window that rounds the
  wrong way leaves an interval too wide by that rounding, and cannot pass a bound off as a value.
- XLA copies a sum into each of its readers, and the copies can round differently, so two loops that
  each compared it with a window could disagree at a tie. A node's interval, and whether it is done,
  are therefore worked out once when the node changes, and kept in the loops' state.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiler.array_rules import ArrayRules, is_bad_mover
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.kernels.chunks import blank_rows, put_row, row, select
from jaxcfr.kernels.sums import Data, put
from jaxcfr.kernels.xla import materialise
from jaxcfr.search.backup import average, choose
from jaxcfr.search.results import TOLERANCE, BatchResult, Fault, is_bad_chance
from jaxcfr.search.rules import SearchTask
from jaxcfr.utils.specs import unknown

LOW, HIGH = 0, 1  # the ends of an interval
_ULPS = 32  # units of rounding by which a mean of values at a bound may stray past it

_PRUNINGS = ("alpha-beta", "star1", "star2")


class PruningOptions(NamedTuple):
    """The kind of pruning. The fields are traced, so all kinds share one compilation."""

    bounds: Data  # [2]: of any state's value
    probes: Data  # whether chance first tries one move after each outcome
    every_action: Data  # whether each action at the root gets its exact value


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
        # Star1's window: outside it the mean passes alpha or beta, whatever the others are worth.
        weight, known = node.probabilities[index], node.intervals[index]
        others = jnp.where(jnp.arange(task.sizes.outcomes) == index, 0, node.probabilities)
        alpha, beta = (node.window - average(node.intervals, others)[::-1]) / weight
        window = jnp.stack([jnp.maximum(alpha, known[LOW]), jnp.minimum(beta, known[HIGH])])
        return rules.chance_child(node.state, index), window, jnp.zeros(()), jnp.int32(0)

    def by_player() -> Any:
        (alpha, beta), (low, high) = node.window, node.searched
        alpha = jnp.where((node.mover == 0) & ~is_exact, jnp.maximum(alpha, low), alpha)
        beta = jnp.where((node.mover == 1) & ~is_exact, jnp.minimum(beta, high), beta)
        state, rewards = rules.move(node.state, index)
        reward, fault = _first_player(rewards)
        return state, jnp.stack([alpha, beta]) - reward, reward, fault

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
        low, high = node.intervals[node.child]
        known = jnp.stack([jnp.maximum(low, interval[LOW]), jnp.minimum(high, interval[HIGH])])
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
        ends = node.searched, interval + child.reward
        searched = jnp.where(node.mover == 0, jnp.maximum(*ends), jnp.minimum(*ends))
        return node._replace(searched=searched, child=_next_true(node.legal, node.child))

    absorbed: WindowNode = lax.cond(node.mover == CHANCE, chance, decision)
    return absorbed


def _interval_of(node: WindowNode, pruning: PruningOptions) -> jax.Array:
    """What is known of the node's value."""
    # A move that is still to be searched may be as good for the mover as the bounds allow.
    may_improve = (node.child >= 0) & (jnp.array([1, 0]) == node.mover)
    own = jnp.where(may_improve | jnp.isinf(node.searched), pruning.bounds, node.searched)
    return jnp.where(node.mover == CHANCE, average(node.intervals, node.probabilities), own)


def _next_true(mask: jax.Array, index: Any) -> jax.Array:
    """The first true entry past the index, or -1."""
    entries = jnp.arange(len(mask), dtype="int32")
    first = jnp.where(mask & (entries > index), entries, len(mask)).min()
    return jnp.where(first < len(mask), first, -1)


def _first_player(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Player 0's entry, and a fault if the values are not finite or do not sum to zero."""
    excess = abs(values[0] + values[1]) if len(values) == 2 else 0
    unbalanced = Fault.ZERO_SUM.where(excess > TOLERANCE * (1 + abs(values[0])))
    return values[0], jnp.maximum(unbalanced, Fault.NOT_FINITE.where(~jnp.isfinite(values)))


def _check_bounds(interval: jax.Array, pruning: PruningOptions) -> jax.Array:
    """A fault if the interval lies outside the bounds by more than rounding explains."""
    least, most = pruning.bounds
    # A value within the slack is taken for the bound, so a shift or a loose end must not widen it.
    size = jnp.abs(pruning.bounds)
    rounding = _ULPS * np.finfo(size.dtype).eps * size
    below, above = TOLERANCE * jnp.minimum(most - least, 1 + size) + rounding
    return Fault.BOUNDS.where((interval[LOW] > most + above) | (interval[HIGH] < least - below))


def checked_pruning(
    rules: ArrayRules, name: str | None, bounds: Any, every_action: bool
) -> PruningOptions | None:
    """The options for a caller's choice of pruning, or None for the dense search."""
    if name is not None and name not in _PRUNINGS:
        raise unknown("pruning", name, _PRUNINGS)
    if bounds is not None and name in (None, "alpha-beta"):
        raise ValueError("bounds are for star1 and star2 only")
    if name is None:
        return None
    if rules.num_players > 2:
        raise ValueError(
            f"pruning needs one player, or two whose payoffs sum to zero, not {rules.num_players}"
        )
    if name == "alpha-beta":
        bounds = -math.inf, math.inf
    else:
        bounds = rules.bounds if bounds is None else bounds
        if bounds is None:
            raise ValueError(
                f"{name} needs bounds on the values, and this game states none: "
                "prune by alpha-beta, or in Python pass bounds"
            )
        if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise ValueError(f"bounds must be two finite numbers in rising order, not {bounds!r}")
    probes = np.array(name == "star2")
    return PruningOptions(np.array(bounds, float), probes, np.array(every_action, bool))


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
        mover, (low, high) = walk.top.mover, walk.actions.T
        signs = jnp.array([1, -1])[: task.rules.players]
        # The mover can count only on the end of an interval that is worse for them.
        table = jnp.where(mover == 1, high, low)[:, None] * signs
        _, action = choose(mover, table, ~jnp.isnan(low))
        is_exact = (low == high) | (jnp.arange(len(low)) == action) | pruning.every_action
        value = walk.interval[jnp.where(mover == 1, HIGH, LOW)]
        found = value * signs, jnp.int32(action), jnp.where(is_exact[:, None], table, jnp.nan)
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
        (low, high), (alpha, beta) = interval, node.window
        is_cut = (low >= beta) | (high <= alpha) | (low >= high)
        has_probed = node.is_probe & ((node.mover == CHANCE) | jnp.isfinite(node.searched[LOW]))
        is_done = (node.child < 0) | has_probed | (is_cut & ~((ply == 0) & pruning.every_action))
        return node, interval, is_done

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
