"""Hand strengths, from a card game with its betting left out.

What is left is a tree of boards, round by round, and on each last board a strength for each hand.
`Deals` holds that for hold'em and for public trees alike, so that the methods of bucketing need
not know which they have.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcfr.abstraction.buckets import Partition, action_lists, joint_labels, possible
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.outline import Outline
from jaxcfr.compiler.public_tree import PublicTree
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.holdem.compiler import rankings
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.holdem.structure import SpotStructure, board_copies
from jaxcfr.kernels.card_operator import Ranking
from jaxcfr.loading import load
from jaxcfr.sources import GameLike

_NOISE = 1e-13  # the rounding error of a running sum, as a share of its total
_BOARDS = 32  # the running sums of so many stay in the cache


class Round(NamedTuple):
    """The boards on which one round of betting is played."""

    parent: Ints  # [board]: among the boards of the round before, in rising order
    images: Ints  # [board, symmetry, hand]: the hands that merged suits make of it, sorted

    def symmetric(self, sums: Floats) -> Floats:
        """Sums over merged later boards as sums over real ones: the mean over a hand's images."""
        boards = np.arange(len(sums))[:, None]
        images = self.images.swapaxes(0, 1)
        return np.asarray(sum(sums[boards, image] for image in images) / len(images))


class Deals(NamedTuple):
    """The rounds of a card game, and the strengths of one player's hands at their end."""

    rounds: list[Round]
    chance: Floats  # [last board, hand]: of holding it there or on a board that it stands for
    strength: Floats  # [last board, hand]: wins, and half of ties, against the other's range
    line: Ints  # [infoset]: the betting so far, with the actions on offer
    board: Ints  # [infoset]: numbered through all rounds

    def sums_in(self, index: int, later: Floats) -> Floats:
        """A round's sums, from `[board, hand, ...]` numbers of the next."""
        starts = np.flatnonzero(np.diff(self.rounds[index + 1].parent, prepend=-1))
        return self.rounds[index].symmetric(np.add.reduceat(later, starts))

    def totals(self, last: Floats) -> list[Floats]:
        """The sums in every round, from `[board, hand, ...]` numbers of the last."""
        found = [last]
        for index in reversed(range(len(self.rounds) - 1)):
            found.insert(0, self.sums_in(index, found[0]))
        return found

    def sums_by_bin(self, index: int, bins: Ints, weight: Floats, size: int) -> Floats:
        """A round's `[board, hand, bin]` sums, from the next round's `[board, hand]` weights."""
        boards, hands = len(self.rounds[index].parent), bins.shape[1]
        place = (self.rounds[index + 1].parent[:, None] * hands + np.arange(hands)) * size
        sums = np.bincount((place + bins).ravel(), weight.ravel(), boards * hands * size)
        return self.rounds[index].symmetric(np.asarray(sums, float).reshape(boards, hands, size))

    def expected_strengths(self) -> list[Floats]:
        """Per round `[board, hand]`: the mean strength on the last boards that follow."""
        won, chance = self.totals(self.chance * self.strength), self.totals(self.chance)
        return [ratio(*pair, otherwise=0.5) for pair in zip(won, chance, strict=True)]

    def partition(self, labels: list[Ints]) -> Partition:
        """The buckets for each round's `[board, hand]` labels."""
        return Partition(self.line, self.board, np.concatenate(labels, dtype=np.int32))


def hand_strengths(game: GameLike) -> list[Floats]:
    """Find the expected hand strength at every infoset.

    That is P(win) + P(tie) / 2 at a showdown, against the other player's starting range and over
    the cards to come.

    Args:
        game: a hold'em spot, or a public tree with private hands in which the board alone decides
            which hand wins.

    Returns:
        Per player, `[infoset]` in the order of `game.infosets(player)`.

    Raises:
        ValueError: for any other game.

    Examples:
        >>> game = jaxcfr.load("leduc")
        >>> strengths = dict(zip(game.infosets(0), jaxcfr.abstraction.hand_strengths(game)[0]))
        >>> [round(float(strengths[card]), 2) for card in ("Js", "Qs", "Ks")]
        [0.3, 0.5, 0.7]
    """
    outline = load(game).on_host().outline
    return [
        np.concatenate(deals.expected_strengths())[deals.board][possible(decisions)]
        for deals, decisions in zip(deals_of(outline), outline.players, strict=True)
    ]


