"""Values and best responses as pure functions: a sweep down, the payoffs, and a sweep up."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.kernels.treeplex import Blocks, down, maximum, up
from jaxcfr.policy import Policy, to_strategies


class BestResponse(NamedTuple):
    """What a player wins by a best response, and the policy with that player's part replaced."""

    value: Any
    policy: Policy


def measure(game: Game, strategies: Sequence[Blocks], dtype: Any) -> jax.Array:
    """`[2, player]`: each player's expected value, and what a best response would add to it."""
    plans = sequence_plans(game, strategies, dtype)
    columns = []
    for player, seat in enumerate(game.seats):
        immediate = game.immediate_values(player, plans)
        value = jnp.sum(immediate * plans[player])
        best = up(seat.treeplex, immediate, strategies[player], maximum).root
        columns.append(jnp.stack([value, jnp.maximum(best - value, 0)]))
    return jnp.stack(columns, axis=1)


def sequence_plans(game: Game, strategies: Sequence[Blocks], dtype: Any) -> tuple[jax.Array, ...]:
    """Every player's sequence probabilities."""
    return tuple(
        down(seat.treeplex, strategy, jnp.ones(seat.treeplex.num_slots, dtype))
        for seat, strategy in zip(game.seats, strategies, strict=True)
    )


@jax.jit
def measure_policy(game: Game, policy: Policy) -> jax.Array:
    """`measure` for a policy."""
    return measure(game, *_laid_out(game, policy))


def expected_values(game: Game, policy: Policy) -> jax.Array:
    """`[player]`: the expected payoffs."""
    return jnp.asarray(measure_policy(game, policy)[0])


def nash_conv(game: Game, policy: Policy) -> jax.Array:
    """The sum over players of what a best response gains."""
    return jnp.sum(measure_policy(game, policy)[1])


def exploitability(game: Game, policy: Policy) -> jax.Array:
    """NashConv divided by the number of players."""
    return nash_conv(game, policy) / game.num_players


@functools.partial(jax.jit, static_argnames="player")
def best_response(game: Game, policy: Policy, player: int) -> BestResponse:
    """A pure strategy that is best at every infoset. Ties go to the first action."""
    seat = game.seats[game.check_player(player)]
    strategies, dtype = _laid_out(game, policy)
    immediate = game.immediate_values(player, sequence_plans(game, strategies, dtype))
    action_values, _, value = up(seat.treeplex, immediate, strategies[player], maximum)
    choices = tuple(
        jax.nn.one_hot(jnp.where(mask, q, -jnp.inf).argmax(1), q.shape[1], axis=1, dtype=dtype)
        for q, mask in zip(action_values, seat.treeplex.masks, strict=True)
    )
    rows = jnp.asarray(seat.numbering.cell[0])
    first_actions = jnp.append(True, jnp.diff(rows, prepend=-1) > 0).astype(dtype)
    probabilities = list(policy.probabilities)
    probabilities[player] = seat.numbering.from_blocks(choices, first_actions)
    return BestResponse(value, Policy(tuple(probabilities), game.origin))


def _laid_out(game: Game, policy: Policy) -> tuple[tuple[Blocks, ...], Any]:
    dtype = jnp.result_type(*policy.probabilities)
    probabilities = tuple(jnp.asarray(vector, dtype) for vector in policy.probabilities)
    return to_strategies(game, Policy(probabilities, policy.origin)), dtype
