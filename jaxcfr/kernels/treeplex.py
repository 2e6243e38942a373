"""A player's own decision tree in padded blocks, and the passes down and up it.

Infosets of similar shape are padded into a *block*, a `[level, action, infoset]` array whose levels
are handled one after another. A *slot* is a row in the flat array of a player's sequences. The
*entries*, where play comes in, are first: in a whole game that is the empty sequence. Each block
follows in row-major order. Infosets are numbered in the same way, from 1; number 0 holds the zero
that padding gathers. In a game with private hands, every array gains a last axis of hands.

A *relay* is an infoset with one action that the layout adds, so that an action with very many
children does not widen its whole block.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.sums import Data, largest, put, take, total
from jaxcfr.kernels.xla import is_cpu, materialise, materialise_on_cpu, settle, traced_once

_T = TypeVar("_T")
SHORT_ROW = 32  # fewer hands than this do not vectorise by themselves
_LONG_ROW = 150  # infosets per squared action, from which each action is worth a kernel
_MAX_UNROLLED_LEVELS = 16  # on an accelerator, where each turn of a loop starts several kernels

# One `[level, action, infoset]` array per block.
Blocks: TypeAlias = tuple[jax.Array, ...]

# (action values, strategy, mask, *extras), each `[action, infoset]`, to one value per infoset.
Reduction: TypeAlias = Callable[..., jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Block:
    """Infosets padded to one shape. Each one's parent lies in an earlier level or block."""

    mask: Data  # [level, action, infoset]: False on padding
    parent: Data  # [level, infoset]: the slot of the sequence that leads here
    children: Data  # [level, action, infoset, child]: the infosets that follow this action
    # [level, action, infoset * hand]: `mask` for each hand, where `per_infoset` joins those axes.
    run_mask: Data | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Treeplex:
    """All of one player's blocks, from the first decisions to the last."""

    blocks: tuple[Block, ...]
    roots: Data  # [entry, child]: the infosets that follow each entry
    hands: tuple[int, ...] = static(())  # the shape of the axis of hands, if there is one
    locked: Blocks | None = None  # probabilities that are not the player's to choose; -1 elsewhere
    # [step, slot]: the slots on the way from an entry to this one, with `num_slots` as padding.
    # Only a layout for an accelerator has them.
    paths: Data | None = None

    @property
    def masks(self) -> Blocks:
        """Each block's mask, with any axis of hands."""
        return tuple(
            jnp.broadcast_to(
                jnp.reshape(block.mask, block.mask.shape + (1,) * len(self.hands)),
                block.mask.shape + self.hands,
            )
            for block in self.blocks
        )

    @property
    def num_entries(self) -> int:
        return len(self.roots)

    @property
    def num_slots(self) -> int:
        return self.num_entries + sum(block.mask.size for block in self.blocks)

    def split(self, flat: Any) -> Blocks:
        """View an array over slots as blocks."""
        starts = _starts([block.mask for block in self.blocks], self.num_entries)
        return tuple(
            flat[start[0] : start[0] + block.mask.size].reshape(block.mask.shape + flat.shape[1:])
            for start, block in zip(starts, self.blocks, strict=True)
        )

    def join(self, blocks: Blocks, dtype: Any = None, entries: Data | None = None) -> jax.Array:
        """Undo `split`. The entries get the given values, or else zeros of this dtype."""
        first = jnp.zeros((self.num_entries, *self.hands), dtype) if entries is None else entries
        return jnp.concatenate([first, *(block.reshape(-1, *self.hands) for block in blocks)])

    def for_each_action(self, by_infoset: Blocks) -> Blocks:
        """Repeat each block's `[level, infoset]` array for every action."""
        pairs = zip(by_infoset, self.masks, strict=True)
        return tuple(jnp.broadcast_to(x[:, None], mask.shape) for x, mask in pairs)

    def own_reach(self, plan: jax.Array) -> Blocks:
        """Per block `[level, infoset]`: a realization plan at the sequence that leads there."""
        return tuple(take(plan, block.parent) for block in self.blocks)

    @traced_once
    def normalise(self, weights: Blocks) -> Blocks:
        """Play the legal actions in proportion to their positive weights, or else uniformly."""
        normalise = _scale if self.hands else proportional
        return self.obey(tuple(self.per_infoset(normalise, weights)))

    def per_infoset(self, function: Callable[..., _T], *arrays: Sequence[Any]) -> list[_T]:
        """Apply a function of `[action, infoset]` arrays and their mask to every level.

        A loop over only a few hands does not vectorise. So where there are few, the function sees
        each pair of an infoset and a hand as an infoset of its own.
        """
        results = []
        for block, mask, *inputs in zip(self.blocks, self.masks, *arrays, strict=True):
            if block.run_mask is None:
                results.append(jax.vmap(function)(*inputs, mask))
                continue
            runs = jax.tree.map(_join_hands, inputs)
            output = materialise_on_cpu(jax.vmap(function)(*runs, jnp.asarray(block.run_mask)))
            results.append(jax.tree.map(self._part_hands, output))
        return results

    def _part_hands(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], -1, *self.hands) if x.ndim > 1 else x

    def obey(self, strategy: Blocks) -> Blocks:
        """Put the locked probabilities in place of a strategy's own."""
        if self.locked is None:
            return strategy
        pairs = zip(self.locked, strategy, strict=True)
        return tuple(jnp.where(locked >= 0, locked, free) for locked, free in pairs)


