"""Builds a public tree from the graph of its distinct states, if the rules tell which those are.

A transposition is a state that another line of play also leads to, apart from its name. The rules
are asked about each distinct state once, and NumPy unfolds that graph into the tree a level at a
time. The result is numbered just as `walk_tree` would number it.

Whatever is not plain, such as a hidden move, bad rules or too large a tree, is left to `walk_tree`,
which builds it or says what is wrong.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.compiler.decisions import Decisions, Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.compiler.size_limits import FIRST_CHECK, estimate_sizes
from jaxcfr.compiler.states import CHANCE, TERMINAL, StateFunctions, name_of
from jaxcfr.utils.defaults import MAX_DEPTH

_CHECKED = 32  # the states of each level that are compared with the first of their key

# The columns of a count of what lies in a subtree. The last two have one for each player.
_HISTORIES, _TERMINALS, _INFOSETS, _SEQUENCES, _COLUMNS = 0, 1, 2, 4, 6


class Position(NamedTuple):
    """All that is the same at the states that have one key."""

    mover: int
    moves: tuple[Any, ...]  # actions, or outcomes of chance
    children: tuple[Hashable, ...]  # the key after each move
    payoffs: Any  # in any form that can be compared; None if the game goes on


# From a state's key and the state, to its position and its children.
Reader: TypeAlias = Callable[[Any, Any], tuple[Position, list[Any]]]


class Unfolded(NamedTuple):
    """The tree, whose infosets and terminals each refer to one of the distinct states."""

    keys: list[Any]
    positions: list[Position]
    players: list[Decisions]
    infosets: list[Ints]  # per player [infoset]: its place in `keys` and `positions`
    terminals: Ints  # [terminal]: likewise
    sequences: Ints  # [terminal, player]
    histories: int
    num_action_ids: int


class _Graph(NamedTuple):
    numbers: dict[Hashable, int]  # of the keys, in the order in which a walk first meets them
    positions: list[Position]
    counts: Ints  # [position, column]: in its subtree, itself included


def unfold(
    plain: StateFunctions, name: str, root: Hashable, read: Reader, is_past: Callable[[float], bool]
) -> Unfolded | None:
    """The tree of a game of two players, or None if it must be walked.

    Args:
        plain: the game's rules, which name the infosets.
        name: the game's, for messages.
        root: the first state's key.
        read: tells what happens at a state.
        is_past: whether a tree of so many histories may be too large.

    Raises:
        ValueError: if two states with one key are found to differ.
    """
    graph = _graph(plain, name, root, read, is_past)
    return graph and _unfolded(plain, read, graph)


def _graph(
    plain: StateFunctions, name: str, root: Hashable, read: Reader, is_past: Callable[[float], bool]
) -> _Graph | None:
    """Go depth first, and turn back at any state whose key is known."""
    numbers: dict[Hashable, int] = {}
    positions: list[Position] = []
    counts: dict[Hashable, Ints] = {}  # of the subtrees that are finished
    line: list[tuple[Hashable, Iterator[tuple[Hashable, Any]]]] = [
        (None, iter([(root, plain.root)]))
    ]
    steps, next_estimate, largest = FIRST_CHECK, 0, 0
    while root not in counts:
        if (steps := steps + 1) > next_estimate:
            if is_past(estimate_sizes(plain, name, steps, is_past)[-1]):
                return None
            next_estimate = 4 * steps
        if (child := next(line[-1][1], None)) is None:
            key = line.pop()[0]
            position = positions[numbers[key]]
            counts[key] = sum(map(counts.__getitem__, position.children), _own_counts(position))
            if (size := int(counts[key][_HISTORIES])) > largest and is_past(largest := size):
                return None
            continue
        key, state = child
        position, children = read(key, state)
        if (number := numbers.setdefault(key, len(numbers))) == len(positions):
            is_plain = position.mover == TERMINAL or position.moves
            if not is_plain or len(line) > MAX_DEPTH:
                return None
            positions.append(position)
            line.append((key, zip(position.children, children, strict=True)))
        elif position != positions[number]:
            raise _unlike(state)
        elif key not in counts:  # it follows itself
            return None
    return _Graph(numbers, positions, np.array([counts[key] for key in numbers]))


def _unlike(state: Any) -> ValueError:
    return ValueError(
        f"{state!r} has the same transposition_key() as an earlier state, but differs in who "
        "moves, the moves, their probabilities, the payoffs or the next keys"
    )


def _own_counts(position: Position) -> Ints:
    counts = np.zeros(_COLUMNS, int)
    counts[[_HISTORIES, _TERMINALS]] = 1, position.mover == TERMINAL
    if position.mover >= 0:
        counts[[_INFOSETS + position.mover, _SEQUENCES + position.mover]] = 1, len(position.moves)
    return counts


def _unfolded(plain: StateFunctions, read: Reader, graph: _Graph) -> Unfolded | None:
    numbers, positions, counts = graph
    listed, random = list(numbers), np.random.default_rng(0)
    mover, width = np.array([(p.mover, len(p.moves)) for p in positions]).T
    # The edges of the graph, and how far a depth-first walk has counted on from each one's start.
    first_edge, (source, _) = np.cumsum(width) - width, runs(width)
    target = np.array([numbers[key] for p in positions for key in p.children], int)
    moves = _objects([move for p in positions for move in p.moves])
    before = np.cumsum(counts[target], axis=0) - counts[target]
    offset = np.array(list(map(_own_counts, positions)))[source] + before
    offset -= before[first_edge[source]]

    terminals = np.empty(counts[0, _TERMINALS], int)
    sequences = np.empty((len(terminals), 2), np.intc)
    sizes = counts[0, _INFOSETS:_SEQUENCES]
    infosets, parents, known = ([np.empty(n, kind) for n in sizes] for kind in (int, int, object))

    # The states of one level: their positions, what the walk has counted before each, and each
    # player's last sequence. The states themselves are needed only where the game goes on.
    at, start, last = np.zeros(1, int), np.zeros((1, _COLUMNS), int), np.zeros((1, 2), int)
    states = _objects([plain.root])
    for depth in itertools.count():
        is_over = mover[at] == TERMINAL
        rows = start[is_over, _TERMINALS]
        terminals[rows], sequences[rows] = at[is_over], last[is_over]
        at, start, last = at[~is_over], start[~is_over], last[~is_over]
        if not len(at):
            break
        if depth >= MAX_DEPTH:
            return None
        parent, move = runs(width[at])
        after = last[parent]
        for player in (0, 1):
            is_own = mover[at] == player
            rows = start[is_own, _INFOSETS + player]
            infosets[player][rows], parents[player][rows] = at[is_own], last[is_own, player]
            known[player][rows] = _objects([plain.infoset(x, player) for x in states[is_own]])
            own = 1 + start[parent, _SEQUENCES + player] + move
            np.copyto(after[:, player], own, where=is_own[parent])
        edge = first_edge[at][parent] + move
        at, start, last = target[edge], start[parent] + offset[edge], after
        for i in random.choice(len(at), min(len(at), _CHECKED), replace=False):
            state = plain.child(states[parent[i]], moves[edge[i]])
            if read(listed[at[i]], state)[0] != positions[at[i]]:
                raise _unlike(state)
        goes_on = mover[at] != TERMINAL
        states = _objects(list(map(plain.child, states[parent[goes_on]], moves[edge[goes_on]])))

    actions = [tuple(map(name_of, p.moves)) if p.mover != CHANCE else () for p in positions]
    keys = [own.tolist() for own in known]
    names = [list(map(name_of, own)) for own in keys]
    if not all(map(_are_distinct, [*actions, *names, *(keys if keys != names else ())])):
        return None
    in_order = (a for player in (0, 1) for p in np.flatnonzero(mover == player) for a in actions[p])
    ids = {action: i for i, action in enumerate(dict.fromkeys(in_order))}
    edge_id = np.array([ids.get(name_of(move), 0) for move in moves], int)

    def decisions(player: int) -> Decisions:
        own = infosets[player]
        infoset, action = runs(width[own])
        return Decisions(
            infosets=names[player],
            actions=_objects(actions)[own].tolist(),
            parent=parents[player],
            action_id=np.append(-1, edge_id[first_edge[own][infoset] + action]),
        )

    histories, players = int(counts[0, _HISTORIES]), [decisions(0), decisions(1)]
    return Unfolded(listed, positions, players, infosets, terminals, sequences, histories, len(ids))


def _are_distinct(items: Sequence[Any]) -> bool:
    try:
        return len(set(items)) == len(items)
    except TypeError:  # the walk says which is not hashable
        return False


def _objects(items: list[Any]) -> Any:
    """A vector of these objects, where `np.array` would take tuples apart."""
    return np.fromiter(items, object, len(items))
