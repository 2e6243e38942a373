"""Choose padded shapes: few enough to compile quickly, tight enough to run quickly.

Costs are in gathers per iteration, each about 0.4 ns on a CPU. The fixed costs stand for compile
time, spread over a run of some thousand iterations. On an accelerator they stand for the kernels
that each iteration starts, and are far higher.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.compiler.decisions import Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.kernels.xla import is_cpu

_GROUP_COST = 3_000  # of one more group of rows in a sparse operator
_GROUP_SHARE = 0.005  # in a large table, a group must save this much of the work
_BLOCK_COST = 10_000  # of one more block in a treeplex
_LOOP_BLOCKS = 3  # a looped block counts as this many
_LEVEL_COST = 1_000  # of one turn of such a loop
_SLOT_COST = 6  # of a slot, apart from the gathers of its children
_HANDS_PER_GATHER = 3  # rows of hands vectorise
_START_SLOTS = 3  # starting a block's kernels on a board takes as long as so many slots
_COMPILED_NUMBERS = 300_000  # and compiling them as long as so many numbers take in a whole run
_KERNEL_COST = 400_000  # of starting a kernel on a GPU: about 2 us, at 200 gathers in a ns
_BLOCK_KERNELS = 3  # for its regrets, its strategy and its values
_HANDS_PER_GPU_GATHER = 8  # a GPU reads 32 bytes at a time
_MAX_CLASSES = 64  # the most distinct widths that `_split` considers


class Costs(NamedTuple):
    """What a block and a looped level cost, in gathers of one slot."""

    block: float
    level: float
    loop: float = _LOOP_BLOCKS  # a block of several levels counts as this many

    @classmethod
    def for_payoffs(cls, entries: int, hands: int = 1) -> "Costs":
        # A block that saves little beside the payoff operator is not worth compiling.
        row = max(1, hands / _HANDS_PER_GATHER)
        return cls(max(_BLOCK_COST / row, entries / 25), _LEVEL_COST / row)

    @classmethod
    def for_boards(cls, numbers: int) -> "Costs":
        """The costs for a street of hold'em, with so many numbers in a slot over all its boards."""
        start = _SLOT_COST * _START_SLOTS
        return cls(start + _SLOT_COST * _COMPILED_NUMBERS / numbers, start)

    def on_device(self, slots: int, numbers: int) -> "Costs":
        """The costs on the default device, for so many slots with so many numbers in each."""
        if is_cpu():
            return self
        kernel = _KERNEL_COST / max(1, numbers / _HANDS_PER_GPU_GATHER)
        # Padding stays within a few times the real slots, since a sweep pays for it in every run.
        kernel = min(kernel, _SLOT_COST * slots)
        return Costs(max(self.block, _BLOCK_KERNELS * kernel), max(self.level, kernel), loop=1)


@dataclasses.dataclass(frozen=True)
class BlockPlacement:
    """The infosets of one block, and where each lies in it."""

    infosets: Ints
    level: Ints
    column: Ints
    least: tuple[int, int, int] = (0, 0, 0)  # the levels, actions and columns to leave room for


class InfosetSizes(NamedTuple):
    """The arrays that `place_infosets` takes."""

    height: Ints
    width: Ints
    fan_out: Ints


# Chooses blocks, given the arrays that `place_infosets` takes.
Placer: TypeAlias = Callable[[Ints, Ints, Ints], list[BlockPlacement]]


def stable_order(*columns: Ints) -> Ints:
    """The order that sorts by the first column, then the next. No number may be negative."""
    count = len(columns[0])
    bits = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(bits) + count.bit_length() > 63:
        return np.lexsort(columns[::-1])
    # Sorting numbers that end in their place is several times faster than `argsort`.
    keys, shift = np.arange(count), count.bit_length()
    for column, size in zip(columns[::-1], bits[::-1], strict=True):
        keys |= np.left_shift(column, shift, dtype=np.int64)
        shift += size
    keys.sort()
    keys &= (1 << count.bit_length()) - 1
    return keys


def rank_within(groups: Ints) -> Ints:
    """For each element, how many earlier elements are in its group."""
    rank = np.empty(len(groups), int)
    rank[stable_order(groups)] = runs(np.bincount(groups))[1]
    return rank


