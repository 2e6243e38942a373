"""The state that a run starts from, on its devices: a fresh one, or a saved one written over it.

The fresh state supplies the numbers for the padding. It is overwritten in place, a few boards at a
time, so a run that fitted the memory can be resumed.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import bytes_of, jit
from jaxcfr.kernels.devices import first_device
from jaxcfr.runner.placement import Placement, on_each_device
from jaxcfr.solvers.state import PlayerState, with_plans
from jaxcfr.solvers.unpadding import Padder, check_buckets, readable, take_rows
from jaxcfr.storage.checkpoint import Checkpoint
from jaxcfr.utils.pieces import pieces

# A stage of up to so many pieces is made whole on the host, which needs no program to be compiled.
_FEW_PIECES = 8


def starting_state(
    game: Game,
    saved: Checkpoint | None,
    placement: Placement,
    init: Any,
    arguments: tuple[Any, Any],
) -> Any:
    """The state for a run's first iteration.

    Args:
        game: the game on the host, as the solver has prepared it.
        saved: the run to go on from, if any.
        placement: where the run's arrays live.
        init: the compiled program that makes a fresh state from `arguments`.
        arguments: the solver and the game, on their devices.
    """
    advice = "free any earlier result, and resume from its file; or else use a smaller game"
    device = first_device(arguments)
    placement.require_room(init.out_info, device, "the solver's state", advice)
    fresh = init(*arguments)
    if saved is None:
        return fresh
    check_buckets(saved.extras, placement.read(fresh.extras))
    game, by_player = game.on_host(), []
    for player, states in enumerate(zip(*fresh.player_states, strict=True)):
        with saved.reading():
            padder = Padder(game, player, saved.player_states[player], fresh)
        restored = [
            _overwritten(states[index], index, padder, placement, saved)
            for index in range(len(padder.stages))
        ]
        by_player.append((*restored, *states[len(restored) :]))
    count, extras = placement.put(
        (np.asarray(saved.iterations, fresh.iteration.dtype), saved.extras)
    )
    player_states = tuple(zip(*by_player, strict=True))
    state = dataclasses.replace(fresh, player_states=player_states, iteration=count, extras=extras)
    if len(player_states) > 1:
        return state
    # A game of one stage also keeps each player's realization plan, which no file holds.
    plan = on_each_device(with_plans, placement.mesh)
    return jit(plan, out_shardings=init.output_shardings, donate_argnums=1)(arguments[1], state)


def _overwritten(
    own: PlayerState, index: int, padder: Padder, placement: Placement, saved: Checkpoint
) -> Any:
    """One player's saved state in one stage. The fresh one, `own`, is used up."""
    if not index:
        with saved.reading():
            whole = padder.pad(0, jax.tree.map(np.array, placement.read(own)))
        _delete(own)
        return placement.put(whole)

    def padded(places: Any) -> list[PlayerState]:
        """Each local part's state on its boards at these places."""
        with saved.reading():
            return [
                padder.pad(
                    index,
                    jax.tree.map(lambda x: take_rows(readable(x), (places,)), part.arrays),
                    places if part.boards is None else part.boards[index][places],
                )
                for part in placement.parts(own)
            ]

    count = len(own.average) // placement.size
    chunks = pieces(count, math.ceil(bytes_of(own) / len(own.average)))
    if len(chunks) <= _FEW_PIECES:
        parts = padded(np.arange(count))
        _delete(own)
        return placement.join(parts)
    length = chunks[0].stop
    for chunk in chunks:
        start = chunk.stop - length  # the last overlaps the one before, so that all have one shape
        part = placement.join(padded(np.arange(start, chunk.stop)))
        own = jax.block_until_ready(_writer(placement.mesh)(own, part, np.int32(start)))
    return own


@functools.cache
def _writer(mesh: Mesh | None) -> Any:
    """A program that replaces some boards of each device's arrays, in place."""

    def write(arrays: Any, part: Any, start: jax.Array) -> Any:
        update = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(update, arrays, part)

    return jit(on_each_device(write, mesh), donate_argnums=0)


def _delete(arrays: Any) -> None:
    """Free arrays before those that replace them arrive."""
    for array in jax.tree.leaves(arrays):
        array.delete()
