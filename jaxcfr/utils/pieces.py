"""Arrays that are read a few rows at a time, since a solver's state may fill most of the memory."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

_PIECE_BYTES = 2 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class LazyRows:
    """An array whose rows are made when an array of integers indexes it, and are not kept.

    Attributes:
        shape, dtype: those of the whole array.
        read: from `[row]` numbers, no more than a piece of them, to those rows.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[npt.NDArray[Any]], npt.NDArray[Any]]

    def __getitem__(self, index: Any) -> npt.NDArray[Any]:
        numbers = np.ravel(index)
        rows = np.empty((len(numbers), *self.shape[1:]), self.dtype)
        for piece in pieces(len(numbers), row_bytes(self)):
            rows[piece] = self.read(numbers[piece])
        return rows.reshape(np.shape(index) + self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.asarray(self[np.arange(self.shape[0])], dtype)


Rows: TypeAlias = LazyRows | npt.NDArray[Any]


def row_bytes(array: Rows) -> int:
    """The size of one row."""
    return math.prod(array.shape[1:]) * array.dtype.itemsize


def rows_in_piece(size: int) -> int:
    """How many rows of so many bytes make a piece."""
    return max(_PIECE_BYTES // max(size, 1), 1)


def pieces(count: int, size: int) -> list[slice]:
    """Divide `count` rows, of `size` bytes each, into pieces."""
    step = rows_in_piece(size)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def in_pieces(array: Rows) -> Iterator[npt.NDArray[Any]]:
    """An array's rows in order, a piece at a time. One that is in memory already is one piece."""
    if not isinstance(array, LazyRows):
        yield array
        return
    for piece in pieces(array.shape[0], row_bytes(array)):
        yield array[np.arange(piece.start, piece.stop)]


def raveled(array: Rows) -> LazyRows:
    """The array with one axis, as from `np.ravel`."""
    width = math.prod(array.shape[1:])

    def read(positions: npt.NDArray[Any]) -> npt.NDArray[Any]:
        found = np.empty(len(positions), array.dtype)
        order = np.argsort(positions, kind="stable")
        rows, columns = np.divmod(positions[order], width)
        needed, place = np.unique(rows, return_inverse=True)
        for piece in pieces(len(needed), row_bytes(array)):
            own = slice(*np.searchsorted(place, (piece.start, piece.stop)))
            table = array[needed[piece]].reshape(-1, width)
            found[order[own]] = table[place[own] - piece.start, columns[own]]
        return found

    return LazyRows((array.shape[0] * width,), array.dtype, read)
