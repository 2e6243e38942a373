"""Compile a two-player game that is stated as a public tree with private hands."""

import dataclasses
import functools
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcfr.compiler.decisions import Decisions, Floats, Ints, RangeDecisions
from jaxcfr.compiler.expansion import PublicTerminal, expand
from jaxcfr.compiler.histories import Histories
from jaxcfr.compiler.history_rules import CompiledRules, PublicRules
from jaxcfr.compiler.layout import Layout, laid_out_players, row_groups, single_stage
from jaxcfr.compiler.outline import Outline, Tree
from jaxcfr.compiler.padding import Costs, in_chunks
from jaxcfr.compiler.size_limits import MAX_CELLS, TooLarge, lack_of_memory, obstacle
from jaxcfr.compiler.state_tree import walk_tree
from jaxcfr.compiler.states import (
    CHANCE,
    CHANCE_TOLERANCE,
    TERMINAL,
    PublicState,
    name_of,
    python_rules,
)
from jaxcfr.compiler.transpositions import Position, unfold
from jaxcfr.compiler.treeplex_layout import TreeplexLayout, choices_before, lay_out_treeplex
from jaxcfr.compiler.walk import list_histories
from jaxcfr.kernels.operators import HandMatrixOperator
from jaxcfr.kernels.stages import Operators
from jaxcfr.kernels.sums import index_array

