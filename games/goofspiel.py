"""Goofspiel: players bid for prizes at the same time, using each of their cards once."""

from typing import NamedTuple

from jaxcfr import CHANCE, SIMULTANEOUS, TERMINAL

from .parameters import flag, one_of, whole


class Goofspiel(NamedTuple):
    """The one highest bid wins the prize. Those with the most points share +1, the rest -1."""

    num_players: int
    cards: int
    order: str
    hidden: bool
    prizes: tuple[int, ...] = ()  # those turned up by chance
    bids: tuple[tuple[int, ...], ...] = ()  # [turn, player]

    def player(self) -> int:
        # The last turn offers no choice, so `payoffs` plays it.
        if len(self.bids) == self.cards - 1:
            return TERMINAL
        return (
            CHANCE
            if self.order == "random" and len(self.prizes) == len(self.bids)
            else SIMULTANEOUS
        )

    def chance_outcomes(self) -> list[tuple[int, float]]:
        left = self._unused(self.prizes)
        return [(prize, 1 / len(left)) for prize in left]

    def actions(self, player: int) -> list[int]:
        return self._unused(tuple(turn[player] for turn in self.bids))

    def infoset(self, player: int) -> str:
        prizes = self._prizes()
        turns = [
            f"prize {prize}: {self._seen(turn, player)}"
            for prize, turn in zip(prizes, self.bids, strict=False)
        ]
        return "; ".join([*turns, f"prize {prizes[len(turns)]}"])

    def child(self, action: int | tuple[int, ...]) -> "Goofspiel":
        if isinstance(action, tuple):
            return self._replace(bids=(*self.bids, action))
        return self._replace(prizes=(*self.prizes, action))

    def payoffs(self) -> list[float]:
        players = range(self.num_players)
        last_turn = tuple(self.actions(player)[0] for player in players)
        points = [0] * self.num_players
        for prize, turn in zip(self._prizes(), (*self.bids, last_turn), strict=True):
            if (winner := _winner(turn)) is not None:
                points[winner] += prize
        winners = points.count(best := max(points))
        if winners == self.num_players:
            return [0.0] * winners
        return [1 / winners if own == best else -1 / (self.num_players - winners) for own in points]

    def _prizes(self) -> list[int]:
        left = self._unused(self.prizes)
        return [*self.prizes, *(reversed(left) if self.order == "descending" else left)]

    def _unused(self, used: tuple[int, ...]) -> list[int]:
        return [card for card in range(1, self.cards + 1) if card not in used]

    def _seen(self, turn: tuple[int, ...], player: int) -> str:
        if not self.hidden:
            return f"bids {','.join(map(str, turn))}"
        winner = _winner(turn)
        return f"bid {turn[player]}, " + ("tie" if winner is None else f"player {winner} won")


def _winner(turn: tuple[int, ...]) -> int | None:
    best = max(turn)
    return turn.index(best) if turn.count(best) == 1 else None


def goofspiel(
    cards: int = 4, players: int = 2, order: str = "descending", hidden: bool = True
) -> Goofspiel:
    """Goofspiel: simultaneous bids for prizes in descending, ascending or random order.

    Args:
        hidden: whether players learn only who won each prize, and not the bids.
    """
    return Goofspiel(
        num_players=whole("players", players, 2, 10),
        cards=whole("cards", cards, 2, 100),
        order=one_of("order", order, ("descending", "ascending", "random")),
        hidden=flag("hidden", hidden),
    )
