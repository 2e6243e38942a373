"""Weighted ranges in the usual notation: `TT+, A9s-A6s, AK, AhKh:0.5`."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from jaxcfr.holdem.cards import HANDS, RANKS, hand_index, parse_cards, plain

Weights = NDArray[np.float64]  # [1326], in the order of HANDS
Members = NDArray[np.bool_]  # [1326]

_LOW, _HIGH = HANDS[:, 0] // 4, HANDS[:, 1] // 4
_SUITED: Members = HANDS[:, 0] % 4 == HANDS[:, 1] % 4
_SUITEDNESS = {"": np.ones_like(_SUITED), "s": _SUITED, "o": ~_SUITED}
_CLASS = re.compile(r"([2-9tjqka])([2-9tjqka])([so]?)")
_TWO_CARDS = re.compile(r"(?:[2-9tjqka][a-z]){2}")
_FORMS = "write items such as AA, AK, AKs, AKo, AhKh, TT+, A2s+, 99-22, A9s-A6s, KQs:0.5 or any"


def parse_range(text: str) -> Weights:
    """Each hand's weight. Where items overlap, the one with fewer hands wins, else the first."""
    return merge(items(text))


def items(text: str) -> list[tuple[Members, float]]:
    """The hands and the weight of each item. Commas, spaces and line breaks separate items."""
    text = " ".join(text.replace("\N{EN DASH}", "-").split())
    text = re.sub(r" ?([-:]) ?| ([+%])", r"\1\2", text)
    return [_item(word) for word in re.findall(r"[^ ,;]+", text)]


def merge(parts: Iterable[tuple[Members, float]], rest: float = 0.0) -> Weights:
    """Narrow parts overwrite wide ones, so that an exception may stand on either side of a rule."""
    weights = np.full(len(HANDS), rest)
    narrow_first = sorted(parts, key=lambda part: int(part[0].sum()))
    for members, weight in reversed(narrow_first):
        weights[members] = weight
    return weights


def proportion(name: str, value: object) -> float:
    """A number from 0 to 1, which may be given as text: `0.5` or `50%`."""
    number = math.nan
    if isinstance(value, str):
        with suppress(ValueError):
            number = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    elif isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            number = float(value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name} must be from 0 to 1, or from 0% to 100%, not {value!r}")
    return number


def _item(word: str) -> tuple[Members, float]:
    hands, colon, weight = word.partition(":")
    try:
        members = _members(hands)
    except ValueError as error:
        raise ValueError(f"cannot read {word!r} in a range: {error}") from None
    return members, proportion(f"the weight of {hands}", weight) if colon else 1.0


def _members(word: str) -> Members:
    text = plain(word)
    if text in ("any", "random"):
        return np.ones(len(HANDS), bool)
    members: Members = np.zeros(len(HANDS), bool)
    if _TWO_CARDS.fullmatch(text) and text[1] not in RANKS.lower():
        members[hand_index(*parse_cards(word))] = True
        return members
    start, dash, end = text.partition("-")
    high, low, suits = _class(start if dash else start.removesuffix("+"))
    if dash:
        end_high, end_low, end_suits = _class(end)
        if suits != end_suits:
            raise ValueError("both ends must be suited, offsuit or neither")
    elif not text.endswith("+"):
        end_high, end_low = high, low
    elif high - low <= 1:  # pairs and connectors climb together: T9s+ is T9s, JTs, ... AKs
        end_high, end_low = 12, 12 - (high - low)
    else:
        end_high, end_low = high, high - 1
    if high - low == end_high - end_low:
        members = np.equal(_HIGH - _LOW, high - low)
    elif high == end_high and high not in (low, end_low):
        members = np.equal(_HIGH, high)
    else:
        raise ValueError("the ends must share the high card (A9s-A6s) or the gap (T9s-65s, 99-22)")
    chosen: Members = members & (min(low, end_low) <= _LOW) & (max(low, end_low) >= _LOW)
    return chosen & _SUITEDNESS[suits]


def _class(text: str) -> tuple[int, int, str]:
    """The high rank, the low rank, and `s`, `o` or nothing."""
    match = _CLASS.fullmatch(text)
    if not match:
        raise ValueError(_FORMS)
    low, high = sorted(RANKS.index(rank.upper()) for rank in match.group(1, 2))
    if low == high and match[3]:
        raise ValueError("a pair is neither suited nor offsuit")
    return high, low, match[3]
