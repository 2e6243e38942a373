"""The payoff kernel: from the others' sequence probabilities to a player's immediate values."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcfr.kernels.masters import register_masters
from jaxcfr.kernels.sums import Data, Segments, take


@register_masters
@dataclasses.dataclass(frozen=True)
class SparsePayoff:
    """One player's payoff entries, grouped by that player's slot. It fits any game."""

    weights: tuple[Data, ...]  # per bucket [row, entry]: chance times payoff, 0 on padding
    slots: tuple[tuple[Data, ...], ...]  # per bucket and other player [row, entry]
    segments: Segments

    def __call__(self, others: Sequence[jax.Array], dtype: Any) -> jax.Array:
        """The value won at each slot before the player moves again."""
        buckets = []
        for weights, slots in zip(self.weights, self.slots, strict=True):
            terms = jnp.asarray(weights, dtype)
            for plan, slot in zip(others, slots, strict=True):
                terms *= take(plan, slot)
            buckets.append(terms)
        return self.segments.sum(buckets, dtype)
