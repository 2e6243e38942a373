"""Put a saved state on the devices of a run."""

from typing import Any

import jax

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.runner.placement import Placement, on_each_device
from jaxcfr.solvers.state import with_plans
from jaxcfr.solvers.unpadding import pad_state
from jaxcfr.storage.checkpoint import Checkpoint


def restored(
    game: Game, saved: Checkpoint, placement: Placement, init: Any, arguments: tuple[Any, Any]
) -> Any:
    """A saved state on the devices. A fresh one supplies the numbers for its padding.

    Args:
        game: the game on the host, as the solver has prepared it.
        saved: the run to go on from.
        placement: where the run's arrays live.
        init: the program that makes a fresh state from `arguments`.
        arguments: the solver and the game, on their devices.
    """
    # The fresh state is gone before the saved one arrives, so a run that fitted fits again.
    fresh = jax.device_get(placement.read_state(init(*arguments)))
    state = pad_state(game, saved.player_states, fresh, saved.iterations, saved.extras)
    del fresh
    state = placement.put_state(state)
    if len(game.stages) > 1:
        return state
    # A game of one stage also keeps each player's realization plan, which no file holds.
    plan = on_each_device(with_plans, placement.mesh)
    return jit(plan, out_shardings=init.output_shardings, donate_argnums=1)(arguments[1], state)
