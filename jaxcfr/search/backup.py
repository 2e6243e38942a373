"""The one backward step: from the values of a node's children to its own.

A value has an entry for each player. A mover takes the child that is best in their own entry, and
chance takes the mean. That is max^n, which is expectimax for one player, and minimax or
expectiminimax for two whose payoffs sum to zero. **Ties go to the first child**, which is the
lowest action; in other games the tie rule can change the other players' values.

Every function takes NumPy or JAX arrays, and any number of trailing axes of nodes.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiling.rules import CHANCE
from jaxcfr.kernels.sums import Data

_MAX_UNROLLED = 32


def backup(mover: Data, values: Data, weights: Data) -> tuple[Data, Data]:
    """Each node's value `[player, ...]` and best child `[...]`, which is -1 where there is none.

    Args:
        mover: `[...]`, a player or `CHANCE`.
        values: `[child, player, ...]`, with the rewards on the way there included.
        weights: `[child, ...]`, probabilities under chance, and elsewhere positive for legal
            actions. A child of weight zero is ignored, even if its value is not a number.
    """
    xp = _library(mover, values, weights)
    chosen, best = choose(mover, values, weights > 0)
    is_chance = mover == CHANCE
    return xp.where(is_chance, average(values, weights), chosen), xp.where(is_chance, -1, best)


def average(values: Data, probabilities: Data) -> Data:
    """`backup` for nodes that are all chance's."""
    xp = _library(values, probabilities)
    weights = probabilities[:, None]
    terms = weights * xp.where(weights > 0, values, 0)
    return sum(terms[1:], terms[0]) if 0 < len(terms) <= _MAX_UNROLLED else terms.sum(0)


def choose(mover: Data, values: Data, legal: Data) -> tuple[Data, Data]:
    """`backup` for nodes that are all players'."""
    xp = _library(mover, values, legal)
    own = values[:, 0]
    for player in range(1, values.shape[1]):
        own = xp.where(mover == player, values[:, player], own)
    if len(values) > _MAX_UNROLLED:
        top = xp.where(legal, own, -np.inf).max(0)
        best = xp.argmax(legal & ((own == top) | xp.isnan(own)), 0)
        value = xp.take_along_axis(values, best[None, None], 0)[0]
        return xp.where(legal.any(0), value, 0), xp.where(legal.any(0), best, -1)
    # On a CPU, XLA fuses and vectorises a chain of selections, but not an argmax over a short axis.
    value, top, best = xp.zeros_like(values[0]), own[0], xp.full(own.shape[1:], -1)
    for child in range(len(values)):
        better = legal[child] & ((best < 0) | (own[child] > top) | xp.isnan(own[child]))
        value = xp.where(better, values[child], value)
        top, best = xp.where(better, own[child], top), xp.where(better, child, best)
    return value, best


def _library(*arrays: Data) -> Any:
    # NumPy arrays stay NumPy, since JAX would round float64 to the caller's precision.
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np
