"""From a player's sequences in the full game to those of their buckets, on the host.

The buckets' sequences are numbered as any player's are: 0 is the empty one, and the actions of each
bucket follow in order.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcfr.compiler.decisions import Decisions, Ints
from jaxcfr.utils.pieces import LazyRows, Rows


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

    def sequences(self, decisions: Decisions, sequence: Ints, hand: Ints | None = None) -> Ints:
        """The buckets' sequences that some of the full game's play by, or -1 where there is none.

        Args:
            hand: it broadcasts against `sequence`. By default the result has a last axis of all.
        """
        infoset = decisions.owner[sequence]
        kind = self.kinds[self.row[infoset], slice(None) if hand is None else hand]
        if hand is None:
            infoset, sequence = infoset[..., None], sequence[..., None]
        first = self.firsts[self.start[infoset].astype(np.intp) + kind]
        shared = np.where(first > 0, first + (sequence - decisions.first[infoset]), -1)
        return np.where(infoset < 0, 0, shared)

    def reader(self, decisions: Decisions, shared: Rows) -> Callable[..., Any]:
        """From the arguments of `sequences` to the numbers there, with 0 outside any bucket."""
        # With this many zeros, not even an index from a file can point past the end.
        padded = np.pad(np.asarray(shared), (0, decisions.width.max()))
        return lambda sequence, hand=None: padded[self.sequences(decisions, sequence, hand)]

    def spread(self, decisions: Decisions, shared: Rows) -> LazyRows:
        """An array over the buckets' sequences as one of `decisions.shape`."""
        read, hands = self.reader(decisions, shared), decisions.shape[1:]
        return LazyRows(decisions.shape, shared.dtype, lambda rows: read(rows).reshape(-1, *hands))
