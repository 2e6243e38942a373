"""Finds the rows of a sparse operator that are multiples of others, and need no sum of their own.

Sequences often win alike: in Liar's dice, a bid is as good with any roll that has as many of its
face. Only a sign and a small power of two count as a multiple, since those are exact in floats.
"""

from typing import NamedTuple

import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.compiler.padding import stable_order

_MAX_DOUBLINGS = 6  # so that a multiple fits an int8
_LEAST_SAVING = 5_000  # entries
_MULTIPLE_COST = 0.25  # of multiplying one slot, in entries
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


class EqualRows(NamedTuple):
    """Each slot's value is `multiple` times that of the slot `source`."""

    source: Ints  # [slot]
    multiple: Ints | None  # [slot]; None if all are 1


def equal_rows(slot: Ints, others: list[Ints], weights: Floats, num_slots: int) -> EqualRows | None:
    """The slots that can take their values from others, or None if that would save little.

    Args:
        slot: `[entry]`: the player's own.
        others: per other player `[entry]`: their slot.
        weights: `[entry]`: none is 0.
        num_slots: the player's.
    """
    if len(slot) <= _LEAST_SAVING:
        return None
    order, lengths = stable_order(slot), np.bincount(slot, minlength=num_slots)
    weights, others = weights[order], [other[order] for other in others]
    paid = np.flatnonzero(lengths)
    lengths = lengths[paid]
    (row, place), first = runs(lengths), np.cumsum(lengths) - lengths
    hashes: Ints = np.zeros(len(row), np.uint64)
    for other in others:
        hashes = _mixed(hashes + other.astype(np.uint64) + np.uint64(1))

    def sources(scale: Floats) -> Ints:
        """For each row, the row of least scale that it is a multiple of."""
        units = weights / scale[row]
        keys = np.add.reduceat(_mixed(hashes + _mixed(units.view(np.uint64))), first)
        by_key = np.lexsort((np.abs(scale), keys))
        starts = np.flatnonzero(np.append(True, np.diff(keys[by_key]) != 0))
        source = np.empty(len(keys), int)
        source[by_key] = np.repeat(by_key[starts], np.diff(starts, append=len(keys)))
        # The hashes only propose, and every entry is compared.
        twin = np.minimum(first[source][row] + place, len(row) - 1)
        is_equal = np.logical_and.reduce([x == x[twin] for x in (units, *others)])
        is_same = np.logical_and.reduceat(is_equal, first) & (lengths == lengths[source])
        is_near = np.abs(scale) / 2**_MAX_DOUBLINGS <= np.abs(scale[source])
        return np.where(is_same & is_near, source, np.arange(len(source)))

    def saving(source: Ints) -> int:
        return int(lengths[source != np.arange(len(source))].sum())

    largest = np.maximum.reduceat(np.abs(weights), first)
    scale = np.ldexp(np.sign(weights[first]), np.frexp(largest)[1] - 1)
    plain, scaled = sources(np.ones(len(paid))), sources(scale)
    multiplies = saving(scaled) - saving(plain) > _MULTIPLE_COST * num_slots
    chosen = scaled if multiplies else plain
    if saving(chosen) < _LEAST_SAVING:
        return None
    source, multiple = np.arange(num_slots), np.ones(num_slots, np.int8)
    source[paid], multiple[paid] = paid[chosen], scale / scale[chosen]
    return EqualRows(source, multiple if multiplies else None)


def _mixed(bits: Ints) -> Ints:
    """A hash of each 64-bit number."""
    for shift in (32, 29):
        bits = (bits ^ (bits >> np.uint64(shift))) * _MIXER
    mixed: Ints = bits ^ (bits >> np.uint64(32))
    return mixed
