"""Lay one player's decisions out as a padded treeplex."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcfr.compiler.decisions import Bools, Decisions, Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.compiler.padding import (
    BlockPlacement,
    Costs,
    InfosetSizes,
    Placer,
    place_infosets,
    rank_within,
)
from jaxcfr.kernels.sums import Data, index_array
from jaxcfr.kernels.treeplex import SHORT_ROW, Block, Treeplex
from jaxcfr.kernels.xla import is_cpu

_MAX_WASTE = 16  # padding beyond so many times an infoset's real work calls for a relay
_MAX_PATH = 16  # in a deeper tree, products along paths would repeat too much work


class TreeplexLayout(NamedTuple):
    """A treeplex, and where the player's sequences lie in it."""

    treeplex: Treeplex
    slot: Ints  # [sequence]: its own slot, or 0 if its infoset was left out
    nearest_slot: Ints  # [sequence]: the slot of its last action that was kept


def choices_before(decisions: Decisions, sequences: Ints) -> Bools:
    """The infosets that offer a choice on the way to any of these sequences."""
    # The extra last entry is the owner, -1, of the empty sequence.
    above, on_path = decisions.owner[decisions.parent], np.zeros(len(decisions.width) + 1, bool)
    on_path[decisions.owner[sequences]] = on_path[-1] = True
    found: Ints = np.flatnonzero(on_path[:-1])
    while len(found):
        found = above[found]
        found = found[~on_path[found]]
        on_path[found] = True
        found = _distinct(found)
    choices: Bools = on_path[:-1] & (decisions.width > 1)
    return choices


def infoset_sizes(decisions: Decisions) -> InfosetSizes:
    """What a `Placer` is given if every infoset is kept."""
    return _kept_tree(decisions, np.ones(len(decisions.width), bool))[-1]


def lay_out_treeplex(
    decisions: Decisions,
    keep: Bools,
    costs: Costs | Placer,
    hands: tuple[int, ...] = (),
    boards: int = 1,
) -> TreeplexLayout:
    """Put the kept infosets in blocks. What follows any other joins the kept action before it.

    Args:
        boards: how many share the treeplex.
    """
    nearest, parent, first, sibling_rank, sizes = _kept_tree(decisions, keep)
    width = sizes.width
    num_sequences = decisions.num_sequences + len(parent)  # with room for relays
    if callable(costs):
        placements = costs(*sizes)
    else:
        costs = costs.on_device(int(width.sum()), boards * math.prod(hands))
        placements = place_infosets(*sizes, costs)

    # Number the slots and the infosets, block after block.
    slot = np.zeros(num_sequences, int)
    number = np.zeros(len(parent), int)
    masks = []
    num_slots, num_values = decisions.num_entries, 1
    slot[:num_slots] = np.arange(num_slots)
    for place in placements:
        mask, member, action, position = _fill(place, width[place.infosets])
        levels, _, columns = mask.shape
        slot[first[place.infosets][member] + action] = num_slots + position
        number[place.infosets] = num_values + place.level * columns + place.column
        masks.append(mask)
        num_slots += mask.size
        num_values += levels * columns

    parent_slot = slot[parent]

    def children(start: int, shape: tuple[int, ...]) -> Ints:
        """`[*shape, child]`: the infosets that follow each of the slots from `start` on."""
        size = int(np.prod(shape))
        found = np.flatnonzero((start <= parent_slot) & (parent_slot < start + size))
        table = np.zeros((size, sibling_rank[found].max(initial=-1) + 1), int)
        table[parent_slot[found] - start, sibling_rank[found]] = number[found]
        return index_array(table, num_values).reshape(*shape, table.shape[1])

    blocks = []
    start = decisions.num_entries
    for place, mask in zip(placements, masks, strict=True):
        parents = np.zeros(mask[:, 0].shape, int)
        parents[place.level, place.column] = parent_slot[place.infosets]
        joined = np.repeat(mask, hands[0], axis=2) if hands and hands[0] < SHORT_ROW else None
        blocks.append(
            Block(mask, index_array(parents, num_slots), children(start, mask.shape), joined)
        )
        start += mask.size
    treeplex = Treeplex(tuple(blocks), children(0, (decisions.num_entries,)), hands)
    # A placer fixes the shapes, which must not then follow the depth.
    if not (is_cpu() or callable(costs)) and sizes[0].max(initial=0) < _MAX_PATH:
        treeplex = dataclasses.replace(treeplex, paths=_paths(treeplex))
    return TreeplexLayout(treeplex, slot[: decisions.num_sequences], slot[nearest])


