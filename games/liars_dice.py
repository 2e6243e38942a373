"""Liar's dice for two players, with the highest face wild."""

from typing import NamedTuple

from jaxcfr import CHANCE, TERMINAL

from .parameters import whole


class LiarsDice(NamedTuple):
    """A bid `2x5` claims two fives among all dice. Each bid must top the last, or call it a lie."""

    dice: int
    sides: int
    all_bids: tuple[str, ...]  # in rising order
    rolls: tuple[int, ...] = ()
    bids: tuple[str, ...] = ()
    called: bool = False

    @property
    def num_players(self) -> int:
        return 2

    def player(self) -> int:
        if self.called:
            return TERMINAL
        return CHANCE if len(self.rolls) < 2 * self.dice else len(self.bids) % 2

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return [(face, 1 / self.sides) for face in range(1, self.sides + 1)]

    def actions(self, player: int) -> tuple[str, ...]:
        if not self.bids:
            return self.all_bids
        return (*self.all_bids[self.all_bids.index(self.bids[-1]) + 1 :], "liar")

    def infoset(self, player: int) -> str:
        hand = sorted(self.rolls[player * self.dice : (player + 1) * self.dice])
        return " ".join([f"[{','.join(map(str, hand))}]", *self.bids])

    def child(self, action: int | str) -> "LiarsDice":
        dice, sides, all_bids, rolls, bids, _ = self
        if not isinstance(action, str):
            return LiarsDice(dice, sides, all_bids, (*rolls, action))
        if action == "liar":
            return LiarsDice(dice, sides, all_bids, rolls, bids, called=True)
        return LiarsDice(dice, sides, all_bids, rolls, (*bids, action))

    def payoffs(self) -> tuple[int, int]:
        quantity, face = map(int, self.bids[-1].split("x"))
        bid_holds = sum(roll in (face, self.sides) for roll in self.rolls) >= quantity
        first_bid_last = len(self.bids) % 2 == 1
        return (1, -1) if bid_holds == first_bid_last else (-1, 1)


def liars_dice(dice: int = 1, sides: int = 6) -> LiarsDice:
    """Liar's dice: two players with so many dice each. The highest face is wild."""
    dice, sides = whole("dice", dice, 1, 10), whole("sides", sides, 2, 100)
    bids = (f"{count}x{face}" for count in range(1, 2 * dice + 1) for face in range(1, sides + 1))
    return LiarsDice(dice, sides, tuple(bids))
