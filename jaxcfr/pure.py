"""The engine as pure functions, which work under `jit`, `vmap` and `grad`.

They follow the caller's precision, and check shapes but not values. The evaluators of the same
names in `jaxcfr` check a policy's values too, and use float64.

Arrays are in the order of a `Policy`: one for each player, `[sequence]`, or `[sequence, hand]` in a
game with private hands. Row 0 is the empty sequence, and each infoset's actions follow in order.
`Game.sequences` and `Game.hands` name the rows and columns, and `to_table` gives the same numbers
as `[infoset, action]`.

One iteration of CFR is three kernels: `realization_plans` down each player's own tree,
`immediate_values` for the payoffs, and a pass back up. `counterfactual_values` runs all three,
and `sample_advantages` estimates its regrets from random traversals.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation import passes
from jaxcfr.evaluation.host import BestResponse
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.sums import Data
from jaxcfr.kernels.treeplex import Reduction, expectation, maximum
from jaxcfr.loading import load
from jaxcfr.policy import Policy, check_shapes
from jaxcfr.sampling.advantages import AdvantageSamples, sample_advantages
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_player

__all__ = [
    "AdvantageSamples",
    "CounterfactualValues",
    "Reach",
    "best_response",
    "counterfactual_values",
    "expectation",
    "expected_values",
    "exploitability",
    "immediate_values",
    "maximum",
    "nash_conv",
    "policy_from_plans",
    "prepare",
    "reach",
    "realization_plans",
    "sample_advantages",
    "stack",
    "to_table",
]

_backed_up = jit(passes.backed_up, static_argnames=("player", "reduce"))


class CounterfactualValues(NamedTuple):
    """One player's values, weighted by the reach of chance and the other players.

    Divide by `Reach.others` for the expected payoff once there. A hand's weight in the player's
    own range counts as chance.

    Attributes:
        actions: `[sequence]` or `[sequence, hand]`: the value of taking the sequence's last action.
        infosets: the same shape: the value of the infoset where that action is taken.
        root: the value of the whole game, as a scalar or `[hand]`. Row 0 of the others repeats it.
    """

    actions: jax.Array
    infosets: jax.Array
    root: jax.Array

    @property
    def regrets(self) -> jax.Array:
        """How much better each action is than its infoset."""
        return self.actions - self.infosets


class Reach(NamedTuple):
    """The probability of reaching each sequence's infoset, in two factors.

    Attributes:
        own: `[sequence]` or `[sequence, hand]`: the product of the player's own probabilities.
        others: the same for chance and the other players, summed over the infoset's histories.
            Row 0 has the probability of each hand.
    """

    own: jax.Array
    others: jax.Array


def prepare(game: GameLike) -> Game:
    """Add to a game what the kernels need, so that it can be an argument of `jit` or `vmap`.

    That is a slot for every sequence, and the operators for `reach`. A game that a function closes
    over needs no preparing, and nor do the evaluators.

    Args:
        game: a compiled game, or anything that `load` takes.

    Returns:
        The same game, with the same policies.

    Raises:
        ValueError: if it has buckets and lacks some slots, since they fit only the slots it has.
    """
    game = load(game)
    if (complete := game.complete()) is not game and game.buckets is not None:
        raise ValueError(
            f"pure.prepare and pure.stack would lose the buckets of {game.name}, whose layout "
            "leaves out some infosets. Give the kernels the game without buckets, and for a "
            "solver use solver.prepare(game) or sweep"
        )
    return complete.with_reach()


def stack(games: Iterable[GameLike]) -> Game:
    """Join games of one shape along a new first axis, for `vmap` or `lax.map`.

    Args:
        games: compiled games, or anything that `load` takes. Their names may differ.

    Returns:
        A batch of prepared games with no names. A policy that comes from game i gets its names
        back as `Policy(probabilities, games[i].names)`.

    Raises:
        ValueError: if there are none, or their arrays differ in shape.
    """
    prepared = [prepare(game) for game in games]
    if not prepared:
        raise ValueError("a stack needs at least one game")
    shapes = [jax.tree.flatten(jax.tree.map(np.shape, game.arrays)) for game in prepared]
    for index, game in enumerate(prepared):
        if shapes[index] != shapes[0]:
            raise ValueError(
                f"games of a stack need arrays of one shape, but number {index}, {game!r} with "
                f"policies of {game.shapes}, is laid out unlike the first, with "
                f"{prepared[0].shapes}. If only their payoffs differ, give each as "
                "game.with_payoffs(game.payoffs), whose shapes do not depend on them"
            )

    def joined(*leaves: Data) -> Data:
        # NumPy arrays stay NumPy, since JAX would round float64 to the caller's precision.
        is_jax = any(isinstance(x, jax.Array) for x in leaves)
        return jnp.stack(leaves) if is_jax else np.stack(leaves)

    batch: Game = jax.tree.map(joined, *(game.arrays for game in prepared))
    return batch


def expected_values(game: Game, policy: Policy) -> jax.Array:
    """What the players expect to win.

    Args:
        game: a compiled game.
        policy: how everyone plays.

    Returns:
        `[player]`: the expected payoffs.
    """
    return jnp.asarray(passes.expected_payoffs(game.arrays, policy.arrays_for(game)))


def nash_conv(game: Game, policy: Policy) -> jax.Array:
    """The sum over players of what a best response gains.

    Args:
        game: a compiled game.
        policy: how everyone plays.

    Returns:
        A scalar, which is 0 at a Nash equilibrium.
    """
    return jnp.sum(passes.measure_policy(game.arrays, policy.arrays_for(game))[1])


def exploitability(game: Game, policy: Policy) -> jax.Array:
    """NashConv divided by the number of players, as in OpenSpiel.

    Args:
        game: a compiled game.
        policy: how everyone plays.

    Returns:
        A scalar, in payoff units.
    """
    return nash_conv(game, policy) / game.num_players


def best_response(game: Game, policy: Policy, player: int) -> BestResponse:
    """A pure strategy that is best at every infoset. Ties go to the first action.

    Args:
        game: a compiled game.
        policy: how the other players play.
        player: who responds. It cannot be traced.

    Returns:
        The scalar value, and the policy with the player's part replaced.
    """
    arrays, player = list(policy.arrays_for(game)), check_player(player, game.num_players)
    value, arrays[player] = passes.best_actions(game.arrays, tuple(arrays), player)
    return BestResponse(value, Policy(tuple(arrays), game.names))


def realization_plans(game: Game, policy: Policy) -> tuple[jax.Array, ...]:
    """The pass down: the product of a player's own probabilities along each sequence.

    Args:
        game: a compiled game; see `prepare`.
        policy: how everyone plays.

    Returns:
        Per player, `[sequence]` or `[sequence, hand]`.
    """
    return tuple(passes.plans_of(game.complete().arrays, policy.arrays_for(game)))


def policy_from_plans(game: Game, plans: Sequence[Data]) -> Policy:
    """Undo `realization_plans`, as when plans have been averaged.

    Args:
        game: a compiled game; see `prepare`.
        plans: per player, `[sequence]` or `[sequence, hand]`. Any positive multiple will do.

    Returns:
        The policy that plays each action in proportion to its plan, and uniformly where the
        player's plan does not lead.
    """
    check_shapes("plans", plans, game.shapes)
    return Policy(passes.policy_of(game.complete().arrays, tuple(plans)), game.names)


def immediate_values(game: Game, plans: Sequence[Data], player: int) -> jax.Array:
    """The payoff kernel: what a player wins after each sequence, before moving again.

    Its sum, weighted by the player's own plan, is the expected payoff. Where hold'em merges suits,
    a later board counts once here, however many it stands for.

    Args:
        game: a compiled game; see `prepare`.
        plans: everyone's realization plans.
        player: whose values. It cannot be traced.

    Returns:
        `[sequence]` or `[sequence, hand]`, weighted by chance and the other players' plans.
    """
    check_shapes("plans", plans, game.shapes)
    arguments = game.complete().arrays, tuple(plans), check_player(player, game.num_players)
    return jnp.asarray(passes.immediate_payoffs(*arguments))


def counterfactual_values(
    game: Game,
    policy: Policy,
    player: int,
    reduce: Reduction = expectation,
    extras: Sequence[Data] = (),
) -> CounterfactualValues:
    """The pass up: an action is worth its immediate value and the infosets that follow it.

    Args:
        game: a compiled game; see `prepare`.
        policy: how everyone plays.
        player: whose values. It cannot be traced.
        reduce: makes infosets' values from their actions': `expectation`, `maximum` for a best
            response, or your own `reduce(values, strategy, mask, *extras)`. Each of those is
            `[action, infoset]` or `[action, infoset, hand]`, with `mask` False on padding, and the
            result lacks the first axis. A locked infoset keeps the expectation.
        extras: arrays in the shape of the player's policy, for `reduce` to see.

    Returns:
        The value of each action, and of its infoset.

    Examples:
        >>> game = jaxcfr.load("leduc")
        >>> policy, pure = jaxcfr.uniform_policy(game), jaxcfr.pure
        >>> best = pure.counterfactual_values(game, policy, 0, pure.maximum)
        >>> best.actions.shape, len(game.hands(0)), round(float(best.root.sum()), 3)
        ((218, 6), 6, 2.088)
    """
    player, extras = check_player(player, game.num_players), tuple(extras)
    check_shapes("extras", extras, [game.shapes[player]] * len(extras))
    arguments = game.complete().arrays, policy.arrays_for(game), extras
    if reduce in (expectation, maximum):
        actions, infosets = _backed_up(*arguments, player, reduce)
    else:  # the caller's function may close over traced values, so its program is not kept
        once = jax.jit(functools.partial(passes.backed_up, player=player, reduce=reduce))
        actions, infosets = once(*arguments)
    return CounterfactualValues(actions, infosets, actions[0])


def reach(game: Game, policy: Policy, player: int) -> Reach:
    """How likely play is to come to each of a player's infosets.

    Args:
        game: a compiled game; see `prepare`.
        policy: how everyone plays.
        player: whose infosets. It cannot be traced.

    Returns:
        The player's own reach and the others', repeated for each action of an infoset.
    """
    arguments = (
        prepare(game).arrays,
        policy.arrays_for(game),
        check_player(player, game.num_players),
    )
    others, own = passes.reach_probabilities(*arguments)
    return Reach(own, others)


def to_table(game: Game, by_sequence: Data, player: int) -> Data:
    """Arrange an array over a player's sequences as `Policy.to_array` does a policy.

    Args:
        game: a compiled game. In hold'em it must have its names.
        by_sequence: `[sequence]` or `[sequence, hand]`.
        player: whose array it is. It cannot be traced.

    Returns:
        `[infoset, action]`, with 0 at illegal actions. Rows follow `game.infosets(player)` and
        columns `game.columns(player)`.
    """
    check_shapes(
        "by_sequence", [by_sequence], [game.shapes[check_player(player, game.num_players)]]
    )
    return game.action_table(player).spread(by_sequence)
