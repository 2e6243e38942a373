"""A player's own decision tree in padded blocks, and the sweeps down and up it.

A *slot* is a place in the flat vector of a player's sequences. Slot 0 is the empty sequence, and
each block's `[level, action, infoset]` array follows in row-major order. Infoset values are
numbered in the same way, from 1; number 0 holds the zero that padding gathers.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.sums import Data, largest, materialise, take, total

# One `[level, action, infoset]` array per block.
Blocks: TypeAlias = tuple[jax.Array, ...]

# (action values, strategy, mask), each `[action, infoset]`, to one value per infoset.
Reduction: TypeAlias = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Block:
    """Infosets padded to one shape. Each one's parent lies in an earlier level or block."""

    mask: Data  # [level, action, infoset]: False on padding
    parent: Data  # [level, infoset]: the slot of the sequence that leads here
    children: Data  # [level, action, infoset, child]: the infosets that follow this action


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Treeplex:
    """All of one player's blocks, from the first decisions to the last."""

    blocks: tuple[Block, ...]
    roots: Data  # [child]: the infosets that follow the empty sequence

    @property
    def masks(self) -> Blocks:
        return tuple(jnp.asarray(block.mask) for block in self.blocks)

    @property
    def num_slots(self) -> int:
        return 1 + sum(block.mask.size for block in self.blocks)

    def split(self, flat: Any) -> Blocks:
        """View a vector over slots as blocks."""
        starts = _starts([block.mask for block in self.blocks])
        return tuple(
            flat[start[0] : start[0] + block.mask.size].reshape(block.mask.shape)
            for start, block in zip(starts, self.blocks, strict=True)
        )

    def normalise(self, weights: Blocks) -> Blocks:
        """Play the legal actions in proportion to their positive weights, or else uniformly."""
        return tuple(map(jax.vmap(_normalise), weights, self.masks))


class Values(NamedTuple):
    """The result of a sweep up."""

    actions: Blocks
    infosets: Blocks  # per block [level, infoset]
    root: jax.Array


def _normalise(weights: jax.Array, mask: jax.Array) -> jax.Array:
    positive = jnp.maximum(weights, 0)
    mass = materialise(total(jnp.where(mask, positive, 0)))
    uniform = mask / jnp.maximum(total(mask.astype(weights.dtype)), 1)
    # With a full-size divisor XLA cannot multiply by a reciprocal, so a pure strategy is exactly 1.
    played = mask & (mass != 0)
    return jnp.where(played, positive / jnp.where(played, mass, 1), uniform)


def expectation(values: jax.Array, strategy: jax.Array, mask: jax.Array) -> jax.Array:
    """The reduction of CFR: follow the strategy."""
    return total(values * strategy)


def maximum(values: jax.Array, strategy: jax.Array, mask: jax.Array) -> jax.Array:
    """The reduction of a best response: take the best legal action."""
    return largest(jnp.where(mask, values, np.finfo(values.dtype).min))


def down(treeplex: Treeplex, strategy: Blocks, plan: jax.Array) -> jax.Array:
    """Turn a behaviour strategy into the probability of each slot's sequence.

    Args:
        plan: a vector over slots to write into, whose first entry is 1.
    """

    def level(plan: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        start, parent, probabilities = inputs
        return _write(plan, materialise(probabilities * take(plan, parent)).ravel(), start), None

    starts = _starts([block.mask for block in treeplex.blocks])
    for start, block, probabilities in zip(starts, treeplex.blocks, strategy, strict=True):
        plan, _ = _each_level(level, plan, (start, block.parent, probabilities))
    return plan


def up(treeplex: Treeplex, immediate: jax.Array, strategy: Blocks, reduce: Reduction) -> Values:
    """Turn immediate values per slot into counterfactual values."""

    def level(values: jax.Array, inputs: tuple[Any, ...]) -> tuple[jax.Array, Any]:
        start, block, gains, probabilities = inputs
        if block.children.size:
            gains = materialise(gains + total(take(values, block.children), axis=2))
        reduced = materialise(reduce(gains, probabilities, block.mask))
        return _write(values, reduced, start), (gains, reduced)

    parents = [block.parent for block in treeplex.blocks]
    values = jnp.zeros(1 + sum(parent.size for parent in parents), immediate.dtype)
    stages = zip(
        _starts(parents), treeplex.blocks, treeplex.split(immediate), strategy, strict=True
    )
    actions: Blocks = ()
    infosets: Blocks = ()
    for inputs in reversed(list(stages)):
        values, (gains, reduced) = _each_level(level, values, inputs, reverse=True)
        actions, infosets = (gains, *actions), (reduced, *infosets)
    return Values(actions, infosets, immediate[0] + total(take(values, treeplex.roots)))


def _starts(arrays: Sequence[Data]) -> list[Data]:
    """Where each level of each array begins when they are flattened after one leading entry."""
    starts: list[Data] = []
    offset = 1
    for array in arrays:
        starts.append(offset + np.arange(len(array), dtype=np.uint32) * (array.size // len(array)))
        offset += array.size
    return starts


def _write(flat: jax.Array, part: jax.Array, start: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(flat, part, start, axis=0)


def _each_level(
    level: Callable[..., Any], carry: jax.Array, inputs: Any, reverse: bool = False
) -> Any:
    if len(inputs[0]) > 1:
        return lax.scan(level, carry, inputs, reverse=reverse)
    carry, output = level(carry, jax.tree.map(lambda x: x[0], inputs))
    return carry, jax.tree.map(lambda x: x[None], output)
