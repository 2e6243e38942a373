"""Padded shapes with room for a tree to grow.

A compiled game has fixed shapes, and SAEF adds bets every few iterations. So a `Capacity` lays each
tree out with spare room, and most additions need no new compilation.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxcfr.betting.stackless import BetTree, TreePayoffs
from jaxcfr.compiler.decisions import Bools, Decisions, Ints
from jaxcfr.compiler.padding import BlockPlacement, rank_within
from jaxcfr.compiler.treeplex_layout import infoset_sizes, lay_out_treeplex, padded_to, widened
from jaxcfr.kernels.operators import HandMatrixOperator
from jaxcfr.kernels.stages import PlayerStage
from jaxcfr.kernels.sums import Segments, index_array
from jaxcfr.kernels.treeplex import Treeplex

# Infosets with up to so many actions may get a narrow block, in place of their height's widest.
_WIDTHS = (2, 8)
_WORTH_A_BLOCK = 16_000  # the gathers that such a block must save in an iteration
_CHUNK = 32  # so many terminals share a copy of their matrix
_SPARE_ROOTS = 256  # room for further infosets that follow no move of the player's


class CapacityExceeded(Exception):
    """A tree does not fit a capacity's shapes."""


class _BlockShape(NamedTuple):
    """The padded shape of one block of a treeplex."""

    height: int  # the most decisions of the player's that can follow its infosets
    actions: int
    children: int  # the most infosets that directly follow one action
    columns: int  # how many infosets it holds


