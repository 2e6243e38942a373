"""Number distinct rows exactly, a batch at a time: a hash table made of NumPy operations."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxcfr.compiling.decisions import Bools, Ints

Words: TypeAlias = npt.NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_FIRST_BITS = 14


def packed(columns: Sequence[npt.NDArray[Any]]) -> Words:
    """`[row, word]`: the bytes of some `[row, ...]` arrays, side by side."""
    rows = len(columns[0])
    sizes = [column.itemsize * math.prod(column.shape[1:]) for column in columns]
    raw = np.zeros((rows, 8 * max(1, -(-sum(sizes) // 8))), np.uint8)
    start = 0
    for column, size in zip(columns, sizes, strict=True):
        if size and rows:
            # NumPy copies one opaque item much faster than a short row of numbers.
            items = np.ascontiguousarray(column).reshape(rows, -1).view(f"V{size}")
            raw[:, start : start + size].view(items.dtype)[...] = items
        start += size
    return raw.view(np.uint64)


def differ(first: Words, second: Words) -> Bools:
    """`[row]`: whether any word differs."""
    unequal: Bools = first[:, 0] != second[:, 0]
    for word in range(1, first.shape[1]):
        unequal |= first[:, word] != second[:, word]
    return unequal


class Growing:
    """An array that rows are appended to, in constant time each."""

    def __init__(self) -> None:
        self._buffer: npt.NDArray[Any] = np.zeros(0, np.int32)
        self.count = 0

    @property
    def rows(self) -> npt.NDArray[Any]:
        return self._buffer[: self.count]

    def append(self, rows: npt.NDArray[Any]) -> None:
        end = self.count + len(rows)
        if end > len(self._buffer) or not self.count:
            # Pages that are never written take no memory, so a wide margin is free.
            larger = np.empty((3 * end, *rows.shape[1:]), rows.dtype)
            if self.count:
                larger[: self.count] = self.rows
            self._buffer = larger
        self._buffer[self.count : end] = rows
        self.count = end


class RowTable:
    """Gives each distinct row a number, in the order in which they first come.

    The hash only says where to look: rows are the same only if all their words are.
    """

    def __init__(self) -> None:
        self._known = Growing()
        self._bits = _FIRST_BITS
        self._slots = np.full(1 << self._bits, -1, np.int32)  # a row's number, or -1

    def __len__(self) -> int:
        return self._known.count

    @property
    def rows(self) -> Words:
        return self._known.rows

    def add(self, rows: Words) -> tuple[Ints, Ints]:
        """The number of each row, and the places of those that are new."""
        start = len(self)
        if 2 * (start + len(rows)) > len(self._slots):
            self._grow(start + len(rows))
        # Every row waits at the end of the known ones, so that a slot can name either kind.
        self._known.append(rows)
        waiting = np.arange(start, len(self), dtype=np.int32)
        number, slot = self._probe(rows, waiting)
        fresh = np.flatnonzero(number == waiting)
        self._slots[slot[fresh]] = waiting[: len(fresh)]
        self._known.count = start
        self._known.append(rows.take(fresh, axis=0))
        return self._slots.take(slot), fresh

    def find(self, rows: Words) -> Ints:
        """The number of each row, or -1 if it is unknown."""
        return self._probe(rows, None)[0]

    def _probe(self, rows: Words, claims: Ints | None) -> tuple[Ints, Ints]:
        """Step each row on to a slot that names its equal or is free; `claims` fill free ones."""
        final = slot = self._home(rows)
        pending = np.arange(len(rows))
        while len(pending):
            held = self._slots.take(slot)
            if claims is not None:
                free = np.flatnonzero(held < 0)[::-1]  # the last write wins, so the first row does
                wanted = slot[free]
                self._slots[wanted] = claims[pending[free]]
                held[free] = self._slots.take(wanted)
            others = np.flatnonzero(differ(self.rows.take(held, axis=0), rows) & (held >= 0))
            pending, rows = pending[others], rows.take(others, axis=0)
            final[pending] = slot = (slot[others] + 1) & (len(self._slots) - 1)
        return self._slots.take(final), final

    def _home(self, rows: Words) -> Ints:
        mixed = np.zeros(len(rows), np.uint64)
        for word in rows.T:
            mixed ^= word
            mixed *= _ODD
            mixed ^= mixed >> np.uint64(32)
        mixed *= _ODD
        return (mixed >> np.uint64(64 - self._bits)).view(np.int64)

    def _grow(self, count: int) -> None:
        self._bits = (4 * count).bit_length()
        self._slots = np.full(1 << self._bits, -1, np.int32)
        if len(self):
            self._probe(self.rows, np.arange(len(self), dtype=np.int32))