_CELL_BYTES = 48  # the measured peak of a build, for each number of a distinct matrix
_STATE_BYTES = 300  # likewise for each public state of a tree that is unfolded


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PublicTree(Outline):
    """Terminals refer to a pool of distinct `[first player's hand, second's]` matrices."""

    pool: Floats
    deal: int  # in the pool: the probability of each pair of hands
    sequences: Ints  # [terminal, player]
    chance: Ints  # [terminal]: in the pool
    payoffs: Ints  # [terminal, player]: in the pool
    scales: Floats  # [terminal, player]: what the payoff matrix is multiplied by

    @functools.cached_property
    def expanded(self) -> Tree:
        return expand(self, self._terminals, len(self.chance))

    def _terminals(self) -> Iterator[PublicTerminal]:
        columns = self.sequences, self.chance, self.payoffs, self.scales
        for (a, b), c, (u, v), (s, t) in zip(*columns, strict=True):
            yield PublicTerminal((a, b), self.pool[c], (self.pool[u] * s, self.pool[v] * t))

    @functools.cached_property
    def is_constant_sum(self) -> bool:
        rows = np.column_stack([self.chance, self.payoffs, self.scales])
        rows = rows[np.lexsort(rows.T)]  # many times faster than `np.unique` along an axis
        kinds = rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))]
        extremes = []
        for *matrices, s, t in kinds:
            chance, u, v = self.pool[np.array(matrices, int)]
            sums = (s * u + t * v)[chance > 0]
            extremes += [sums.min(), sums.max()] if sums.size else []
        return bool(np.ptp(extremes) <= 1e-12 * np.abs(self.scales).max())

    @property
    def payoff_sizes(self) -> Floats:
        sizes: Floats = np.abs(self.scales[self.scales != 0])
        return sizes

    @functools.cached_property
    def payoff_checksums(self) -> list[float]:
        rows, columns = (
            f[ends] for f, ends in zip(self.sequence_factors(), self.sequences.T, strict=True)
        )
        sums = np.zeros(self.scales.shape)
        for player in (0, 1):
            matrices, kind = self.weighted(player)
            groups = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
            for matrix, group in zip(matrices, groups, strict=True):
                sums[group, player] = ((rows[group] @ matrix) * columns[group]).sum(axis=1)
        sums *= self.scales
        return [*(float(column.sum()) for column in sums.T), float(np.abs(self.scales).sum())]

    def payoff_extremes(self, player: int) -> tuple[Ints, Floats, Floats]:
        limits = np.array([self.pool.min(axis=(1, 2)), self.pool.max(axis=(1, 2))])
        both = limits[:, self.payoffs[:, player]] * self.scales[:, player]
        return self.sequences[:, player], both.min(axis=0), both.max(axis=0)

    def complete_layout(self) -> Layout:
        return public_layout(self, complete=True)

    def reach_operators(self, layout: Layout) -> Operators:
        players, shares = laid_out_players(self, self.sequences.T, layout)
        unit = dataclasses.replace(
            self,
            pool=np.concatenate([self.pool, np.ones_like(self.pool[:1])]),
            payoffs=np.full_like(self.payoffs, len(self.pool)),
            scales=np.column_stack([shares, shares]),
        )
        return (tuple(matrix_operators(unit, players)),)

    def history_rules(self, layout: Layout) -> CompiledRules:
        return PublicRules.of(self)

    def weighted(self, player: int) -> tuple[Floats, Ints]:
        """The distinct products of chance and a player's payoffs, and each terminal's."""
        keys = self.chance * len(self.pool) + self.payoffs[:, player]
        distinct, kind = np.unique(keys, return_inverse=True)
        _check_cells("distinct payoff matrices", len(distinct) * self.pool[0].size)
        return self.pool[distinct // len(self.pool)] * self.pool[distinct % len(self.pool)], kind


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PublicHistories(Histories):
    odds: Floats  # [kind, first player's hand, second's]: what `probability` is multiplied by
    kind: Ints  # [node]


class _Node(NamedTuple):
    state: Any
    chance: int  # in the pool: the probability of each pair of hands and of the public chance

    def __repr__(self) -> str:
        return repr(self.state)


class Pool:
    """Stores each distinct matrix once."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.numbers: dict[bytes, int] = {}
        self.matrices: list[Floats] = []
        self.checked = 1e5  # so many numbers are known to fit the memory

    def full(self, what: str, given: Any, state: Any) -> Floats:
        try:
            matrix = np.empty(self.shape)
            matrix[...] = given
        except (TypeError, ValueError):
            raise ValueError(
                f"{what} must be a number or broadcast to the hands, {self.shape}, at {state!r}"
            ) from None
        if not np.isfinite(matrix).all():
            raise ValueError(f"{what} must not be NaN or infinite, as at {state!r}")
        return matrix

    def add(self, matrix: Floats) -> int:
        number = self.numbers.setdefault(key := (matrix + 0.0).tobytes(), len(self.numbers))
        if number == len(self.matrices):
            _check_cells("distinct matrices", cells := len(self.numbers) * matrix.size)
            if cells > self.checked:
                self.checked = 1.1 * cells
                if lack := lack_of_memory(_CELL_BYTES * cells):
                    raise TooLarge("the game", f"building its matrices {lack}")
            self.matrices.append(np.frombuffer(key).reshape(self.shape))
        return number

    def add_scaled(self, matrix: Floats) -> tuple[int, float]:
        """Store a matrix divided by its largest entry, so that multiples share a number."""
        scale = float(matrix.flat[np.abs(matrix).argmax()])
        return self.add(matrix / (scale or 1)), scale


class _Carrier:
    """Plays a public tree with a matrix of chance beside each state, and pools its matrices."""

    def __init__(self, root: PublicState) -> None:
        self.plain = python_rules(root)
        try:
            self.hands = hands = [tuple(map(name_of, names)) for names in root.hands]
        except TypeError:
            hands = []
        if root.num_players != 2 or len(hands) != 2:
            raise ValueError("a game with `hands` needs two players, and a list of hands for each")
        if not all(0 < len(set(names)) == len(names) for names in hands):
            raise ValueError("each player needs at least one hand, and hands need distinct names")
        _check_cells("pairs of hands", len(hands[0]) * len(hands[1]))
        self.pool = Pool(tuple(map(len, hands)))
        deal = self.pool.full("pair_weights()", root.pair_weights(), root)
        if deal.min() < 0 or not deal.any():
            raise ValueError(
                "pair_weights() needs weights of at least 0, and one pair of hands above 0"
            )
        self.root = _Node(root, self.pool.add(deal / deal.sum()))

    def outcomes(self, node: _Node) -> list[tuple[Any, _Node]]:
        """Each outcome of chance, and where it leads."""
        pool, children = self.pool, []
        before, mass = pool.matrices[node.chance], np.zeros(pool.shape)
        for outcome, probability in self.plain.chance_outcomes(node.state):
            matrix = pool.full("a probability", probability, node.state)
            mass += np.where(matrix < 0, np.inf, matrix)
            child = _Node(self.plain.child(node.state, outcome), pool.add(before * matrix))
            children.append((outcome, child))
        for first, second in np.argwhere((np.abs(mass - 1) > CHANCE_TOLERANCE) & (before > 0))[:1]:
            raise ValueError(
                f"chance's probabilities are negative or do not sum to 1 at {node.state!r}, "
                f"for the hands {self.hands[0][first]} and {self.hands[1][second]}"
            )
        return children

    def child(self, node: _Node, action: Hashable) -> _Node:
        if isinstance(action, _Node):
            return action
        return _Node(self.plain.child(node.state, action), node.chance)

    def payoffs(self, node: _Node) -> tuple[float, ...]:
        """A terminal's row: the number of its chance, and each player's matrix and scale."""
        given, pool = self.plain.payoffs(node.state), self.pool
        if not hasattr(given, "__len__") or len(given) != 2:
            raise ValueError(f"payoffs must be a number or array for each player at {node!r}")
        first, second = (pool.add_scaled(pool.full("payoffs", x, node)) for x in given)
        return node.chance, *first, *second


class _Walked(NamedTuple):
    """The public tree without its hands."""

    players: Sequence[Decisions]
    histories: int
    num_action_ids: int
    sequences: Ints  # [terminal, player]
    rows: Floats  # [terminal, 5]: as from `_Carrier.payoffs`
    # Per player, pairs of an infoset and the chance at a state of it: a hidden move makes several.
    chances: Sequence[tuple[Ints, Ints]]


def walk_public(
    root: PublicState,
    name: str,
    max_histories: int,
    on_terminal: Callable[[Any], None] | None = None,
) -> PublicTree:
    """Build the public tree: from its distinct states if they have keys, or else by a walk.

    `on_terminal` is given each terminal state, in the order of the tree's rows.
    """
    carrier = _Carrier(root)
    has_keys = hasattr(root, "transposition_key") and on_terminal is None
    public = _by_keys(carrier, name, max_histories) if has_keys else None
    public = public or _by_walking(carrier, name, max_histories, on_terminal)
    pool, players = carrier.pool, []
    matrices, numbers = np.stack(pool.matrices), public.rows[:, [0, 1, 3]].astype(int)
    for player, (decisions, hands) in enumerate(zip(public.players, carrier.hands, strict=True)):
        _check_cells("sequences times hands", decisions.num_sequences * len(hands))
        infoset, chance = public.chances[player]
        held = np.asarray(matrices.any(axis=2 - player))[chance]
        possible = np.zeros((len(decisions.infosets), len(hands)), bool)
        np.logical_or.at(possible, infoset, held)
        fields = {
            field.name: getattr(decisions, field.name) for field in dataclasses.fields(decisions)
        }
        players.append(RangeDecisions(**fields, hands=hands, possible=possible))
    return PublicTree(
        name=name,
        players=tuple(players),
        histories=public.histories,
        num_action_ids=public.num_action_ids,
        list_histories=functools.partial(_list_public, root, name, public.histories, pool.shape),
        rules=root,
        caveat=str(getattr(root, "note", "")),
        pool=matrices,
        deal=carrier.root.chance,
        sequences=public.sequences,
        chance=numbers[:, 0],
        payoffs=numbers[:, 1:],
        scales=np.ascontiguousarray(public.rows[:, 2::2]),
    )


def _by_walking(
    carrier: _Carrier, name: str, limit: int, on_terminal: Callable[[Any], None] | None
) -> _Walked:
    plain, rows = carrier.plain, array("d")
    met: list[set[tuple[str, int]]] = [set(), set()]

    def infoset(node: _Node, player: int) -> Hashable:
        key = plain.infoset(node.state, player)
        met[player].add((name_of(key), node.chance))
        return key

    def chance_outcomes(node: _Node) -> list[tuple[_Node, float]]:
        outcomes = carrier.outcomes(node)
        return [(child, 1 / len(outcomes)) for _, child in outcomes]

    def payoffs(node: _Node) -> Sequence[float]:
        rows.extend(row := carrier.payoffs(node))
        if on_terminal:
            on_terminal(node.state)
        return row[2::2]

    def chances(decisions: Decisions, pairs: set[tuple[str, int]]) -> tuple[Ints, Ints]:
        number = {key: i for i, key in enumerate(decisions.infosets)}
        named = [(number[key], chance) for key, chance in pairs if key in number]
        table = np.array(named, int).reshape(-1, 2)
        return table[:, 0], table[:, 1]

    rules = plain._replace(
        root=carrier.root,
        player=lambda node: plain.player(node.state),
        actions=lambda node, player: plain.actions(node.state, player),
        infoset=infoset,
        chance_outcomes=chance_outcomes,
        child=carrier.child,
        joint_child=carrier.child,
        payoffs=payoffs,
    )
    tree = walk_tree(rules, name, limit, plain)
    table, pairs = np.reshape(rows, (-1, 5)), list(map(chances, tree.players, met))
    return _Walked(tree.players, tree.histories, tree.num_action_ids, tree.sequences, table, pairs)


def _by_keys(carrier: _Carrier, name: str, limit: int) -> _Walked | None:
    plain, hands = carrier.plain, max(carrier.pool.shape)

    def key(node: _Node) -> Hashable:
        own = node.state.transposition_key()
        try:
            hash(own)
        except TypeError:
            raise ValueError(f"transposition_key() is not hashable at {node!r}") from None
        return own, node.chance

    def read(own: tuple[Hashable, int], state: Any) -> tuple[Position, list[Any]]:
        node, mover, pairs = _Node(state, own[1]), plain.player(state), []
        if mover == CHANCE:
            pairs = carrier.outcomes(node)
        elif mover in (0, 1):
            pairs = [(move, carrier.child(node, move)) for move in plain.actions(state, mover)]
        moves, keys = tuple(move for move, _ in pairs), tuple(key(child) for _, child in pairs)
        payoffs = carrier.payoffs(node) if mover == TERMINAL else None
        return Position(mover, moves, keys, payoffs), [child.state for _, child in pairs]

    def is_past(size: float) -> bool:
        # One of the players has at least half of the sequences.
        return size > min(limit, 2 * MAX_CELLS / hands) or bool(obstacle(size, size * _STATE_BYTES))

    tree = unfold(plain, name, key(carrier.root), read, is_past)
    if tree is None:
        return None
    chance = np.array([number for _, number in tree.keys])
    rows = np.array([position.payoffs or (0,) * 5 for position in tree.positions], float)
    pairs = [(np.arange(len(own)), chance[own]) for own in tree.infosets]
    counts = tree.histories, tree.num_action_ids
    return _Walked(tree.players, *counts, tree.sequences, rows[tree.terminals], pairs)


def _list_public(
    root: PublicState, name: str, histories: int, shape: tuple[int, ...]
) -> PublicHistories:
    plain, pool = python_rules(root), Pool(shape)
    # The walk carries each matrix as its place here. It gives 1 where chance did not move.
    scaled = [pool.add_scaled(np.ones(shape))] * 2

    def chance_outcomes(state: Any) -> list[tuple[Any, float]]:
        outcomes = plain.chance_outcomes(state)
        scaled.extend(pool.add_scaled(pool.full("a probability", p, state)) for _, p in outcomes)
        return [(o, i) for i, (o, _) in enumerate(outcomes, len(scaled) - len(outcomes))]

    table = list_histories(plain._replace(chance_outcomes=chance_outcomes), name, histories)
    kind, scale = np.array(scaled)[table.probability.astype(int)].T
    fields = vars(table) | {"probability": scale}
    return PublicHistories(**fields, odds=np.stack(pool.matrices), kind=kind.astype(np.int32))


def public_layout(tree: PublicTree, complete: bool = False) -> Layout:
    """One stage, with a last axis of hands and the matrix operator.

    Args:
        complete: keep forced moves, and choices that lead to no payoff.
    """
    paying = tree.scales.any(axis=1)
    players = []
    for decisions, ends in zip(tree.players, tree.sequences.T, strict=True):
        keep, hands = choices_before(decisions, ends[paying]) | complete, decisions.shape[1:]
        players.append(
            lay_out_treeplex(decisions, keep, Costs.for_payoffs(len(ends), *hands), hands)
        )
    return single_stage(tree, players, matrix_operators(tree, players))


def matrix_operators(tree: PublicTree, players: list[TreeplexLayout]) -> list[HandMatrixOperator]:
    slots = [p.nearest_slot[ends] for p, ends in zip(players, tree.sequences.T, strict=True)]
    operators = []
    for player, laid_out in enumerate(players):
        matrices, kind = tree.weighted(player)
        place, of_chunk, length = in_chunks(kind)
        scales, others = np.zeros((2, len(of_chunk) + 1, length))
        scales.flat[place], others.flat[place] = tree.scales[:, player], slots[1 - player]
        terminals, segments = row_groups(slots[player], place, laid_out.treeplex.num_slots)
        matrices = matrices[np.append(of_chunk, 0)]
        operators.append(
            HandMatrixOperator(
                matrices=np.ascontiguousarray(matrices if player else matrices.swapaxes(1, 2)),
                scales=scales,
                slots=index_array(others, players[1 - player].treeplex.num_slots),
                # Padding, -1, reads the spare last chunk of zeros.
                terminals=tuple(index_array(t % scales.size, scales.size) for t in terminals),
                segments=segments,
            )
        )
    return operators


def _check_cells(what: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise TooLarge(
            "the game", f"its {what} need {cells:,} numbers, and the limit is {MAX_CELLS:,}"
        )