class BlockValues(NamedTuple):
    """The counterfactual values from a pass up."""

    actions: Blocks  # per block [level, action, infoset]
    infosets: Blocks  # per block [level, infoset]
    entries: jax.Array  # [entry]


def _join_hands(x: jax.Array) -> jax.Array:
    return x.reshape(*x.shape[:-2], -1) if x.ndim > 1 else x


def _scale(weights: jax.Array, mask: jax.Array) -> jax.Array:
    """Normalise with one division per infoset, which is faster where there are many hands.

    The factor is 1 / the sum of the positive weights. Where that sum is 0 it is -1 / the number of
    actions instead. Then `positive * factor` is 0 and `-factor` is uniform play, while elsewhere
    `-factor` is negative, so one maximum chooses between the two cases.
    """
    positive = jnp.maximum(weights, 0)
    mass = total(jnp.where(mask, positive, 0))
    count = jnp.maximum(total(mask.astype(weights.dtype)), 1)
    factor = materialise_on_cpu(1 / jnp.where(mass == 0, -count, mass))
    return jnp.where(mask, jnp.maximum(positive * factor, -factor), 0)


def proportional(weights: jax.Array, mask: jax.Array) -> jax.Array:
    """Normalise with a division for each action, which rounds as OpenSpiel does."""
    positive = jnp.maximum(weights, 0)
    mass = total(jnp.where(mask, positive, 0))
    # Where no weight is positive, uniform play is -1 divided by minus the number of actions.
    divisor = settle(jnp.where(mass == 0, -total(mask.astype(weights.dtype)), mass))
    # With a full-size divisor XLA cannot multiply by a reciprocal, so a pure strategy is exactly 1.
    return jnp.where(mask, jnp.where(divisor < 0, -1, positive), 0) / jnp.where(mask, divisor, 1)


def expectation(values: jax.Array, strategy: jax.Array, mask: jax.Array) -> jax.Array:
    """The reduction of CFR: follow the strategy.

    Args:
        values: `[action, infoset]` counterfactual values.
        strategy: their probabilities, 0 on padding.
        mask: False on padding.

    Returns:
        `[infoset]`: the mean value.
    """
    return total(values * strategy)


def maximum(values: jax.Array, strategy: jax.Array, mask: jax.Array) -> jax.Array:
    """The reduction of a best response: take the best legal action.

    Args:
        values: `[action, infoset]` counterfactual values.
        strategy: their probabilities, which are not used.
        mask: False on padding.

    Returns:
        `[infoset]`: the largest value.
    """
    return largest(jnp.where(mask, values, np.finfo(values.dtype).min))


def at_decisions(reduce: Reduction) -> Reduction:
    """Guard a user's reduction from the infosets that only the layout has.

    The result takes `BoardView.decisions` as its first extra. A relay passes its one value on
    unchanged. Padding is shown one legal action, so that a softmax gives no NaN to a gradient.
    """

    def guarded(values: Any, strategy: Any, mask: Any, is_decision: Any, *extras: Any) -> jax.Array:
        first = jnp.arange(len(values)).reshape(-1, *(1,) * (values.ndim - 1)) == 0
        mask, strategy = (
            jnp.where(is_decision, mask, first),
            jnp.where(is_decision, strategy, first),
        )
        reduced = reduce(values, strategy, mask, *extras)
        if jnp.shape(reduced) != values.shape[1:]:
            raise ValueError(
                f"a backup must give one value for each infoset, of the shape {values.shape[1:]}, "
                f"not {jnp.shape(reduced)}: reduce over axis 0"
            )
        return jnp.where(is_decision, jnp.asarray(reduced, values.dtype), values[0])

    return guarded


