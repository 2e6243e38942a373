"""Payoffs as Python's integers, whose sums and differences lose nothing at any scale."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Whole: TypeAlias = npt.NDArray[Any]  # int64, or Python's integers where those could overflow

# Rounded payoffs break their ties at random, and to follow that would take the slowest arithmetic.
# So a regret that is this many binary places below the payoffs at stake counts as none.
ROUNDING_BITS = 43
_MANTISSA = 53
_SAMPLE = 1_001
_LOST_ULPS = 4  # in computing one player's payoff from the other's
_RESIDUE = 1e-11  # of a small payoff: what cancellation in the rules may leave


def numerators(numbers: npt.NDArray[Any]) -> tuple[Whole, int]:
    """Python's integers and their common denominator. A float counts as its binary value."""
    if numbers.dtype.kind == "f":
        fractions, exponents = np.frexp(numbers.astype(np.float64))
        mantissas = np.ldexp(fractions, _MANTISSA).astype(np.int64)
        zeros = np.frexp(mantissas & -mantissas)[1].clip(1) - 1
        exponents = np.where(mantissas == 0, 0, exponents + zeros - _MANTISSA)
        least = int(exponents.min(initial=0))
        return (mantissas >> zeros).astype(object) << (exponents - least), 1 << -least
    if numbers.dtype != object:
        return numbers.astype(object), 1
    ratios = [number.as_integer_ratio() for number in numbers.flat]
    common = math.lcm(*{below for _, below in ratios})
    scaled = [above * (common // below) for above, below in ratios]
    return np.array(scaled, object).reshape(numbers.shape), common


def typical(numbers: npt.NDArray[Any], default: int = 0) -> Any:
    """One of the numbers that is about their median."""
    if numbers.size > _SAMPLE:
        numbers = numbers.flat[np.random.default_rng(0).integers(numbers.size, size=_SAMPLE)]
    return sorted(numbers.ravel().tolist())[(numbers.size - 1) // 2] if numbers.size else default


def has_rounded(numbers: npt.NDArray[Any]) -> bool:
    """Whether any of the numbers is a float that may have been rounded."""
    return numbers.dtype.kind == "f" and not _are_whole(numbers).all()


def are_opposed(first: npt.NDArray[Any], second: npt.NDArray[Any]) -> bool:
    """Whether two players' floats have a constant sum, but for the rounding of each.

    A share of the largest payoff would be too lax: a shift of 1e15 would make any game pass.
    """
    # Halving keeps the sums of the largest floats finite.
    sums, sizes = first / 2 + second / 2, np.maximum(np.abs(first), np.abs(second))
    are_whole = _are_whole(first) & _are_whole(second)
    slack = np.where(are_whole, 0, _LOST_ULPS / 2 * np.spacing(sizes))
    if (excess := (sums - slack).max() - (sums + slack).min()) <= 0:
        return True
    distances = np.abs(first / 2 - typical(first) / 2)
    distances = distances[distances > 0]
    if are_whole.all() or not distances.size:
        return False
    return bool(excess <= _RESIDUE * np.quantile(distances, 0.1, method="lower"))


def _are_whole(floats: npt.NDArray[Any]) -> Any:
    return (floats == floats.round()) & (np.abs(floats) <= 2**_MANTISSA)
