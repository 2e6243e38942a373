"""List the distinct states of a game, and order them so that values can flow backward."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from jaxcfr.compiling.batches import Batched, Children, Leaves, select
from jaxcfr.compiling.decisions import Bools, Floats, Ints
from jaxcfr.compiling.rows import Growing, RowTable, packed
from jaxcfr.compiling.rules import CHANCE, TERMINAL

_MAX_DEPTH = 10_000
_MOVES_PER_STATE = 20  # the limit on moves, as a multiple of that on states
_WIDE = 100_000  # so many waiting states call for an estimate
_MAX_LINES, _LINE_LENGTH = 100_000, 60


class Graph(NamedTuple):
    """States in the order in which they were found, from the root, and their moves in order."""

    table: RowTable
    states: Leaves
    mover: Ints  # [state]
    payoffs: Floats  # [state, player]
    width: Ints  # [state]
    child: Ints  # [move]
    move: Ints  # [action]: the moves that are not chance's
    rewards: Floats | None  # [action, player]
    probability: Floats  # [outcome]: the moves that are chance's
    depth: int  # the most moves that it takes to reach a state


def list_states(batched: Batched, name: str, limit: int) -> Graph:
    """Search breadth first. States are the same if all their bytes are."""
    table, root = RowTable(), batched.root()
    leaves = [Growing() for _ in root.states]
    mover, payoffs, width, child, move, rewards, probability = (Growing() for _ in range(7))

    def numbered(found: Children) -> Ints:
        numbers, fresh = table.add(packed(found.states))
        columns = *found.states, found.mover, found.payoffs
        for store, column in zip((*leaves, mover, payoffs), columns, strict=True):
            store.append(column.take(fresh, axis=0))
        if len(table) > limit:
            raise _too_many(name, f"more than {limit:,} states", limit)
        return numbers

    def expand(start: int, stop: int) -> None:
        going = np.flatnonzero(mover.rows[start:stop] != TERMINAL)
        widths = np.zeros(stop - start, np.int32)
        if len(going):
            states = select([leaf.rows for leaf in leaves], start + going)
            movers = mover.rows.take(start + going)
            moves = batched.moves(states, movers)
            widths[going] = moves.width
            if child.count + len(moves.move) > _MOVES_PER_STATE * limit:
                raise _too_many(name, f"over {_MOVES_PER_STATE * limit:,} moves", limit)
            acts = np.repeat(movers != CHANCE, moves.width)
            move.append(moves.move[acts])
            if moves.probability is not None:
                probability.append(moves.probability[~acts])
            for first in range(0, len(acts), batched.span):
                part = slice(first, first + batched.span)
                found = batched.children(states, movers, moves.parent[part], moves.move[part])
                child.append(numbered(found))
                if found.rewards is not None:
                    rewards.append(found.rewards.compress(acts[part], axis=0))
        width.append(widths)

    numbered(root)
    depth, estimated = 0, False
    while width.count < (end := len(table)):
        if (depth := depth + 1) > _MAX_DEPTH:
            raise ValueError(
                f"{name} has states over {_MAX_DEPTH:,} moves from the start: does it end?"
            )
        for start in range(width.count, end, batched.span):
            if not estimated and len(table) - start > _WIDE:
                estimated = True
                _check_variety(batched, name, limit)
            expand(start, min(start + batched.span, end))
    return Graph(
        table=table,
        states=[leaf.rows for leaf in leaves],
        mover=mover.rows,
        payoffs=payoffs.rows,
        width=width.rows,
        child=child.rows,
        move=move.rows,
        rewards=rewards.rows if rewards.count else None,
        probability=probability.rows,
        depth=depth,
    )


def _check_variety(batched: Batched, name: str, limit: int) -> None:
    """Refuse a game in which random lines of play meet too seldom to have few states.

    If a depth has n states, two independent lines are in the same one with probability 1/n or more.
    """
    rng = np.random.default_rng(0)
    states, mover, _, _ = batched.root()
    going = np.zeros(min(math.isqrt(60 * limit), _MAX_LINES), int)
    for _ in range(_LINE_LENGTH):
        if (expected := len(going) * (len(going) - 1) / 2 / limit) <= 20:
            return
        states, mover = select(states, going), mover[going]
        moves = batched.moves(states, mover)
        drawn = np.cumsum(moves.width) - 1 - rng.integers(moves.width)
        states, mover, _, _ = batched.children(
            states, mover, moves.parent[drawn], moves.move[drawn]
        )
        counts = np.bincount(RowTable().add(packed(states))[0])
        if counts @ (counts - 1) / 2 < expected / 2 - 10:
            raise _too_many(name, f"more than {limit:,} states", limit)
        going = np.flatnonzero(mover != TERMINAL)


def _too_many(name: str, amount: str, limit: int) -> ValueError:
    return ValueError(
        f"{name} is too large to solve exactly: it has {amount}. Search to a depth instead, or "
        f"raise max_states from {limit:,}"
    )


def components(source: Ints, target: Ints, count: int) -> Ints:
    """`[node]`: a label that two nodes share if each can reach the other."""
    labels: Ints = connected_components(_matrix(source, target, count), connection="strong")[1]
    return labels


def layers(graph: Graph) -> tuple[Ints, Bools]:
    """Each state's layer, and which layers have cycles.

    A move leads to a lower layer, unless it is on a cycle.
    """
    source = np.repeat(np.arange(len(graph.width), dtype=np.int32), graph.width)
    label = components(source, graph.child, len(graph.width))
    above, below = np.repeat(label, graph.width), label.take(graph.child)
    crosses = above != below
    has_cycle = np.zeros(label.max() + 1, bool)
    has_cycle[above[~crosses]] = True
    links = _matrix(above[crosses], below[crosses], len(has_cycle))

    waiting = np.bincount(links.indices, minlength=len(has_cycle))
    rank, ready, top = np.zeros(len(has_cycle), np.int32), label[:1], 0
    while len(ready):
        rank[ready] = top = top + 1
        reached = links[ready].indices
        np.subtract.at(waiting, reached, 1)
        ready = np.unique(reached[waiting[reached] == 0])
    layer = 2 * (top - rank) + has_cycle
    return layer.take(label), np.arange(2 * top) % 2 == 1


def _matrix(source: Ints, target: Ints, count: int) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(source), bool), (source, target)), (count, count))
