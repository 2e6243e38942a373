"""Exact evaluators on the host. They check the policy, use float64 and return NumPy."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np

from jaxcfr.compiler.bucket_index import SpreadArray
from jaxcfr.compiler.decisions import Floats
from jaxcfr.evaluation import passes
from jaxcfr.game import Game
from jaxcfr.kernels.devices import device_name
from jaxcfr.loading import compile_game, load
from jaxcfr.policy import Policy, PolicyLike, host_policy
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_player
from jaxcfr.utils.display import NotedTuple


class _Figures(NamedTuple):
    values: Floats
    gains: Floats


class Evaluation(NotedTuple, _Figures):
    """Each player's expected value, and what each would gain by a best response.

    It unpacks as `values, gains`.

    Attributes:
        values: `[player]`: the expected payoffs.
        gains: `[player]`: what a best response would add to them.
        note: what the figures do not promise in this game, or nothing.
        device: the platform and kind of the device that measured them.
    """

    device = ""

    @property
    def nash_conv(self) -> float:
        """The sum of the gains."""
        return float(self.gains.sum())

    @property
    def exploitability(self) -> float:
        """The mean of the gains."""
        return self.nash_conv / len(self.gains)


class BestResponse(NamedTuple):
    """A player's best response.

    Attributes:
        value: what the player then expects to win: a float, or from `jaxcfr.pure` a JAX scalar.
        policy: the given policy, with that player's part replaced by a pure strategy.
    """

    value: float | jax.Array
    policy: Policy


class InfosetValues(NamedTuple):
    """One infoset under a policy.

    Values are counterfactual: divide by `others_reach` for the expected payoff once there.

    Attributes:
        probabilities: by action.
        action_values: by action.
        value: the mean of `action_values` under the policy.
        own_reach: the product of the player's own probabilities on the way here.
        others_reach: that of chance and the other players, summed over the infoset's histories.
    """

    probabilities: dict[str, float]
    action_values: dict[str, float]
    value: float
    own_reach: float
    others_reach: float


def evaluate(game: GameLike, policy: PolicyLike) -> Evaluation:
    """Measure a policy by an exact best response for each player.

    Args:
        game: a compiled game, or anything that `load` takes.
        policy: a `Policy`, a dict as `Policy.to_dict` gives, or an OpenSpiel policy.

    Returns:
        The `[player]` values and gains, with `nash_conv` and `exploitability`.

    Raises:
        ValueError: if the policy is for another game, or is no distribution at some infoset.

    Examples:
        >>> game = jaxcfr.load("kuhn")
        >>> values, gains = jaxcfr.evaluate(game, jaxcfr.uniform_policy(game))
        >>> values.round(3), gains.round(3)
        (array([ 0.125, -0.125]), array([0.375, 0.542]))
    """
    game, policy = on_host(game, policy, by_bucket=True)
    with jax.enable_x64(True):
        figures = passes.measure_policy(game.arrays, policy.arrays)
        measured = Evaluation(*np.array(figures))
    measured.note, measured.device = game.outline.note, device_name(figures)
    return measured


def expected_values(game: GameLike, policy: PolicyLike) -> Floats:
    """What the players expect to win.

    Args:
        game: a compiled game, or anything that `load` takes.
        policy: a `Policy`, a dict or an OpenSpiel policy.

    Returns:
        `[player]`: the expected payoffs.
    """
    return evaluate(game, policy).values


def nash_conv(game: GameLike, policy: PolicyLike) -> float:
    """The sum over players of what a best response gains.

    Args:
        game: a compiled game, or anything that `load` takes.
        policy: a `Policy`, a dict or an OpenSpiel policy.

    Returns:
        A number that is 0 at a Nash equilibrium, in payoff units.
    """
    return evaluate(game, policy).nash_conv


def exploitability(game: GameLike, policy: PolicyLike) -> float:
    """NashConv divided by the number of players, as in OpenSpiel.

    Args:
        game: a compiled game, or anything that `load` takes.
        policy: a `Policy`, a dict or an OpenSpiel policy.

    Returns:
        A number that is 0 at a Nash equilibrium, in payoff units.
    """
    return evaluate(game, policy).exploitability


def best_response(game: GameLike, policy: PolicyLike, player: int) -> BestResponse:
    """A pure strategy that is best at every infoset. Ties go to the first action.

    Args:
        game: a compiled game, or anything that `load` takes.
        policy: a `Policy`, a dict or an OpenSpiel policy.
        player: who responds, from 0.

    Returns:
        The player's value, and the policy with their part replaced.
    """
    game, policy = on_host(game, policy)
    arrays, player = list(policy.probabilities), check_player(player, game.num_players)
    with jax.enable_x64(True):
        found = passes.best_actions(game.arrays, policy.arrays, player)
        value, arrays[player] = jax.device_get(found)
    return BestResponse(float(value), Policy(tuple(arrays), game.names))


def inspect(game: GameLike, policy: PolicyLike) -> dict[int, dict[str, InfosetValues]]:
    """List every infoset's probabilities, counterfactual values and reach by name.

    `jaxcfr.pure.counterfactual_values` and `jaxcfr.pure.reach` give the same as arrays.

    Args:
        game: a compiled game, or anything that `load` takes.
        policy: a `Policy`, a dict or an OpenSpiel policy.

    Returns:
        Player -> infoset -> its figures.
    """
    game, policy = on_host(game, policy)
    complete, report = game.complete().with_reach().arrays, {}
    for player, decisions in enumerate(game.outline.players):
        flat, places = decisions.flat, decisions.flat_position
        with jax.enable_x64(True):
            values = np.asarray(passes.action_values(complete, policy.arrays, player))
            others, own = map(
                np.ravel,
                jax.device_get(passes.reach_probabilities(complete, policy.arrays, player)),
            )
        probabilities = np.asarray(policy.probabilities[player])
        rows = map(
            InfosetValues,
            decisions.by_name(probabilities).values(),
            decisions.by_name(values).values(),
            flat.infoset_sums((probabilities * values).ravel()[places]).tolist(),
            own[places[flat.first]].tolist(),
            others[places[flat.first]].tolist(),
        )
        report[player] = dict(zip(flat.infosets, rows, strict=True))
    return report


def on_host(game: GameLike, policy: PolicyLike, by_bucket: bool = False) -> tuple[Game, Policy]:
    """A game in float64, and the checked policy for it.

    Args:
        by_bucket: whether the caller can read a policy that is kept by bucket.
    """
    if by_bucket and isinstance(policy, Policy) and isinstance(policy.arrays[0], SpreadArray):
        game = compile_game(game, None, None, with_state=False).on_host()
        if policy.names != game.names:
            raise ValueError(f"the policy is kept by bucket, for another game than {game.name}")
        return game, policy
    checked = host_policy(load(game).on_host(), policy)
    return checked.game, checked
