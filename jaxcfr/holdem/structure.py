"""A spot's shape: its streets, boards, hands and sequences, before any large array exists.

A player's sequences are numbered street by street and board by board, and each has a column for
every hand of the range. The outline, the compiler and the views all go by this numbering.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcfr.compiler.decisions import Bools, Decisions, Floats, Ints
from jaxcfr.holdem.cards import HANDS, board_name, compatible, find_card
from jaxcfr.holdem.notation import PLAYERS, ParsedLock
from jaxcfr.holdem.spot import Spot
from jaxcfr.holdem.streets import (
    HAND_IMAGES,
    RELABELLINGS,
    BettingNode,
    Board,
    Street,
    betting_tree,
    list_boards,
    spot_symmetries,
)
from jaxcfr.utils.specs import unknown

_HAND_LANES = 16  # a vector's width
_RIVER_HANDS = (32, 192, 640, 1088)  # both ranges of a river are padded to one of these
_MOST_RIVER_SEQUENCES = 144  # unless it has more than any of the shared shapes can hold
# The most regrets to add so that the players' arrays have one shape. More would take longer to
# update than a second set of kernels takes to compile.
MOST_SPARE = 6_000_000


class Range(NamedTuple):
    """One player's hands. Padding at the end lets players, and spots, share compiled kernels."""

    hands: Ints  # [hand]: rows of HANDS, without padding
    weights: Floats  # [padded hand]: at least one has the weight 0

    @property
    def size(self) -> int:
        """The number of columns, with the padding."""
        return len(self.weights)

    def column(self, hands: Ints) -> Ints:
        """The columns of rows of HANDS; the last, which is padding, for those not in the range."""
        columns = np.full(len(HANDS), self.size - 1)
        columns[self.hands] = np.arange(len(self.hands))
        found: Ints = columns[hands]
        return found

    def padded(self, by_hand: Any, fill: Any = 0) -> Any:
        """An array over the hands, with its last axis padded to `size`."""
        widths = [(0, 0)] * (by_hand.ndim - 1) + [(0, self.size - len(self.hands))]
        return np.pad(by_hand, widths, constant_values=fill)

    def live(self, boards: Sequence[Board]) -> Bools:
        """`[board, padded hand]`: whether the hand can be held."""
        free = np.ones((len(boards), 52), bool)
        np.put_along_axis(free, np.array([board.cards for board in boards]), False, axis=1)
        live: Bools = self.padded(free[:, HANDS[self.hands]].all(axis=2))
        return live

    def orbits(self, boards: Sequence[Board], count: int) -> Ints:
        """`[board, count, padded hand]`: the columns of a hand's images under a board's symmetries.

        They are sorted, so the first is the same for all the hands that differ only by merged
        suits.
        """
        images = self.padded(self.column(HAND_IMAGES[:, self.hands]), self.size - 1)
        chosen = [np.resize(board.symmetries, count) for board in boards]
        orbits: Ints = np.sort(images[np.array(chosen)], axis=1)
        return orbits


