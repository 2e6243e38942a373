"""The payoffs of a game with private hands, summed into matrices between the players' buckets.

All the terminals at which the same buckets meet become one terminal of the abstract game. In
hold'em that is one for each line of betting, and the boards are gone.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxcfr.abstraction.buckets import first_members, joint_labels, row_labels
from jaxcfr.abstraction.numbering import Kinds, NumberedBuckets
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.padding import rank_within
from jaxcfr.compiler.public_tree import PublicTree
from jaxcfr.holdem.cards import HANDS, board_strengths, compatible
from jaxcfr.holdem.structure import SpotStructure, board_copies, stakes
from jaxcfr.utils.pieces import pieces

# The most numbers in the matrices. Products with so many fewer take no time to speak of.
_MOST_CELLS, _FEW_CELLS = 2**25, 2**21
# A product has this many terms for the time that the full game takes over one regret.
_TERMS_PER_REGRET = 40


class NoAbstractGame(Exception):
    """Why some buckets make no game of their own, in words that can follow "since"."""


class Scaled(NamedTuple):
    """A matrix for each terminal, as a multiple of one of a few."""

    pool: Floats  # [matrix, first player's bucket, second's]
    matrix: Ints  # [terminal]
    scale: Floats  # [terminal]


class BucketTerminals(NamedTuple):
    """Terminals of an abstract game whose matrices have one shape."""

    sequences: list[Ints]  # per player [terminal, bucket]: their last one, or -1 on padding
    chance: Scaled
    payoffs: list[Scaled]  # per player, times chance
    extremes: list[tuple[Floats, Floats]]  # per player [terminal]: the least and greatest payoff


def spot_terminals(structure: SpotStructure, both: list[NumberedBuckets]) -> list[BucketTerminals]:
    """The folds and the showdowns of each street."""
    streets, kinds = structure.streets, list(zip(*(own.recalled for own in both), strict=True))
    if structure.spot.locks:
        raise NoAbstractGame("a locked hand does not play as its bucket does")
    cells = [len(first.hand) * len(second.hand) for first, second in kinds]
    terms = sum(
        n * street.players[0].num_sequences for n, street in zip(cells, streets, strict=True)
    )
    regrets = math.prod(both[0].decisions.shape)
    _check_size(2 * sum(cells), terms, _TERMS_PER_REGRET * regrets)
    for street, pair in zip(streets[:-1], kinds, strict=False):
        for hands, own in zip(structure.ranges, pair, strict=True):
            image = hands.orbits(street.boards, structure.num_symmetries)[:, 0]
            if (np.take_along_axis(own.of, image, axis=1) != own.of).any():
                raise NoAbstractGame("they keep apart hands that the spot merges by suit")

    found, matrices = [], _river_matrices(structure, *kinds[-1]) * stakes(structure)[-1].chance
    for index, stake in reversed(list(enumerate(stakes(structure)))):
        street = streets[index]
        for matrix, nodes in enumerate((street.folds, street.where("showdown"))):
            ends = [
                own.sequences(numbers[index][x.board, before[:, None]], x.hand)
                for own, x, numbers, before in zip(
                    both, kinds[index], structure.sequences, street.before[nodes].T, strict=True
                )
            ]
            won, which = stake.amounts[nodes], np.zeros(len(nodes), int)
            chance = Scaled(matrices[:1], which, np.ones(len(nodes)))
            payoffs = [Scaled(matrices[matrix, None], which, x) for x in (won, -won)]
            if nodes:
                found.append(BucketTerminals(ends, chance, payoffs, [(-abs(won), abs(won))] * 2))
        if index:  # an earlier bucket meets whatever those that follow it meet
            parents = both[0].stages[index].parents
            first, second = (
                _one_hot(before.of[parents[own.board], own.hand], len(before.hand))
                for before, own in zip(kinds[index - 1], kinds[index], strict=True)
            )
            matrices = np.array([first @ matrix @ second.T for matrix in matrices])
    return found


def _river_matrices(structure: SpotStructure, first: Kinds, second: Kinds) -> Floats:
    """`[2, first's kind, second's]`: the weight of their meetings, and of wins less losses.

    All pairs of hands are summed by strength, and then those that share a card are taken off.
    """
    boards, shape = structure.streets[-1].boards, (len(first.hand), len(second.hand))
    cards, (ours, theirs) = np.array([board.cards for board in boards]), structure.ranges
    hands = np.append(ours.hands, theirs.hands)
    sides = slice(len(ours.hands)), slice(len(ours.hands), None)
    kinds = [x.of[:, : len(r.hands)] for x, r in ((first, ours), (second, theirs))]
    weights = [(r.weights * r.live(boards))[:, : len(r.hands)] for r in (ours, theirs)]
    weights[0] = weights[0] * board_copies(structure)[-1][:, None]
    strengths = board_strengths(cards, HANDS[hands])
    i, j = np.nonzero(~compatible(ours.hands, theirs.hands))

    # By the first's kind, the second's, and whether the first loses, ties or wins.
    blocked, mass, lead = np.zeros(3 * shape[0] * shape[1]), np.zeros(shape), np.zeros(shape)
    for board, strength in enumerate(strengths):
        levels, level = np.unique(strength, return_inverse=True)
        (a, b), (u, v) = ([x[board] for x in pair] for pair in (kinds, weights))
        s, t = (level[side] for side in sides)
        (rows, own), (columns, other) = (
            _by_strength(*side, len(levels)) for side in ((a, s, u), (b, t, v))
        )
        meeting, total = np.ix_(rows, columns), other.sum(axis=1)
        mass[meeting] += np.outer(own.sum(axis=1), total)
        lead[meeting] += own @ (2 * other.cumsum(axis=1) - other - total[:, None]).T
        cell = (3 * shape[1] * a + 1)[i] + (3 * b)[j] + np.sign(s[i] - t[j])
        np.add.at(blocked, cell, u[i] * v[j])
    lost, tied, won = np.moveaxis(blocked.reshape(*shape, 3), 2, 0)
    return np.array([(mass - lost - tied - won).clip(0), lead - won + lost])


def _by_strength(kind: Ints, level: Ints, weight: Floats, levels: int) -> tuple[Ints, Any]:
    """The kinds on a board, and their `[kind, level of strength]` weights."""
    present, row = np.unique(kind, return_inverse=True)
    sums = np.bincount(row * levels + level, weight, len(present) * levels)
    return present, sums.reshape(-1, levels)


def public_terminals(tree: PublicTree, both: list[NumberedBuckets]) -> list[BucketTerminals]:
    """The terminals of a public tree, joined wherever they share sequences of both players."""
    sides = [_Joined.of(own) for own in both]
    labels = [side.label[ends] for side, ends in zip(sides, tree.sequences.T, strict=True)]
    joined = joint_labels(*labels)
    example, shape = first_members(joined), [side.sequences.shape[1] for side in sides]
    cells = math.prod(shape)
    _check_size(cells, len(example) * cells, 2 * len(joined) * tree.pool[0].size)
    # Terminals that put the hands in the same places, and pay by one matrix, are summed just once.
    places = [side.place[ends] for side, ends in zip(sides, tree.sequences.T, strict=True)]
    pattern = joint_labels(*map(row_labels, places))

    def summed(pool: Floats, matrix: Ints, scale: Floats) -> Scaled:
        part = joint_labels(pattern, matrix)
        members = first_members(part)
        _check_size(len(members) * cells)
        parts = np.zeros((len(members), *shape))
        for piece in pieces(len(members), pool[0].nbytes):
            rows, columns = (x[members[piece]] for x in places)
            where = np.arange(len(rows))[:, None, None], rows[:, :, None], columns[:, None]
            np.add.at(parts[piece], where, pool[matrix[members[piece]]])
        # Sums that are multiples of each other share a matrix too.
        common = np.where(scale[example] != 0, scale[example], 1)
        terms = sparse.csr_array((scale / common[joined], (joined, part)))
        hashes = terms @ np.random.default_rng(0).uniform(1, 2, len(members))
        _, distinct, which = np.unique(hashes, return_index=True, return_inverse=True)
        _check_size(len(distinct) * cells)
        return Scaled(
            (terms[distinct] @ parts.reshape(-1, cells)).reshape(-1, *shape), which, common
        )

    def extremes(player: int) -> tuple[Floats, Floats]:
        _, least, most = tree.payoff_extremes(player)
        lowest, highest = least[example], most[example]
        np.minimum.at(lowest, joined, least)
        np.maximum.at(highest, joined, most)
        return lowest, highest

    ends = [side.sequences[own[example]] for side, own in zip(sides, labels, strict=True)]
    chance = summed(tree.pool, tree.chance, np.ones(len(joined)))
    payoffs = [summed(*tree.weighted(player), tree.scales[:, player]) for player in (0, 1)]
    return [BucketTerminals(ends, chance, payoffs, [extremes(0), extremes(1)])]


class _Joined(NamedTuple):
    """One player's public sequences, joined where some hands of theirs share a bucket."""

    label: Ints  # [public sequence]
    place: Ints  # [public sequence, hand]: its column of `sequences`; 0 if it cannot be held
    sequences: Ints  # [label, bucket]: those of the buckets, or -1 on padding

    @classmethod
    def of(cls, own: NumberedBuckets) -> "_Joined":
        shared = own.sequences(np.arange(count := own.decisions.num_sequences))
        public, hand = np.nonzero(shared >= 0)
        edges = public, count + shared[public, hand]
        size = count + len(own.members[0])
        graph = sparse.coo_array((np.ones(len(public), bool), edges), shape=(size, size))
        labels, label = connected_components(graph, directed=False)
        place = rank_within(label[count:])
        _check_size(0, labels * (place.max() + 1), 100 * shared.size)
        sequences = np.full((labels, place.max() + 1), -1)
        sequences[label[count:], place] = np.arange(len(place))
        return cls(label[:count], np.append(place, 0)[shared], sequences)


def _one_hot(labels: Ints, count: int) -> Any:
    """The sparse `[label, item]` matrix that sums items by their labels."""
    entries = np.ones(len(labels)), (labels, np.arange(len(labels)))
    return sparse.csr_array(entries, shape=(count, len(labels)))


def _check_size(cells: int, terms: int = 0, most_terms: int = 0) -> None:
    """Give up on matrices that are too large, or whose products take longer than the full game."""
    if cells > _MOST_CELLS or terms > max(most_terms, _FEW_CELLS):
        raise NoAbstractGame("they are so fine that it would be no smaller than the full game")
