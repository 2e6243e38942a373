"""Lay a spot out as arrays: one stage for each street, with the card operator.

A street's treeplex is laid out once, and shared by all of its boards. What differs by board is the
`Ranking` of the hands, the numbers of the sequences, and any locks.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxcfr.compiler.decisions import Bools, Floats, Ints, RangeDecisions
from jaxcfr.compiler.layout import Layout, numbering
from jaxcfr.compiler.treeplex_layout import TreeplexLayout
from jaxcfr.holdem.cards import HANDS, board_strengths, lead
from jaxcfr.holdem.memory import device_memory
from jaxcfr.holdem.padding import SourceCounts, lay_out_street, source_parts
from jaxcfr.holdem.streets import Board
from jaxcfr.holdem.structure import Range, SpotStructure, StreetStakes, StreetStructure, stakes
from jaxcfr.kernels.card_operator import CardOperator, Ranking
from jaxcfr.kernels.stages import Deal, LockTable, PlayerStage, Stage
from jaxcfr.kernels.sums import index_array

if TYPE_CHECKING:
    from jaxcfr.holdem.outline import SpotOutline

# Boards that are played at once each need room for their temporary arrays.
_COPIES_AT_ONCE = 10

# A `Ranking` lists the other's hands under each of the 52 cards, and then once more under this.
_ALL = 52
_BITS = 32  # a hand's sort key has its strength in so many low bits, and its list above them


def spot_layout(outline: SpotOutline) -> Layout:
    """The stages of a spot or a part of one, and the slot of each of its sequences."""
    structure = outline.structure
    slots = [np.zeros(decisions.num_sequences, int) for decisions in outline.players]
    offsets = [0, 0]
    stages = []
    for index, (street, stake) in enumerate(zip(structure.streets, stakes(structure), strict=True)):
        boards = len(street.boards)
        players, counts = lay_out_street(structure, index)
        equities = _equities(structure, street)
        player_stages = []
        for player, (treeplex, slot, _) in enumerate(players):
            decisions, own = outline.players[player], slice(treeplex.num_entries, None)
            assert isinstance(decisions, RangeDecisions)
            numbers = structure.sequences[player][index][:, own]
            sequence = np.zeros((boards, treeplex.num_slots), np.uint32)
            sequence[:, slot[own]] = numbers
            starts = offsets[player] + treeplex.num_slots * np.arange(boards)
            slots[player][numbers] = starts[:, None] + slot[own]
            offsets[player] += sequence.size

            operator = _payoff(
                structure, street, stake, players, player, counts[player], equities[player]
            )
            locks = _lock_table(decisions.locks, sequence)
            if not index:  # the first street has one board, and its arrays have no axis for it
                first = jax.tree.map(lambda x: x[0], operator.rankings)
                operator, sequence = dataclasses.replace(operator, rankings=first), sequence[0]
                locks = locks and LockTable(locks.table, locks.rows[0])
            player_stages.append(PlayerStage(treeplex, operator, sequence, locks))
        stages.append(Stage(tuple(player_stages), _deal(structure, index, players)))
    numberings = (numbering(d, slot, None) for d, slot in zip(outline.players, slots, strict=True))
    return Layout(tuple(stages), tuple(numberings))


def _equities(structure: SpotStructure, street: StreetStructure) -> list[Ints | None]:
    """Per player `[board, other's hand, hand]`, if the street has all-ins with cards to come."""
    if len(street.boards[0].cards) == 5 or not street.where("showdown"):
        return [None, None]
    first, second = structure.ranges
    leads = np.zeros((len(street.boards), first.size, second.size), np.int16)
    for matrix, board in zip(leads, street.boards, strict=True):
        wins = lead(board.cards, first.hands, second.hands)
        matrix[: len(first.hands), : len(second.hands)] = wins
    return [np.ascontiguousarray(leads.swapaxes(1, 2)), -leads]


def _payoff(
    structure: SpotStructure,
    street: StreetStructure,
    stake: StreetStakes,
    players: list[TreeplexLayout],
    player: int,
    counts: SourceCounts,
    equity: Ints | None,
) -> CardOperator:
    """One player's operator for a street.

    It reads the other player's slots that lead to terminals, its sources, in the order: folds only,
    both, showdowns only. So folds read a first part of them, and showdowns a last.
    """
    own, other = (players[p].slot[street.before[:, p]] for p in (player, 1 - player))
    folds, showdowns = street.folds, street.where("showdown")
    parts = source_parts(street, player)
    sources = players[1 - player].slot[np.concatenate(parts)]
    count, num_folds, num_showdowns = counts
    before = min(count - len(sources), num_folds - len(parts[0]) - len(parts[1]))
    after = count - len(sources) - before
    source = np.zeros(players[1 - player].treeplex.num_slots, int)
    source[sources] = before + np.arange(len(sources))

    rows, amounts = np.zeros((2, 2, players[player].treeplex.num_slots))
    rows[0, own[folds]] = source[other[folds]]
    rows[1, own[showdowns]] = source[other[showdowns]] - (count - num_showdowns)
    amounts[0, own[folds]] = stake.amounts[folds] * (-1 if player else 1)
    amounts[1, own[showdowns]] = stake.amounts[showdowns] / stake.runouts
    ours, theirs = structure.ranges[player], structure.ranges[1 - player]
    return CardOperator(
        sources=index_array(np.pad(sources, (before, after)), len(source)),
        rows=index_array(rows.astype(int), count),
        amounts=amounts,
        # Each range is scaled by its share of chance, so that tiny weights stay inside float32.
        weights=ours.weights * stake.chance * theirs.weights.max(),
        other_weights=theirs.weights / theirs.weights.max(),
        rankings=rankings(ours, theirs, street.boards, equity, structure.num_symmetries),
        num_folds=num_folds,
        num_showdowns=num_showdowns,
        members=_members(theirs),
    )


def _members(hands: Range) -> Bools:
    """`[list, padded hand]`: True in the lists of its two cards, and in "all"."""
    members = np.zeros((_ALL + 1, hands.size), bool)
    members[HANDS[hands.hands].T, np.arange(len(hands.hands))] = members[_ALL] = True
    return members


def _lock_table(locks: dict[int, Floats], sequence: Ints) -> LockTable | None:
    """The locks among a street's `[board, slot]` sequences. Row 0 of the table is for the free."""
    locked = np.intersect1d(list(locks), sequence)
    if not locked.size:
        return None
    table = np.array([locks[number] for number in locked])
    rows = np.where(np.isin(sequence, locked), 1 + np.searchsorted(locked, sequence), 0)
    table = np.pad(table, ((1, 0), (0, 0)), constant_values=-1)
    return LockTable(table, index_array(rows, len(table)))


