"""Lossless buckets, by partition refinement.

GameShrink (Gilpin and Sandholm, 2007) merges signals that lead to the same payoffs with the same
odds. Here all infosets start together, and a bucket is split until its members follow one action of
one bucket and their action values are in fixed proportion, whatever the buckets play. Then a best
response gains nothing by telling them apart.

The values are polynomials in the buckets' play, so comparing them at random points tests them all.
"""

import itertools

import jax
import numpy as np

from jaxcfr.abstraction.buckets import (
    Partition,
    action_lists,
    first_members,
    joint_labels,
    last_moves,
    possible,
)
from jaxcfr.abstraction.hand_strength import river_ranking, showdowns, spot_deals
from jaxcfr.compiler.decisions import Decisions, Floats, Ints, climb
from jaxcfr.compiler.padding import stable_order
from jaxcfr.evaluation.passes import action_values
from jaxcfr.game import Game
from jaxcfr.holdem.outline import SpotOutline, is_spot
from jaxcfr.holdem.structure import board_copies

_DRAWS = 3  # the random plays at which values are compared
_TOLERANCE = 1e-11  # vectors of values count as proportional if their directions agree so well


def lossless_partitions(game: Game) -> list[Partition | None]:
    """Each player's buckets, or None where nothing merges, so that the solver needs no map."""
    tree, random = game.outline, np.random.default_rng(0)
    with jax.enable_x64(True):
        found = _by_deals(tree, random) if is_spot(tree) else _by_values(game, random)
    return [x if _merges(d, x) else None for d, x in zip(tree.players, found, strict=True)]


def _merges(decisions: Decisions, partition: Partition) -> bool:
    """Whether any bucket has two members. One infoset for each row of labels is enough to tell."""
    infosets = first_members(partition.row)
    row, hand = np.nonzero(possible(decisions)[infosets])
    return bool((np.diff(np.sort(partition.keys(infosets[row], hand))) == 0).any())


def _by_values(game: Game, random: np.random.Generator) -> list[Partition]:
    """Refine the buckets of any game, by the values that the kernels find under random play."""
    players, on_device = game.outline.players, jax.device_put(game.arrays)
    levels = list(map(_levels, players))

    def with_recall(player: int, labels: Ints) -> Ints:
        """Split, from the root down, the buckets whose members follow different moves."""
        count = 0
        for level in levels[player]:
            moves = last_moves(players[player], labels, level)
            labels[level] = count + joint_labels(labels[level], moves)
            count = labels[level].max() + 1
        return labels

    def refine(labels: list[Ints]) -> list[Ints]:
        sums: list[list[Floats]] = [[] for _ in players]
        for _ in range(_DRAWS):
            plays = [_random_play(*pair, random) for pair in zip(players, labels, strict=True)]
            for player, decisions in enumerate(players):
                values = np.asarray(action_values(on_device, tuple(plays), player)) * plays[player]
                sums[player].append(decisions.infoset_sums(values).reshape(labels[player].shape))
        return [
            with_recall(player, _split(labels[player], np.stack(own, axis=-1), random))
            for player, own in enumerate(sums)
        ]

    first = []
    for player, decisions in enumerate(players):
        infosets = np.arange(len(decisions.width))
        locks = _lock_labels(decisions, infosets, len(infosets), random)
        marks = action_lists(decisions)[:, None], possible(decisions).astype(int), locks
        first.append(with_recall(player, joint_labels(*marks)))
    labels = refine(first)
    while _counts(labels) != _counts(first):
        first, labels = labels, refine(labels)
    return list(map(Partition.by_infoset, labels))


