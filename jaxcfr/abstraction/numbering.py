"""Number one player's buckets, without ever listing every infoset with every hand.

In a game of several stages, the pairs of a board and a hand that share every bucket of a stage are
of one *kind*. All the work here is on one member of each kind. In a game of one stage each hand is
a kind.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcfr.abstraction.buckets import (
    Partition,
    action_lists,
    first_members,
    joint_labels,
    possible,
    renumbered,
    row_labels,
)
from jaxcfr.compiler.bucket_index import BucketIndex
from jaxcfr.compiler.decisions import Decisions, Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.game import Game
from jaxcfr.kernels.numbering import Numbering
from jaxcfr.kernels.stages import PlayerStage
from jaxcfr.utils.pieces import pieces

# The limit on one player's kinds times slots. Under it every index fits 32 bits, which halves the
# memory that this work takes.
_MAX_NUMBERS = 20_000_000


class Kinds(NamedTuple):
    """Labels for a stage's pairs of a board and a hand, each with its first member."""

    of: Ints  # [board, hand]: its label
    board: Ints  # [label]
    hand: Ints  # [label]

    @classmethod
    def by(cls, keys: Ints) -> Kinds:
        """Number the distinct `[board, hand]` keys in the order in which they come."""
        kind = renumbered(keys.ravel())
        return cls(kind.reshape(keys.shape), *np.divmod(first_members(kind), keys.shape[1]))


class StageBuckets(NamedTuple):
    """One player's buckets in one stage."""

    kinds: Kinds
    infosets: Ints  # [board, infoset of the stage]: its number in the whole game
    buckets: Ints  # [kind, infoset of the stage]: its bucket, or -1 where the hand cannot be held
    parents: Ints  # [board]: the one before it


@dataclasses.dataclass(frozen=True, eq=False)
class NumberedBuckets:
    """One player's buckets, each after those of its ancestors."""

    decisions: Decisions  # in the full game
    stages: list[StageBuckets]
    infoset: Ints  # [bucket]: that of one member, which has slots if any member has
    hand: Ints  # [bucket]: the same member's

    @functools.cached_property
    def width(self) -> Ints:
        """`[bucket]`: the number of actions."""
        return self.decisions.width[self.infoset]

    @functools.cached_property
    def first(self) -> Ints:
        """`[bucket]`: the first of its sequences."""
        return np.cumsum(np.append(1, self.width), dtype=np.int32)[:-1]

    @functools.cached_property
    def members(self) -> tuple[Ints, Ints]:
        """`[sequence of the buckets]`: the sequence and the hand of one member."""
        bucket, action = runs(self.width)
        sequence = self.decisions.first[self.infoset][bucket] + action
        return np.pad(sequence, (1, 0)), np.pad(self.hand[bucket], (1, 0))

    @functools.cached_property
    def index(self) -> BucketIndex:
        """The buckets of all infosets. Its first run of `firsts` is that of no bucket."""
        row, start = np.zeros((2, len(self.decisions.width)), np.int32)
        firsts: list[Ints] = [np.zeros(max(len(stage.buckets) for stage in self.stages), np.int32)]
        rows = 0
        for _, infosets, buckets, _ in self.stages:
            row[infosets] = rows + np.arange(len(infosets))[:, None]
            start[infosets] = sum(map(len, firsts)) + len(buckets) * np.arange(buckets.shape[1])
            firsts.append(np.append(self.first, np.int32(0))[buckets.T].ravel())
            rows += len(infosets)
        kinds = np.concatenate([stage.kinds.of for stage in self.stages])
        return BucketIndex(row, start, kinds, np.concatenate(firsts), self.width)

    @functools.cached_property
    def recalled(self) -> list[Kinds]:
        """Per stage, labels for the hands that share every bucket of it and of those before."""
        found: list[Kinds] = []
        for kinds, _, buckets, parents in self.stages:
            if not found:
                found.append(Kinds.by(row_labels(buckets)[kinds.of]))
                continue
            is_held = np.take((buckets >= 0).any(axis=1), kinds.of) | (not buckets.size)
            keys = joint_labels(found[-1].of[parents], kinds.of)
            found.append(Kinds.by(np.where(is_held, keys, -1)))
        return found

    def index_in(self, numbering: Numbering) -> BucketIndex:
        """`index`, with no bucket at the infosets that a layout leaves out."""
        has_slots = np.asarray(numbering.slot)[self.decisions.first] > 0
        return dataclasses.replace(self.index, start=self.index.start * has_slots)

    def sequences(self, sequence: Ints, hand: Ints | None = None) -> Ints:
        """`BucketIndex.sequences`."""
        shared: Ints = self.index.sequences(self.decisions, sequence, hand)
        return shared

    @functools.cached_property
    def parent(self) -> Ints:
        """`[bucket]`: the buckets' sequence that leads to its member."""
        return self.sequences(self.decisions.parent[self.infoset], self.hand)

    @functools.cached_property
    def has_perfect_recall(self) -> bool:
        """Whether the members of each bucket all follow the same sequence of the buckets."""
        for stage, (_, boards, hands) in zip(self.stages, self.recalled, strict=True):
            for part in pieces(len(hands), 8 * stage.infosets.shape[1]):
                board, hand = boards[part], hands[part]
                bucket = stage.buckets[stage.kinds.of[board, hand]]
                before = self.sequences(self.decisions.parent[stage.infosets[board]], hand[:, None])
                if ((bucket >= 0) & (before != self.parent[bucket])).any():
                    return False
        return True

    def as_decisions(self) -> Decisions:
        """The player's decisions in the abstract game, given perfect recall."""
        own = self.decisions
        actions = [own.actions[infoset] for infoset in self.infoset.tolist()]
        names = _MemberNames(own, self.infoset, self.hand)
        return Decisions(names, actions, self.parent, own.action_id[self.members[0]])

    @property
    def digest(self) -> Ints:
        """A hash of the buckets, for checkpoints. It depends on no label and no padding."""
        digest, hands = hashlib.sha256(), len(self.decisions.hand_names) or 1
        for kinds, _, buckets, _ in self.stages:
            for part in [kinds.of[:, :hands], buckets] if self.stages[1:] else [buckets[:hands]]:
                digest.update(np.ascontiguousarray(part, "<i4").data)
        return np.frombuffer(digest.digest()[:16], "<u4")


