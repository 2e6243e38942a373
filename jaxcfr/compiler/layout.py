"""Turn a tree into the arrays that the kernels run on.

Each player gets a treeplex (see `treeplex_layout`), and the terminals become the entries of a
sparse operator. The other kinds of game reuse `single_stage`, `numbering` and `row_groups` with
operators of their own.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxcfr.compiler.decisions import Decisions, Floats, Ints, RangeDecisions, climb_evenly
from jaxcfr.compiler.equal_rows import EqualRows, equal_rows
from jaxcfr.compiler.padding import Costs, group_rows, stable_order
from jaxcfr.compiler.treeplex_layout import TreeplexLayout, choices_before, lay_out_treeplex
from jaxcfr.kernels.numbering import ActionTable, Numbering
from jaxcfr.kernels.operators import Operator, SparseOperator
from jaxcfr.kernels.stages import PlayerStage, Stage
from jaxcfr.kernels.sums import Data, Segments, index_array
from jaxcfr.utils.display import progress

if TYPE_CHECKING:
    from jaxcfr.compiler.outline import Outline, Tree

_MAX_STORED_TABLE = 5_000_000


class Layout(NamedTuple):
    """The arrays of a `Game`."""

    stages: tuple[Stage, ...]
    numberings: tuple[Numbering, ...]  # per player


def compact_layout(tree: Tree) -> Layout:
    """The smallest layout: no zero payoffs, no forced moves, no choices that lead to no payoff."""
    # Column by column, since NumPy is slow along a short axis.
    pays = functools.reduce(np.logical_or, (column != 0 for column in tree.payoffs.T))
    paying = np.flatnonzero(pays & (tree.chance != 0))
    ends = tree.sequences.take(paying, axis=0).T
    costs = Costs.for_payoffs(len(paying))
    players = [
        lay_out_treeplex(decisions, choices_before(decisions, sequences), costs)
        for decisions, sequences in zip(tree.players, ends, strict=True)
    ]
    slots, weights = _merge_equal(end_slots(players, ends), tree, paying)
    return weigh(single_stage(tree, players, shared_operators(players, slots, weights)), weights)


@progress("laying out every infoset")
def entry_layout(tree: Tree) -> Layout:
    """A layout with every infoset and terminal, whose weights are the terminals' numbers.

    `weigh` puts payoffs in their place.
    """
    costs = Costs.for_payoffs(len(tree.chance))
    players = [lay_out_treeplex(p, np.ones(len(p.infosets), bool), costs) for p in tree.players]
    slots = end_slots(players, tree.sequences.T)
    return single_stage(
        tree, players, sparse_operators(players, slots, np.ones(tree.payoffs.shape, bool))
    )


def weigh(layout: Layout, weights: Data) -> Layout:
    """Fill operators that hold entry numbers with those rows of `[entry, player]` weights."""
    on_host = isinstance(weights, np.ndarray)
    padded = (np.pad if on_host else jnp.pad)(weights, ((0, 1), (0, 0)))
    player_stages = []
    for player, player_stage in enumerate(layout.stages[0].players):
        assert isinstance(player_stage.operator, SparseOperator)
        filled = tuple(padded[:, player][entry] for entry in player_stage.operator.weights)
        operator = dataclasses.replace(player_stage.operator, weights=filled)
        player_stages.append(dataclasses.replace(player_stage, operator=operator))
    weighed = Layout((Stage(tuple(player_stages)),), layout.numberings)
    return jax.tree.map(_aligned, weighed) if on_host else weighed


def single_stage(
    outline: Outline, players: Sequence[TreeplexLayout], operators: Sequence[Operator]
) -> Layout:
    """Join each player's treeplex and operator into a game of one stage."""
    player_stages, numberings = [], []
    for decisions, (treeplex, slot, _), operator in zip(
        outline.players, players, operators, strict=True
    ):
        sequence = np.zeros(treeplex.num_slots, int)
        sequence[slot[slot > 0]] = np.flatnonzero(slot)
        player_stages.append(
            PlayerStage(treeplex, operator, index_array(sequence, decisions.num_sequences))
        )
        small = decisions.counts[1] <= _MAX_STORED_TABLE
        table = action_table(decisions, outline.num_action_ids) if small else None
        numberings.append(numbering(decisions, slot, table))
    return Layout((Stage(tuple(player_stages)),), tuple(numberings))


def numbering(decisions: Decisions, slot: Ints, table: ActionTable | None) -> Numbering:
    """A player's `Numbering`, given the `[sequence]` slots."""
    return Numbering(
        slot=index_array(slot, int(slot.max()) + 1),
        width=np.append(decisions.width, 1)[decisions.owner].astype(np.int32),
        is_first=np.diff(decisions.owner, prepend=-2) > 0,
        table=table,
        is_complete=bool(slot[1:].all()),
    )


def action_table(decisions: Decisions, num_action_ids: int) -> ActionTable:
    """Give each action a row by its infoset, and a column by its id."""
    position = decisions.flat_position[1:]
    sequence, width = position, decisions.width
    if isinstance(decisions, RangeDecisions):
        sequence, width = position // decisions.shape[1], width[np.nonzero(decisions.possible)[0]]
    columns = position, np.repeat(np.arange(len(width)), width), decisions.action_id[sequence]
    position, row, column = (numbers.astype(np.int32) for numbers in columns)
    return ActionTable(position, row, column, (len(width), num_action_ids))


