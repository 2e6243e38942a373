"""Liar's dice for two players, with the highest face wild."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from jaxcfr import TERMINAL

from .parameters import whole

_MAX_ROLLS = 2_000


class Cups(NamedTuple):
    """What all states of one game share."""

    rolls: tuple[tuple[int, ...], ...]  # each sorted
    bids: tuple[str, ...]  # in rising order
    matches: Any  # [face - 1, roll]: how many dice count as that face


class LiarsDice(NamedTuple):
    """A bid `2x5` claims two fives among all dice. Each bid must top the last, or call it a lie."""

    cups: Cups
    bids: tuple[str, ...] = ()
    called: bool = False

    @property
    def num_players(self) -> int:
        return 2

    @property
    def hands(self) -> list[list[str]]:
        return [[f"[{','.join(map(str, roll))}]" for roll in self.cups.rolls]] * 2

    def pair_weights(self) -> Any:
        ways = [1 / math.prod(map(math.factorial, Counter(r).values())) for r in self.cups.rolls]
        return np.outer(ways, ways)

    def transposition_key(self) -> tuple[Any, ...]:
        return self.bids[-1:], len(self.bids) % 2, self.called

    def player(self) -> int:
        return TERMINAL if self.called else len(self.bids) % 2

    def actions(self, player: int) -> tuple[str, ...]:
        if not self.bids:
            return self.cups.bids
        return (*self.cups.bids[self.cups.bids.index(self.bids[-1]) + 1 :], "liar")

    def infoset(self, player: int) -> str:
        return " ".join(("", *self.bids))

    def child(self, action: str) -> "LiarsDice":
        if action == "liar":
            return LiarsDice(self.cups, self.bids, called=True)
        return LiarsDice(self.cups, (*self.bids, action))

    def payoffs(self) -> tuple[Any, Any]:
        quantity, face = map(int, self.bids[-1].split("x"))
        matches = self.cups.matches[face - 1]
        bidder = np.where(matches[:, None] + matches >= quantity, 1.0, -1.0)
        return (bidder, -bidder) if len(self.bids) % 2 else (-bidder, bidder)


def liars_dice(dice: int = 1, sides: int = 6) -> LiarsDice:
    """Liar's dice: two players with so many dice each. The highest face is wild.

    Args:
        dice: for each player.
        sides: of each die.

    Returns:
        The initial state of a public tree.
    """
    dice, sides = whole("dice", dice, 1, 10), whole("sides", sides, 2, 100)
    if math.comb(sides + dice - 1, dice) > _MAX_ROLLS:
        raise ValueError(f"the game is too large: its dice can fall in over {_MAX_ROLLS:,} ways")
    faces = range(1, sides + 1)
    rolls = tuple(itertools.combinations_with_replacement(faces, dice))
    bids = tuple(f"{count}x{face}" for count in range(1, 2 * dice + 1) for face in faces)
    matches = np.array([np.isin(rolls, (face, sides)).sum(axis=1) for face in faces])
    return LiarsDice(Cups(rolls, bids, matches))
