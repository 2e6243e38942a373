"""Iterated dominance by single actions, as masks whose shapes do not change."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.compilation import jit
from jaxcfr.normal.traceable.payoffs import (
    Array,
    Payoffs,
    by_action,
    dominates_on,
    joint,
    tables_of,
)


def iterated_dominance(payoffs: Payoffs, *, weak: bool = False) -> tuple[Array, ...]:
    """Mark the actions that are left when dominated ones are dropped until there are none.

    The players take turns, and each drops every action that another single action dominates. So the
    actions left are those of `eliminate(payoffs, weak=weak, mixed=False)`. It works under `jit` and
    `vmap`. NumPy arrays, of Fractions too, are compared as they are and give NumPy arrays.

    Args:
        payoffs: a `NormalForm`, a `[player, *actions]` array, or an array per player as in
            `(A, B)`.
        weak: whether never worse and sometimes better is enough. Another order of elimination may
            then leave other actions.

    Returns:
        For each player, an `[action]` mask of those that are left.

    Raises:
        ValueError: if the shapes do not fit.

    Examples:
        >>> A, B = [[1, 1, 0], [0, 0, 2]], [[0, 2, 1], [3, 1, 0]]
        >>> [mask.tolist() for mask in jaxcfr.normal.iterated_dominance((A, B))]
        [[True, False], [False, True, False]]
    """
    tables = tables_of(payoffs)
    kept: tuple[Array, ...] = tuple(np.ones(count, bool) for count in tables[0].shape)
    if any(isinstance(table, jax.Array) for table in tables):
        return tuple(_eliminate(tables, kept, weak))
    has_dropped = True
    while has_dropped:
        kept, has_dropped = _take_turns(tables, kept, weak)
    return kept


@functools.partial(jit, static_argnames="weak")
def _eliminate(tables: Sequence[Any], kept: tuple[Any, ...], weak: bool) -> Any:
    start = kept, jnp.bool_(True)
    return lax.while_loop(lambda x: x[1], lambda x: _take_turns(tables, x[0], weak), start)[0]


def _take_turns(tables: Sequence[Any], before: tuple[Any, ...], weak: bool) -> tuple[Any, Any]:
    """The masks after each player has had one turn, and whether any action was dropped."""
    kept, has_dropped = list(before), False
    for player, table in enumerate(tables):
        profiles = joint(kept[:player] + kept[player + 1 :]) > 0
        beats = dominates_on(by_action(table, player), profiles, weak)
        # Dominance is transitive, so dropping these at once or one by one leaves the same actions.
        dropped = kept[player] & (beats & kept[player][:, None]).any(0)
        kept[player], has_dropped = kept[player] & ~dropped, has_dropped | dropped.any()
    return tuple(kept), has_dropped
