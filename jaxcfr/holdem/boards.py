"""The boards of each street, with those that differ only by a symmetry of suits merged."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxcfr.compiling.decisions import Ints
from jaxcfr.holdem.cards import HANDS, find_card, hand_index
from jaxcfr.holdem.spot import Spot

# [24, 52]: where each relabelling of the suits takes each card. The first changes nothing.
RELABELLINGS = np.array(
    [
        [card - card % 4 + suits[card % 4] for card in range(52)]
        for suits in itertools.permutations(range(4))
    ]
)
# [24, 1326]: the same for hands.
HAND_IMAGES = hand_index(RELABELLINGS[:, HANDS[:, 0]], RELABELLINGS[:, HANDS[:, 1]])


class Board(NamedTuple):
    cards: tuple[int, ...]
    parent: int  # among the boards of the street before
    copies: int  # how many cards it stands for
    symmetries: Ints  # the relabellings that leave everything so far as it is


def list_boards(spot: Spot) -> list[list[Board]]:
    """For each street, its boards in the order of their parents."""
    streets = [[Board(spot.cards, -1, 1, _symmetries(spot))]]
    for _ in spot.streets[1:]:
        boards = []
        for parent, (cards, _, _, symmetries) in enumerate(streets[-1]):
            images = RELABELLINGS[symmetries]
            for card in np.flatnonzero(images.min(axis=0) == np.arange(52)).tolist():
                if card not in cards:
                    kept = symmetries[images[:, card] == card]
                    boards.append(Board((*cards, card), parent, len(symmetries) // len(kept), kept))
        streets.append(boards)
    return streets


def _symmetries(spot: Spot) -> Ints:
    """The relabellings that change neither the board, nor a range, nor a lock."""
    if not spot.isomorphism or len(spot.streets) == 1:
        return np.zeros(1, int)
    same = np.isin(RELABELLINGS[:, spot.cards], spot.cards).all(axis=1)
    by_hand = list(spot.weights)
    for line, lock in spot.parsed_locks.items():
        cards = [card for word in line if (card := find_card(word)) is not None]
        same &= (RELABELLINGS[:, cards] == cards).all(axis=1)
        by_hand += [np.nan_to_num(probabilities, nan=-1) for probabilities in lock.values()]
    for numbers in by_hand:
        same &= (numbers[HAND_IMAGES] == numbers).all(axis=1)
    return np.flatnonzero(same)
