"""The map between a player's infosets and the buckets that they share, and their own payoffs.

Where the buckets make an abstract game, a solver runs on that, and the map only reads its policy.
Elsewhere the passes stay on the full game, and the map lies between them and the rule.

The buckets are laid out as a *table*: a treeplex whose infosets neither follow nor lead to any
other. Before a pass, each infoset gathers its bucket's strategy. During it, the infosets' values
are summed, and after it those sums are added up by bucket for the rule. The table's slot 0 holds
the zero that padding gathers, and its slot 1 the probability 1 of a relay.

What is summed is one flat array of *terms*: for each block the action values, then for each the
infosets' values, then for each the player's own reach. In a game of several stages, the pairs of a
board and a hand that share every bucket of a stage are of one *kind*. The loop over boards adds
each hand's terms to its kind's row, so that no array has both an axis of boards and one of slots.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.operators import Operator, matrix_payoffs, nonzero_entries
from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.stages import PlayerStage, on_board
from jaxcfr.kernels.sums import Data, Segments, add_at, take
from jaxcfr.kernels.treeplex import Blocks, Treeplex
from jaxcfr.kernels.xla import materialise, transposed


class BucketTerms(NamedTuple):
    """What infosets add to their buckets, or the buckets' totals."""

    actions: Blocks
    infosets: Blocks
    reach: Blocks

    @classmethod
    def split(cls, treeplex: Treeplex, flat: jax.Array) -> "BucketTerms":
        start, parts = 0, []
        masks = [block.mask for block in treeplex.blocks]
        for like in masks + 2 * [mask[:, 0] for mask in masks]:
            parts.append(flat[start : start + like.size].reshape(like.shape))
            start += like.size
        return cls(*(tuple(parts[i * len(masks) : (i + 1) * len(masks)]) for i in range(3)))

    def unlocked(self, treeplex: Treeplex) -> "BucketTerms":
        """Zeros where a lock plays in place of the bucket."""
        if treeplex.locked is None:
            return self
        by_action = tuple(locked < 0 for locked in treeplex.locked)
        by_infoset = tuple(free[:, 0] for free in by_action)
        kept: BucketTerms = jax.tree.map(
            jnp.multiply, self, BucketTerms(by_action, by_infoset, by_infoset)
        )
        return kept


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StageMap:
    """One player's buckets in one stage."""

    source: Data  # [slot], or [kind, slot]: the slot of the table that it plays by
    kind: Data | None  # [board, hand], in a game of several stages
    copies: Data | None  # [board]: how many boards it stands for
    num_terms: int = static()

    def on_board(self, gathered: Data, board: Any) -> jax.Array:
        """`[slot]` on one board, from the table's entries at `source`."""
        if self.kind is None:
            return jnp.asarray(gathered)
        return transposed(materialise(take(jnp.asarray(gathered), on_board(self.kind, board))))

    def no_sums(self, dtype: Any) -> jax.Array:
        rows = self.source.shape
        shape = (self.num_terms, *rows[1:]) if self.kind is None else (rows[0], self.num_terms)
        return jnp.zeros(shape, dtype)

    def add(self, sums: jax.Array, board: Any, terms: BucketTerms) -> jax.Array:
        """The sums with the terms of one board, or of several, of which -1 is none."""
        if jnp.ndim(0 if board is None else board):
            return lax.scan(lambda sums, x: (self.add(sums, *x), None), sums, (board, terms))[0]
        hands = sums.shape[1:] if self.kind is None else self.kind.shape[-1:]
        parts = [part.reshape(-1, *hands) for part in jax.tree.leaves(terms)]
        if not parts:
            return sums
        if self.kind is None:
            return jnp.concatenate(parts)
        kind, copies = on_board((self.kind, self.copies), None if board is None else board.clip(0))
        copies = copies if board is None else copies * (board >= 0)
        rows = transposed(materialise(jnp.concatenate(parts))) * jnp.asarray(copies, sums.dtype)
        return add_at(sums, kind, rows)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BucketSum:
    """Adds the numbers of some arrays up by bucket, in a fixed order."""

    terms: tuple[Data, ...]  # [row, term]: 1 + its place in the joined sums, or 0 on padding
    segments: Segments

    def __call__(self, sums: Sequence[jax.Array], dtype: Any) -> jax.Array:
        zero = jnp.zeros((), dtype)
        joined = materialise(jnp.concatenate([zero[None], *map(jnp.ravel, sums)]))
        return self.segments.sum([take(joined, terms) for terms in self.terms], zero)


class BucketOperator(Operator):
    """The payoffs of an abstract card game, where each terminal pays by a matrix between buckets.

    It is `HandMatrixOperator` with a slot for each bucket, in place of an axis of hands. There is
    one group of terminals for each shape of matrix.
    """

    matrices: tuple[Data, ...]  # per group [chunk, other's bucket, own bucket]: chance times payoff
    scales: tuple[Data, ...]  # per group [chunk, terminal]: the multiple, 0 on padding
    slots: tuple[Data, ...]  # per group [chunk, terminal, other's bucket]: their last slot
    summing: BucketSum  # from the groups' values to the player's slots

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        reach = materialise([take(plans[1 - player], slots) for slots in self.slots])
        values = list(map(matrix_payoffs, reach, self.matrices, self.scales))
        return self.summing(materialise(values), plans[player].dtype)

    def counting(self) -> Operator:
        return nonzero_entries(self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BucketMap:
    """One player's buckets in the whole game."""

    table: PlayerStage  # its `sequence` numbers the buckets' own, as in the abstract game
    summing: BucketSum
    maps: tuple[StageMap, ...]  # per stage
    sizes: Data  # [slot of the table]: how many infosets play by it; 1 on padding
    members: tuple[Data, ...]  # per axis of a policy's array [buckets' sequence]: where one lies
    digest: Data | None  # [word]: changes with any bucket; None for a player who was given none

    def shared(self, by_sequence: Data) -> jax.Array:
        """For each of the buckets' sequences, one member's number in an array like a policy's."""
        return jnp.asarray(by_sequence)[self.members]

    def in_table(self, shared: jax.Array) -> Blocks:
        """An array over the buckets' sequences as the blocks of the table."""
        return self.table.treeplex.split(take(shared, self.table.sequence))

    def read(self, by_sequence: Data, dtype: Any) -> Blocks:
        """`shared`, as the blocks of the table."""
        return self.in_table(self.shared(by_sequence).astype(dtype))

    def gather(self, blocks: Blocks, dtype: Any) -> list[jax.Array]:
        """Per stage, the table's numbers at `source`."""
        flat = materialise(self.table.treeplex.join(blocks, dtype).at[1].set(1))
        return materialise([take(flat, stage.source) for stage in self.maps])