def deals_of(outline: Outline) -> list[Deals]:
    """Each player's `Deals`, if the game is a card game."""
    if isinstance(outline, SpotOutline):
        return [
            spot_deals(outline.structure, p, river_ranking(outline.structure, p)) for p in (0, 1)
        ]
    if isinstance(outline, PublicTree):
        return _public_deals(outline)
    raise ValueError(
        f"{outline.name} has no hand strengths: they need a hold'em spot, or a public tree with "
        "private hands such as leduc. Use 'lossless', or buckets of your own"
    )


def ratio(part: Floats, whole: Floats, otherwise: float) -> Floats:
    """`part / whole`, or `otherwise` where the whole is 0."""
    found = np.full(part.shape, otherwise, float)
    np.divide(part, whole, out=found, where=whole > 0)
    return found


def river_ranking(structure: SpotStructure, player: int) -> Ranking:
    """How the player's hands meet the other's on every river."""
    own, other = structure.ranges[player], structure.ranges[1 - player]
    return rankings(own, other, structure.streets[-1].boards, None, structure.num_symmetries)


def showdowns(ranking: Ranking, weights: Floats) -> tuple[Floats, Floats]:
    """`[..., board, hand]`: the weight of the other's hands that it meets, and wins less losses.

    This is the running sum of `CardOperator`, in NumPy. `weights` is `[other's hand]` or
    `[..., board, other's hand]`.
    """
    weights = weights * np.asarray(ranking.others_live)
    mass, lead = np.empty((2, *weights.shape[:-1], ranking.twin.shape[1]))
    for start in range(0, weights.shape[-2], _BOARDS):
        part = np.s_[..., start : start + _BOARDS, :]
        some = jax.tree.map(operator.itemgetter(part[1]), ranking)
        mass[part], lead[part] = _few_showdowns(some, weights[part])
    return mass, lead


def _few_showdowns(ranking: Ranking, weights: Floats) -> tuple[Floats, Floats]:
    """`showdowns` on a few boards, where blocked hands already have no weight."""

    def at(array: Floats, places: Any) -> Floats:
        """Each board's entries at `[board, n]` places. One flat index is faster than two."""
        starts = np.arange(len(places))[:, None] * array.shape[-1]
        found: Floats = array.reshape(*array.shape[:-2], -1).take(starts + places, axis=-1)
        return found

    running = np.zeros((*weights.shape[:-1], 1 + ranking.order.shape[1]))
    at(weights, ranking.order).cumsum(axis=-1, out=running[..., 1:])
    bounds, ties = at(running, ranking.bounds), np.asarray(ranking.ties)
    totals, ends = np.diff(bounds), bounds[..., :-1] + bounds[..., 1:]
    equal = [at(running, ties[:, i, 0]) + at(running, ties[:, i, 1]) for i in range(3)]
    # All hands, less those with either card, and the one with both again.
    mass, lead = totals[..., -1:] + at(weights, ranking.twin), equal[0] - ends[..., -1:]
    for card, within in zip(ranking.cards.swapaxes(0, 1), equal[1:], strict=True):
        mass -= at(totals, card)
        lead -= within - at(ends, card)
    met = ranking.live & (mass > _NOISE * running[..., -1:])
    return mass * met, lead * met


def spot_deals(structure: SpotStructure, player: int, ranking: Ranking) -> Deals:
    """A round for each street, given the player's `river_ranking`."""
    own, other = structure.ranges[player], structure.ranges[1 - player]
    rounds, lines, boards, num_lines, num_boards = [], [], [], 0, 0
    for street in structure.streets:
        parent = np.array([board.parent for board in street.boards]).clip(0)
        rounds.append(Round(parent, own.orbits(street.boards, structure.num_symmetries)))
        count = len(street.players[player].infosets)
        lines.append(np.tile(num_lines + np.arange(count), len(parent)))
        boards.append(np.repeat(num_boards + np.arange(len(parent)), count))
        num_lines, num_boards = num_lines + count, num_boards + len(parent)
    mass, lead = showdowns(ranking, other.weights)
    chance = board_copies(structure)[-1][:, None] * own.weights * mass
    strength = (1 + ratio(lead, mass, 0)) / 2
    return Deals(rounds, chance, strength.clip(0, 1), np.concatenate(lines), np.concatenate(boards))


