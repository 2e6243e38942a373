"""Which infosets share a bucket, on the host, and how the buckets that a user gives are read.

Every method gives a `Partition` for each player, which `numbering.py` turns into numbered buckets.
A *label* is any whole number from 0 that is equal just for the members of one group.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxcfr.compiler.decisions import Bools, Decisions, Ints, RangeDecisions
from jaxcfr.compiler.outline import Outline
from jaxcfr.compiler.padding import stable_order

if TYPE_CHECKING:
    from jaxcfr.abstraction.numbering import NumberedBuckets

# A dict or a function from infoset names to labels. No label, or None, leaves an infoset alone.
NamedBuckets: TypeAlias = Mapping[str, Hashable] | Callable[[str], Hashable]
# One player's: by name, an array of labels in the order of `Game.infosets`, or None for no buckets.
PlayerBuckets: TypeAlias = NamedBuckets | ArrayLike | None
GivenBuckets: TypeAlias = NamedBuckets | Sequence[PlayerBuckets] | Mapping[int, PlayerBuckets]


class Partition(NamedTuple):
    """One player's buckets: infosets with the same line and the same label share one.

    A card abstraction has one row of labels for each board, which all lines of betting on that
    board share. Where a game has no private hands, the axis of hands has the length 1.
    """

    line: Ints  # [infoset]: a label for the betting so far
    row: Ints  # [infoset]: its row of `labels`
    labels: Ints  # [row, hand]

    @classmethod
    def by_infoset(cls, labels: Ints) -> Partition:
        """The buckets that `[infoset, hand]` labels give by themselves."""
        return cls(np.zeros(len(labels), int), np.arange(len(labels)), labels)

    def keys(self, infosets: Ints, hands: Ints) -> Ints:
        """The label of the bucket of each of some pairs of an infoset and a hand."""
        span = np.int64(self.labels.max(initial=0)) + 1
        keys: Ints = self.line[infosets] * span + self.labels[self.row[infosets], hands]
        return keys


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Buckets:
    """The buckets of an abstracted game, as `game.buckets` gives them.

    Attributes:
        name: the spec of the method that made them, or "given".
        counts: how many each player has.
        lossless: whether they are known to keep an exact equilibrium.
        obstacle: why they make no abstract game, or nothing if `game.abstract` is one.
    """

    name: str
    counts: tuple[int, ...]
    lossless: bool
    obstacle: str
    _players: tuple[Decisions, ...]
    _numbered: Sequence[NumberedBuckets | None]  # None for a player with no buckets

    def to_arrays(self) -> list[Ints]:
        """Per player, the bucket of each of `game.infosets(player)`, numbered from 0."""
        return [
            np.arange(decisions.counts[0])
            if own is None or not len(own.width)
            else renumbered(own.sequences(decisions.first)[possible(decisions)])
            for decisions, own in zip(self._players, self._numbered, strict=True)
        ]

    def to_dict(self) -> dict[int, dict[str, int]]:
        """Player -> infoset -> bucket."""
        return {
            player: dict(zip(self._players[player].flat.infosets, numbers.tolist(), strict=True))
            for player, numbers in enumerate(self.to_arrays())
        }

    @property
    def perfect_recall(self) -> bool:
        """Whether each bucket's members follow one action of one bucket, as CFR's proof needs."""
        return all(own is None or own.has_perfect_recall for own in self._numbered)

    def __repr__(self) -> str:
        return f"Buckets({self.name!r}, counts={self.counts})"


def possible(decisions: Decisions) -> Bools:
    """`[infoset, hand]`: whether the player can be there."""
    if isinstance(decisions, RangeDecisions):
        return decisions.possible
    return np.ones((len(decisions.width), 1), bool)


def action_lists(decisions: Decisions) -> Ints:
    """`[infoset]`: a label for its list of actions."""
    known: dict[tuple[str, ...], int] = {}
    return np.array([known.setdefault(names, len(known)) for names in decisions.actions], int)


def last_moves(decisions: Decisions, numbers: Ints, infosets: Any) -> Ints:
    """For some infosets, `[infoset, hand]` labels for the bucket and the action that lead there.

    `numbers` has every infoset's bucket. The label is 0 where the player has not moved yet.
    """
    parent = decisions.parent[infosets]
    above = decisions.owner[parent]
    action = (parent - decisions.first[above])[:, None]
    moves = 1 + numbers[above] * decisions.width.max(initial=0) + action
    return np.where(above[:, None] < 0, 0, moves)


def joint_labels(*arrays: Ints) -> Ints:
    """Labels that are equal just where those of all these arrays are. The arrays broadcast."""
    numbers: Any = arrays[0]
    for array in arrays[1:]:
        joined = numbers * (np.int64(array.max(initial=0)) + 1) + array
        numbers = _ranks(joined.ravel()).reshape(joined.shape)
    return np.asarray(numbers)


def row_labels(table: Ints) -> Ints:
    """A label for each row, by a random hash, which is far quicker than sorting the rows."""
    factors = np.random.default_rng(0).integers(2**63, size=table.shape[1])
    return np.unique(table @ factors, return_inverse=True)[1]


def renumbered(keys: Any) -> Ints:
    """Number the distinct keys of a vector in the order in which they first come."""
    ranks = _ranks(keys)
    first = first_members(ranks)
    is_first = np.zeros(len(ranks), bool)
    is_first[first] = True
    numbers: Ints = (np.cumsum(is_first)[first] - 1)[ranks]
    return numbers


def _ranks(keys: Any) -> Ints:
    """For each key of a vector, how many distinct ones are less. It is `np.unique`'s inverse."""
    if keys.dtype.kind != "i" or keys.min(initial=0) < 0:
        return np.unique(keys, return_inverse=True)[1]
    ranks = np.empty(len(keys), int)
    order = stable_order(keys)
    ordered = keys[order]
    ranks[order] = np.cumsum(np.diff(ordered, prepend=ordered[:1]) > 0)
    return ranks


