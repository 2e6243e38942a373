"""Hold'em's folds and showdowns on an accelerator, where matrix products save many kernels.

The lists of hands are those of `card_operator`. Each function takes the other player's reach as
`[source, other's hand]`, and gives `[source, hand]`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.sums import Data, take, total
from jaxcfr.kernels.xla import materialise

if TYPE_CHECKING:
    from jaxcfr.kernels.card_operator import Ranking

_GROUP = 16  # places in a group of the running sum; counts of hands are multiples of it


def fold_sums(reach: jax.Array, ranking: Ranking, members: Data) -> jax.Array:
    """The reach of the other's hands that share no card with each hand.

    Args:
        members: `[other's hand, list]`: 1 if it is in that list.
    """
    lists = jnp.matmul(reach, jnp.asarray(members, reach.dtype), precision="highest")
    return (_without_cards(lists.T, ranking) + take(reach.T, ranking.twin)).T


def showdown_sums(reach: jax.Array, ranking: Ranking) -> jax.Array:
    """The reach of the other's hands that each hand beats, less that of those that beat it."""
    if ranking.equity is not None:
        return jnp.matmul(reach, ranking.equity.astype(reach.dtype), precision="highest")
    assert ranking.ties is not None
    sums = _running_sums(materialise(take(reach.T, ranking.order)))
    bounds, ties = take(sums, ranking.bounds), total(take(sums, ranking.ties), axis=1)
    return (ties[0] - ties[1] - ties[2] - _without_cards(bounds[1:] + bounds[:-1], ranking)).T


def _without_cards(lists: jax.Array, ranking: Ranking) -> jax.Array:
    """`[hand, source]`: the entry for "all", less those for the hand's two cards."""
    return lists[-1] - total(take(lists, ranking.cards))


def _running_sums(rows: jax.Array) -> jax.Array:
    """For each row, the sum of all before it, in a fixed order of addition."""
    groups = rows.reshape(-1, _GROUP, rows.shape[1])
    earlier = np.tri(len(groups), k=-1, dtype=rows.dtype)
    starts = jnp.matmul(earlier, groups.sum(axis=1), precision="highest")
    window, padding = (1, _GROUP, 1), ((0, 0), (_GROUP, 0), (0, 0))
    within = lax.reduce_window(groups, 0.0, lax.add, window, (1, 1, 1), padding)[:, :-1]
    return jnp.reshape(materialise(starts[:, None] + within), rows.shape)
