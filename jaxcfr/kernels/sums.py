"""Gathers and sums in the forms that XLA compiles well, and sums by index in a fixed order.

`Segments` is for indices that are known when a game is built, and `add_at` for those that are not.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax

from jaxcfr.kernels.xla import materialise, materialise_on_cpu

# A compiled game holds NumPy arrays, which become JAX arrays or tracers under a transformation.
Data: TypeAlias = jax.Array | npt.NDArray[Any]

# From the length that an array needs, and the most that it could, to the length that it is given.
Room: TypeAlias = Callable[[int, int], int]

_MAX_UNROLLED = 32
_GOLDEN_RATIO = 2_654_435_769  # its fractional part, times 2^32
_EXPONENT_BITS = 0x7F80_0000  # of a float32


def index_array(index: npt.NDArray[Any], table_size: int) -> npt.NDArray[Any]:
    """The narrowest indices that gather well from a table of this size."""
    return index.astype(np.uint16 if table_size < 2**16 else np.uint32)


def take(table: jax.Array, index: Data) -> jax.Array:
    """`table[index]` for indices known to be in bounds.

    Its gradient is a sum by index, whose order is fixed on any device.
    """
    # A CPU adds the terms one after another, where a GPU's threads would race.
    is_safe = jax.default_backend() == "cpu" or not jnp.issubdtype(table.dtype, jnp.floating)
    return _gather(table, index) if is_safe or not index.size else _ordered_gather(table, index)


def _gather(table: jax.Array, index: Data) -> jax.Array:
    # `jnp` indexing would widen the unsigned indices to int32, which costs a quarter more time.
    rows = table.shape[1:]
    numbers = lax.GatherDimensionNumbers(
        offset_dims=tuple(range(index.ndim, index.ndim + len(rows))),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
    )
    return lax.gather(table, index[..., None], numbers, (1, *rows), mode="promise_in_bounds")


@jax.jit
def _transposed_sum(table: jax.Array, index: jax.Array) -> jax.Array:
    """`_gather` as the steps of `add_by_sorting` in reverse, so that its transpose is that sum.

    The first and last steps are written out, since JAX would forget that their indices are unique.
    """
    order, sum_runs, targets = _runs(index.ravel(), len(table))
    rows = table.at[targets].get(mode="fill", fill_value=0, unique_indices=True)
    (rows,) = jax.linear_transpose(sum_runs, rows)(rows)
    rows = rows.at[jnp.argsort(order)].get(unique_indices=True)
    return jnp.reshape(rows, index.shape + table.shape[1:])


_ordered_gather = jax.custom_jvp(_gather)
_ordered_gather.defjvps(lambda tangent, _, __, index: _transposed_sum(tangent, index), None)


def put(array: jax.Array, part: jax.Array, start: Any) -> jax.Array:
    """The array with `part` from row `start` on, or as that row if it has an axis fewer."""
    rows = part if part.ndim == array.ndim else part[None]
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0, allow_negative_indices=False)


def _fold(
    x: jax.Array, axis: int, combine: Callable[..., jax.Array], reduce: Callable[..., jax.Array]
) -> jax.Array:
    # On a CPU, XLA fuses and vectorises a chain of slices, but not a reduction over a short axis.
    if not 0 < x.shape[axis] <= _MAX_UNROLLED:
        return reduce(x, axis)
    return functools.reduce(combine, jnp.unstack(x, axis=axis))


def total(x: jax.Array, axis: int = 0) -> jax.Array:
    """`x.sum(axis)`, several times faster on a CPU when the axis is short."""
    return _fold(x, axis, operator.add, jnp.sum)


def largest(x: jax.Array, axis: int = 0) -> jax.Array:
    """`x.max(axis)`, several times faster on a CPU when the axis is short."""
    return _fold(x, axis, jnp.maximum, jnp.max)


def accumulate(sums: jax.Array, terms: Any, count: Any, decay: Any = 1) -> jax.Array:
    """`sums * decay + terms`, for sums that are not negative and take millions of terms.

    Rounding to the nearest float32 errs in the same direction for as long as the terms stay alike,
    so after n terms a sum is off by up to n / 2^24 of itself. Here a dither of up to half the gap
    between floats is added first, which makes the errors cancel, and needs no second array as
    compensated summation does. Multiples of the golden ratio spread it evenly over any run of
    counts, and the same count gives the same bits.

    Args:
        count: an integer that goes up by one from each call to the next, or one for each sum.
    """
    if sums.dtype != jnp.float32:
        return jnp.asarray(sums * decay + terms)
    phase = (jnp.asarray(count).astype("uint32") * jnp.uint32(_GOLDEN_RATIO)) >> 9
    dither = (phase.astype("float32") + 0.5) * 2.0**-23 - 0.5
    bits = lax.bitcast_convert_type(lax.stop_gradient(sums), "int32")
    gap = lax.bitcast_convert_type(bits & _EXPONENT_BITS, "float32") * 2.0**-23
    change = terms - sums * (1 - decay)
    after = sums + (change + dither * gap)
    # Floats lie closer below a power of two, so there the dither alone could take a sum down.
    least = jnp.where(change < 0, 0, sums)
    return jnp.where(after < least, least, after)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Segments:
    """A sum by index with a fixed order of addition, where a scatter-add on a GPU has none.

    The terms of each segment form one row of a `[segment, term]` bucket, padded with zeros.
    Segments of similar length share a bucket.
    """

    # [segment]: 1 + its row in the concatenated buckets, or 0 for an empty segment. None if one
    # bucket holds every segment in order.
    row: Data | None

    def sum(
        self, buckets: list[jax.Array], zero: jax.Array, times: Data | None = None
    ) -> jax.Array:
        """The sum of each segment, given its terms in bucket form and the sum of none.

        Segments that share rows may each take theirs a number of `times`.
        """
        sums = [total(terms, axis=1) for terms in buckets]
        if self.row is None:
            return materialise(sums[0])
        rows = take(materialise(jnp.concatenate([zero[None], *sums])), self.row)
        return materialise_on_cpu(rows if times is None else rows * times)

    def select(
        self, segments: npt.NDArray[Any], lengths: list[int], room: Room
    ) -> tuple[list[npt.NDArray[Any]], "Segments"]:
        """The sum of only some segments, where -1 is an empty one. It runs on the host.

        Args:
            lengths: how many rows each bucket has.

        Returns:
            For each bucket the rows to keep, with -1 as padding, and the `Segments` for those.
        """
        row = segments + 1 if self.row is None else np.where(segments < 0, 0, self.row[segments])
        is_used, starts = np.zeros(1 + sum(lengths), bool), np.cumsum([1, *lengths])
        is_used[row] = True
        renumbered, kept = np.zeros(len(is_used), int), list[npt.NDArray[Any]]()
        for start, length in zip(starts, lengths, strict=False):
            used = np.flatnonzero(is_used[start : start + length])
            renumbered[start + used] = 1 + sum(map(len, kept)) + np.arange(len(used))
            kept.append(np.append(used, np.full(room(len(used), length) - len(used), -1)))
        if self.row is None and 2 * len(kept[0]) > len(segments):
            return [segments], self  # the empty rows cost less than another gather
        return kept, Segments(index_array(renumbered[row], 1 + sum(map(len, kept))))


def padded_rows(array: Any, rows: npt.NDArray[Any], axis: int = 0) -> npt.NDArray[Any]:
    """Some rows of an array on the host, with zeros where the row is -1."""
    found = np.take(array, rows, axis)
    found[(slice(None),) * axis + (rows < 0,)] = 0
    return np.asarray(found)


def add_at(sums: jax.Array, index: Data, terms: jax.Array) -> jax.Array:
    """`sums.at[index].add(terms)`, in an order of addition that is fixed on any device.

    It is for indices that are known only at run time. `Segments` is faster for all others.

    Args:
        sums: `[row, ...]`.
        index: rows within `sums`, in any shape.
        terms: a number or a row to add for each index.
    """
    rows = terms.reshape(index.size, *sums.shape[1:]).astype(sums.dtype)
    if jax.default_backend() == "cpu":  # tracing the other branch would take 30 ms
        return _add_in_turn(sums, jnp.ravel(index), rows)
    added: jax.Array = lax.platform_dependent(
        sums, jnp.ravel(index), rows, cpu=_add_in_turn, default=add_by_sorting
    )
    return added


def _add_in_turn(sums: jax.Array, index: jax.Array, terms: jax.Array) -> jax.Array:
    # A CPU adds the terms one after another, where a GPU's threads would race.
    return sums.at[index].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def add_by_sorting(sums: jax.Array, index: jax.Array, terms: jax.Array) -> jax.Array:
    """Sort equal indices into runs, sum each run by a fixed tree, and write it once."""
    order, sum_runs, targets = _runs(index, len(sums))
    running = sum_runs(terms.at[order].get(unique_indices=True))
    return sums.at[targets].add(running, mode="drop", unique_indices=True)


def _runs(index: jax.Array, size: int) -> tuple[jax.Array, Callable[..., jax.Array], jax.Array]:
    """Sort a vector of indices below `size` into runs of equal ones.

    Returns:
        The order that sorts them; a function that makes running sums of terms in that order, anew
        for each run; and the index where a run ends, with distinct ones past `size` elsewhere.
    """
    places = jnp.arange(len(index), dtype="uint32")
    index, order = lax.sort((index.astype("uint32"), places), is_stable=True)

    def join(left: tuple[jax.Array, ...], right: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        same = jnp.expand_dims(left[0] == right[0], range(1, left[1].ndim))
        return right[0], right[1] + jnp.where(same, left[1], 0)

    targets = jnp.where(jnp.append(index[:-1] != index[1:], True), index, size + places)
    return order, lambda terms: lax.associative_scan(join, (index, terms))[1], targets
