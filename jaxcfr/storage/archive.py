"""The container of all checkpoints: a NumPy archive of arrays and one JSON record.

A file may hold anything, so each entry and each array's header is checked before it is used.
"""

import contextlib
import functools
import itertools
import json
import reprlib
import struct
import sys
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from jaxcfr.utils.output_files import PathLike, replacing
from jaxcfr.utils.pieces import LazyRows, Rows, in_pieces, pieces, row_bytes

TREE_FORMAT, TABLE_FORMAT = "jaxcfr-checkpoint", "jaxcfr-treeless-checkpoint"
# Version 2 has arrays over buckets. A file that has none is written as version 1.
_NEWEST_VERSIONS = {TREE_FORMAT: 2, TABLE_FORMAT: 1}
_MOST_ITERATIONS = 2**62
# Sums of larger weights could overflow.
_LARGEST_WEIGHT = 1e300
# The library compresses nothing, but a user may, and a small file could then unpack to fill the
# memory. So beyond what the game needs, a file's arrays may have only this many times its size, and
# this many bytes more.
_INFLATION, _SPARE_BYTES = 20, 2**24

FLOATS = ("f4", "f8")
# The fixed part of a zip entry's header, which ends in the lengths of the two parts that follow.
_ENTRY_HEADER = struct.Struct("<26xHH")


def write_archive(
    path: PathLike, kind: str, record: dict[str, Any], arrays: Iterable[tuple[str, Any]]
) -> None:
    """Write a checkpoint of a format, from its record and its arrays by name."""
    text = json.dumps({"format": kind, "version": 1, **record})
    with replacing(path, "xb") as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in itertools.chain([("record", np.frombuffer(text.encode(), "u1"))], arrays):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                _write_array(entry, array)


def _write_array(entry: IO[bytes], array: Rows) -> None:
    """Write the bytes that `np.save` would, with no more than a piece of `LazyRows` in memory."""
    if not isinstance(array, LazyRows):
        np.save(entry, array, allow_pickle=False)
        return
    header = npy.header_data_from_array_1_0(np.zeros(0, array.dtype))
    npy.write_array_header_1_0(entry, {**header, "shape": array.shape})
    for piece in in_pieces(array):
        entry.write(piece.tobytes())


@contextlib.contextmanager
def open_archive(path: PathLike, kind: str | None = None) -> Iterator["Archive"]:
    """Open a checkpoint of this format, or of either. A run that saves meanwhile does no harm.

    If `Archive.rows` has left arrays in the file, it stays open until the last of them is dropped.
    """
    with contextlib.ExitStack() as stack:
        archive = Archive(path, stack.enter_context(_opened(path)))
        if kind not in (None, archive.kind):
            had = "a tree" if archive.kind == TREE_FORMAT else "no tree"
            raise ValueError(f"{path} is from a run that built {had}, and cannot be used here")
        yield archive
        if archive.has_lazy_rows:
            weakref.finalize(archive, stack.pop_all().close)


