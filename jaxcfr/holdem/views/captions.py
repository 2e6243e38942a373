"""The words and colours that the picture and the terminal share."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from jaxcfr.holdem.views.viewing import PLAYERS, View

Colour: TypeAlias = tuple[int, ...]  # red, green and blue, from 0 to 255

PASSIVE: dict[str, Colour] = {
    "fold": (92, 150, 208),
    "check": (104, 186, 118),
    "call": (104, 186, 118),
}
_REDS = (246, 150, 130), (222, 66, 56), (128, 22, 30)


def blend(stops: Sequence[Colour], fraction: float) -> Colour:
    """The colour at a fraction of the way along evenly spaced stops."""
    places = np.linspace(0, 1, len(stops))
    return tuple(round(float(np.interp(fraction, places, part))) for part in np.transpose(stops))


def action_colours(actions: Sequence[str]) -> list[Colour]:
    """Blue to fold, green to check or call, and reds that darken as the sizes rise."""
    bets = [action for action in actions if action not in PASSIVE]
    depths = np.linspace(0, 1, len(bets)) if len(bets) > 1 else [0.5]
    colours = PASSIVE | {bet: blend(_REDS, x) for bet, x in zip(bets, depths, strict=False)}
    return [colours[action] for action in actions]


def is_dark(colour: Colour) -> bool:
    """Whether white text reads better on it than black."""
    return bool(np.dot(colour, (0.3, 0.59, 0.11)) < 120)


def percent(fraction: float) -> str:
    return "-" if math.isnan(fraction) else f"{fraction:.1%}"


def chips(amount: float) -> str:
    return "-" if math.isnan(amount) else f"{amount:z,.2f}"


def short_chips(amount: float) -> str:
    """At most five characters, to fit a cell."""
    if math.isnan(amount):
        return "-"
    forms = f"{amount:z.1f}", f"{amount:.0f}", f"{amount / 1e3:.0f}k", f"{amount / 1e6:.0f}M"
    return next((form for form in forms if len(form) <= 5), f"{amount / 1e9:.1f}G")


def heading(view: View) -> dict[str, str]:
    return {
        "board": " ".join(view.board),
        "line": " ".join(view.line) or "(start)",
        "player": PLAYERS[view.player],
        "pot": f"{view.pot:,}",
        "EV": chips(view.mean(view.ev)),
        "equity": percent(view.mean(view.equity)),
    }
