"""Array helpers for going through a tree in chunks of a fixed number of nodes.

Search and sampling both hold a chunk as a pytree whose arrays have the nodes on their last axis,
where each place is called a lane. They keep the open chunks on a stack of fixed height, and fill
each new chunk with the legal children of the one above.

For that, a mask `[child, node]` is packed into words of 32 bits. Finding the nth child then takes
a binary search and a few bit counts, where `nonzero` would take a running sum and a scatter as
long as the mask.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.sums import put, take, total
from jaxcfr.kernels.xla import is_cpu, materialise

_FEW_ROWS = 4

_BITS = 32


def take_lanes(batch: Any, lanes: jax.Array) -> Any:
    """These lanes of every `[..., lane]` array in a pytree."""

    def one(array: jax.Array) -> jax.Array:
        *shape, width = array.shape
        if math.prod(shape) > _FEW_ROWS:  # then it pays to transpose, and gather whole states
            return jnp.moveaxis(take(jnp.moveaxis(array, -1, 0), lanes), 0, -1)
        rows = jnp.arange(math.prod(shape), dtype="int32").reshape(*shape, 1)
        return take(array.ravel(), width * rows + lanes)

    return materialise(jax.tree.map(one, batch))


def select(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` for two pytrees of one structure."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), chosen, otherwise)


def blank_rows(like: Any, count: int) -> Any:
    """A stack with room for so many pytrees like this one."""
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), like)


def row(rows: Any, index: jax.Array) -> Any:
    """One pytree from a stack that `blank_rows` made."""
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, index, 0, False, allow_negative_indices=False), rows
    )


def put_row(rows: Any, new: Any, index: jax.Array) -> Any:
    """The stack with `new` as its row `index`."""
    return jax.tree.map(lambda x, part: put(x, part, index), rows, new)


class ChildIndex(NamedTuple):
    """Numbers the children in a mask: node by node, and within a node in the mask's order."""

    words: jax.Array  # [node, word]
    ends: jax.Array  # [node, word]: how many children there are up to this word's end

    @property
    def size(self) -> jax.Array:
        """How many children there are in all."""
        return self.ends[-1, -1]

    def spans(self) -> tuple[jax.Array, jax.Array]:
        """`[node]`: the number of each node's first child, and of the one after its last."""
        return self.ends[:, 0] - _count(self.words[:, 0]), self.ends[:, -1]

    def find(self, numbers: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The node and the child that each number below `size` stands for."""
        words, ends = self.words.ravel(), self.ends.ravel()
        steps = np.int32((ends.size - 1).bit_length())

        def halve(step: jax.Array, at: jax.Array) -> jax.Array:
            ahead = jnp.minimum(at + (1 << (steps - 1 - step)), ends.size - 1)
            return jnp.where(take(ends, ahead - 1) <= numbers, ahead, at)

        # As a loop it is one kernel for a CPU to compile, and unrolled one for a GPU to start.
        at = lax.fori_loop(0 * steps, steps, halve, jnp.zeros_like(numbers), unroll=not is_cpu())
        word = take(words, at)
        word, rank = materialise((word, numbers - take(ends, at) + _count(word)))
        per_node = jnp.int32(self.words.shape[1])
        return materialise(
            (lax.div(at, per_node), _BITS * lax.rem(at, per_node) + nth_bit(word, rank))
        )


def index_children(words: jax.Array) -> ChildIndex:
    """Number the children in packed masks `[word, node]`."""
    by_node = words.T
    return ChildIndex(
        by_node, jnp.cumsum(_count(by_node).ravel(), dtype="int32").reshape(by_node.shape)
    )


def pack_mask(mask: jax.Array, width: int) -> jax.Array:
    """`[word, node]` for a mask `[child, node]`, with room for `width` children."""
    children, nodes = mask.shape
    used, bits = -(-children // _BITS), min(children, _BITS)
    rows = jnp.pad(mask, ((0, used * bits - children), (0, 0))).reshape(used, bits, nodes)
    shifted = [rows[:, bit].astype("uint32") << bit for bit in range(bits)]
    words = functools.reduce(operator.or_, shifted, jnp.zeros((used, nodes), "uint32"))
    return pad_mask(words, width)


def pad_mask(words: jax.Array, width: int) -> jax.Array:
    """Add empty words to a packed mask `[word, node]`, until it has room for `width` children."""
    return jnp.pad(words, ((0, -(-width // _BITS) - len(words)), (0, 0)))


def count_children(words: jax.Array) -> jax.Array:
    """`[node]`: how many children each has in `[word, node]`."""
    return total(_count(words)).astype("int32")


def pop_child(words: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each node's first child in `[word, node]`, or -1, and the words without it."""
    child, rest = jnp.full(words.shape[1], -1, "int32"), []
    for index, word in enumerate(words):
        rest.append(jnp.where(child < 0, word & (word - 1), word))
        lowest = _BITS * index + _count(~word & (word - 1))
        child = jnp.where((child < 0) & (word > 0), lowest, child)
    return child, jnp.stack(rest)


def _count(words: jax.Array) -> jax.Array:
    return lax.population_count(words).astype("int32")


def nth_bit(word: jax.Array, rank: jax.Array) -> jax.Array:
    """The position of the set bit that has `rank` set bits below it, or -1."""
    position = jnp.zeros_like(word)
    for step in (16, 8, 4, 2, 1):
        below = _count(word & ((1 << (position + step)) - 1))
        position += jnp.where(below <= rank, jnp.uint32(step), 0)
    return jnp.where(rank < _count(word), position.astype("int32"), -1)
