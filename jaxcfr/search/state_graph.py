"""The graph of a game's distinct states: listing it, and laying it out for value iteration.

The states are sorted into layers by their strongly connected components, so that each layer can be
solved after those that it leads to. They are then stored in padded tables in that order.

A CPU backs up small blocks of states, one after another, which does the least work. An accelerator
pays for each step, so there a block is a whole layer, and layers with cycles are joined: their
values then settle together, in far fewer sweeps than one layer after another.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from jaxcfr.compiler.array_batches import BatchedRules, Children, Leaves, Moves, take_states
from jaxcfr.compiler.array_estimates import follow_lines
from jaxcfr.compiler.array_infosets import GrowingArray, RowTable, packed
from jaxcfr.compiler.decisions import Bools, Floats, Ints
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.kernels.xla import is_cpu

MAX_STATES = 10**8  # the highest that the limit can be set

_MAX_DEPTH = 10_000
_MOVES_PER_STATE = 20  # the limit on moves, as a multiple of that on states
_MANY_WAITING = 100_000  # so many waiting states call for an estimate
_LINES, _LINE_LENGTH = 8_192, 256  # the random lines of play of one estimate
_EXTRA_MEETINGS = 200  # added to the meetings of lines, which may be few by luck alone
_MARGIN = 1.5  # by which an estimate must pass a limit

BLOCK = 256  # states that a CPU backs up at once
_BAND = 1 << 21  # states in joined layers; with more, a sweep would cost far more than its launch
_MAX_PADDING, _SMALL_TABLE = 16, 1 << 26  # entries for each true move; entries always allowed


class StateGraph(NamedTuple):
    """States in the order in which they were found, from the root, and their moves in order."""

    table: RowTable  # from a state's bytes to its number
    states: Leaves
    mover: Ints  # [state]
    payoffs: Floats  # [state, player]
    width: Ints  # [state]: how many moves it has
    child: Ints  # [move]: the state that it leads to
    move: Ints  # [action]: the rules' number for each move that is not chance's
    rewards: Floats | None  # [action, player]
    probability: Floats  # [outcome]: the moves that are chance's
    depth: int  # the most moves that it takes to reach a state


def list_states(batched: BatchedRules, name: str, limit: int) -> StateGraph:
    """List the states breadth first, or refuse over `limit` of them. Equal bytes are one state."""
    if batched.rules.least_states > limit:
        raise _too_many(name, limit, batched.rules.least_states)
    table, root = RowTable(), batched.root()
    leaves = [GrowingArray() for _ in root.states]
    mover, payoffs, width, child, move, rewards, probability = (GrowingArray() for _ in range(7))

    def numbered(found: Children) -> Ints:
        """The states' numbers. Those that are new are stored."""
        numbers, fresh = table.add(packed(found.states))
        columns = *found.states, found.mover, found.payoffs
        for store, column in zip((*leaves, mover, payoffs), columns, strict=True):
            store.append(column.take(fresh, axis=0))
        if len(table) > limit:
            raise _too_many(name, limit, len(table))
        return numbers

    def expand(start: int, stop: int) -> None:
        """Record the moves of the states with these numbers, and their children."""
        going = np.flatnonzero(mover.rows[start:stop] != TERMINAL)
        widths = np.zeros(stop - start, np.int32)
        if len(going):
            states = take_states([leaf.rows for leaf in leaves], start + going)
            movers = mover.rows.take(start + going)
            moves = batched.moves(states, movers)
            widths[going] = moves.width
            if child.count + len(moves.move) > _MOVES_PER_STATE * limit:
                raise _too_many(name, limit, limit + 1, f"{_MOVES_PER_STATE * limit:,} moves")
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
    depth, next_estimate = 0, _MANY_WAITING
    while width.count < (end := len(table)):
        if (depth := depth + 1) > _MAX_DEPTH:
            raise ValueError(
                f"{name} has states over {_MAX_DEPTH:,} moves from the start: does it end?"
            )
        for start in range(width.count, end, batched.span):
            if len(table) - start > next_estimate:
                next_estimate *= 4
                waiting = [leaf.rows[start:] for leaf in leaves]
                if (least := _least_states(batched, waiting, mover.rows[start:])) > limit:
                    raise _too_many(name, limit, least)
            expand(start, min(start + batched.span, end))
    return StateGraph(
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


def _least_states(batched: BatchedRules, states: Leaves, mover: Ints) -> float:
    """A low estimate of the states, from how seldom random lines of play from these ones meet.

    If `a` states are on just one line and `b` on two, at least `a * a / (2 * b)` are expected to be
    on none (Chao's bound).
    """
    rng, table, sightings = np.random.default_rng(0), RowTable(), []

    def choose(moves: Moves, depth: int) -> Ints:
        return np.cumsum(moves.width) - 1 - rng.integers(moves.width)

    line, starts, least = np.arange(_LINES), rng.integers(len(mover), size=_LINES), 0.0
    steps = follow_lines(batched, take_states(states, starts), mover[starts], choose)
    for length, step in enumerate(steps, 1):
        line = line[step.rows]
        sightings.append(table.add(packed(step.children.states))[0].astype(int) * _LINES + line)
        if length.bit_count() == 1:
            pairs = np.sort(np.concatenate(sightings))
            lines = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // _LINES)
            once, twice = np.count_nonzero(lines == 1), np.count_nonzero(lines == 2)
            least = max(least, once**2 / (2 * twice + _EXTRA_MEETINGS) / _MARGIN)
        if length == _LINE_LENGTH or least > MAX_STATES:
            break
    return least


def _too_many(name: str, limit: int, least: float, amount: str = "") -> ValueError:
    """The refusal of a game that needs a limit of `least` or more."""
    return ValueError(
        f"{name} is too large to solve exactly: it has more than {amount or f'{limit:,} states'}. "
        "Search to a depth instead (search, or --depth)"
        + (f", or raise max_states (--max-nodes) from {limit:,}" if least <= MAX_STATES else "")
    )


def components(source: Ints, target: Ints, count: int) -> Ints:
    """`[node]`: a label that two nodes share if each can reach the other."""
    labels: Ints = connected_components(_matrix(source, target, count), connection="strong")[1]
    return labels


def layers(graph: StateGraph) -> tuple[Ints, Bools]:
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

    # Rank the components in topological order, from the root's down.
    waiting = np.bincount(links.indices, minlength=len(has_cycle))
    rank, ready, top = np.zeros(len(has_cycle), np.int32), label[:1], 0
    while len(ready):
        rank[ready] = top = top + 1
        reached = links[ready].indices
        np.subtract.at(waiting, reached, 1)
        ready = np.unique(reached[waiting[reached] == 0])
    # Each rank makes two layers: an even one with no cycles, and an odd one with them.
    layer = 2 * (top - rank) + has_cycle
    return layer.take(label), np.arange(2 * top) % 2 == 1


def _joined(layer: Ints, has_cycles: Bools) -> tuple[Ints, Bools]:
    """`layers`, with each band of consecutive layers that holds a cycle made into one layer."""
    sizes = np.bincount(layer, minlength=len(has_cycles))
    band = (np.cumsum(sizes) - sizes) // _BAND
    is_joined = np.isin(band, band[has_cycles & (sizes > 0)])
    is_first = ~is_joined | (np.diff(band, prepend=-1) > 0)
    return (np.cumsum(is_first) - 1).take(layer), is_joined[is_first]


def _matrix(source: Ints, target: Ints, count: int) -> scipy.sparse.csr_array:
    """The adjacency matrix of some edges among `count` nodes."""
    return scipy.sparse.csr_array((np.ones(len(source), bool), (source, target)), (count, count))


class MoveTable(NamedTuple):
    """The states where players move, or where chance does, with padding at the end."""

    mover: Any  # [state], or None for chance
    children: Any  # [move, state]: the place that each move leads to
    weights: Any  # [move, state]: what is legal, or the probabilities
    rewards: Any  # None, or what broadcasts to [move, player, state]


class GraphLayout(NamedTuple):
    """A graph's states in the order in which they are backed up, in two padded tables.

    A state's position in that order is its place. The players' states come first, by layer, then
    chance's by layer, then the terminals. The first two kinds are the groups, 0 and 1.
    """

    place: Ints  # [state of the graph]: its column in an array of values
    decisions: MoveTable
    chances: MoveTable
    actions: Ints  # [move, state]: the rules' number for each move of `decisions`
    starts: Ints  # [layer + 1, group]: where each layer starts in each group
    has_cycles: Bools  # [layer]
    depth: int  # roughly the sweeps that a change takes to spread
    blocks: tuple[int, int]  # how many states of each group are backed up at once

    @property
    def num_decisions(self) -> int:
        """How many states players move at, which is the place of chance's first."""
        return int(self.starts[-1, 0])


def lay_out_graph(graph: StateGraph, name: str) -> GraphLayout:
    """Sort the states by layer, and pad their moves to tables. `name` is for a refusal."""
    layer, has_cycles = layers(graph)
    depth = graph.depth
    if not is_cpu():
        depth += len(has_cycles) // 2  # a change must now pass through each rank
        layer, has_cycles = _joined(layer, has_cycles)
    place = np.zeros(len(layer), np.uint32)
    kinds = graph.mover >= 0, graph.mover == CHANCE, graph.mover == TERMINAL
    # The states found last go first, since values mostly flow from them.
    members = [np.flatnonzero(kind)[::-1] for kind in kinds]
    members[:2] = (states[np.argsort(layer[states], kind="stable")] for states in members[:2])
    place[np.concatenate(members)] = np.arange(len(place))
    child = place.take(graph.child)
    ends = [np.bincount(layer[states] + 1, minlength=len(has_cycles) + 1) for states in members[:2]]
    blocks = _block(ends[0]), _block(ends[1])

    def padded(group: int) -> tuple[Bools, Ints, Ints]:
        """`[move, state]`: whether there is one, where it leads, and its number in the group."""
        count = len(members[group])
        states = np.pad(members[group], (0, _padding(count, blocks[group])))
        width = graph.width.take(states) * (np.arange(len(states)) < count)
        if (size := int(width.max()) * len(states)) > max(_SMALL_TABLE, _MAX_PADDING * len(child)):
            raise ValueError(
                f"{name} is too large to solve exactly: one state has {width.max():,} moves, "
                f"so that a table of all states' needs {size:,} entries"
            )
        moves = np.arange(max(1, width.max()), dtype=np.int32)[:, None]
        first, own = (
            (np.cumsum(widths, dtype=np.int32) - widths).take(states)
            for widths in (graph.width, graph.width * kinds[group])
        )
        return moves < width, _gathered(child, first + moves), own + moves

    legal, children, action = padded(0)
    rewards = None if graph.rewards is None else _gathered(graph.rewards, action).swapaxes(1, 2)
    mover = np.pad(graph.mover.take(members[0]), (0, _padding(len(members[0]), blocks[0])))
    possible, outcomes, outcome = padded(1)
    probability = _gathered(graph.probability, outcome) * possible
    # Around a cycle, any rounding in what the rules gave would add up without end.
    probability = probability / np.maximum(probability.sum(axis=0), 0.5)
    return GraphLayout(
        place=place,
        decisions=MoveTable(mover, children, legal, rewards),
        chances=MoveTable(None, outcomes, probability, None),
        actions=_gathered(graph.move, action),
        starts=np.cumsum(np.transpose(ends), axis=0),
        has_cycles=has_cycles,
        depth=depth,
        blocks=blocks,
    )


def _block(sizes: Ints) -> int:
    """How many states to back up at once, in a group with so many in each layer."""
    return BLOCK if is_cpu() else BLOCK * max(1, -(-int(sizes.max()) // BLOCK))


def blank_values(layout: GraphLayout, players: int) -> Floats:
    """Zeros `[player, place]`, with the padding that `converge` needs."""
    count = len(layout.place)
    return np.zeros((players, count + _padding(count, sum(layout.blocks))))


def _padding(count: int, spare: int) -> int:
    """Spare places, and enough to fill a `BLOCK`, so that small games share a compilation."""
    return spare + -count % BLOCK


def _gathered(column: Any, index: Ints) -> Any:
    """`column[index]`, with any of its rows where the index is past the end."""
    if not len(column):
        return np.zeros(index.shape, column.dtype)
    return column.take(index, axis=0, mode="clip")
