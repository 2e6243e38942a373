"""Choose the padded shapes of a spot's streets, so that little needs compiling on a CPU.

XLA compiles equal kernels once, so both players get the same shapes if their ranges are padded
alike. A river takes far less time to solve than to compile, so it is padded to one of a few shapes,
and most rivers find their programs in the cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcfr.compiler.decisions import Ints
from jaxcfr.compiler.padding import BlockPlacement, Costs, InfosetSizes, place_alike
from jaxcfr.compiler.treeplex_layout import (
    TreeplexLayout,
    infoset_sizes,
    lay_out_treeplex,
    widened,
)
from jaxcfr.holdem.structure import MOST_SPARE, SpotStructure, StreetStructure
from jaxcfr.kernels.xla import is_cpu

# The operator works on rows of sources. XLA vectorises a row that is a multiple of `_LANES`, and
# only from these lengths on: the first for its gathers, and the second for its sums of gathers.
_LANES, _LEAST_SOURCES, _LEAST_PART = 16, 48, 32


class SourceCounts(NamedTuple):
    """The padded lengths of a `CardOperator`'s sources, and of its parts."""

    total: int
    folds: int
    showdowns: int


class _RiverShape(NamedTuple):
    blocks: tuple[tuple[int, int, int], ...]  # the actions, infosets and children of each
    sources: SourceCounts


# The first block holds the player's opening decision. The smaller shape takes up to five bet sizes
# with one raise size, or three with two, at most depths of stack.
_RIVER_SHAPES = (
    _RiverShape(((6, 1, 5), (4, 3, 3), (4, 6, 3), (3, 14, 0)), SourceCounts(64, 48, 48)),
    _RiverShape(
        ((8, 1, 7), (5, 3, 4), (5, 7, 4), (5, 12, 4), (3, 30, 0)), SourceCounts(144, 96, 96)
    ),
)


def lay_out_street(
    structure: SpotStructure, index: int
) -> tuple[list[TreeplexLayout], list[SourceCounts]]:
    """Each player's treeplex for a street, and the lengths of their operator's sources."""
    street, hands = structure.streets[index], [(own.size,) for own in structure.ranges]
    boards, sizes = len(street.boards), [infoset_sizes(own) for own in street.players]
    used = [[len(part) for part in source_parts(street, player)] for player in (0, 1)]

    def lay_out(player: int, blocks: Costs | list[BlockPlacement]) -> TreeplexLayout:
        own, keep = street.players[player], np.ones(len(street.players[player].infosets), bool)
        place = blocks if isinstance(blocks, Costs) else lambda *_: blocks
        return lay_out_treeplex(own, keep, place, hands[player], boards)

    numbers = boards * max(hands)[0]
    costs = Costs.for_boards(numbers)
    apart = [lay_out(player, costs) for player in (0, 1)], [_source_counts([x]) for x in used]
    if not is_cpu() or hands[0] != hands[1] or not all(len(x.width) for x in sizes):
        return apart
    for shape in _RIVER_SHAPES if len(structure.streets) == 1 else ():
        placed = [_place_in(shape, own) for own in sizes]
        if all(placed) and _source_counts(used, shape.sources) == shape.sources:
            children = [shape.blocks[0][0], *(block[2] for block in shape.blocks)]
            return _widened(list(map(lay_out, (0, 1), placed)), children), [shape.sources] * 2
    alike = _widened(list(map(lay_out, (0, 1), place_alike(sizes, costs))))
    spare = 2 * alike[0].treeplex.num_slots - sum(own.treeplex.num_slots for own in apart[0])
    return (alike, [_source_counts(used)] * 2) if spare * numbers <= MOST_SPARE else apart


def source_parts(street: StreetStructure, player: int) -> tuple[Ints, Ints, Ints]:
    """The other player's sequences that lead to folds only, to both, and to showdowns only."""
    other = street.before[:, 1 - player]
    folds, showdowns = np.unique(other[street.folds]), np.unique(other[street.where("showdown")])
    both = np.intersect1d(folds, showdowns)
    return np.setdiff1d(folds, both), both, np.setdiff1d(showdowns, both)


def _source_counts(used: Sequence[Sequence[int]], least: Sequence[int] = (0, 0, 0)) -> SourceCounts:
    """Lengths that hold each of some players' `source_parts`, given how long those are."""

    def padded(counts: Sequence[int], enough: int) -> int:
        count = -(-max(counts) // _LANES) * _LANES
        return max(count, enough) if count > _LANES and is_cpu() else count

    total = padded([least[0], *map(sum, used)], _LEAST_SOURCES)
    folds = padded([least[1], *(sum(parts[:2]) for parts in used)], _LEAST_PART)
    # Padding goes first, as far as the part for folds has room for it, and the rest goes last.
    ends = [both + max(showdowns, total - folds) for _, both, showdowns in used if both + showdowns]
    return SourceCounts(total, folds, padded([least[2], *ends], _LEAST_PART))


def _place_in(shape: _RiverShape, sizes: InfosetSizes) -> list[BlockPlacement]:
    """Fill the blocks from the last decisions up. It gives no blocks if the infosets do not fit."""
    left, placements = np.ones(len(sizes.width), bool), []
    for index, (actions, columns, children) in reversed(list(enumerate(shape.blocks))):
        # The opening decision is the first infoset, and waits for the first block.
        waiting = left & ((np.arange(len(left)) > 0) | (index == 0))
        is_next = waiting & (sizes.height == sizes.height[waiting].min(initial=len(left)))
        fits = is_next & (sizes.width <= actions) & (sizes.fan_out <= children)
        members = np.flatnonzero(fits)[:columns]
        left[members], column = False, np.arange(len(members))
        placements.append(BlockPlacement(members, 0 * column, column, (1, actions, columns)))
    return [] if left.any() else placements[::-1]


def _widened(players: list[TreeplexLayout], least: Sequence[int] = ()) -> list[TreeplexLayout]:
    """Give the players' entries, and then each block, room for equally many children."""
    counts = [[x.roots, *(block.children for block in x.blocks)] for x, _, _ in players]
    most = np.array([[array.shape[-1] for array in own] for own in counts]).max(axis=0)
    roots, *children = np.maximum(most, least or 0).tolist()
    return [own._replace(treeplex=widened(own.treeplex, roots, children)) for own in players]
