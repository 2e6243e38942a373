"""A hold'em spot as its user states it, checked on construction."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxcfr.checks import check_count, check_flag
from jaxcfr.holdem.cards import HANDS, card_name, compatible, find_card, parse_cards
from jaxcfr.holdem.ranges import Members, Weights, items, merge, proportion
from jaxcfr.holdem.sizes import STREETS, Sizes, SizeTable, size_table

RangeLike = str | Mapping[str, float] | ArrayLike
Lock = Mapping[str, float] | Mapping[str, Mapping[str, float]]

_MOST = 10**9
_NEGLIGIBLE = 1e-12
_LOCK_FORMS = "{action: probability} or {range: {action: probability}}"


@dataclass(frozen=True, eq=False)
class Spot:
    """Heads-up no-limit hold'em from the flop, turn or river.

    `oop` (player 0) acts first on every street, and `stack` is what each player has behind. A
    range is text, a dict from text to weight, or 1,326 weights in the order of `cards.HANDS`.
    `max_raises` caps the raises on each street. `locks` maps a line of play to {action:
    probability} for all hands, or to {range: {action: probability}} for some.
    """

    board: str
    pot: int
    stack: int
    oop: RangeLike
    ip: RangeLike
    bets: Sizes = "50%,100%"
    raises: Sizes = "100%"
    max_raises: int | None = None
    locks: Mapping[str, Lock] = field(default_factory=dict)
    isomorphism: bool = True
    name: str = ""

    cards: tuple[int, ...] = field(init=False, repr=False)
    streets: tuple[str, ...] = field(init=False, repr=False)  # from the spot's own to the river
    weights: tuple[Weights, Weights] = field(init=False, repr=False)
    bet_sizes: SizeTable = field(init=False, repr=False)
    raise_sizes: SizeTable = field(init=False, repr=False)
    # Line -> action -> each hand's probability, NaN where the hand is free.
    parsed_locks: dict[tuple[str, ...], dict[str, Weights]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        cards = _board(self.board)
        streets = STREETS[len(cards) - 3 :]
        if self.max_raises is not None:
            check_count("max_raises", self.max_raises, 0)
        check_flag("isomorphism", self.isomorphism)
        if not isinstance(self.name, str):
            raise ValueError(f"name must be text, not {self.name!r}")
        checked = {
            "cards": cards,
            "streets": streets,
            "pot": check_count("pot", self.pot, 1, _MOST),
            "stack": check_count("stack", self.stack, 1, _MOST),
            "weights": (_weights("oop", self.oop, cards), _weights("ip", self.ip, cards)),
            "bet_sizes": size_table("bets", self.bets, streets),
            "raise_sizes": size_table("raises", self.raises, streets),
            "parsed_locks": _locks(self.locks),
        }
        for key, value in checked.items():
            object.__setattr__(self, key, value)
        if not compatible(*map(np.flatnonzero, self.weights)).any():
            raise ValueError(
                "the ranges block each other entirely: "
                "every hand of oop shares a card with every hand of ip"
            )


def parse_line(text: str) -> tuple[str, ...]:
    """Split a line of play such as `Check, bet 100, call / 7D` into actions and cards."""
    if not isinstance(text, str):
        raise ValueError(f"a line of play is text, such as 'check bet100', not {text!r}")
    text = re.sub(r"\b(bet|raise)\s+(?=\d+\b)", r"\1", text.lower())
    words = re.findall(r"[^\s,/]+", re.sub(r"\ball[- ]in\b", "allin", text))
    return tuple(word if (card := find_card(word)) is None else card_name(card) for word in words)


def _board(text: object) -> tuple[int, ...]:
    if not isinstance(text, str):
        raise ValueError(f"board must be text, such as 'Kh9d5c', not {text!r}")
    cards = parse_cards(text)
    if not 3 <= len(cards) <= 5:
        raise ValueError(f"board must have three, four or five cards, not {len(cards)}: {text!r}")
    return cards


def _weights(player: str, given: RangeLike, board: tuple[int, ...]) -> Weights:
    try:
        weights = _range(given)
    except ValueError as error:
        raise ValueError(f"{player}: {error}") from None
    weights[weights <= _NEGLIGIBLE] = 0
    if not weights.any():
        raise ValueError(f"the range of {player} is empty")
    weights[np.isin(HANDS, board).any(axis=1)] = 0
    if not weights.any():
        raise ValueError(f"the range of {player} is empty: the board blocks all of its hands")
    weights.flags.writeable = False
    return weights


def _range(given: RangeLike) -> Weights:
    if isinstance(given, str):
        return merge(items(given))
    if isinstance(given, Mapping):
        return merge(
            (members, inner * proportion(f"the weight of {text}", weight))
            for text, weight in given.items()
            for members, inner in items(str(text))
        )
    array = np.asarray(given)
    if array.shape != (len(HANDS),) or array.dtype.kind not in "biuf":
        raise ValueError("a range is text, a table from text to weight, or 1,326 numbers")
    if (bad := np.flatnonzero(~((array >= 0) & (array <= 1)))).size:
        raise ValueError(f"weights must be from 0 to 1, not {array[bad[0]]} at index {bad[0]}")
    return array.astype(np.float64)


def _locks(locks: object) -> dict[tuple[str, ...], dict[str, Weights]]:
    if not isinstance(locks, Mapping):
        raise ValueError(f"locks must map each line of play to {_LOCK_FORMS}")
    parsed = {}
    for text, lock in locks.items():
        line = parse_line(text)
        if line in parsed:
            raise ValueError(f"the line {text!r} is locked twice")
        try:
            parsed[line] = _lock(lock)
        except ValueError as error:
            raise ValueError(f"lock at {text!r}: {error}") from None
    return parsed


def _lock(lock: object) -> dict[str, Weights]:
    if not isinstance(lock, Mapping) or len({isinstance(v, Mapping) for v in lock.values()}) != 1:
        raise ValueError(f"write either {_LOCK_FORMS}")
    parts: list[tuple[Members, dict[str, float]]] = []
    if not isinstance(next(iter(lock.values())), Mapping):
        parts.append((np.ones(len(HANDS), bool), _strategy(lock)))
    else:
        for text, strategy in lock.items():
            named = items(str(text))
            if not named or any(weight != 1 for _, weight in named):
                raise ValueError(f"{text!r} must name some hands, without weights")
            parts += [(members, _strategy(strategy)) for members, _ in named]
    actions = dict.fromkeys(action for _, strategy in parts for action in strategy)
    return {a: merge(((m, s.get(a, 0.0)) for m, s in parts), rest=np.nan) for a in actions}


def _strategy(given: Mapping[Any, object]) -> dict[str, float]:
    strategy = {}
    for text, value in given.items():
        action = " ".join(parse_line(str(text)))
        if action in strategy:
            raise ValueError(f"{action} is given twice")
        strategy[action] = proportion(f"the probability of {action}", value)
    total = sum(strategy.values())
    if abs(total - 1) > 1e-6:
        raise ValueError(f"the probabilities of {dict(given)} sum to {total:.7g}, not 1")
    return {action: probability / total for action, probability in strategy.items()}
