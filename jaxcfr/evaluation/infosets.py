"""Reach and counterfactual values by infoset name."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation.host import on_host
from jaxcfr.evaluation.pure import sequence_plans
from jaxcfr.game import Game
from jaxcfr.kernels.treeplex import expectation, up
from jaxcfr.policy import Policy, to_strategies


class Infoset(NamedTuple):
    """One infoset under a policy.

    Values are counterfactual: divide by `others_reach` for the expected payoff once there.
    """

    probabilities: dict[str, float]
    action_values: dict[str, float]
    value: float
    own_reach: float  # the product of the player's own probabilities on the way here
    others_reach: float  # that of chance and the other players, summed over the histories


def inspect(game: Game, policy: Any) -> dict[int, dict[str, Infoset]]:
    """Player -> infoset -> its probabilities, counterfactual values and reach."""
    game, policy = on_host(game, policy)
    payoffs = game.payoffs
    with jax.enable_x64(True):
        sweeps = jax.device_get(_sweep(game.with_payoffs(payoffs), policy))
        # When every payoff is 1, a counterfactual value is the others' reach.
        unit_sweeps = jax.device_get(_sweep(game.with_payoffs(np.ones_like(payoffs)), policy))

    report = {}
    for player, decisions in enumerate(game.tree.players):
        probabilities = np.asarray(policy.probabilities[player])
        (plan, action_values), (_, unit_values) = sweeps[player], unit_sweeps[player]
        rows = map(
            Infoset,
            decisions.by_name(probabilities).values(),
            decisions.by_name(action_values).values(),
            decisions.infoset_sums(probabilities * action_values).tolist(),
            plan[decisions.parent].tolist(),
            unit_values[decisions.first].tolist(),
        )
        report[player] = dict(zip(decisions.infosets, rows, strict=True))
    return report


@jax.jit
def _sweep(game: Game, policy: Policy) -> list[tuple[jax.Array, jax.Array]]:
    """Per player, each sequence's probability and counterfactual value."""
    strategies = to_strategies(game, policy)
    plans = sequence_plans(game, strategies, jnp.float64)
    sweeps = []
    for player, seat in enumerate(game.seats):
        immediate = game.immediate_values(player, plans)
        values = up(seat.treeplex, immediate, strategies[player], expectation).actions
        plan = plans[player][seat.numbering.slot]
        sweeps.append((plan, seat.numbering.from_blocks(values, jnp.zeros_like(plan))))
    return sweeps
