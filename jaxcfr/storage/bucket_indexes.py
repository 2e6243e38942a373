"""A player's `BucketIndex` in a checkpoint, so that any reader can find each infoset's bucket."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxcfr.compiler.bucket_index import BucketIndex
from jaxcfr.compiler.decisions import Decisions, Ints
from jaxcfr.storage.archive import Archive

_UNSIGNED = "u1", "u2", "u4"


def index_arrays(
    player: int, decisions: Decisions, index: BucketIndex
) -> Iterator[tuple[str, Any]]:
    """The arrays by name, with the infosets sorted by name and no hands that are padding."""
    order, kinds = _name_order(decisions), index.kinds[:, : len(decisions.hand_names) or 1]
    arrays = dataclasses.replace(index, row=index.row[order], start=index.start[order], kinds=kinds)
    for name, array in vars(arrays).items():
        yield f"player{player}/buckets/{name}", array.astype(np.min_scalar_type(array.max()))


def read_index(archive: Archive, player: int, decisions: Decisions) -> tuple[BucketIndex, int]:
    """Undo `index_arrays`, and count the buckets' sequences."""
    prefix, hands = f"player{player}/buckets/", len(decisions.hand_names) or 1
    count, rank = len(decisions.width), np.argsort(_name_order(decisions))
    row, start = (archive.array(prefix + x, (count,), _UNSIGNED)[rank] for x in ("row", "start"))
    kinds = archive.array(f"{prefix}kinds", (None, hands), _UNSIGNED)
    firsts, width = (
        archive.array(prefix + x, (None,), _UNSIGNED).astype(int) for x in ("firsts", "width")
    )
    length = 1 + int(width.sum())

    misfit = f"the buckets of player {player} do not fit the game"
    archive.require(count > 0 and row.max() < len(kinds) and width.all(), misfit)
    ends = start + kinds.max(axis=1).astype(np.int64)[row]
    archive.require(ends.max() < len(firsts) and firsts.max() < length, misfit)

    spare = np.prod(decisions.shape[1:], dtype=int) - hands
    return BucketIndex(row, start, np.pad(kinds, ((0, 0), (0, spare))), firsts, width), length


def _name_order(decisions: Decisions) -> Ints:
    """The infosets, sorted by name."""
    owners: Ints = decisions.owner[decisions.name_order]
    return owners.take(np.flatnonzero(np.diff(owners, prepend=-1)))
