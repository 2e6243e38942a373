"""Check what array rules give while they are traced, and cast it to fixed types."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcfr.compiling.rules import CHANCE, TERMINAL


def shaped(method: str, value: Any, dtype: Any, shape: tuple[int, ...] | None) -> jax.Array:
    """The value as an array of this shape, where None stands for any vector."""
    array = jnp.asarray(value)
    if array.ndim != 1 if shape is None else array.shape != shape:
        wanted = "a vector" if shape is None else f"an array of shape {shape}"
        raise ValueError(f"{method} must give {wanted}, not one of shape {array.shape}")
    return array.astype(jax.dtypes.canonicalize_dtype(dtype))


def as_mover(value: Any) -> jax.Array:
    mover = jnp.asarray(value)
    if mover.shape or jnp.issubdtype(mover.dtype, jnp.inexact):
        raise ValueError(f"player(state) must give one integer, not {jax.typeof(mover)}")
    return mover.astype("int32")


def is_bad_mover(mover: Any, players: int) -> Any:
    return (mover != TERMINAL) & ((mover < CHANCE) | (mover >= players))


def per_player(what: str, amounts: Any, players: int) -> jax.Array:
    vector = jnp.atleast_1d(jnp.asarray(amounts, float))
    if vector.shape != (players,):
        raise ValueError(
            f"{what} must be one number per player, of shape ({players},), not {jnp.shape(amounts)}"
        )
    return vector.astype(jax.dtypes.canonicalize_dtype(float))


def like(state: Any, child: Any, method: str) -> Any:
    """The child in the types of the state, if no value can be rounded by that."""

    def conform(before: jax.Array, after: Any) -> jax.Array:
        leaf = jnp.asarray(after)
        rounds = jnp.issubdtype(leaf.dtype, jnp.inexact) > jnp.issubdtype(before.dtype, jnp.inexact)
        if leaf.shape != before.shape or rounds or (before.dtype == bool != leaf.dtype):
            raise ValueError(
                f"{method} must keep the shapes and types of the initial state, but turns "
                f"{jax.typeof(before)} into {jax.typeof(leaf)}"
            )
        return leaf.astype(before.dtype)

    wanted: Any = jax.tree.structure(state)
    if wanted != jax.tree.structure(child):
        raise ValueError(
            f"{method} must give a state like the initial one, {wanted}, "
            f"not {jax.tree.structure(child)}"
        )
    return jax.tree.map(conform, state, child)