def first_members(numbers: Ints) -> Ints:
    """For each label from 0 to the largest, its first place in a vector."""
    first = np.full(numbers.max(initial=-1) + 1, len(numbers))
    np.minimum.at(first, numbers, np.arange(len(numbers)))
    return first


def given_partitions(outline: Outline, buckets: Any) -> list[Partition | None]:
    """Read `GivenBuckets`. A player who has none gets None."""
    players = range(len(outline.players))
    if isinstance(buckets, Mapping) and buckets and all(key in players for key in buckets):
        buckets = [buckets.get(player) for player in players]
    numbers: Sequence[Ints | None]
    is_list = isinstance(buckets, Sequence | np.ndarray) and np.iterable(buckets)
    if isinstance(buckets, Mapping) or callable(buckets):
        numbers = _by_name(dict(enumerate(outline.players)), buckets)
    elif is_list and len(buckets) == len(players):
        numbers = [_of_player(p, outline.players[p], given) for p, given in enumerate(buckets)]
    else:
        raise ValueError(
            "buckets must be a method such as 'lossless', a dict or function of infoset names, "
            f"or a list with an entry for each of the {len(players)} players"
        )
    grids = list(map(_grid, outline.players, numbers))
    _check_suits(outline, grids)
    pairs = zip(numbers, grids, strict=True)
    return [None if x is None else Partition.by_infoset(grid) for x, grid in pairs]


def _of_player(player: int, decisions: Decisions, given: Any) -> Ints | None:
    """Read `PlayerBuckets` as a label for each of the player's named infosets."""
    if given is None:
        return None
    if isinstance(given, Mapping) or callable(given):
        return _by_name({player: decisions}, given)[0]
    labels, count = np.asarray(given), decisions.counts[0]
    if labels.shape != (count,) or (count and labels.dtype.kind not in "biuU"):
        raise ValueError(
            f"player {player}'s buckets must be {count:,} whole numbers or strings, one for each "
            f"of game.infosets({player}), not {labels.dtype} of the shape {labels.shape}"
        )
    return renumbered(labels)


def _by_name(
    players: dict[int, Decisions], given: Mapping[Any, Any] | Callable[[str], Any]
) -> list[Ints]:
    """Read `NamedBuckets` for these players, and refuse a bucket that joins two of them."""
    names = {player: decisions.flat.infosets for player, decisions in players.items()}
    if isinstance(given, Mapping):
        known = set().union(*names.values())
        whose = f"player {next(iter(names))}" if len(names) == 1 else "the game"
        for name in given:
            if name not in known:
                raise ValueError(f"the buckets name {name!r}, which is no infoset of {whose}")
        given = given.get
    first: dict[Hashable, tuple[int, int]] = {}  # each label's first player and infoset
    found = []
    for player, infosets in names.items():
        numbers = np.arange(len(infosets))
        for index, name in enumerate(infosets):
            if (label := given(name)) is None:
                continue
            try:
                owner, numbers[index] = seen = first.setdefault(label, (player, index))
            except TypeError:
                message = f"the bucket of {name!r} must be hashable, not {label!r}"
                raise ValueError(message) from None
            if owner != player:
                raise ValueError(
                    f"the bucket {label!r} joins infosets of different players: "
                    f"{names[owner][seen[1]]!r} of player {owner} and {name!r} of player {player}"
                )
        found.append(numbers)
    return list(found)


def _grid(decisions: Decisions, numbers: Ints | None) -> Ints:
    """`[infoset, hand]`, from a number for each infoset that has a name."""
    held = possible(decisions)
    grid = np.zeros(held.shape, np.int32)
    grid[held] = np.arange(held.sum()) if numbers is None else numbers
    return grid


def _check_suits(outline: Outline, grids: list[Ints]) -> None:
    """Refuse buckets under which hands that differ only by merged suits could play differently.

    Such hands must share a bucket, or each be alone in one. With -1 for all that are alone, that
    is the symmetry that the outline checks in a policy, so the labels are passed to it as one.
    """
    marks = []
    for decisions, grid in zip(outline.players, grids, strict=True):
        sizes = np.bincount(grid[possible(decisions)], minlength=1)
        shared = np.pad(np.where(sizes[grid] > 1, grid, -1), ((0, 1), (0, 0)))
        marks.append(shared[decisions.owner].reshape(decisions.shape))
    try:
        outline.check_policy(marks)
    except ValueError:
        raise ValueError(
            "the buckets tell apart suits that this game merges: give symmetric hands one bucket, "
            "or set the spot's isomorphism to false"
        ) from None
