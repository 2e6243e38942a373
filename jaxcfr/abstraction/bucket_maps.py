"""Lay out a player's buckets as a `BucketMap`, on the host.

`kernels/buckets.py` explains the table, the kinds and the terms. Here the buckets are given slots
in the table. Then each stage gets two maps: from each of its slots to the table's slot that it
plays by, and from each of its terms to the table's term that it is added to.
"""

from typing import NamedTuple

import numpy as np

from jaxcfr.abstraction.numbering import NumberedBuckets, StageBuckets
from jaxcfr.compiler.decisions import Decisions, Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.compiler.layout import row_groups
from jaxcfr.compiler.padding import group_rows
from jaxcfr.game import Game
from jaxcfr.kernels.buckets import BucketMap, BucketSum, StageMap
from jaxcfr.kernels.operators import ZeroOperator
from jaxcfr.kernels.stages import PlayerStage
from jaxcfr.kernels.sums import index_array
from jaxcfr.kernels.treeplex import Block, Treeplex

_ENTRIES = 2  # the table's first slots, which hold 0 for padding and 1 for relays


class _BucketTable(NamedTuple):
    """The treeplex that has an infoset for each bucket, and where each lies in it."""

    treeplex: Treeplex
    first: Ints  # [bucket]: the slot of its first action
    stride: Ints  # [bucket]: the slots from one action to the next
    column: Ints  # [bucket]: its number among the table's infosets
    actions: int  # how many slots it has after the entries, with padding
    columns: int  # how many infosets


def lay_out_buckets(game: Game, player: int, numbered: NumberedBuckets) -> BucketMap | None:
    """The map, or None if no choice of the player's matters."""
    own_stages = [stage.players[player] for stage in game.stages]
    sequences = [np.atleast_2d(own.sequence)[0] for own in own_stages]
    pairs = zip(numbered.stages, sequences, strict=True)
    by_slot = [_by_slot(numbered.decisions, *pair) for pair in pairs]

    # The layout leaves out infosets where no choice matters, and so does the table.
    used = np.zeros(len(numbered.width) + 1, bool)
    for bucket, _ in by_slot:
        used[bucket] = True
    if not used[:-1].any():
        return None
    table = _table(width := numbered.width * used[:-1])

    sizes, maps, targets = np.zeros(table.treeplex.num_slots), [], []
    for own, sequence, stage, copies, (bucket, action) in zip(
        own_stages, sequences, numbered.stages, _copies(game), by_slot, strict=True
    ):
        source = np.where(bucket < 0, 0, table.first[bucket] + action * table.stride[bucket])
        kind = stage.kinds.of
        members = np.bincount(kind.ravel(), np.repeat(copies, kind.shape[1]))
        sizes += np.bincount(source.ravel(), np.repeat(members, len(action)), len(sizes))
        target = _targets(own.treeplex, table, source, bucket)
        source[:, _relays(own.treeplex, sequence)] = 1
        source = index_array(source, len(sizes))
        if len(own_stages) == 1:
            rows = np.ascontiguousarray(source.T).reshape(-1, *own.treeplex.hands)
            maps.append(StageMap(rows, None, None, target.shape[1]))
            targets.append(target.T.ravel())
        else:
            kind = index_array(kind, len(source)).reshape(*own.sequence.shape[:-1], -1)
            maps.append(StageMap(source, kind, copies, target.shape[1]))
            targets.append(target.ravel())

    bucket, action = runs(width)
    shared = np.zeros(len(sizes), np.uint32)
    shared[table.first[bucket] + action * table.stride[bucket]] = numbered.first[bucket] + action
    sequence, hand = (index_array(x, x.max() + 1) for x in numbered.members)
    return BucketMap(
        table=PlayerStage(table.treeplex, ZeroOperator(), shared),
        summing=bucket_sum(np.concatenate(targets), table.actions + 2 * table.columns),
        maps=tuple(maps),
        sizes=np.where(shared > 0, sizes, 1).astype(np.uint32),
        members=(sequence, hand) if own_stages[0].treeplex.hands else (sequence,),
        digest=numbered.digest,
    )


def _by_slot(decisions: Decisions, stage: StageBuckets, sequence: Ints) -> tuple[Ints, Ints]:
    """`[kind, slot]`: the bucket or -1, and `[slot]`: which of its actions."""
    owner = decisions.owner[sequence]
    local = np.where(owner < 0, -1, np.searchsorted(stage.infosets[0], owner))
    padded = np.pad(stage.buckets, ((0, 0), (0, 1)), constant_values=-1)
    action = sequence.astype(int) - np.append(decisions.first, 0)[owner]
    return padded.take(local, axis=1), action.astype(np.int32)


def _table(width: Ints) -> _BucketTable:
    """Put buckets with like numbers of actions in one block. A width of 0 leaves a bucket out."""
    first, stride, column = np.zeros((3, len(width)), np.int32)
    blocks, slots, columns = [], _ENTRIES, 0
    for group in group_rows(width):
        mask = np.arange(width[group].max())[None, :, None] < width[group]
        blocks.append(Block(mask, np.zeros((1, 0), "u2"), np.zeros((*mask.shape, 0), "u2")))
        place = np.arange(len(group))
        first[group], stride[group], column[group] = slots + place, len(group), columns + place
        slots, columns = slots + mask.size, columns + len(group)
    treeplex = Treeplex(tuple(blocks), np.zeros((_ENTRIES, 0), "u2"))
    return _BucketTable(treeplex, first, stride, column, slots - _ENTRIES, columns)


def _first_actions(treeplex: Treeplex) -> Ints:
    """The first slot of each of a treeplex's infosets, in the order of their terms."""
    blocks = treeplex.split(np.arange(treeplex.num_slots))
    return np.concatenate([np.zeros(0, int), *(block[:, 0].ravel() for block in blocks)])


def _targets(treeplex: Treeplex, table: _BucketTable, source: Ints, bucket: Ints) -> Ints:
    """`[kind, term]`: the table's term that it is added to, or a negative number for none."""
    actions, columns = table.actions, table.columns
    heads = bucket.take(_first_actions(treeplex), axis=1)
    infosets = np.where(heads < 0, -1 - columns, actions + table.column[heads])
    return np.hstack([source[:, treeplex.num_entries :] - _ENTRIES, infosets, infosets + columns])


def _relays(treeplex: Treeplex, sequence: Ints) -> Ints:
    """The slots of the one-action infosets that only the layout has."""
    entries = np.zeros(treeplex.num_entries, bool)
    legal = np.concatenate([entries, *(np.ravel(block.mask) for block in treeplex.blocks)])
    return np.flatnonzero(legal & (sequence == 0))


def bucket_sum(targets: Ints, count: int) -> BucketSum:
    """The sum by index that adds each term to one of `count` targets, unless that is negative."""
    added = np.flatnonzero(targets >= 0).astype(np.int32)
    terms, segments = row_groups(targets[added], added, count)
    return BucketSum(tuple(index_array(x + 1, len(targets) + 1) for x in terms), segments)


def _copies(game: Game) -> list[Ints]:
    """Per stage `[board]`: how many real boards it stands for, with those of its ancestors."""
    copies = [np.ones((), np.int32)]
    for stage in game.stages:
        if (deal := stage.deal) is not None:
            copies.append(np.repeat(copies[-1], np.diff(deal.first)) * np.asarray(deal.copies))
    return list(copies)