def in_chunks(matrix: Ints, may_hold_all: bool = False) -> tuple[Ints, Ints, int]:
    """Put the terminals that pay by one matrix in chunks of one length, for a batched product.

    Args:
        matrix: `[terminal]`, the number of each one's matrix.
        may_hold_all: whether the length may be the most that any matrix has, and not a power of 2.

    Returns:
        Each terminal's place, counted through the chunks; each chunk's matrix; and the length.
    """
    counts = np.bincount(matrix)
    # Longer chunks pad more, and repeat fewer matrices.
    lengths = [*2 ** np.arange(12), *([counts.max()] if may_hold_all else [])]
    length = int(min(lengths, key=lambda n: (-(-counts // n)).sum() * (n + 4)))
    chunks = -(-counts // length)
    place = (np.cumsum(chunks) - chunks)[matrix] * length + rank_within(matrix)
    return place, runs(chunks)[0], length


def group_rows(lengths: Ints) -> list[Ints]:
    """Group the non-empty rows of a sparse table into groups of similar length."""
    rows = np.flatnonzero(lengths)
    cost = max(_GROUP_COST if is_cpu() else _KERNEL_COST, _GROUP_SHARE * lengths.sum())
    groups, _ = _split(lengths[rows], np.ones_like(rows), cost)
    return [rows[group] for group in groups]


def place_infosets(height: Ints, width: Ints, fan_out: Ints, costs: Costs) -> list[BlockPlacement]:
    """Group infosets into blocks, from the first decisions to the last.

    Infosets of one height never follow each other, so each height can be done at once. It gets
    blocks of its own, or shares a looped block with its neighbours; looping keeps the compile time
    of a deep tree constant.

    Args:
        height: the most further decisions that can follow each infoset.
        width: each infoset's number of actions.
        fan_out: the most infosets that directly follow one of its actions.
    """
    order = stable_order(height)
    counts = np.bincount(height)
    ends = np.append(0, np.cumsum(counts))
    depth = len(counts)
    # Heights hold ever fewer infosets, so the cuts that matter are at the bottom and the very top.
    spread = np.linspace(0, depth, 9).astype(int).tolist()
    cuts = sorted({*range(min(depth, 12)), *range(max(depth - 3, 0), depth), *spread})

    widths, slot_costs = width[order], _SLOT_COST + fan_out[order]

    def span(low: int, high: int) -> tuple[float, Any]:
        """The cost of these heights alone, and each block's infosets and columns."""
        part = slice(ends[low], ends[high])
        members, slot_cost = order[part], slot_costs[part]
        if high == low + 1:
            groups, cost = _split_blocks(widths[part], slot_cost, costs.block)
            return cost, [(members[group], len(group)) for group in groups]
        columns = np.unique(np.append(counts[low:high][:16], 2 ** np.arange(20)))
        levels = (-(-counts[low:high, None] // columns)).sum(0)
        totals = levels * (costs.level + columns * float(widths[part].max() * slot_cost.max()))
        return costs.loop * costs.block + totals.min(), [(members, columns[totals.argmin()])]

    # By dynamic programming: the cheapest blocks for all heights below each cut.
    best: dict[int, tuple[float, Any]] = {0: (0.0, [])}
    for high in cuts[1:]:
        options = [(best[low], span(low, high)) for low in best]
        below, top = min(options, key=lambda option: option[0][0] + option[1][0])
        best[high] = (below[0] + top[0], top[1] + below[1])
    return [_place(members, height[members], columns) for members, columns in best[depth][1]]


def place_alike(players: Sequence[InfosetSizes], costs: Costs) -> list[list[BlockPlacement]]:
    """`place_infosets` for several players, whose blocks then have the same shapes."""
    count, joined = len(players), InfosetSizes(*map(np.concatenate, zip(*players, strict=True)))
    starts = np.cumsum([0, *(len(own.width) for own in players)])
    placed: list[list[BlockPlacement]] = [[] for _ in players]
    for block in place_infosets(*joined, costs._replace(level=count * costs.level)):
        owner = np.searchsorted(starts, block.infosets, side="right") - 1
        shared = -(-(block.column.max() + 1) // count)
        columns = shared if block.level.any() else np.bincount(owner).max()
        members = [block.infosets[owner == player] for player in range(count)]
        own = [_place(x, joined.height[x], columns) for x in members]
        levels = 1 + max(x.level.max(initial=0) for x in own)
        least = int(levels), int(joined.width[block.infosets].max()), int(columns)
        for blocks, start, x in zip(placed, starts, own, strict=False):
            blocks.append(BlockPlacement(x.infosets - start, x.level, x.column, least))
    return placed


def _place(infosets: Ints, height: Ints, columns: int) -> BlockPlacement:
    """Fill levels of `columns` infosets from the greatest height down, never mixing heights."""
    tier = height.max(initial=0) - height
    levels = -(-np.bincount(tier) // columns)
    level, column = np.divmod(rank_within(tier), columns)
    return BlockPlacement(infosets, (np.cumsum(levels) - levels)[tier] + level, column)


def _split_blocks(widths: Ints, slot_costs: Ints, block_cost: float) -> tuple[list[Ints], float]:
    """Split one height by width, after first setting apart unequal fan-outs if that is cheaper."""
    by_fan_out, _ = _split(slot_costs, widths, block_cost)
    blocks, total = [], 0.0
    for part in by_fan_out:
        groups, cost = _split(widths[part], slot_costs[part], block_cost)
        blocks += [part[group] for group in groups]
        total += cost
    return min(_split(widths, slot_costs, block_cost), (blocks, total), key=lambda plan: plan[1])


def _split(widths: Ints, unit_costs: Ints, group_cost: float) -> tuple[list[Ints], float]:
    """The cheapest split by width, where a group pads to its largest width and unit cost."""
    classes = np.flatnonzero(np.bincount(widths))
    if len(classes) > _MAX_CLASSES:
        classes = np.unique(np.geomspace(classes[0], classes[-1], _MAX_CLASSES).round().astype(int))
    kind = np.searchsorted(classes, np.arange(widths.max(initial=0) + 1))[widths]
    ends = np.append(0, np.cumsum(np.bincount(kind)))
    unit = np.zeros(len(classes))
    np.maximum.at(unit, kind, unit_costs.astype(float))

    # cost[k] is the least for the k narrowest classes, whose last group starts at previous[k].
    cost = np.zeros(len(classes) + 1)
    previous = np.zeros(len(classes) + 1, int)
    for high in range(1, len(classes) + 1):
        dearest = np.maximum.accumulate(unit[:high][::-1])[::-1]
        options = (
            cost[:high] + group_cost + (ends[high] - ends[:high]) * classes[high - 1] * dearest
        )
        cost[high], previous[high] = options.min(), options.argmin()

    groups: list[Ints] = []
    high = len(classes)
    while high:
        groups.append(np.flatnonzero((previous[high] <= kind) & (kind < high)))
        high = previous[high]
    return groups, float(cost[-1])