def _paths(treeplex: Treeplex) -> Ints:
    """`Treeplex.paths`. Padding comes first, so products have the order of a pass down."""
    none = treeplex.num_slots
    parents = (np.broadcast_to(x.parent[:, None], x.mask.shape).ravel() for x in treeplex.blocks)
    before = np.concatenate([np.full(treeplex.num_entries, none), *parents, [none]])
    steps = [np.arange(none)]
    while (earlier := before[steps[0]]).min() < none:
        steps.insert(0, earlier)
    return index_array(np.array(steps), none + 1)


def widened(treeplex: Treeplex, roots: int, children: Sequence[int]) -> Treeplex:
    """The treeplex with room for so many children of an entry, and of each block's actions."""
    pairs = zip(treeplex.blocks, children, strict=True)
    blocks = tuple(
        dataclasses.replace(x, children=padded_to(x.children, most)) for x, most in pairs
    )
    return dataclasses.replace(treeplex, blocks=blocks, roots=padded_to(treeplex.roots, roots))


def padded_to(table: Data, length: int) -> Ints:
    """Pad the last axis with zeros."""
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, length - table.shape[-1])])


def _kept_tree(decisions: Decisions, keep: Bools) -> tuple[Ints, Ints, Ints, Ints, InfosetSizes]:
    """The tree of the kept infosets and their relays.

    Returns:
        Each sequence's `_nearest_kept`; each infoset's parent, first sequence and rank among its
        siblings; and their sizes.
    """
    nearest = _nearest_kept(decisions, keep)
    parent, width, first = _with_relays(decisions, keep, nearest[decisions.parent[keep]])
    owner = np.full(decisions.num_sequences + len(parent), -1)
    infoset, action = runs(width)
    owner[first[infoset] + action] = infoset
    above = owner[parent]
    sibling_rank = rank_within(parent)
    fan_out = np.zeros(len(parent) + 1, int)
    np.maximum.at(fan_out, above, sibling_rank + 1)
    sizes = InfosetSizes(_heights(above), width, fan_out[:-1])
    return nearest, parent, first, sibling_rank, sizes


def _with_relays(decisions: Decisions, keep: Bools, parent: Ints) -> tuple[Ints, Ints, Ints]:
    """The parent, width and first sequence of each kept infoset, and of the relays among them.

    Every action of an infoset pads to its largest number of children. Where that is wasteful, the
    children hang from a relay instead: an extra infoset with one action.
    """
    width, first = decisions.width[keep], decisions.first[keep]
    fan_out = np.bincount(parent, minlength=decisions.num_sequences)
    work = np.append(decisions.infoset_sums(fan_out) + decisions.width, np.inf)
    padded = fan_out * np.append(decisions.width, 0)[decisions.owner]
    crowded = (padded > _MAX_WASTE * work[decisions.owner])[parent]
    relayed, eldest, relay = np.unique(parent[crowded], return_index=True, return_inverse=True)
    before = np.flatnonzero(crowded)[eldest]
    parent = parent.copy()
    parent[crowded] = decisions.num_sequences + relay
    sequences = decisions.num_sequences + np.arange(len(relayed))
    return (
        np.insert(parent, before, relayed),
        np.insert(width, before, 1),
        np.insert(first, before, sequences),
    )


def _fill(place: BlockPlacement, width: Ints) -> tuple[Bools, Ints, Ints, Ints]:
    """A block's mask, and for each legal action its infoset, its index and its flat position."""
    extents = zip((place.level + 1, width, place.column + 1), place.least, strict=True)
    mask = np.zeros([numbers.max(initial=least) for numbers, least in extents], bool)
    member, action = runs(width)
    position = np.ravel_multi_index((place.level[member], action, place.column[member]), mask.shape)
    mask.reshape(-1)[position] = True
    return mask, member, action, position


def _nearest_kept(decisions: Decisions, keep: Bools) -> Ints:
    """For each sequence, its longest prefix that is empty or ends at a kept infoset."""
    nearest = np.arange(decisions.num_sequences)
    dropped = ~np.append(keep, True)[decisions.owner]
    nearest[dropped] = decisions.parent[decisions.owner[dropped]]
    while not np.array_equal(nearest, further := nearest[nearest]):
        nearest = further
    return nearest


def _heights(above: Ints) -> Ints:
    """The length of the longest path down from each node, given its parent or -1."""
    waiting = np.bincount(above + 1, minlength=len(above) + 1)[1:]  # children with no height yet
    ready: Ints = np.flatnonzero(waiting == 0)
    height, level = np.zeros(len(above), int), 0
    while len(ready):
        height[ready] = level
        parents = above[ready]
        parents = parents[parents >= 0]
        np.subtract.at(waiting, parents, 1)
        ready, level = _distinct(parents[waiting[parents] == 0]), level + 1
    return height


def _distinct(numbers: Ints) -> Ints:
    return np.unique(numbers) if len(numbers) > 1 else numbers
