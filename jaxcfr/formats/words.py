"""Numbers as every game file spells them."""

import contextlib
import re
from collections.abc import Sequence
from fractions import Fraction

from jaxcfr.normal.records.rationals import Number, meant

_NUMBER = re.compile(r"[+-]?(?:(\d++)(/\d++)?|(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)", re.ASCII)
_MAX_LENGTH = 1_000
_LARGEST = 1e300  # leaves room for sums


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def read_number(word: str, what: str = "a payoff") -> Number:
    """An integer, a decimal or a fraction such as `-2/3`."""
    if not (match := _NUMBER.fullmatch(word)):
        raise ValueError(f"{what} must be a finite number, not {shown(word)}")
    if len(word) > _MAX_LENGTH:
        raise ValueError(f"{what} has over {_MAX_LENGTH:,} digits")
    whole, over = match.groups()
    if over and not over.strip("/0"):
        raise ValueError(f"{what} divides by zero: {shown(word)}")
    number: Number = Fraction(word) if over else int(word) if whole else float(word)
    if not -_LARGEST <= number <= _LARGEST:
        raise ValueError(f"{what} must be at most {_LARGEST:g} in size, not {shown(word)}")
    return number


def plain_numbers(words: Sequence[str]) -> list[Number] | None:
    """The quick way to read many numbers, if none is a fraction, a long integer or a mistake."""
    if re.fullmatch(r"[0-9eE.+-]+", "".join(words)):
        with contextlib.suppress(ValueError):
            numbers: list[Number] = list(map(float, words))
            if min(numbers) > -(2**53) and max(numbers) < 2**53:
                return numbers
    return None


def spell(number: Number, exact: bool = True) -> str:
    """The text that reads back as this number. Unless `exact`, a float is always a decimal."""
    if not isinstance(number, float):
        return str(number)
    decimal = repr(number).replace("+", "")  # Gambit refuses 1e+22
    fraction = meant(number) if exact else None
    return decimal if fraction is None else min(decimal, str(fraction), key=len)


def shown(word: str) -> str:
    """A piece of a file, short enough for a message."""
    return repr(word if len(word) <= 40 else f"{word[:40]}...")
