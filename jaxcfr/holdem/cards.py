"""Cards and two-card hands as numbers. A card is 4 * rank + suit: 2s 2h 2d 2c 3s ... Ac."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

RANKS = "23456789TJQKA"
SUITS = "shdc"

# [1326, 2], lower card first, in the order of the Libratus files: 2s2h, 2s2d, 2s2c, 2s3s, ...
HANDS: NDArray[np.intp] = np.stack(np.triu_indices(52, 1), axis=1)
HANDS.flags.writeable = False

_CARDS = {RANKS[card // 4].lower() + SUITS[card % 4]: card for card in range(52)}
_SYMBOLS = str.maketrans("♠♥♦♣", SUITS, "\ufe0f")  # U+FE0F follows a suit pasted as an emoji


def plain(text: str) -> str:
    """Lower case, with `t` for `10` and letters for suit symbols."""
    return text.lower().translate(_SYMBOLS).replace("10", "t")


def find_card(word: str) -> int | None:
    return _CARDS.get(plain(word))


def parse_cards(text: str) -> tuple[int, ...]:
    """Read cards such as `Kh9d5c` or `kh, 10d, 5c`, keeping their order."""
    cards: list[int] = []
    for word in re.findall(r"(?:10|[^\s,])[^\s,]?\ufe0f?", text):
        card = find_card(word)
        if card is None:
            raise ValueError(
                f"unknown card {word!r} in {text!r}: write a rank ({RANKS}), then a suit ({SUITS})"
            )
        if card in cards:
            raise ValueError(f"repeated card {card_name(card)} in {text!r}")
        cards.append(card)
    return tuple(cards)


def card_name(card: int) -> str:
    return RANKS[card // 4] + SUITS[card % 4]


def hand_name(index: int) -> str:
    """The higher rank comes first, and a pair is in the order of the suits: AhKh, AsAh."""
    low, high = HANDS[index]
    first, second = (low, high) if low // 4 == high // 4 else (high, low)
    return card_name(first) + card_name(second)


def hand_index(a: ArrayLike, b: ArrayLike) -> NDArray[np.intp]:
    """The rows of HANDS that hold two different cards, given in either order."""
    low, high = np.minimum(a, b).astype(np.intp), np.maximum(a, b).astype(np.intp)
    index: NDArray[np.intp] = low * (101 - low) // 2 + high - 1
    return index


def compatible(first: NDArray[np.integer], second: NDArray[np.integer]) -> NDArray[np.bool_]:
    """`[first, second]`: whether two rows of HANDS share no card."""
    masks = (1 << HANDS.astype(np.int64)).sum(axis=1)
    apart: NDArray[np.bool_] = masks.take(first)[:, None] & masks.take(second) == 0
    return apart
