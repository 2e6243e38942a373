"""Turn a tree into the arrays that the kernels run on."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxcfr.compiling.padding import bucket_rows, index_array
from jaxcfr.compiling.tree import Decisions, Floats, Ints, Tree
from jaxcfr.compiling.treeplexes import LaidOut, choices_before, lay_out_treeplex
from jaxcfr.kernels.numbering import Numbering
from jaxcfr.kernels.payoff import SparsePayoff
from jaxcfr.kernels.sums import Data, Segments
from jaxcfr.kernels.treeplex import Treeplex


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Seat:
    """Everything that the kernels need for one player."""

    treeplex: Treeplex
    payoff: SparsePayoff
    numbering: Numbering


def compact_seats(tree: Tree) -> tuple[Seat, ...]:
    """The smallest layout: no zero payoffs, no forced moves, no choices that lead to no payoff."""
    weights = tree.chance[:, None] * tree.payoffs
    paying = weights.any(axis=1)
    ends = tree.sequences[paying].T
    players = [
        lay_out_treeplex(decisions, choices_before(decisions, sequences), len(sequences))
        for decisions, sequences in zip(tree.players, ends, strict=True)
    ]
    slots, weights = _merge_equal(_slots(players, ends), weights[paying])
    return weigh(_seats(tree, players, slots, weights != 0), weights)


def complete_seats(tree: Tree) -> tuple[Seat, ...]:
    """A layout with every infoset and terminal, to be given payoffs by `weigh`."""
    players = [
        lay_out_treeplex(p, np.ones(len(p.infosets), bool), len(tree.chance)) for p in tree.players
    ]
    slots = _slots(players, tree.sequences.T)
    return _seats(tree, players, slots, np.ones(tree.payoffs.shape, bool))


def weigh(seats: Sequence[Seat], weights: Data) -> tuple[Seat, ...]:
    """Fill operators that hold entry numbers with those rows of `[entry, player]` weights."""
    on_host = isinstance(weights, np.ndarray)
    padded = (np.pad if on_host else jnp.pad)(weights, ((0, 1), (0, 0)))
    filled = tuple(
        dataclasses.replace(
            seat,
            payoff=dataclasses.replace(
                seat.payoff, weights=tuple(padded[entry, player] for entry in seat.payoff.weights)
            ),
        )
        for player, seat in enumerate(seats)
    )
    return jax.tree.map(_aligned, filled) if on_host else filled


def _aligned(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The array on a 64-byte boundary, where JAX on a CPU uses it without a copy."""
    if array.ctypes.data % 64 == 0:
        return array
    buffer = np.empty(array.nbytes + 64, np.uint8)
    aligned = np.ndarray(array.shape, array.dtype, buffer, -buffer.ctypes.data % 64)
    aligned[...] = array
    return aligned


def _slots(players: Sequence[LaidOut], ends: Ints) -> list[Ints]:
    return [
        index_array(player.nearest_slot, player.treeplex.num_slots)[sequences]
        for player, sequences in zip(players, ends, strict=True)
    ]


def _merge_equal(slots: list[Ints], weights: Floats) -> tuple[list[Ints], Floats]:
    """Add up the entries at which every player has the same slot."""
    order = np.lexsort(slots[::-1])
    is_new = np.arange(len(order)) == 0
    for column in slots:
        is_new[1:] |= np.diff(column[order]) != 0
    merged = np.add.reduceat(weights[order], np.flatnonzero(is_new), axis=0)
    return [column[order[is_new]] for column in slots], merged


def _seats(tree: Tree, players: list[LaidOut], slots: list[Ints], used: Data) -> tuple[Seat, ...]:
    return tuple(
        Seat(
            laid_out.treeplex,
            _operator(player, slots, np.flatnonzero(used[:, player]), laid_out.treeplex.num_slots),
            _numbering(tree.players[player], laid_out, tree.num_action_ids),
        )
        for player, laid_out in enumerate(players)
    )


def _operator(player: int, slots: list[Ints], entries: Ints, num_slots: int) -> SparsePayoff:
    """Group entries by the player's slot. `weights` holds their numbers, or -1 on padding."""
    own, others = slots[player][entries], slots[:player] + slots[player + 1 :]
    entries = np.append(entries[np.argsort(own, kind="stable")], -1).astype(np.int32)
    lengths = np.bincount(own, minlength=num_slots)
    first = np.cumsum(lengths) - lengths

    row = np.zeros(num_slots, int)
    buckets = []
    for rows in bucket_rows(lengths):
        row[rows] = row.max() + 1 + np.arange(len(rows))
        place = np.arange(lengths[rows].max())
        buckets.append(
            entries[np.where(place < lengths[rows, None], first[rows, None] + place, -1)]
        )
    return SparsePayoff(
        weights=tuple(buckets),
        slots=tuple(tuple(other[bucket] for other in others) for bucket in buckets),
        segments=Segments(index_array(row, row.max() + 1)),
    )


def _numbering(decisions: Decisions, laid_out: LaidOut, num_action_ids: int) -> Numbering:
    slot, num_slots = laid_out.slot, laid_out.treeplex.num_slots
    sequence = np.zeros(num_slots, int)
    sequence[slot[slot > 0]] = np.flatnonzero(slot)
    return Numbering(
        slot=index_array(slot, num_slots),
        sequence=index_array(sequence, decisions.num_sequences),
        width=np.append(decisions.width, 1)[decisions.owner].astype(np.int32),
        cell=np.stack([decisions.owner[1:], decisions.action_id[1:]]).astype(np.int32),
        table_shape=(len(decisions.infosets), num_action_ids),
    )