def _public_deals(tree: PublicTree) -> list[Deals]:
    """A board is the outcomes of chance so far, and a new round starts when it has grown."""
    table = tree.history_table
    movers, outcomes = table.mover.tolist(), table.outcome.tolist()
    first_child = table.first_child.tolist()
    cards: list[tuple[int, ...]] = [()]  # [node]: its board
    lines = [0]  # [node]: a label for the moves so far, whichever cards were dealt
    known: dict[tuple[int, int], int] = {}
    for node, parent in enumerate(table.parent[1:].tolist(), 1):
        dealt = movers[parent] == CHANCE
        cards.append(cards[parent] + (outcomes[node],) * dealt)
        move = lines[parent], -1 if dealt else node - first_child[parent]
        lines.append(known.setdefault(move, len(known) + 1))

    # A round's boards have one of the sizes at which someone moves, or the full size.
    depth = max(map(len, cards))
    sizes = sorted({depth, *(len(cards[node]) for node in np.flatnonzero(table.mover >= 0))})
    # A board that ends the game early is filled up with the card -1.
    last = sorted(set(cards) - {board[:-1] for board in cards if board})
    padded = [board + (-1,) * (depth - len(board)) for board in last]
    by_round = [sorted({board[:size] for board in padded}) for size in sizes]
    number = {board: i for i, board in enumerate(itertools.chain(*by_round))}
    parents = [np.zeros(len(by_round[0]), int)]
    for size, earlier, boards in zip(sizes, by_round, by_round[1:], strict=False):
        parents.append(np.array([number[b[:size]] for b in boards]) - number[earlier[0]])

    ends: dict[tuple[int, ...], list[int]] = {board: [] for board in last}  # their terminals
    for node in np.flatnonzero(table.mover == TERMINAL).tolist():
        ends.get(cards[node], []).append(table.index[node])
    varies = np.ptp(tree.pool, axis=(1, 2)) > 0
    at_ends = [_showdown_sums(tree, np.array(terminals), varies) for terminals in ends.values()]

    found = []
    for player, decisions in enumerate(tree.players):
        nodes = np.flatnonzero(table.mover == player)[::-1]  # so that an infoset keeps its first
        node_of = np.zeros(len(decisions.width), int)
        node_of[decisions.owner[table.index[nodes]]] = nodes
        chance, lead = (np.array([both[i][player] for both in at_ends]) for i in (0, 1))
        hands = np.arange(chance.shape[1])
        rounds = [Round(parent, np.tile(hands, (len(parent), 1, 1))) for parent in parents]
        line = joint_labels(np.array(lines)[node_of], action_lists(decisions))
        board = np.array([number[cards[node]] for node in node_of], int)
        strength = ((1 + ratio(lead, chance, 0)) / 2).clip(0, 1)
        found.append(Deals(rounds, chance, strength, line, board))
    return found


def _showdown_sums(
    tree: PublicTree, terminals: Ints, varies: Any
) -> tuple[list[Floats], list[Floats]]:
    """Per player `[hand]`: the chance of one last board, and the wins less losses on it.

    A showdown is any of the board's terminals whose payoffs differ by hand. `varies` says that of
    each matrix in the pool.
    """
    chance = tree.pool[tree.chance[terminals[0]]]
    shown = terminals[varies[tree.payoffs[terminals]].any(axis=1)]
    scales = tree.scales[shown] / np.abs(tree.scales[shown]).max(axis=1, keepdims=True)
    wins = [
        chance * np.sign(s * tree.pool[int(u)] - t * tree.pool[int(v)])
        for u, v, s, t in np.unique(np.hstack([tree.payoffs[shown], scales]), axis=0)
    ] or [0 * chance]
    if not all(np.array_equal(wins[0], other) for other in wins):
        raise ValueError(
            f"{tree.name} has no hand strengths, since which hand wins depends on the play. "
            "Use 'lossless', or buckets of your own"
        )
    return [chance.sum(axis=1), chance.sum(axis=0)], [wins[0].sum(axis=1), -wins[0].sum(axis=0)]
