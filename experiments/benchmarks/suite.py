"""The benchmark games, as OpenSpiel strings, and the printing of tables."""

import itertools
import math
from collections.abc import Iterable, Sequence

_GOOFSPIEL = (
    "turn_based_simultaneous_game(game=goofspiel(num_cards={},imp_info=True,"
    "points_order=descending))"
)
_BATTLESHIP = (
    "battleship(board_width={},board_height=2,ship_sizes=[2],ship_values=[1],num_shots={},"
    "allow_repeated_shots=False)"
)

SUITE = {
    "kuhn": "kuhn_poker",
    "leduc": "leduc_poker",
    "goofspiel-5": _GOOFSPIEL.format(5),
    "liars-dice": "liars_dice",
    "battleship": _BATTLESHIP.format(3, 3),
    "leduc-3p": "leduc_poker(players=3)",
}

OTHER_SIZES = {
    "goofspiel-4": _GOOFSPIEL.format(4),
    "goofspiel-6": _GOOFSPIEL.format(6),
    "liars-dice-1x5": "liars_dice(dice_sides=5)",
    "battleship-2x2": _BATTLESHIP.format(2, 3),
    "battleship-2-shots": _BATTLESHIP.format(3, 2),
}

OUTSIDE = {
    "tic-tac-toe": "tic_tac_toe",
    "oshi-zumo": "turn_based_simultaneous_game(game=oshi_zumo(coins=8,size=2,horizon=8,min_bid=1))",
    "liars-dice-2x3": "liars_dice(numdice=2,dice_sides=3)",
}

CATALOGUE = {"leduc": "leduc", "liars-dice": "liars_dice"}
GAMES = SUITE | OTHER_SIZES | OUTSIDE
MANY_PLAYERS = {"leduc-3p"}


def print_markdown(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    rule = ["---", *["---:"] * (len(header) - 1)]
    print(f"\n{title}\n")
    for row in itertools.chain([header, rule], rows):
        print(f"| {' | '.join(row)} |", flush=True)


def three_digits(number: float) -> str:
    if math.isnan(number):
        return ""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