def _plays_at_once(structure: SpotStructure, index: int) -> bool:
    """Whether the default device should play all the boards that follow one of a street's."""
    if (limit := device_memory()) is None:
        return False
    # One turn's rivers are a small part of a flop, however many devices it takes.
    return index > 0 or _COPIES_AT_ONCE * structure.info()["bytes"] <= limit


def _deal(structure: SpotStructure, index: int, players: list[TreeplexLayout]) -> Deal | None:
    """How a street leads to the next: the slots that come to a deal, and the boards that follow."""
    if index + 1 == len(structure.streets):
        return None
    street, following = structure.streets[index : index + 2]
    deals = street.before[street.where("deal")]
    exits, entries = [], []
    for (treeplex, slot, _), sequences in zip(players, deals.T, strict=True):
        entry = np.zeros(treeplex.num_slots, int)
        entry[slot[sequences]] = 1 + np.arange(len(deals))
        exits.append(index_array(slot[sequences], len(entry)))
        entries.append(index_array(entry, len(deals) + 1))
    symmetries = structure.num_symmetries
    orbits = [r.orbits(street.boards, symmetries).astype(np.uint16) for r in structure.ranges]
    counts = np.bincount([board.parent for board in following.boards])
    return Deal(
        exits=tuple(exits),
        entry=tuple(entries),
        first=np.append(0, np.cumsum(counts)).astype(np.int32),
        copies=np.array([board.copies for board in following.boards], np.int32),
        orbits=tuple(o if index else o[0] for o in orbits) if symmetries > 1 else None,
        most=int(counts.max()),
        is_even=not np.ptp(counts),
        at_once=_plays_at_once(structure, index),
    )


def rankings(
    own: Range, other: Range, boards: Sequence[Board], equity: Ints | None, symmetries: int
) -> Ranking:
    """One player's tables of who beats and who blocks whom, for every board of a street."""
    cards = np.array([board.cards for board in boards])
    is_river = cards.shape[1] == 5
    ours, theirs = (
        board_strengths(cards, HANDS[hands])
        if is_river
        else np.zeros((len(cards), len(hands)), int)
        for hands in (own.hands, other.hands)
    )
    # Symmetric hands all read the first one's entries, and so get the very same bits.
    stand_in = own.orbits(boards, symmetries)[:, 0].clip(max=len(own.hands) - 1)
    ours, hands = np.take_along_axis(ours, stand_in, axis=1), own.hands[stand_in]

    lists = np.append(HANDS[other.hands].T, np.full(len(other.hands), _ALL))
    keys = (lists << _BITS) + np.tile(theirs, 3)
    order = np.argsort(keys, axis=1, kind="stable")
    length = 3 * other.size
    joined = np.full((len(boards), length), other.size - 1, np.uint16)
    joined[:, : len(lists)] = order % len(other.hands)

    own_cards = np.moveaxis(HANDS[hands], 2, 1)
    ties = None
    if is_river:
        ties = np.zeros((len(boards), 3, 2, own.size), np.uint16)
        for board, row in enumerate(np.take_along_axis(keys, order, axis=1)):
            wanted = (np.vstack([np.full(own.size, _ALL), own_cards[board]]) << _BITS) + ours[board]
            ties[board] = np.searchsorted(row, wanted[:, None] + [[0], [1]])
    bounds = np.searchsorted(np.sort(lists), np.arange(_ALL + 2)).astype(np.uint16)
    return Ranking(
        order=joined,
        bounds=np.tile(bounds, (len(boards), 1)),
        cards=own_cards.astype(np.uint16, order="C"),
        twin=other.column(hands).astype(np.uint16),
        ties=ties,
        live=own.live(boards),
        others_live=other.live(boards),
        equity=equity,
    )
