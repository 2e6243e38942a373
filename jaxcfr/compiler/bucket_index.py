"""From a player's sequences in the full game to those of their buckets.

The buckets' sequences are numbered as any player's are: 0 is the empty one, and the actions of each
bucket follow in order.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NoReturn

import jax
import numpy as np

from jaxcfr.compiler.decisions import Decisions, Floats, Ints
from jaxcfr.kernels.pytrees import register_host_arrays, static
from jaxcfr.utils.memory import NoRoom


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BucketIndex:
    """The bucket of each infoset with each hand, in far fewer numbers than there are such pairs.

    In hold'em the infosets on one board share a row of `kinds`, and those of one line of betting
    share a run of `firsts`. A game with no private hands has one hand here.
    """

    row: Ints  # [infoset]: its row of `kinds`
    start: Ints  # [infoset]: where its run of `firsts` begins
    kinds: Ints  # [row, hand]: the place in a run
    firsts: Ints  # the first sequence of a bucket, or 0 for no bucket
    width: Ints  # [bucket]: its number of actions

    def sequences(self, full: Decisions | SpreadArray, sequence: Any, hand: Any = None) -> Any:
        """The buckets' sequences that some of the full game's play by, or -1 where there is none.

        The arrays may all be NumPy's or all JAX's.

        Args:
            hand: it broadcasts against `sequence`. By default the result has a last axis of all.
        """
        infoset, xp = full.owner[sequence], self.row.__array_namespace__()
        kind = self.kinds[self.row[infoset], slice(None) if hand is None else hand]
        if hand is None:
            infoset, sequence = infoset[..., None], sequence[..., None]
        first = self.firsts[self.start[infoset].astype(int) + kind]
        shared = xp.where(first > 0, first + (sequence - full.first[infoset]), -1)
        return xp.where(infoset < 0, 0, shared)

    def spread(self, decisions: Decisions, shared: Any) -> SpreadArray:
        """An array over the buckets' sequences, as one over the player's own."""
        # With this many zeros, not even an index from a file can point past the end.
        padded = np.pad(np.asarray(shared), (0, decisions.width.max()))
        return SpreadArray(self, decisions.owner, decisions.first, padded, decisions.shape)

    def normalise(self, weights: Any) -> Floats:
        """`Decisions.normalise`, for an array over the buckets' sequences."""
        width = np.append(1, self.width)
        first, weights = width.cumsum() - width, np.asarray(weights, np.float64)
        weights = np.where(np.repeat(np.add.reduceat(weights, first) > 0, width), weights, 1)
        probabilities: Floats = weights / np.repeat(np.add.reduceat(weights, first), width)
        return probabilities


@register_host_arrays
@dataclasses.dataclass(frozen=True, eq=False)
class SpreadArray:
    """An array over a player's sequences that is stored by bucket, with 0 outside any bucket.

    An array of sequences indexes it, on the host or under `jit`. It stands in a `Policy` for an
    array that would not fit the memory.
    """

    index: BucketIndex
    owner: Ints  # as in `Decisions`
    first: Ints  # likewise
    shared: Floats  # [sequence of the buckets], and then zeros
    shape: tuple[int, ...] = static()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.shared.dtype

    def astype(self, dtype: Any) -> SpreadArray:
        return dataclasses.replace(self, shared=self.shared.astype(dtype))

    def __getitem__(self, sequence: Any) -> Any:
        return self.at(sequence).reshape(*sequence.shape, *self.shape[1:])

    def at(self, sequence: Any, hand: Any = None) -> Any:
        """The numbers at `BucketIndex.sequences`."""
        return self.shared[self.index.sequences(self, sequence, hand)]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NoRoom(
            "this policy is kept by bucket, since the memory has no room for it at every infoset: "
            "it can only be evaluated, viewed, or the warm start of a run in buckets"
        )
