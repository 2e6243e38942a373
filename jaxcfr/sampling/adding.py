"""Sums by indices that are known only at run time, with the same bits on every run."""

import jax
import jax.numpy as jnp
from jax import lax


def add_at(sums: jax.Array, index: jax.Array, terms: jax.Array) -> jax.Array:
    """`sums.at[index].add(terms)` for a vector and indices within it."""
    added: jax.Array = lax.platform_dependent(
        sums, index.ravel(), terms.ravel().astype(sums.dtype), cpu=_in_turn, default=by_sorting
    )
    return added


def _in_turn(sums: jax.Array, index: jax.Array, terms: jax.Array) -> jax.Array:
    # A CPU adds the terms one after another, where a GPU's threads would race.
    return sums.at[index].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def by_sorting(sums: jax.Array, index: jax.Array, terms: jax.Array) -> jax.Array:
    """Gather equal indices into runs, sum each run by a fixed tree, and write it once."""

    def join(left: tuple[jax.Array, ...], right: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        return right[0], right[1] + jnp.where(left[0] == right[0], left[1], 0)

    index, running = lax.associative_scan(join, tuple(lax.sort((index, terms), is_stable=True)))
    ends_run = jnp.append(index[:-1] != index[1:], True)
    nowhere = len(sums) + jnp.arange(len(index), dtype="uint32")
    targets = jnp.where(ends_run, index.astype("uint32"), nowhere)
    return sums.at[targets].add(running, mode="drop", unique_indices=True)