def row_groups(segment: Ints, items: Ints, num_segments: int) -> tuple[list[Ints], Segments]:
    """Arrange items in groups of `[row, item]`, a row for each segment, padded with -1."""
    items = np.append(items[stable_order(segment)].astype(np.int32), np.int32(-1))
    lengths = np.bincount(segment, minlength=num_segments)
    first = np.cumsum(lengths) - lengths

    def group(rows: Ints) -> Ints:
        place = np.arange(lengths[rows].max())
        return items[np.where(place < lengths[rows, None], first[rows, None] + place, -1)]

    groups = group_rows(lengths)
    # Putting the rows of several groups back in order costs about as much as two more items each.
    cost = sum(len(rows) * lengths[rows].max() for rows in groups) + 2 * num_segments
    if 0 < num_segments * lengths.max() <= cost:
        return [group(np.arange(num_segments))], Segments(None)
    row = np.zeros(num_segments, int)
    for rows in groups:
        row[rows] = row.max() + 1 + np.arange(len(rows))
    return [group(rows) for rows in groups], Segments(index_array(row, row.max() + 1))


def sparse_operators(
    players: list[TreeplexLayout], slots: list[Ints], used: Data
) -> list[SparseOperator]:
    """Group entries by each player's slot. `weights` holds their numbers, or -1 on padding."""
    operators = []
    for player, laid_out in enumerate(players):
        entries = np.flatnonzero(used[:, player])
        groups, segments = row_groups(slots[player][entries], entries, laid_out.treeplex.num_slots)
        groups = list(map(_widened, groups))
        others = slots[:player] + slots[player + 1 :]
        by_group = tuple(tuple(other[group] for other in others) for group in groups)
        operators.append(SparseOperator(tuple(groups), by_group, segments))
    return operators


def _widened(group: Ints) -> Ints:
    more = SparseOperator.padding(group.shape[1])
    return np.pad(group, ((0, 0), (0, more)), constant_values=-1) if more else group


def shared_operators(
    players: list[TreeplexLayout], slots: list[Ints], weights: Floats
) -> list[SparseOperator]:
    """`sparse_operators` for these `[entry, player]` weights, where equal rows are summed once."""
    used, found = weights != 0, []
    for player, laid_out in enumerate(players):
        entries, count = np.flatnonzero(used[:, player]), laid_out.treeplex.num_slots
        others = [other[entries] for other in slots[:player] + slots[player + 1 :]]
        found.append(equal_rows(slots[player][entries], others, weights[entries, player], count))
        if equal := found[-1]:
            used[:, player] &= equal.source[slots[player]] == slots[player]

    def sharing(operator: SparseOperator, equal: EqualRows | None) -> SparseOperator:
        if equal is None:
            return operator
        rows = operator.segments.row
        row = equal.source + 1 if rows is None else np.asarray(rows)[equal.source]
        segments = Segments(index_array(row, int(row.max()) + 1))
        return dataclasses.replace(operator, segments=segments, multiples=equal.multiple)

    return list(map(sharing, sparse_operators(players, slots, used), found))


def laid_out_players(
    outline: Outline, ends: Ints, layout: Layout
) -> tuple[list[TreeplexLayout], Floats]:
    """Each player's part of a layout of one stage, and the `[terminal]` reach that it leaves out.

    An action with no slot is played uniformly, after the last one before it that has a slot.

    Args:
        ends: `[player, terminal]`: each player's last sequence.
    """
    players, shares = [], np.ones(ends.shape[1])
    for player, (decisions, numbered) in enumerate(
        zip(outline.players, layout.numberings, strict=True)
    ):
        slot = np.asarray(numbered.slot, int)
        nearest, share = climb_evenly(decisions, slot == 0)
        players.append(
            TreeplexLayout(layout.stages[0].players[player].treeplex, slot, slot[nearest])
        )
        shares *= share[ends[player]]
    return players, shares


def sparse_reach_operators(tree: Tree, layout: Layout) -> tuple[Operator, ...]:
    """Each player's operator with every payoff 1, where even a terminal that pays 0 counts."""
    players, shares = laid_out_players(tree, tree.sequences.T, layout)
    slots, entry = np.unique(end_slots(players, tree.sequences.T), axis=1, return_inverse=True)
    merged = np.repeat(np.bincount(entry, tree.chance * shares)[:, None], len(players), axis=1)
    numbered = single_stage(tree, players, sparse_operators(players, list(slots), merged > 0))
    return tuple(own.operator for own in weigh(numbered, merged).stages[0].players)


def _aligned(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The array on a 64-byte boundary, where JAX on a CPU uses it without a copy."""
    if array.ctypes.data % 64 == 0:
        return array
    buffer = np.empty(array.nbytes + 64, np.uint8)
    aligned = np.ndarray(array.shape, array.dtype, buffer, -buffer.ctypes.data % 64)
    aligned[...] = array
    return aligned


def end_slots(players: Sequence[TreeplexLayout], ends: Ints) -> list[Ints]:
    """Per player `[terminal]`: the slot that is paid, given the `[player, terminal]` sequences."""
    return [
        index_array(player.nearest_slot, player.treeplex.num_slots)[sequences]
        for player, sequences in zip(players, ends, strict=True)
    ]


def _merge_equal(slots: list[Ints], tree: Tree, terminals: Ints) -> tuple[list[Ints], Floats]:
    """The distinct slots of some terminals, and the sum of chance times payoff at each."""
    order = stable_order(*slots)
    slots, terminals = [column.take(order) for column in slots], terminals.take(order)
    is_new = np.zeros(len(order), bool)
    is_new[:1] = True
    for column in slots:
        is_new[1:] |= column[1:] != column[:-1]
    weights = tree.payoffs.take(terminals, axis=0) * tree.chance.take(terminals)[:, None]
    if is_new.all():
        return slots, weights
    return [column[is_new] for column in slots], np.add.reduceat(weights, np.flatnonzero(is_new))
