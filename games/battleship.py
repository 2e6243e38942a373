"""Battleship, after Farina, Ling, Fang and Sandholm (2019)."""

import functools
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from jaxcfr import TERMINAL

from .parameters import flag, listed, positive, whole

Ship = tuple[str, ...]  # its cells, such as ("a1", "b1")
_T = TypeVar("_T")
_MAX_SHIPS = 5


class Sea(NamedTuple):
    """The rules of one game."""

    width: int
    height: int
    sizes: tuple[int, ...]
    values: tuple[float, ...]
    shots: int
    repeats: bool
    loss: float


class Battleship(NamedTuple):
    """Players take turns to place their ships, then to shoot. Both see every shot."""

    sea: Sea
    fleets: tuple[tuple[Ship, ...], ...] = ((), ())
    shots: tuple[str, ...] = ()  # the players' in turn
    sunk: tuple[tuple[int, ...], ...] = ((), ())  # the ships that each player has lost
    public: str = ""

    @property
    def num_players(self) -> int:
        return 2

    def player(self) -> int:
        ships = len(self.sea.sizes)
        if len(self.fleets[1]) < ships:
            return len(self.fleets[0]) - len(self.fleets[1])
        if len(self.shots) == 2 * self.sea.shots or ships in map(len, self.sunk):
            return TERMINAL
        return len(self.shots) % 2

    def actions(self, player: int) -> list[str]:
        sea, fleet = self.sea, self.fleets[player]
        if len(fleet) < len(sea.sizes):
            return ["+".join(ship) for ship in _placements(sea, fleet)]
        tried = () if sea.repeats else self.shots[player::2]
        return [cell for (cell,) in _lines(sea.width, sea.height, 1) if cell not in tried]

    def infoset(self, player: int) -> str:
        return f"[{' '.join(map('+'.join, self.fleets[player]))}]{self.public}"

    def child(self, action: str) -> "Battleship":
        sea, fleets, shots, sunk, public = self
        if len(fleets[1]) < len(sea.sizes):
            player = self.player()
            return Battleship(sea, _extended(fleets, player, tuple(action.split("+"))))

        shots, target, outcome = (*shots, action), 1 - len(shots) % 2, "miss"
        for index, ship in enumerate(fleets[target]):
            if action in ship:
                outcome = "hit"
                if index not in sunk[target] and set(shots[1 - target :: 2]).issuperset(ship):
                    outcome, sunk = "sunk", _extended(sunk, target, index)
        return Battleship(sea, fleets, shots, sunk, f"{public} {action}:{outcome}")

    def payoffs(self) -> tuple[float, float]:
        first, second = (sum(self.sea.values[ship] for ship in lost) for lost in self.sunk)
        return second - self.sea.loss * first, first - self.sea.loss * second


def _extended(
    pair: tuple[tuple[_T, ...], ...], player: int, item: _T
) -> tuple[tuple[_T, ...], ...]:
    return tuple((*items, item) if owner == player else items for owner, items in enumerate(pair))


@functools.cache
def _lines(width: int, height: int, size: int) -> list[Ship]:
    """Every straight run of cells of this size."""
    grid = [[f"{x}{y + 1}" for x in string.ascii_lowercase[:width]] for y in range(height)]
    runs = (
        tuple(line[start : start + size])
        for line in (*grid, *zip(*grid, strict=True))
        for start in range(len(line) - size + 1)
    )
    return list(dict.fromkeys(runs))


def _placements(sea: Sea, fleet: tuple[Ship, ...]) -> Iterator[Ship]:
    """The places for the next ship that leave room for the rest."""
    taken = {cell for ship in fleet for cell in ship}
    is_last = len(fleet) + 1 == len(sea.sizes)
    for ship in _lines(sea.width, sea.height, sea.sizes[len(fleet)]):
        if taken.isdisjoint(ship) and (is_last or any(_placements(sea, (*fleet, ship)))):
            yield ship


def battleship(
    width: int = 3,
    height: int = 2,
    ships: Sequence[int] = (2,),
    values: Sequence[float] | None = None,
    shots: int = 3,
    repeats: bool = False,
    loss: float = 1,
) -> Battleship:
    """Battleship: place ships in secret, then win the value of each ship that you sink.

    Args:
        ships: the size of each ship.
        values: the worth of each ship; by default 1.
        shots: for each player.
        repeats: whether a player may shoot at a cell twice.
        loss: what losing a ship costs, as a multiple of its worth. With 1 the game is zero-sum.
    """
    width, height = whole("width", width, 1, 26), whole("height", height, 1, 26)
    sizes = tuple(whole("a ship's size", x, 1, max(width, height)) for x in listed("ships", ships))
    worth = (1,) * len(sizes) if values is None else listed("values", values)
    if len(worth) != len(sizes):
        raise ValueError(f"values needs one entry for each of the {len(sizes)} ships: {values!r}")
    repeats = flag("repeats", repeats)
    sea = Sea(
        width,
        height,
        sizes,
        values=tuple(positive("a ship's value", value) for value in worth),
        shots=whole("shots", shots, 1, 1_000 if repeats else width * height),
        repeats=repeats,
        loss=positive("loss", loss),
    )
    if len(sizes) > _MAX_SHIPS:
        raise ValueError(f"a fleet may have {_MAX_SHIPS} ships, not {len(sizes)}")
    if sum(sizes) > width * height or not any(_placements(sea, ())):
        raise ValueError(f"ships of sizes {list(sizes)} do not fit on a {width}x{height} board")
    return Battleship(sea)