@traced_once
def down(treeplex: Treeplex, strategy: Blocks, plan: jax.Array) -> jax.Array:
    """Turn a behaviour strategy into its `[slot]` realization plan, from the first block on.

    Args:
        plan: the probabilities of the entries. In a game of one stage, where that is a single 1,
            it may be a whole old plan, to be written over.
    """
    if treeplex.paths is not None:
        return _down_paths(treeplex, treeplex.paths, strategy, plan)

    def level(plan: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        start, parent, probabilities = inputs
        reach = settle(take(plan, parent))
        if is_cpu() and not treeplex.hands and len(reach) >= _LONG_ROW * len(probabilities) ** 2:
            # One action's product vectorises as it is written in place, where a block's does not.
            for action, row in enumerate(probabilities):
                plan = settle(put(plan, row * reach, start + action * len(reach)))
            return plan, None
        rows = probabilities * reach
        rows = rows if treeplex.hands else settle(rows)  # rows of hands vectorise even when fused
        return put(plan, rows.reshape(-1, *treeplex.hands), start), None

    if len(plan) < treeplex.num_slots:
        # Any number will do for the new slots, which are all written below.
        filler = strategy[0].ravel()[0].astype(plan.dtype)
        plan = put(_blank(treeplex, treeplex.num_slots, filler), plan, 0)
    starts = _starts([block.mask for block in treeplex.blocks], treeplex.num_entries)
    for start, block, probabilities in zip(starts, treeplex.blocks, strategy, strict=True):
        plan, _ = _each_level(level, plan, (start, block.parent, probabilities))
    # The last write would otherwise be fused into each reader, as a branch in its loop.
    return settle(plan) if treeplex.hands else plan


def _down_paths(treeplex: Treeplex, paths: Data, strategy: Blocks, plan: jax.Array) -> jax.Array:
    """`down` as a product along each slot's path, which is one kernel at any depth."""
    is_old, one = len(plan) > treeplex.num_entries, jnp.ones_like(plan[:1])
    factors = treeplex.join((*strategy, one), entries=one if is_old else plan)
    new = functools.reduce(jnp.multiply, (take(factors, step) for step in paths))
    if not is_old:
        return new
    # Each slot reads only itself in the old plan, so XLA overwrites that in the very kernel that
    # adds it to the average.
    return jnp.where(lax.broadcasted_iota("int32", plan.shape, 0) == 0, plan, new)


def up(
    treeplex: Treeplex, immediate: jax.Array, strategy: Blocks, reduce: Reduction, *extras: Any
) -> BlockValues:
    """Turn `[slot]` immediate values into counterfactual values, from the last block back.

    An action is worth its immediate value and the values of the infosets that follow it.

    Args:
        reduce: makes the value of each infoset from those of its actions.
        extras: each a pytree per block, with a leading axis of levels, for `reduce` to see.
    """

    def level(values: jax.Array, inputs: tuple[Any, ...]) -> tuple[jax.Array, Any]:
        start, children, mask, locked, gains, probabilities, *more = inputs
        if children.size:
            gains = settle(gains + total(take(values, children), axis=2))
        reduced = reduce(gains, probabilities, mask, *more)
        if locked is not None:
            reduced = jnp.where(locked[0] >= 0, expectation(gains, probabilities, mask), reduced)
        if treeplex.hands or not is_cpu():
            reduced = settle(reduced)
            return put(values, reduced, start), (gains, reduced)
        values = settle(put(values, reduced, start))  # one kernel computes and writes them
        reduced = lax.dynamic_slice_in_dim(
            values, start, len(reduced), allow_negative_indices=False
        )
        return values, (gains, reduced)

    parents = [block.parent for block in treeplex.blocks]
    count = 1 + sum(parent.size for parent in parents)
    values = _blank(treeplex, count, jnp.zeros((), immediate.dtype))
    stages = zip(
        _starts(parents, 1),
        [block.children for block in treeplex.blocks],
        treeplex.masks,
        treeplex.locked or [None] * len(parents),
        treeplex.split(immediate),
        strategy,
        *extras,
        strict=True,
    )
    actions: Blocks = ()
    infosets: Blocks = ()
    for inputs in reversed(list(stages)):
        values, (gains, reduced) = _each_level(level, values, inputs, reverse=True)
        actions, infosets = (gains, *actions), (reduced, *infosets)
    below = total(take(values, treeplex.roots), axis=1)
    return BlockValues(actions, infosets, immediate[: treeplex.num_entries] + below)


def _blank(treeplex: Treeplex, count: int, filler: jax.Array) -> jax.Array:
    """So many rows to write into.

    With a filler that differs by board, XLA fills them in place of copying them.
    """
    shape, filler = (count, *treeplex.hands), lax.stop_gradient(filler)
    if math.prod(treeplex.hands) < SHORT_ROW or not is_cpu():
        return jnp.zeros(shape, filler.dtype)
    # Left alone, the first write becomes a padding, which does not vectorise.
    return materialise(jnp.full(shape, materialise(filler)))


def _starts(arrays: Sequence[Data], offset: int) -> list[Data]:
    """Where each level of each array begins when they are flattened after `offset` rows."""
    starts: list[Data] = []
    for array in arrays:
        starts.append(offset + np.arange(len(array), dtype=np.uint32) * (array.size // len(array)))
        offset += array.size
    return starts


def _each_level(
    level: Callable[..., Any], carry: jax.Array, inputs: Any, reverse: bool = False
) -> Any:
    """`lax.scan` over a block's levels. Most blocks have one, and then need no loop."""
    if len(inputs[0]) > 1:
        unroll = not is_cpu() and len(inputs[0]) <= _MAX_UNROLLED_LEVELS
        return lax.scan(level, carry, inputs, reverse=reverse, unroll=unroll)
    carry, output = level(carry, jax.tree.map(lambda x: x[0], inputs))
    return carry, jax.tree.map(lambda x: x[None], output)
