"""The strength of seven-card hands, computed on 13-bit sets of ranks.

A strength is `category << 26 | main ranks << 13 | kickers`. Within a category the sets have equal
sizes, so comparing them as integers compares their ranks from the top.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

CATEGORIES = (
    "high card",
    "pair",
    "two pair",
    "three of a kind",
    "straight",
    "flush",
    "full house",
    "four of a kind",
    "straight flush",
)

_Ints = NDArray[np.int32]


def _pack(name: str, main: _Ints, kickers: _Ints | int = 0) -> _Ints:
    return (CATEGORIES.index(name) << 26 | main << 13 | kickers).astype(np.int32, copy=False)


def _tables() -> tuple[_Ints, _Ints, _Ints]:
    """For every set of ranks: its k highest ([6, 8192]), its straight and its flush, or 0."""
    sets = np.arange(1 << 13, dtype=np.int32)
    highest = np.zeros_like(sets)
    for rank in range(13):
        highest[1 << rank :] = 1 << rank
    top = np.zeros((6, len(sets)), np.int32)
    for k in range(1, 6):
        top[k] = top[k - 1] | highest[sets ^ top[k - 1]]
    wide = sets << 1 | sets >> 12  # the ace also plays below the deuce
    run = highest[wide & wide >> 1 & wide >> 2 & wide >> 3 & wide >> 4]
    flush = np.where(np.bitwise_count(sets) >= 5, _pack("flush", top[5]), 0)
    return (
        top,
        np.where(run, _pack("straight", run), 0),
        np.where(run, _pack("straight flush", run), flush),
    )


_TOP, _STRAIGHT, _FLUSH = _tables()


def strength(cards: ArrayLike) -> _Ints:
    """[..., 7] different cards -> [...]. The higher hand wins, equal ones tie, and all exceed 0."""
    cards = _checked(cards, 7)
    flushes = _FLUSH[_by_suit(cards)].max(axis=-1)
    best: _Ints = np.maximum(_unsuited(np.moveaxis(cards // 4, -1, 0)), flushes)
    return best


def category(strength: ArrayLike) -> _Ints:
    """The index in CATEGORIES."""
    return np.asarray(strength, np.int32) >> 26


def board_strengths(boards: ArrayLike, hands: ArrayLike) -> _Ints:
    """[B, 5] boards and [H, 2] hands -> [B, H], with 0 where the two share a card."""
    boards, hands = _checked(boards, 5), _checked(hands, 2)
    # Flushes aside, hands with the same ranks are equal, and there are only 91 pairs of ranks.
    pairs, pair_of = np.unique(np.sort(hands // 4) @ [13, 1], return_inverse=True)
    by_pair = _unsuited([*boards.T[:, :, None] // 4, *np.divmod(pairs, 13)])
    best: _Ints = by_pair.take(pair_of, axis=1)
    # Only a board's longest suit can make a flush.
    suited = _by_suit(boards)
    suit = np.bitwise_count(suited).argmax(axis=1)
    flushes = _FLUSH[np.take_along_axis(suited, suit[:, None], 1) | _by_suit(hands).T[suit]]
    np.maximum(best, flushes, out=best)
    free = np.ones((len(boards), 52), bool)
    np.put_along_axis(free, boards, False, axis=1)
    best *= free.take(hands[:, 0], axis=1) & free.take(hands[:, 1], axis=1)
    return best


def _checked(cards: ArrayLike, count: int) -> _Ints:
    array = np.asarray(cards)
    if array.shape[-1:] != (count,):
        raise ValueError(f"expected {count} cards on the last axis, not the shape {array.shape}")
    if array.dtype.kind not in "iu" or ((array < 0) | (array > 51)).any():
        raise ValueError("cards must be whole numbers from 0 to 51")
    return array.astype(np.int32, copy=False)


def _by_suit(cards: _Ints) -> _Ints:
    """[..., cards] -> [..., 4]: the set of ranks in each suit."""
    bits = 1 << cards // 4
    return np.stack([np.bitwise_or.reduce(bits * (cards % 4 == s), -1) for s in range(4)], -1)


def _unsuited(ranks: Iterable[_Ints]) -> _Ints:
    """The strength without flushes, from seven arrays of ranks that broadcast."""
    one = two = three = four = np.zeros((), np.int32)  # the ranks held at least so many times
    for rank in ranks:
        bit = 1 << rank
        one, two, three, four = one | bit, two | one & bit, three | two & bit, four | three & bit
    trips, pairs = _TOP[1, three], _TOP[2, two]
    rules = [
        (four, _pack("four of a kind", four, _TOP[1, one ^ four])),
        (trips * (two ^ trips), _pack("full house", trips, _TOP[1, two ^ trips])),
        (_STRAIGHT[one], _STRAIGHT[one]),
        (trips, _pack("three of a kind", trips, _TOP[2, one ^ trips])),
        (two & two - 1, _pack("two pair", pairs, _TOP[1, one ^ pairs])),
        (two, _pack("pair", two, _TOP[3, one ^ two])),
    ]
    held = [condition != 0 for condition, _ in rules]
    return np.select(held, [value for _, value in rules], _pack("high card", _TOP[5, one]))