class Capacity:
    """Padded shapes for `room` nodes, of a tree that grows from this one.

    Both players get the same blocks, so that their kernels compile once.
    """

    def __init__(self, tree: BetTree, room: int) -> None:
        self._room, self._spare = room, room / len(tree)
        sizes = [infoset_sizes(_decisions(tree, player)[0]) for player in (0, 1)]
        owner = np.repeat([0, 1], [len(own.width) for own in sizes])
        self._shapes = _block_shapes(self._spare, owner, *np.concatenate(sizes, axis=1))
        self._lengths: dict[str, int] = {}

    def lay_out(self, tree: BetTree, payoffs: TreePayoffs) -> list[tuple[PlayerStage, Ints]]:
        """Lay a tree out in these shapes. `payoffs` must include the growth of the pot.

        Returns:
            For each player, a stage whose `sequence` gives the node of each slot, and `[node]`:
            the slot of the player's last move on the way there.

        Raises:
            CapacityExceeded: if it does not fit.
        """
        if len(tree) > self._room:
            raise CapacityExceeded
        treeplexes, slots = zip(*(self._treeplex(tree, payoffs, p) for p in (0, 1)), strict=True)
        placed = []
        for player, (treeplex, slot) in enumerate(zip(treeplexes, slots, strict=True)):
            moves, node = np.flatnonzero(tree.mover == player), np.zeros(treeplex.num_slots, int)
            node[slot[moves]] = moves
            operator = self._payoff(payoffs, player, treeplexes, slots)
            placed.append((PlayerStage(treeplex, operator, node), slot))
        return placed

    def _length(self, name: str, needed: int, wanted: float) -> int:
        """The padded length of an axis, which is `wanted` if this is the first tree."""
        if needed > (length := self._lengths.setdefault(name, math.ceil(wanted))):
            raise CapacityExceeded
        return length

    def _treeplex(self, tree: BetTree, payoffs: TreePayoffs, player: int) -> tuple[Treeplex, Ints]:
        """The player's treeplex, and `[node]`: the slot of their last move."""
        decisions, sequence = _decisions(tree, player)
        every, hands = np.ones(len(decisions.width), bool), (payoffs.matrices.shape[1 + player],)
        place = functools.partial(_place_infosets, self._shapes)
        treeplex, slot, _ = lay_out_treeplex(decisions, every, place, hands)
        count = treeplex.roots.shape[-1]
        length = self._length(f"roots {player}", count, count + _SPARE_ROOTS)
        return widened(treeplex, length, [x.children for x in self._shapes]), slot[sequence]

    def _payoff(
        self,
        payoffs: TreePayoffs,
        player: int,
        treeplexes: tuple[Treeplex, ...],
        slots: tuple[Ints, ...],
    ) -> HandMatrixOperator:
        """The player's operator, with the terminals in chunks that each have one matrix."""
        paying = np.flatnonzero(payoffs.amount)
        kind, own = payoffs.kind[paying], slots[player][paying]
        chunks = -(-np.bincount(kind) // _CHUNK)
        wanted = self._spare * len(paying) / _CHUNK + len(payoffs.matrices)
        count = self._length("chunks", int(chunks.sum()), wanted)
        place = (np.cumsum(chunks) - chunks)[kind] * _CHUNK + rank_within(kind)
        # The last chunk stays zero, for padding to read.
        scales, others = np.zeros((count + 1, _CHUNK)), np.zeros((count + 1, _CHUNK), int)
        scales.flat[place], others.flat[place] = payoffs.amount[paying], slots[1 - player][paying]
        rank = rank_within(own)
        most = int(rank.max(initial=0)) + 1
        shape = treeplexes[player].num_slots, self._length(f"terminals {player}", most, most)
        terminals = np.full(shape, scales.size - 1)
        terminals[own, rank] = place
        kinds = np.repeat(np.arange(len(chunks)), chunks)
        return HandMatrixOperator(
            matrices=payoffs.facing(player)[padded_to(kinds, count + 1)],
            scales=scales,
            slots=index_array(others, treeplexes[1 - player].num_slots),
            terminals=(index_array(terminals, scales.size),),
            segments=Segments(None),
        )


def _decisions(tree: BetTree, player: int) -> tuple[Decisions, Ints]:
    """The player's infosets, and `[node]`: the sequence of their last move."""
    nodes = np.flatnonzero(tree.player == player)
    moves, _ = tree.children(nodes)
    sequence = np.zeros(len(tree), int)
    sequence[moves] = 1 + np.arange(len(moves))
    sequence = sequence[tree.last_moves[player]]
    unnamed = [("",) * width for width in range(tree.width.max() + 1)]
    actions = [unnamed[width] for width in tree.width[nodes].tolist()]
    return Decisions([""] * len(nodes), actions, sequence[nodes], np.append(0, moves)), sequence


def _block_shapes(
    spare: float, owner: Ints, height: Ints, width: Ints, fan_out: Ints
) -> list[_BlockShape]:
    """For each height from the top, narrow blocks where they pay, and one that fits any infoset."""

    def count(level: int, members: Bools) -> int:
        return int(np.bincount(owner[height == level][members], minlength=1).max())

    shapes = []
    for level in reversed(range(height.max(initial=-1) + 1)):
        widths, fan_outs = width[height == level], fan_out[height == level]
        # A tree's size is about the third or fourth power of its infosets' width.
        widest, most = (int(spare**0.3 * x.max()) + 5 * bool(x.any()) for x in (widths, fan_outs))
        # Infosets with bets gain more, so a share of them will outgrow any narrow block.
        left, drift = np.ones(len(widths), bool), 0.3 * (spare - 1) * count(level, widths > 2)
        for actions in _WIDTHS:
            if not (members := left & (widths <= actions)).any():
                members = widths <= actions
            usual = np.quantile(fan_outs[members], 0.9) if members.any() else 0
            children = min(most, math.ceil(1.25 * usual) + (actions // 2 if usual else 0))
            members &= left & (fan_outs <= children)
            room = spare * count(level, members)
            columns = math.ceil(room + (drift if actions == _WIDTHS[-1] else 0))
            if columns * (widest * (6 + most) - actions * (6 + children)) > _WORTH_A_BLOCK:
                shapes.append(_BlockShape(level, actions, children, columns))
                left &= ~members
                drift /= 8 if actions == _WIDTHS[-1] else 1
        columns = math.ceil(spare * count(level, left) + drift) + 4
        shapes.append(_BlockShape(level, widest, most, columns))
    return shapes


def _place_infosets(
    shapes: list[_BlockShape], height: Ints, width: Ints, fan_out: Ints
) -> list[BlockPlacement]:
    """Put each infoset in the first block that has a column for it."""
    left, placements = np.ones(len(height), bool), []
    for level, actions, children, columns in shapes:
        fits = left & (height == level) & (width <= actions) & (fan_out <= children)
        members = np.flatnonzero(fits)[:columns]
        left[members], column = False, np.arange(len(members))
        placements.append(BlockPlacement(members, 0 * column, column, (1, actions, columns)))
    if left.any():
        raise CapacityExceeded
    return placements
