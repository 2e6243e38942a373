"""Moves between the three orders of a player's sequences: the tree's, the slots', and a table's."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.kernels.sums import Data, take
from jaxcfr.kernels.treeplex import Blocks


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Numbering:
    """Where each sequence of the tree lies among the slots and in an `[infoset, action]` table."""

    slot: Data  # [sequence]: 0 for those that the treeplex leaves out
    sequence: Data  # [slot]: the inverse of `slot`, 0 on padding and relays
    width: Data  # [sequence]: how many actions its infoset has
    cell: Data  # [2, sequence - 1]: the row and column of each non-empty sequence
    table_shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    def from_blocks(self, blocks: Blocks, otherwise: jax.Array) -> jax.Array:
        """Reorder blocks to a vector over sequences. Those with no slot keep `otherwise`."""
        flat = jnp.concatenate([otherwise[:1], *(block.ravel() for block in blocks)])
        return jnp.where(self.slot > 0, take(flat, self.slot), otherwise)

    def to_table(self, by_sequence: Data) -> Data:
        """Spread a vector over sequences into the table, with zeros on illegal actions."""
        if _on_device(by_sequence, self.cell):
            empty = jnp.zeros(self.table_shape, jnp.result_type(by_sequence))
            return empty.at[self.cell[0], self.cell[1]].set(by_sequence[1:], unique_indices=True)
        table = np.zeros(self.table_shape, by_sequence.dtype)
        table[self.cell[0], self.cell[1]] = by_sequence[1:]
        return table

    def from_table(self, table: Data) -> Data:
        """Undo `to_table`, with 1 for the empty sequence."""
        xp: Any = jnp if _on_device(table, self.cell) else np
        by_sequence: Data = xp.append(1.0, xp.asarray(table)[self.cell[0], self.cell[1]])
        return by_sequence


def _on_device(*arrays: Data) -> bool:
    # NumPy arrays stay NumPy, since JAX would round float64 to the caller's precision.
    return any(isinstance(array, jax.Array) for array in arrays)