def _by_deals(spot: SpotOutline, random: np.random.Generator) -> list[Partition]:
    """Refine the buckets of a hold'em spot, from its cards alone.

    Every line of betting ends in a fold or a showdown, so only the values of those two need be
    compared, and all lines on a board can share its labels.
    """
    structure, copies = spot.structure, board_copies(spot.structure)[-1][:, None]
    rankings = [river_ranking(structure, player) for player in (0, 1)]
    both = [spot_deals(structure, player, rankings[player]) for player in (0, 1)]

    def refine_one(player: int, own: list[Ints], other: Ints) -> list[Ints]:
        """Split one player's labels of each round, given the other's on the river."""
        factors = _factors(random, (2, other.max() + 1))
        plays = structure.ranges[1 - player].weights * factors.take(other, axis=1)
        values = np.stack([x for pair in showdowns(rankings[player], plays) for x in pair], axis=-1)
        values *= (copies * structure.ranges[player].weights)[..., None]
        deals, labels = both[player], [_split(own[-1], values, random)]
        for index in reversed(range(len(own) - 1)):
            values *= _factors(random, (labels[0].max() + 1, values.shape[-1])).take(labels[0], 0)
            values = deals.sums_in(index, values)
            labels.insert(0, _split(own[index], values, random))
        for index in range(1, len(labels)):
            earlier = labels[index - 1][deals.rounds[index].parent]
            labels[index] = joint_labels(earlier, labels[index])
        return labels

    found = []
    for decisions, deals in zip(spot.players, both, strict=True):
        ends = np.cumsum([len(round_.parent) for round_ in deals.rounds])
        found.append(np.split(_lock_labels(decisions, deals.board, ends[-1], random), ends[:-1]))
    # One split against the other's labels is complete, so it is needed again only if those change.
    for turn in itertools.count():
        player = turn % 2
        before = _counts(found[player])
        found[player] = refine_one(player, found[player], found[1 - player][-1])
        if turn and _counts(found[player]) == before:
            break
    return [deals.partition(labels) for deals, labels in zip(both, found, strict=True)]


def _counts(labels: list[Ints]) -> list[int]:
    """How many buckets each array of labels has."""
    return [int(np.count_nonzero(np.bincount(x.ravel()))) for x in labels]


def _split(labels: Ints, vectors: Floats, random: np.random.Generator) -> Ints:
    """New labels that also tell apart the directions of the vectors on the last axis."""
    flat, width = labels.ravel(), vectors.shape[-1]
    # Most buckets soon have one member, and those need no sorting.
    is_alone = np.bincount(flat)[flat] == 1
    shared = np.flatnonzero(~is_alone)
    old, vectors = flat[shared], vectors.reshape(-1, width).take(shared, axis=0)
    size = np.abs(vectors) @ np.ones(width)
    direction = vectors @ random.uniform(0.5, 1, width) / np.where(size, size, 1)
    order = np.argsort(direction)
    order = order[stable_order(old[order])]
    starts = np.diff(old[order], prepend=-1) > 0
    starts[1:] |= np.diff(direction[order]) > _TOLERANCE
    split: Ints = np.cumsum(is_alone) - 1
    split[shared[order]] = np.count_nonzero(is_alone) + np.cumsum(starts) - 1
    return split.reshape(labels.shape)


def _factors(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Random numbers near 1, to play in place of probabilities.

    A product of many probabilities is tiny, and would hide a payoff at the end of a long line.
    """
    return np.exp(random.uniform(-0.5, 0.5, shape))


def _random_play(decisions: Decisions, labels: Ints, random: np.random.Generator) -> Floats:
    """In the shape of a policy's array, a factor for each action of each bucket."""
    width = decisions.width[first_members(labels.ravel()) // labels.shape[1]]
    owner = decisions.owner[1:]
    action = np.arange(1, decisions.num_sequences) - decisions.first[owner]
    first = (width.cumsum() - width)[labels[owner]]
    factors = _factors(random, (width.sum(),))[first + action[:, None]]
    return np.pad(factors, ((1, 0), (0, 0)), constant_values=1).reshape(decisions.shape)


def _levels(decisions: Decisions) -> list[Ints]:
    """The infosets at each depth of the player's own tree."""
    ones = np.ones(decisions.num_sequences, int)
    depth = climb(decisions, ones > 0, ones, np.add)[1][decisions.parent]
    order = np.argsort(depth, kind="stable")
    return [x for x in np.split(order, np.cumsum(np.bincount(depth))) if len(x)]


def _lock_labels(decisions: Decisions, row: Ints, rows: int, random: np.random.Generator) -> Ints:
    """`[row, hand]` labels that tell different locks apart, given each infoset's row."""
    marks = np.zeros((rows, possible(decisions).shape[1]))
    for sequence, locked in getattr(decisions, "locks", {}).items():
        marks[row[decisions.owner[sequence]]] += random.random() * (locked + 1)
    return np.searchsorted(np.unique(marks), marks)
