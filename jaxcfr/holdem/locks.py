"""Fixed strategies as a user states them: lines of play, and each hand's probabilities there."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.holdem.cards import HANDS, card_name, find_card
from jaxcfr.holdem.ranges import Members, Weights, items, merge, proportion

Lock: TypeAlias = Mapping[str, float] | Mapping[str, Mapping[str, float]]

_FORMS = "{action: probability} or {range: {action: probability}}"


class ParsedLock(NamedTuple):
    actions: dict[str, Weights]  # each hand's probability, NaN where the hand is free
    named: dict[str, Members]  # the hands of each of its ranges
    governed: dict[str, Members]  # those that no other of its ranges takes


def parse_line(text: str) -> tuple[str, ...]:
    """Split a line of play such as `Check, bet 100, call / 7D` into actions and cards."""
    if not isinstance(text, str):
        raise ValueError(f"a line of play is text, such as 'check bet100', not {text!r}")
    text = re.sub(r"\b(bet|raise)\s+(?=\d+\b)", r"\1", text.lower())
    words = re.findall(r"[^\s,/]+", re.sub(r"\ball[- ]in\b", "allin", text))
    return tuple(word if (card := find_card(word)) is None else card_name(card) for word in words)


def parse_locks(locks: object) -> dict[tuple[str, ...], ParsedLock]:
    """The lock at each line of play."""
    if not isinstance(locks, Mapping):
        raise ValueError(f"locks must map each line of play to {_FORMS}")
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


def _lock(lock: object) -> ParsedLock:
    if not isinstance(lock, Mapping) or len({isinstance(v, Mapping) for v in lock.values()}) != 1:
        raise ValueError(f"write either {_FORMS}")
    by_range = lock if isinstance(next(iter(lock.values())), Mapping) else {"any": lock}
    texts, strategies = list(map(str, by_range)), list(map(_strategy, by_range.values()))
    parts = [(members, index) for index, text in enumerate(texts) for members in _hands(text)]
    owner = merge(parts, rest=-1).astype(int)
    named = {text: np.zeros(len(HANDS), bool) for text in texts}
    for members, index in parts:
        named[texts[index]] |= members
    actions = dict.fromkeys(action for strategy in strategies for action in strategy)
    return ParsedLock(
        {a: np.array([*(s.get(a, 0.0) for s in strategies), np.nan])[owner] for a in actions},
        named,
        {text: owner == index for index, text in enumerate(texts)},
    )


def _hands(text: str) -> list[Members]:
    named = items(text)
    if not named or any(weight != 1 for _, weight in named):
        raise ValueError(f"{text!r} must name some hands, without weights")
    return [members for members, _ in named]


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