@dataclasses.dataclass(frozen=True, eq=False)
class _MemberNames(Sequence[str]):
    """Each bucket is called by the name of one member, which is made when it is asked for."""

    decisions: Decisions
    infoset: Ints
    hand: Ints

    def __len__(self) -> int:
        return len(self.infoset)

    def __getitem__(self, bucket: Any) -> Any:
        if isinstance(bucket, slice):
            return _MemberNames(self.decisions, self.infoset[bucket], self.hand[bucket])
        return self.decisions.name(self.infoset[bucket], self.hand[bucket])


def number_buckets(game: Game, player: int, partition: Partition) -> NumberedBuckets:
    """Number a player's buckets, and refuse any that are too many or join unlike infosets."""
    decisions = game.outline.players[player]
    own_stages = [stage.players[player] for stage in game.stages]
    kinds = [_kinds(decisions, own, partition, len(own_stages) > 1) for own in own_stages]
    slots = (own.treeplex.num_slots for own in own_stages)
    if (
        size := sum(len(k.hand) * n for (k, _), n in zip(kinds, slots, strict=True))
    ) > _MAX_NUMBERS:
        raise ValueError(
            f"player {player}'s buckets need a map of {size:,} numbers, and the limit is "
            f"{_MAX_NUMBERS:,}. They would save no memory: use coarser ones, or none"
        )

    grids = [np.broadcast_arrays(infosets[k.board], k.hand[:, None]) for k, infosets in kinds]
    infoset, hand = (np.concatenate(x, None, dtype=np.int32) for x in zip(*grids, strict=True))
    held = possible(decisions)[infoset, hand]
    infoset, hand = infoset[held], hand[held]
    numbers = renumbered(partition.keys(infoset, hand))
    member, actions = first_members(numbers), action_lists(decisions)[infoset]
    for odd in np.flatnonzero(actions != actions[member][numbers])[:1]:
        one, other = (
            f"{decisions.name(infoset[i], hand[i])!r} ({', '.join(decisions.actions[infoset[i]])})"
            for i in (member[numbers[odd]], odd)
        )
        raise ValueError(f"a bucket joins infosets with different actions: {one} and {other}")
    if not (has_slots := game.numberings[player].slot[decisions.first] > 0).all():
        laid_out = np.flatnonzero(has_slots[infoset])[::-1]  # so that the first is written last
        member[numbers[laid_out]] = laid_out

    buckets = np.full(len(held), -1, np.int32)
    buckets[held] = numbers
    parts = np.split(buckets, np.cumsum([grid[0].size for grid in grids])[:-1])
    firsts = [np.arange(2), *(stage.deal.first for stage in game.stages if stage.deal)]
    stages = [
        StageBuckets(*own, part.reshape(grid[0].shape), runs(np.diff(first))[0])
        for own, part, grid, first in zip(kinds, parts, grids, firsts, strict=True)
    ]
    return NumberedBuckets(decisions, stages, infoset[member], hand[member])


def _kinds(
    decisions: Decisions, own: PlayerStage, partition: Partition, staged: bool
) -> tuple[Kinds, Ints]:
    """A stage's kinds, and its `[board, infoset]` numbers in the whole game."""
    sequence, held = np.atleast_2d(own.sequence), possible(decisions)
    if not staged:
        return Kinds.by(np.arange(held.shape[1])[None]), np.arange(len(held))[None]
    owners, slots = np.unique(decisions.owner[sequence[0]], return_index=True)
    infosets = decisions.owner[sequence[:, slots[owners >= 0]]]
    lines = np.unique(partition.line[infosets], axis=0, return_inverse=True)[1].reshape(-1, 1)
    rows = np.unique(partition.row[infosets], axis=1)
    joined = joint_labels(lines, *(partition.labels[row] for row in rows.T))
    return Kinds.by(np.where(held[infosets[:, :1]].any(axis=1), joined, -1)), infosets