def padded_ranges(weights: Sequence[Floats], streets: Sequence[StreetStructure]) -> list[Range]:
    """Both players' ranges, given their `[1326]` weights, in the sizes that `padding` needs."""
    hands = [np.flatnonzero(own) for own in weights]
    sizes = [(len(own) // _HAND_LANES + 1) * _HAND_LANES for own in hands]
    cards, rows = len(streets[0].boards[0].cards), streets[-1].players[0].num_sequences
    if cards == 5 and rows <= _MOST_RIVER_SEQUENCES:
        sizes = [next(size for size in _RIVER_HANDS if size >= max(sizes))] * 2
    elif math.perm(52 - cards, 5 - cards) * rows * (max(sizes) - min(sizes)) <= MOST_SPARE:
        sizes = [max(sizes)] * 2
    triples = zip(hands, weights, sizes, strict=True)
    return [Range(own, np.pad(all_[own], (0, size - len(own)))) for own, all_, size in triples]


class Step(NamedTuple):
    """A node on one board."""

    street: int
    board: int
    node: int


class Line(NamedTuple):
    """A line of play, located in the merged game."""

    steps: list[tuple[Step, int]]  # each decision on the way, with the action taken
    end: Step
    cards: tuple[int, ...]  # the board as the line names it
    relabel: Ints  # [card]: its name on the merged board


@dataclasses.dataclass(frozen=True, eq=False)
class StreetStructure:
    """One street's betting and boards, and each player's sequences on any one of those boards."""

    street: Street
    boards: list[Board]
    players: tuple[Decisions, ...]  # on one board, with an entry for each way into the street
    before: Ints  # [node, player]: the player's last sequence
    infoset: Ints  # [node]: its number among the mover's

    @property
    def nodes(self) -> list[BettingNode]:
        return self.street.nodes

    @functools.cached_property
    def board_numbers(self) -> dict[tuple[int, ...], int]:
        return {board.cards: number for number, board in enumerate(self.boards)}

    def where(self, kind: str) -> list[int]:
        """The nodes of one kind."""
        return [index for index, node in enumerate(self.nodes) if node.kind == kind]

    @property
    def folds(self) -> list[int]:
        """The nodes where a player has folded, without a re-solving gadget's own terminals."""
        return [index for index in self.where("fold") if self.nodes[index].player >= 0]


class SpotStructure:
    """The streets and ranges of a whole spot, or of a part that is given its own.

    Attributes:
        spot: as it was stated.
        mass: the total probability of chance, which is 1 in a whole spot.
        ranges: each player's.
        action_ids: a number for each action's name.
        streets: from the first to be played to the last.
        symmetries: the rows of RELABELLINGS by which boards are merged.
    """

    def __init__(
        self,
        spot: Spot,
        ranges: list[Range] | None = None,
        streets: list[tuple[Street, list[Board]]] | None = None,
        mass: float = 1.0,
    ) -> None:
        self.spot, self.mass = spot, mass
        self.action_ids: dict[str, int] = {}
        pairs = streets or zip(
            betting_tree(spot), list_boards(spot, spot_symmetries(spot)), strict=True
        )
        self.streets = [self._street(street, boards) for street, boards in pairs]
        self.ranges = ranges or padded_ranges(spot.weights, self.streets)
        self.symmetries = self.streets[0].boards[0].symmetries
        self.num_symmetries = len(self.symmetries)
        # Streets that are given come from a structure whose locks have been checked.
        for words, lock in () if streets else spot.parsed_locks.items():
            try:
                self._check_lock(words, lock)
            except ValueError as error:
                raise ValueError(f"lock at {' '.join(words)!r}: {error}") from None

    def merged_by(self, symmetries: Ints, ranges: list[Range] | None = None) -> SpotStructure:
        """The whole spot, with its boards merged by another group of relabellings."""
        betting = (street.street for street in self.streets)
        streets = list(zip(betting, list_boards(self.spot, symmetries), strict=True))
        return SpotStructure(self.spot, ranges or self.ranges, streets)

    def _check_lock(self, words: Sequence[str], lock: ParsedLock) -> None:
        """Raise unless the lock fits the tree, and each of its ranges fixes some hand's play."""
        line = self.locate(words)
        node = self.node(line.end)
        for action in lock.actions:
            if action not in node.actions:
                raise unknown("action", action, node.actions)
        held = self.ranges[node.player].hands
        held = held[~np.isin(HANDS[held], line.cards).any(axis=1)]
        player, board = PLAYERS[node.player], board_name(line.cards)
        for text, named in lock.named.items():
            if not named[held].any():
                raise ValueError(
                    f"{text!r} matches no hand that {player}, who acts there, can hold on {board}"
                )
            if not lock.governed[text][held].any():
                raise ValueError(
                    f"{text!r} has no effect: the lock's other ranges take all of its hands that "
                    f"{player} can hold on {board}"
                )

    def _street(self, street: Street, boards: list[Board]) -> StreetStructure:
        """Number each player's infosets and sequences on one board. The entries come first."""
        entries = len(street.entries)
        before = np.zeros((len(street.nodes), 2), int)
        before[street.entries] = np.arange(entries)[:, None]
        infoset = np.zeros(len(street.nodes), int)
        own: tuple[list[int], ...] = ([], [])
        ids = [[-1] * entries, [-1] * entries]
        for index, node in enumerate(street.nodes):
            if node.kind == "decision":
                infoset[index] = len(own[node.player])
                own[node.player].append(index)
                for action, child in zip(node.actions, node.children, strict=True):
                    before[child] = before[index]
                    before[child, node.player] = len(ids[node.player])
                    number = self.action_ids.setdefault(action, len(self.action_ids))
                    ids[node.player].append(number)
        players = tuple(
            Decisions(
                infosets=["".join(f" {action}" for action in street.nodes[i].line) for i in nodes],
                actions=[street.nodes[i].actions for i in nodes],
                parent=before[nodes, player],
                action_id=np.array(ids[player]),
            )
            for player, nodes in enumerate(own)
        )
        return StreetStructure(street, boards, players, before, infoset)

    @functools.cached_property
    def sequences(self) -> list[list[Ints]]:
        """Per player and street, `[board, sequence]`: its number in the whole game."""
        numbers: list[list[Ints]] = [[], []]
        for player, tables in enumerate(numbers):
            offset, entries = 1, np.zeros((1, 1), int)
            for street in self.streets:
                decisions = street.players[player]
                count = len(street.boards) * (decisions.num_sequences - decisions.num_entries)
                own = offset + np.arange(count).reshape(len(street.boards), -1)
                tables.append(np.hstack([entries[[board.parent for board in street.boards]], own]))
                entries = tables[-1][:, street.before[street.where("deal"), player]]
                offset += count
        return numbers

    @property
    def num_nodes(self) -> int:
        return sum(len(street.nodes) * len(street.boards) for street in self.streets)

    def node(self, step: Step) -> BettingNode:
        return self.streets[step.street].nodes[step.node]

    def rows(self, step: Step) -> Ints:
        """The whole game's sequences for the actions of a decision."""
        node, street = self.node(step), self.streets[step.street]
        local = street.before[list(node.children), node.player]
        rows: Ints = self.sequences[node.player][step.street][step.board, local]
        return rows

    def locate(self, words: Sequence[str], may_end_at_deal: bool = False) -> Line:
        """Follow actions and cards to a decision, and raise if they do not lead to one."""
        at, steps, cards = Step(0, 0, 0), [], self.streets[0].boards[0].cards
        relabel: Ints = RELABELLINGS[0]
        for count, word in enumerate((*words, "")):
            node = self.node(at)
            where = f"after {' '.join(words[:count])!r}" if count else "at first"
            if node.kind in ("fold", "showdown"):
                raise ValueError(f"the hand is over {where}: nobody is left to act")
            if node.kind == "deal" and (word or not may_end_at_deal):
                card = find_card(word)
                if card is None or card in cards:
                    found = f", not {word!r}" if word else ""
                    raise ValueError(f"name the next card {where}: one not on the board{found}")
                board, relabel = self.deal(at.street, at.board, relabel, card)
                street, following = self.streets[at.street : at.street + 2]
                entry = following.street.entries[street.where("deal").index(at.node)]
                at = Step(at.street + 1, board, entry)
                cards += (card,)
            elif word in node.actions:
                steps.append((at, action := node.actions.index(word)))
                at = at._replace(node=node.children[action])
            elif word:
                raise ValueError(f"{word!r} is not an action {where}: {', '.join(node.actions)}")
        return Line(steps, at, cards, relabel)

    def deal(self, street: int, board: int, relabel: Ints, card: int) -> tuple[int, Ints]:
        """The merged board that a card leads to, and each card's name there.

        Args:
            street: the street that ends.
            board: its merged board.
            relabel: `[card]`: each real card's name on that board.
            card: the real card that is dealt.
        """
        cards, _, _, symmetries = self.streets[street].boards[board]
        images = RELABELLINGS[symmetries]
        relabel = images[images[:, relabel[card]].argmin()][relabel]
        return self.streets[street + 1].board_numbers[(*cards, relabel[card])], relabel

    def info(self) -> dict[str, Any]:
        """The size of the spot. `bytes` is what a float32 solve keeps in memory."""
        infosets, sequences, numbers, tables = np.zeros(2, int), np.ones(2, int), 0, 0
        for street in self.streets:
            for player, hands in enumerate(self.ranges):
                decisions = street.players[player]
                live = int(hands.live(street.boards).sum())
                infosets[player] += live * len(decisions.infosets)
                sequences[player] += live * int(decisions.width.sum())
                numbers += len(street.boards) * decisions.num_sequences * hands.size
                all_in = street is not self.streets[-1] and bool(street.where("showdown"))
                equity = 2 * all_in * self.ranges[1 - player].size
                # The bytes per hand of a `Ranking`, of the masks, and of any matrix of equities.
                tables += len(street.boards) * hands.size * (26 + len(decisions.infosets) + equity)
        kinds = [node.kind for street in self.streets for node in street.nodes]
        # Regrets and the average; a single street also stores its strategy and its plan.
        arrays = 2 if len(self.streets) > 1 else 4
        return {
            "players": 2,
            "board": board_name(self.spot.cards),
            "hands": [len(hands.hands) for hands in self.ranges],
            "decisions": kinds.count("decision"),
            "terminals": kinds.count("fold") + kinds.count("showdown"),
            "boards": [len(street.boards) for street in self.streets],
            "infosets": infosets.tolist(),
            "sequences": sequences.tolist(),
            "bytes": 4 * arrays * numbers + tables,
        }


class StreetStakes(NamedTuple):
    """What one street's terminals pay, and how likely chance is to come to the street."""

    amounts: Floats  # [node]: what the first player wins at a fold, or the winner at a showdown
    chance: float  # of one board and one pair of hands of weight 1
    runouts: int  # the ways to end the board, given both hands


def stakes(structure: SpotStructure) -> list[StreetStakes]:
    """Each street's stakes. Each player owns half of the first pot, so payoffs sum to zero."""
    first, second = structure.ranges
    pairs = compatible(first.hands, second.hands)
    total = first.weights[: len(pairs)] @ pairs @ second.weights[: pairs.shape[1]]
    chance = structure.mass / total
    found = []
    for street in structure.streets:
        unseen = 48 - (dealt := len(street.boards[0].cards))
        amounts = [
            (min(node.paid) + structure.spot.pot / 2) * (-1 if node[:2] == ("fold", 0) else 1)
            for node in street.nodes
        ]
        found.append(StreetStakes(np.array(amounts), float(chance), math.comb(unseen, 5 - dealt)))
        chance /= unseen
    return found


def board_copies(structure: SpotStructure) -> list[Ints]:
    """Per street `[board]`: how many real boards it stands for."""
    copies = [np.ones(1, int)]
    for street in structure.streets:
        copies.append(np.array([copies[-1][b.parent] * b.copies for b in street.boards]))
    return list(copies[1:])
