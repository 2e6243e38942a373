"""One player's infosets and actions on the host, by name and by number."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxcfr.utils.pieces import Rows

Ints: TypeAlias = npt.NDArray[np.integer[Any]]
Floats: TypeAlias = npt.NDArray[np.floating[Any]]
Bools: TypeAlias = npt.NDArray[np.bool_]

_MAX_NAMED = 20_000_000
_BATCH = 2**16  # numbers


def evenly(width: Any, shape: tuple[int, ...]) -> Any:
    """Uniform play, from each sequence's number of actions as a NumPy or JAX array."""
    return width.__array_namespace__().broadcast_to(1 / width, shape[::-1]).T.copy()


@dataclasses.dataclass(frozen=True, eq=False)
class Decisions:
    """One player's infosets, each after its ancestors.

    Sequence 0 is the empty one; the actions of each infoset follow in order.
    """

    infosets: Sequence[str]  # a list, unless the names are made on demand
    actions: list[tuple[str, ...]]  # the names of each infoset's actions
    parent: Ints  # [infoset]: the sequence that leads here
    action_id: Ints  # [sequence]: the action's column in a padded policy array

    @functools.cached_property
    def width(self) -> Ints:
        """`[infoset]`: the number of actions."""
        return np.fromiter(map(len, self.actions), np.int64, len(self.actions))

    @functools.cached_property
    def num_entries(self) -> int:
        """The sequences before the first infoset's: one, except in a later stage of a game."""
        return self.num_sequences - int(self.width.sum())

    @functools.cached_property
    def first(self) -> Ints:
        """`[infoset]`: the sequence of the first action."""
        return np.cumsum(np.append(self.num_entries, self.width))[:-1]

    @functools.cached_property
    def owner(self) -> Ints:
        """`[sequence]`: the infoset where it ends, or -1 for the empty one."""
        return np.repeat(np.arange(-1, len(self.width)), np.append(self.num_entries, self.width))

    @functools.cached_property
    def name_order(self) -> Ints:
        """The sequences with their infosets sorted by name, which is their order in files."""
        names = list(self.infosets)
        rank = np.argsort(sorted(range(len(names)), key=names.__getitem__))
        return np.argsort(np.append(-1, np.repeat(rank, self.width)), kind="stable")

    @functools.cached_property
    def name_rank(self) -> Ints:
        """`[sequence]`: its place in `name_order`."""
        return np.argsort(self.name_order)

    @property
    def num_sequences(self) -> int:
        return len(self.action_id)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an array over sequences, such as a policy's."""
        return (self.num_sequences,)

    @property
    def names(self) -> list[Any]:
        """All that a policy's array is indexed by."""
        return [list(self.infosets), self.actions]

    @property
    def hand_names(self) -> tuple[str, ...]:
        return ()

    @property
    def has_locks(self) -> bool:
        return False

    @property
    def structure(self) -> list[npt.NDArray[Any]]:
        """The arrays that, with `names`, say what each number of a policy means."""
        return [self.parent, self.action_id]

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of infosets and of sequences, as a user counts them."""
        return len(self.infosets), self.num_sequences

    @property
    def flat(self) -> "Decisions":
        """The same decisions with a number for every infoset that has a name."""
        return self

    @property
    def flat_position(self) -> Ints:
        """`[sequence of flat]`: its place in a flattened array of `shape`."""
        return np.arange(self.num_sequences)

    def uniform(self) -> Floats:
        """The probability of each sequence's last action under uniform play."""
        probabilities: Floats = evenly(np.append(self.width, 1)[self.owner], self.shape)
        return probabilities

    def infoset_sums(self, by_sequence: npt.NDArray[Any]) -> Floats:
        """Add an array over each infoset's actions."""
        if by_sequence.ndim == 1:  # on a first axis of two, `reduceat` is ten times slower
            return np.add.reduceat(by_sequence, self.first)
        sums = np.empty((len(self.width), *by_sequence.shape[1:]))
        for infosets, rows in self._batches():
            sums[infosets] = by_sequence[rows].sum(axis=0)
        return sums

    def normalise(self, weights: Rows) -> Floats:
        """Scale each infoset's weights to sum to 1 in float64; uniform where all are 0."""
        probabilities = np.ones(self.shape)
        for _, rows in self._batches():
            part = weights[rows].astype(np.float64)
            np.copyto(part, 1, where=~(part.sum(axis=0) > 0))
            probabilities[rows] = part / part.sum(axis=0)
        return probabilities

    def _batches(self) -> Iterator[tuple[Ints, Ints]]:
        """Infosets of one width, few enough for the cache, and their `[action, infoset]` rows."""
        for width in np.unique(self.width):
            infosets = np.flatnonzero(self.width == width)
            step = max(_BATCH // (width * math.prod(self.shape[1:])), 1)
            for batch in np.split(infosets, range(step, len(infosets), step)):
                yield batch, np.arange(width)[:, None] + self.first[batch]

    def obeying(self, probabilities: Any, sequences: Sequence[int]) -> Floats:
        """Some rows of a policy's array, with any locked probabilities in place of its own."""
        return np.array(probabilities[np.array(sequences, int)])

    def describe(self, sequence: int) -> tuple[str, str]:
        """The infoset and action that end a non-empty sequence."""
        infoset = self.owner[sequence]
        return self.infosets[infoset], self.actions[infoset][sequence - self.first[infoset]]

    def name(self, infoset: int, *hand: int) -> str:
        return self.infosets[infoset]

    def by_name(self, by_sequence: npt.NDArray[Any]) -> dict[str, dict[str, Any]]:
        """An array over sequences as infoset -> action -> number."""
        flat = self.flat
        numbers = iter(by_sequence.ravel()[self.flat_position[1:]].tolist())
        return {
            infoset: dict(zip(actions, numbers, strict=False))
            for infoset, actions in zip(flat.infosets, flat.actions, strict=True)
        }


@dataclasses.dataclass(frozen=True, eq=False)
class RangeDecisions(Decisions):
    """Public infosets, each of which the player may meet with any of several private hands.

    Arrays over sequences gain a last axis of hands. An infoset's full name is the hand's name
    followed by the public one.
    """

    hands: tuple[str, ...]
    possible: Bools  # [infoset, hand]; there may be more columns than hands, as padding
    locks: dict[int, Floats] = dataclasses.field(default_factory=dict)  # sequence: [hand] or -1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.num_sequences, self.possible.shape[1]

    @property
    def names(self) -> list[Any]:
        return [self.infosets, self.actions, self.hands]

    @property
    def hand_names(self) -> tuple[str, ...]:
        return self.hands

    @property
    def has_locks(self) -> bool:
        return bool(self.locks)

    @property
    def structure(self) -> list[npt.NDArray[Any]]:
        return [*super().structure, self.possible, np.array(list(self.locks)), *self.locks.values()]

    @property
    def counts(self) -> tuple[int, int]:
        hands = self.possible.sum(axis=1)
        return int(hands.sum()), 1 + int(hands @ self.width)

    @functools.cached_property
    def flat(self) -> Decisions:
        position, (public, hand) = self.flat_position, np.nonzero(self.possible)
        pairs = zip(hand.tolist(), public.tolist(), strict=True)
        infosets = [self.hands[h] + self.infosets[i] for h, i in pairs]
        if len(set(infosets)) < len(infosets):
            raise ValueError(
                f"{Counter(infosets).most_common(1)[0][0]!r} is the name of two infosets: "
                "start the public part of each name with a space"
            )
        return Decisions(
            infosets=infosets,
            actions=[self.actions[i] for i in public.tolist()],
            parent=self.flat_sequences()[self.parent[public], hand],
            action_id=self.action_id[position // self.shape[1]],
        )

    @functools.cached_property
    def flat_position(self) -> Ints:
        if (count := self.counts[1]) > _MAX_NAMED:
            raise ValueError(
                f"a player has {count:,} actions, too many to list by name (the limit is "
                f"{_MAX_NAMED:,}): use Policy.probabilities, or in hold'em `jaxcfr show` or "
                "jaxcfr.holdem.view for one line"
            )
        public, hand = np.nonzero(self.possible)
        width = self.width[public]
        action = np.arange(width.sum()) - np.repeat(np.cumsum(width) - width, width)
        starts = self.first[public] * self.shape[1] + hand
        return np.append(0, np.repeat(starts, width) + action * self.shape[1])

    def flat_sequences(self) -> Ints:
        """`[sequence, hand]`: its number in `flat`, or 0 if it is empty or impossible."""
        numbers = np.zeros(self.shape, int)
        numbers.flat[self.flat_position] = np.arange(len(self.flat_position))
        return numbers

    def normalise(self, weights: Rows) -> Floats:
        probabilities = super().normalise(weights)
        probabilities[:, len(self.hands) :] = 1 / np.append(self.width, 1)[self.owner, None]
        probabilities[list(self.locks)] = self.obeying(probabilities, list(self.locks))
        return probabilities

    def obeying(self, probabilities: Any, sequences: Sequence[int]) -> Floats:
        rows = super().obeying(probabilities, sequences)
        for row, sequence in zip(rows, sequences, strict=True):
            if (locked := self.locks.get(sequence)) is not None:
                np.copyto(row, locked, where=locked >= 0)
        return rows

    def name(self, infoset: int, *hand: int) -> str:
        return (*self.hands, "(padding)")[min(hand[0], len(self.hands))] + self.infosets[infoset]


def parents(decisions: Decisions) -> Ints:
    """`[sequence]`: the one before it. The empty one follows itself."""
    before: Ints = np.append(decisions.parent, 0)[decisions.owner]
    return before


def climb(
    decisions: Decisions, passed: Bools, steps: Any, combine: np.ufunc = np.multiply
) -> tuple[Ints, Any]:
    """From each sequence, go up while it is `passed`: where that ends, and the steps combined.

    Args:
        steps: `[sequence, ...]`. Those of sequences that are not passed do not count.
    """
    passed = passed & (decisions.owner >= 0)
    top = np.where(passed, parents(decisions), np.arange(len(passed)))
    combined = np.where(passed, steps.T, combine.identity).T
    # Each round goes twice as far as the one before, so depth costs only its logarithm.
    while passed[top].any():
        top, combined = top[top], combine(combined, combined[top])
    return top, combined


def climb_evenly(decisions: Decisions, passed: Bools) -> tuple[Ints, Floats]:
    """`climb`, with the probability that uniform play takes the steps."""
    return climb(decisions, passed, 1 / np.append(decisions.width, 1)[decisions.owner])
