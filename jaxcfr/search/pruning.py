"""The search with pruning: a loop over a stack, which visits one node at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.compiling.rules import CHANCE
from jaxcfr.kernels.sums import put
from jaxcfr.search.backup import choose
from jaxcfr.search.findings import Fault, Findings
from jaxcfr.search.lanes import Sizes, blank_rows, put_row, row, select
from jaxcfr.search.views import View
from jaxcfr.search.windows import (
    HIGH,
    LOW,
    Node,
    Pruning,
    absorb_child,
    check_bounds,
    interval_of,
    open_child,
    open_node,
)


class _Walk(NamedTuple):
    top: Node
    stack: Node  # [ply, ...]
    ply: jax.Array
    actions: jax.Array  # [action, 2]: the intervals of the root's moves
    nodes: jax.Array
    fault: jax.Array


def search_pruned(
    view: View,
    sizes: Sizes,
    roots: Any,
    used: Any,
    depth: jax.Array,
    max_nodes: jax.Array,
    plies: int,
    pruning: Pruning,
) -> Findings:
    """Search the first `used` of the roots at least one decision deep, one after another."""

    def search_root(totals: Any, item: Any) -> tuple[Any, Any]:
        root, is_used = item
        budget = jnp.where(is_used, max_nodes - totals[0], 0)
        walk = _walk(view, sizes, pruning, root, depth, budget, totals[1], plies)
        mover, (low, high) = walk.top.mover, walk.actions.T
        signs = jnp.array([1, -1])[: view.players]
        # The mover is sure of the end of an interval that is worse for them.
        table = jnp.where(mover == 1, high, low)[:, None] * signs
        _, action = choose(mover, table, ~jnp.isnan(low))
        is_exact = (low == high) | (jnp.arange(len(low)) == action) | pruning.every_action
        value = interval_of(walk.top, pruning)[jnp.where(mover == 1, HIGH, LOW)]
        found = value * signs, jnp.int32(action), jnp.where(is_exact[:, None], table, jnp.nan)
        return select(is_used, (totals[0] + walk.nodes, walk.fault), totals), found

    items = roots, jnp.arange(len(jax.tree.leaves(roots)[0])) < used
    (nodes, fault), (values, action, table) = lax.scan(
        search_root, (jnp.zeros(()), jnp.int32(0)), items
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
    def is_done(node: Node, ply: jax.Array) -> Any:
        (low, high), (alpha, beta) = interval_of(node, pruning), node.window
        is_cut = (low >= beta) | (high <= alpha) | (low >= high)
        has_probed = node.is_probe & ((node.mover == CHANCE) | jnp.isfinite(node.searched[LOW]))
        return (node.child < 0) | has_probed | (is_cut & ~((ply == 0) & pruning.every_action))

    def descend(walk: _Walk) -> _Walk:
        top, ply = walk.top, walk.ply
        is_exact = (ply == 0) & pruning.every_action & (top.mover >= 0)
        child, fault = open_child(view, sizes, pruning, top, is_exact)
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
        interval = interval_of(child, pruning)
        at_root = (ply == 0) & (parent.mover >= 0)
        entry = jnp.where(at_root, interval + child.reward, walk.actions[parent.child])
        return walk._replace(
            top=absorb_child(parent, child, interval),
            ply=ply,
            actions=put(walk.actions, entry, parent.child),
            fault=jnp.maximum(walk.fault, check_bounds(interval, pruning)),
        )

    top, at_root = open_node(view, sizes, pruning, root, depth)
    stack = blank_rows(top, plies)
    actions = jnp.full((sizes.actions, 2), jnp.nan, float)
    walk = _Walk(top, stack, jnp.int32(0), actions, jnp.ones((), int), jnp.maximum(fault, at_root))
    walk = lax.while_loop(lambda w: (w.fault == 0) & ~is_done(w.top, w.ply), descend, walk)
    return walk._replace(
        fault=jnp.maximum(walk.fault, check_bounds(interval_of(walk.top, pruning), pruning))
    )
