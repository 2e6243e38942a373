"""Warm starts: a state that behaves as if T iterations of CFR had produced a given policy.

`warm_start` gives the formula. One pass over the reach finds each infoset's budget for its regrets,
and each step of a bisection is one more pass, with `softened` as its reduction. A last pass gives
the substitute values to `Solver.learn_at_once`, by which each method makes its own state.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxcfr.evaluation.passes import Arrays, measure_policy, strategy_reader
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.stages import BoardView, Play, on_board
from jaxcfr.kernels.sums import total
from jaxcfr.kernels.treeplex import BlockValues, expectation, maximum, up
from jaxcfr.policy import Policy
from jaxcfr.solvers.rules import RegretMatching
from jaxcfr.solvers.solver import Solver, require_abstract_game, require_constant_sum
from jaxcfr.solvers.state import PlayerState, SolverState
from jaxcfr.solvers.update_pass import Visit, update_pass
from jaxcfr.solvers.warm_buckets import bucket_means, learn_in_tables

# lambda / T is bisected on a log scale, to half a percent.
_LEAST_RATIO, _HALVINGS = 1e-34, 14
_NEWTON_STEPS = 5
_EARLY, _LATE = 12, 48  # the cold iterations that T is estimated from
_MOST_ITERATIONS = 1e9
_CFR = Solver(RegretMatching())


class WarmStart(NamedTuple):
    """What `warm_start` makes of a policy.

    Attributes:
        state: for the solver's `step`. It counts iterations from 0, which plain CFR does not read.
        iterations: the scalar T: how many the policy stands for.
        share: the scalar lambda: the share of CFR's bound that the regrets fill.
    """

    state: SolverState
    iterations: jax.Array
    share: jax.Array


def warm_start(
    solver: Solver, game: Game, policy: Policy, iterations: ArrayLike | None = None
) -> WarmStart:
    """Make a state that behaves as if T iterations of plain CFR had produced a policy.

    ```text
    R(I, a) = T (v(I, a) - u(I)), where u(I) is such that the sum over a of
    ((v(I, a) - u(I))+)^2 is lambda reach_others(I) payoff_range(I)^2 actions(I) / T
    ```

    Each infoset's substitute value u is backed up in place of the policy's mean. Bisection finds
    the least lambda at which the two players' substitute values claim no more than the real ones.
    It is pure in the solver, the policy and the count. Under `jit`, close over the game.

    Args:
        solver: any full-width method whose rule is that of `cfr`, with a uniform average.
        game: a compiled game with two players and constant sum. Any buckets need perfect recall.
        policy: the policy to start from. With buckets it is averaged over each one's members,
            weighted by the player's own reach.
        iterations: T. By default it is read off a power law fitted to a short cold run of the
            solver. It is lowered if it would take the regrets past CFR's bound.

    Returns:
        The state, whose average is the policy, with T and lambda.

    References:
        Brown and Sandholm, "Strategy-Based Warm Starting for Regret Minimization in Games",
        AAAI 2016.

    Examples:
        >>> game, solver = jaxcfr.load("kuhn"), jaxcfr.cfr()
        >>> state, _, _ = jaxcfr.warm_start(solver, game, jaxcfr.solve(game, "cfr+", 100).policy)
        >>> jaxcfr.exploitability(game, solver.policy(game, solver.step(game, state))) < 0.002
        True
    """
    check_warm_start(solver)
    require_constant_sum("a warm start", game, "Use a cold start")
    require_abstract_game("a warm start", game, instead="Use a cold start")
    game = solver.prepare(game)
    learning = game.abstract or game
    if not learning.is_on_host and None in (learning.reach, learning.bounds):
        raise ValueError("a warm start reads the game on the host: under jit, close over the game")
    learning = learning.with_reach().with_bounds()
    game = dataclasses.replace(game, abstract=learning) if game.abstract else learning
    arrays = game.arrays, policy.arrays_for(game)
    started: WarmStart = _warm_start(solver, *arrays, iterations)
    return started


def check_warm_start(solver: Solver) -> None:
    """Refuse a solver that cannot start warm, and say what can."""
    if solver.traits.warm_start:
        return
    if solver.traits.samples:
        reason = "substitute regrets stand for exact iterations, and not for samples. Use cfr"
    elif solver.start is not None:
        reason = "it has a start policy of its own. Give only one of the two"
    else:
        reason = (
            "the theory covers only the rule cfr with gamma=0. Use that, by itself or as a "
            "method's rule. Other rules do as well from a cold start, and better from a resume"
        )
    raise ValueError(f"{solver.name} cannot start warm: {reason}")


def softened(values: jax.Array, strategy: Any, mask: jax.Array, radius: jax.Array) -> jax.Array:
    """The reduction of a warm start: the v at which (values - v)+ has the length `radius`."""
    best = maximum(values, strategy, mask)
    gaps = jnp.where(mask, best - values, jnp.inf) / jnp.where(radius > 0, radius, 1)

    # The length is convex in the depth below the best, so Newton's steps fall straight to it.
    def newton(_: int, depth: jax.Array) -> jax.Array:
        regrets = jnp.maximum(depth - gaps, 0)
        squares, slope = total(regrets**2), total(regrets)
        return depth - (squares - jnp.sqrt(squares)) / jnp.where(slope > 0, slope, 1)

    depth: jax.Array = lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.ones_like(best))
    return best - radius * depth


@jit
def _warm_start(solver: Solver, game: Game, policy: Arrays, iterations: Any) -> WarmStart:
    cold = solver.init(game, strategy_reader(policy)[1])
    if (smaller := game.abstract) is None:
        return _substitute(solver, game, cold, policy, iterations)
    means = bucket_means(game, policy)
    if solver.runs_abstract(game):
        return _substitute(solver, smaller, cold, means, iterations)
    # Substitute values need a tree of buckets, so plain CFR finds them in the abstract game.
    count = _estimate(solver, game, cold, policy) if iterations is None else iterations
    plain, count, share = _substitute(_CFR, smaller, _CFR.init(smaller, cold.dtype), means, count)
    states = learn_in_tables(solver, game, cold, policy, means, plain, count)
    return WarmStart(dataclasses.replace(cold, player_states=states), count, share)


def _substitute(
    solver: Solver, game: Game, cold: SolverState, policy: Arrays, iterations: Any
) -> WarmStart:
    """The warm start in a game with no buckets, given the solver's first state."""
    strategy_at, dtype = strategy_reader(policy)
    assert game.bounds is not None
    payoff_range = game.bounds.payoff_range

    def play(view: BoardView, player: int, own_state: PlayerState) -> tuple[Play, PlayerState]:
        return view.play(player, strategy_at(view, player)), own_state

    def note_radius(visit: Visit) -> tuple[jax.Array, PlayerState]:
        """Keep in place of the rule's state the root of each infoset's budget at lambda / T = 1."""
        reach = up(visit.treeplex, visit.immediate, visit.played.strategy, expectation)
        spreads = visit.view.read(visit.player, payoff_range[visit.player], dtype)
        radii = tuple(
            jnp.sqrt(own.clip(0) * mask.sum(axis=1, dtype=dtype))[:, None] * spread
            for own, spread, mask in zip(reach.infosets, spreads, visit.treeplex.masks, strict=True)
        )
        return reach.entries, dataclasses.replace(visit.state, rule_state=radii)

    blank = _CFR.init(game, dtype).player_states
    _, with_radii = update_pass(game.reach_stages, [0, 1], blank, note_radius, play)

    def back_up(log_ratio: jax.Array, visit: Visit) -> BlockValues:
        budgets = with_radii[visit.view.stage][visit.player].rule_state
        radii = tuple(jnp.exp(log_ratio / 2) * x[:, 0] for x in on_board(budgets, visit.view.board))
        return up(visit.treeplex, visit.immediate, visit.played.strategy, softened, radii)

    def halve(_: int, ends: jax.Array) -> jax.Array:
        def claim(visit: Visit) -> tuple[jax.Array, PlayerState]:
            return back_up(ends.mean(), visit).entries, visit.state

        both = update_pass(game.stages, [0, 1], with_radii, claim, play)[0]
        claimed = sum(own.entries.sum() - own.expected for own in both)
        return jnp.where(claimed <= 0, ends.at[1].set(ends.mean()), ends.at[0].set(ends.mean()))

    _, log_ratio = lax.fori_loop(0, _HALVINGS, halve, jnp.log(jnp.array([_LEAST_RATIO, 1], dtype)))
    count = _estimate(solver, game, cold, policy) if iterations is None else iterations
    count = jnp.minimum(jnp.asarray(count, dtype), jnp.exp(-log_ratio))

    def learn(visit: Visit) -> tuple[jax.Array, PlayerState]:
        values = back_up(log_ratio, visit)
        return values.entries, solver.learn_at_once(count, visit, values)

    _, states = update_pass(game.stages, [0, 1], cold.player_states, learn, play)
    state = dataclasses.replace(cold, player_states=states)
    return WarmStart(state, count, count * jnp.exp(log_ratio))


def _estimate(solver: Solver, game: Game, cold: SolverState, policy: Arrays) -> jax.Array:
    """When a cold run would be as good as the policy, if NashConv falls as 1/sqrt(T) to 1/T."""

    def nash_conv(arrays: Arrays) -> jax.Array:
        return jnp.sum(measure_policy(game, arrays)[1])

    def run(state: SolverState, count: jax.Array) -> tuple[SolverState, jax.Array]:
        state = solver.advance(game, state, count)
        return state, nash_conv(solver.policy(game, state).arrays)

    _, measured = lax.scan(run, cold, jnp.array([_EARLY, _LATE - _EARLY]))
    tiny = np.finfo(measured.dtype).tiny
    early, late, given = jnp.log(jnp.append(measured, nash_conv(policy)).clip(tiny))
    power = jnp.clip((early - late) / jnp.log(_LATE / _EARLY), 0.5, 1)
    return jnp.clip(_LATE * jnp.exp((late - given) / power), 1, _MOST_ITERATIONS)
