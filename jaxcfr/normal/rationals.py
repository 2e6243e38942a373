"""The fraction that a float stands for."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Fractions: TypeAlias = npt.NDArray[np.object_]

MAX_DENOMINATOR = 10**200  # beyond it, exact arithmetic is given up for floats
_FEW_DIGITS = 10  # so short a decimal is no coincidence
_TYPED_DIGITS = 15  # a decimal of this length survives the trip through a float
_COINCIDENCE = 1e-4  # how often a random float may pass for a simple fraction


def meant(number: Any, slack: int = 0) -> Fraction | None:
    """The number as a fraction, where the floats 0.1 and 1/3 are a tenth and a third.

    A float that is neither a simple fraction nor a short decimal, such as the square root of 2,
    gives None.

    Args:
        slack: how many units in the last place the float may have lost to arithmetic.
    """
    if not isinstance(number, float):
        return Fraction(number)
    if number.is_integer() and abs(number) <= 2**53:
        return Fraction(int(number))
    if float(short := f"{number:.{_FEW_DIGITS}g}") == number:
        return Fraction(short)
    step = math.ulp(number)
    simple = Fraction(number).limit_denominator(
        max(1, int(math.sqrt(_COINCIDENCE) / math.sqrt(step)))
    )
    if abs(float(simple) - number) <= slack * step:
        return simple
    short = f"{number:.{_TYPED_DIGITS}g}"
    return Fraction(short) if float(short) == number else None


def all_meant(numbers: npt.NDArray[Any], slack: int = 0) -> Fractions | None:
    """An array as fractions, or None if any of its numbers stands for none."""
    known: dict[Any, Fraction] = {}
    fractions = np.empty(numbers.size, object)
    for place, number in enumerate(numbers.flat):
        number = number.item() if isinstance(number, np.generic) else number
        if isinstance(number, Fraction):
            fraction: Fraction | None = number
        elif (fraction := known.get(key := (type(number), number))) is None:
            if (fraction := meant(number, slack)) is None:
                return None
            known[key] = fraction
        fractions[place] = fraction
    return fractions.reshape(numbers.shape)


def exactly(operation: Callable[[Any], Any], numbers: Sequence[Any]) -> Any:
    """The sum or product of the fractions that numbers stand for, or else of their floats."""
    fractions = [meant(number) if isinstance(number, float) else number for number in numbers]
    if any(fraction is None for fraction in fractions):
        return operation(map(float, numbers))
    result = operation(fractions)
    return result if result.denominator <= MAX_DENOMINATOR else float(result)