class Archive:
    """An open checkpoint. Whatever is wrong with it raises a `ValueError` that names the part.

    Attributes:
        record: the JSON record, unchecked. `entry` gives a checked part.
        kind: its format, `TREE_FORMAT` or `TABLE_FORMAT`.
        bytes_left: how many more may be unpacked. A reader adds what its game needs.
        has_lazy_rows: whether it has given arrays that go on reading the file.
    """

    def __init__(self, path: PathLike, file: IO[bytes]) -> None:
        self.path, self._file, self.has_lazy_rows = path, file, False
        with self._reading("its list of arrays"):
            self.bytes_left = _SPARE_BYTES + _INFLATION * file.seek(0, 2)
            self._zip = zipfile.ZipFile(file)
        text = self.array("record", (None,), ["u1"]).tobytes()
        with self._reading("its record"):
            self.record = dict(json.loads(text).items())
        self.kind = self.entry("format", lambda kind: kind in (TREE_FORMAT, TABLE_FORMAT))
        newest = _NEWEST_VERSIONS[self.kind]
        if not 1 <= (version := self.entry("version", is_count)) <= newest:
            raise ValueError(
                f"{path} has format version {version}, and this jaxcfr reads up to {newest}"
            )

    def damaged(self, cause: str) -> ValueError:
        """The error to raise for this file."""
        return ValueError(f"{self.path} is truncated, damaged or not a jaxcfr checkpoint: {cause}")

    def require(self, holds: Any, cause: str) -> None:
        """Raise with this cause unless the condition holds."""
        if not holds:
            raise self.damaged(cause)

    def entry(self, key: str, is_valid: Callable[[Any], Any]) -> Any:
        """A value of the record, such as `fingerprint.names`, if it passes the test."""
        value: Any = self.record
        for part in key.split("."):
            self.require(isinstance(value, dict) and part in value, f"its record has no {key}")
            value = value[part]
        if not is_valid(value):
            raise self.damaged(f"its record's {key} cannot be {reprlib.repr(value)}")
        return value

    def names(self, prefix: str) -> list[str]:
        """The names of its arrays that have this prefix."""
        return [n.removesuffix(".npy") for n in self._zip.namelist() if n.startswith(prefix)]

    def header(self, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """An array's shape and dtype, with none of its numbers read."""
        self.require(f"{name}.npy" in self._zip.NameToInfo, f"it has no array {name}")
        info = self._zip.getinfo(f"{name}.npy")
        # Python unpacks the other methods of compression with no limit on the output.
        is_usual = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        self.require(is_usual, f"{name} is not compressed as NumPy does it")
        self.require(
            info.file_size <= self.bytes_left,
            f"{name} would unpack to {info.file_size:,} bytes, far more than the game needs",
        )
        with self._reading(name), self._zip.open(info) as entry:
            shape, _, dtype = _read_header(entry)
        size = np.prod(shape, dtype=object) * dtype.itemsize
        self.require(0 <= size <= info.file_size, f"{name} is shorter than its shape")
        return shape, dtype

    def array(
        self, name: str, shape: Sequence[int | None] | None, types: Sequence[str] | None = FLOATS
    ) -> Any:
        """Read an array if its shape fits and its type, such as `f4`, is listed. None is any."""
        dtype = self._checked_type(name, shape, types)
        with self._reading(name), self._zip.open(f"{name}.npy") as entry:
            array = npy.read_array(entry, allow_pickle=False)
        self.bytes_left -= array.nbytes
        return array.astype(dtype.newbyteorder("="), copy=False)

    def rows(
        self,
        name: str,
        shape: tuple[int, ...],
        types: Sequence[str] | None,
        check: Callable[[Any], None],
        may_stay: bool,
    ) -> Rows:
        """`array`, with `check` called on every piece of it.

        Args:
            may_stay: whether a large array is left in the file, as `LazyRows`. It never is if
                someone has compressed or transposed it.
        """
        dtype = self._checked_type(name, shape, types)
        info, size = self._zip.getinfo(f"{name}.npy"), row_bytes(np.empty((0, *shape[1:]), dtype))
        parts = pieces(shape[0], size)
        with self._reading(name), self._zip.open(info) as entry:
            is_transposed, header_size = _read_header(entry)[1], entry.tell()
        is_plain = info.compress_type == zipfile.ZIP_STORED and not is_transposed
        if not (may_stay and is_plain and len(parts) > 1):
            check(array := self.array(name, shape, types))
            return np.asarray(array)
        # One pass through zipfile, which tests the checksum.
        with self._zip.open(info) as entry:
            entry.read(header_size)
            for part in parts:
                with self._reading(name):
                    piece = np.frombuffer(entry.read((part.stop - part.start) * size), dtype)
                check(piece)
        with self._reading(name):
            self._file.seek(info.header_offset)
            lengths = _ENTRY_HEADER.unpack(self._file.read(_ENTRY_HEADER.size))
        start = info.header_offset + _ENTRY_HEADER.size + sum(lengths) + header_size
        self.require(header_size + shape[0] * size == info.file_size, f"{name} cannot be read")
        self.has_lazy_rows = True
        read = functools.partial(self._read_rows, name, start, shape[1:], dtype)
        return LazyRows(shape, dtype.newbyteorder("="), read)

    def weights(self, name: str, shape: Sequence[int | None], most: float = _LARGEST_WEIGHT) -> Any:
        """An array of probabilities, or of numbers in proportion to them."""
        self.check_weights(name, array := self.array(name, shape), most)
        return array

    def check_weights(self, name: str, array: Any, most: float = _LARGEST_WEIGHT) -> None:
        """Raise unless the numbers are between 0 and `most`."""
        for value in map(float, (array.min(initial=0), array.max(initial=0))):
            self.require(0 <= value <= most, f"{name} cannot hold {value:g}")

    def _checked_type(
        self, name: str, shape: Sequence[int | None] | None, types: Sequence[str] | None
    ) -> np.dtype[Any]:
        """An array's dtype, if that and its shape are as `array` asks."""
        found, dtype = self.header(name)
        if shape is not None:
            fits = len(found) == len(shape)
            fits &= all(n in (None, m) for n, m in zip(shape, found, strict=False))
            self.require(fits, f"{name} cannot have the shape {found}")
        is_plain = dtype.kind in "biufcV" and 0 < dtype.itemsize <= 16
        fits = is_plain and (types is None or dtype.str[1:] in types)
        self.require(fits, f"{name} cannot be of the type {dtype}")
        return dtype

    def _read_rows(
        self, name: str, start: int, row_shape: tuple[int, ...], dtype: Any, numbers: Any
    ) -> Any:
        """Some rows of the array that begins at this byte, with one read for each run of them."""
        needed, place = np.unique(numbers, return_inverse=True)
        rows = np.empty((len(needed), *row_shape), dtype)
        size, raw = row_bytes(rows), rows.reshape(len(rows), -1).view(np.uint8)
        ends = np.flatnonzero(np.diff(needed) != 1) + 1
        with self._reading(name):
            for first, last in itertools.pairwise([0, *ends.tolist(), len(needed)]):
                self._file.seek(start + int(needed[first]) * size)
                data = self._file.read((last - first) * size)
                raw[first:last] = np.frombuffer(data, np.uint8).reshape(last - first, size)
        return rows[place]

    @contextlib.contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        """Report any failure inside as damage to this part."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise many kinds on damaged bytes
            raise self.damaged(f"{part} cannot be read") from error


def _read_header(entry: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """An array's shape, whether it is in Fortran's order, and its dtype."""
    is_first = npy.read_magic(entry) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(entry)


def is_checkpoint(path: PathLike) -> bool:
    """Whether a file begins as a checkpoint does. Checkpoints may have any name."""
    with _opened(path) as file:
        return file.read(2) == b"PK"


def is_treeless(path: PathLike) -> bool:
    """Whether a checkpoint is from a run that built no tree."""
    with open_archive(path) as archive:
        return bool(archive.kind == TABLE_FORMAT)


def is_by_bucket(path: PathLike | None) -> bool:
    """Whether a file is a checkpoint whose arrays are over buckets."""
    if path is None or not is_checkpoint(path):
        return False
    with open_archive(path) as archive:
        return "buckets" in archive.record


def _opened(path: PathLike) -> IO[bytes]:
    try:
        return Path(path).expanduser().open("rb")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


# What follows are tests for `Archive.entry`.


def is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MOST_ITERATIONS


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def list_of(is_item: Callable[[Any], Any], length: int | None = None) -> Callable[[Any], bool]:
    """A test for a list whose items pass a test."""
    return lambda x: isinstance(x, list) and length in (None, len(x)) and all(map(is_item, x))
