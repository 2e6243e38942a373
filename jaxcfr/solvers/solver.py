"""The one CFR iteration, as pure functions of pytrees."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.kernels.stages import Play, Site, on_board, traverse
from jaxcfr.kernels.sums import materialise
from jaxcfr.kernels.treeplex import Treeplex, Values, down, expectation, up
from jaxcfr.policy import Policy
from jaxcfr.solvers.rules import Feedback, Rule, value_at
from jaxcfr.solvers.settings import Hyperparameter, Settings, check_hyperparameter
from jaxcfr.solvers.state import (
    Learner,
    SolverState,
    check_state,
    over_boards,
    state_policy,
    with_plans,
)


class Solver(Settings):
    """Counterfactual regret minimisation with any update rule.

    The methods are pure: use them under `jit`, `scan` and `vmap`. The solver is a pytree too, so
    as an argument of a jitted function it can change its numbers without a new compilation.

    Attributes:
        rule: how values change the strategy.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.
        name: what results and plots call it; by default the rule's class.
    """

    rule: Rule
    gamma: Hyperparameter = 0.0
    alternating: bool = True
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise ValueError(f"rule must be an instance of a jaxcfr.Rule, not {self.rule!r}")
        if not isinstance(self.alternating, bool):
            raise ValueError(f"alternating must be true or false, not {self.alternating!r}")
        check_hyperparameter("gamma", self.gamma, least=0)
        vars(self)["name"] = self.name or type(self.rule).__name__

    def init(self, game: Game, dtype: Any = None) -> SolverState:
        """Uniform play and no regrets, in `dtype` or else the caller's default precision."""
        state: SolverState = _init(self, game, jnp.result_type(float) if dtype is None else dtype)
        return state

    def step(self, game: Game, state: SolverState) -> SolverState:
        """One iteration, which updates every player."""
        after: SolverState = _step(self, game, state)
        return after

    def policy(self, game: Game, state: SolverState) -> Policy:
        """The average policy: the one that converges."""
        return Policy(state_policy(game, state, Learner.averaged).probabilities, game.origin)

    def current_policy(self, game: Game, state: SolverState) -> Policy:
        """The policy that the next iteration will play."""
        return Policy(state_policy(game, state, Learner.current).probabilities, game.origin)


@functools.partial(jax.jit, static_argnames="dtype")
def _init(solver: Solver, game: Game, dtype: Any) -> SolverState:
    derived = len(game.stages) > 1 and _plays_by_its_state(solver.rule, dtype)

    def learner(treeplex: Treeplex) -> Learner:
        zeros = tuple(jnp.zeros(mask.shape, dtype) for mask in treeplex.masks)
        return Learner(
            memory=tuple(_first_memory(solver.rule, block) for block in zeros),
            strategy=None if derived else treeplex.normalise(zeros),
            plan=None,
            average=jnp.zeros((treeplex.num_slots, *treeplex.hands), dtype),
        )

    learners = tuple(
        tuple(over_boards(seat, dtype, learner) for seat in stage.seats) for stage in game.stages
    )
    state: SolverState = with_plans(game, SolverState(learners, jnp.zeros((), int)))
    return state


def _plays_by_its_state(rule: Rule, dtype: Any) -> bool:
    """Whether the rule's state starts as zeros and is itself the weights, as with plain regrets."""
    zeros = jnp.zeros((2, 1, 1), dtype)
    if rule.init(zeros) is not zeros:
        return False
    weights, state = rule.update(
        zeros, Feedback(zeros, zeros[0], zeros, zeros == 0, zeros.sum() + 1)
    )
    return weights is state


def _first_memory(rule: Rule, zeros: jax.Array) -> Any:
    memory = jax.vmap(rule.init)(zeros)
    for leaf in jax.tree.leaves(memory):
        if leaf.shape[1:] not in (zeros.shape[1:], zeros.shape[2:], ()):
            raise ValueError(
                f"{type(rule).__name__}.init must give [action, infoset], [infoset] or scalar "
                f"arrays, but gave the shape {leaf.shape[1:]} for {zeros.shape[1:]}"
            )
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), memory)  # drops weak types


@jax.jit
def _step(solver: Solver, game: Game, state: SolverState) -> SolverState:
    check_state(game, state)
    iteration = state.iteration + 1
    t = iteration.astype(state.dtype)
    decay = ((t - 1) / t) ** value_at(solver.gamma, t)

    def play(site: Site, player: int, learners: Any) -> tuple[Play, Learner]:
        learner = on_board(learners[site.stage][player], site.board)
        if site.board is not None:
            # These are read many times, and the average only once.
            memory, strategy = materialise((learner.memory, learner.strategy))
            learner = Learner(memory, strategy, None, learner.average)
        strategy = learner.current(site.treeplexes[player])
        if learner.plan is None:
            return site.play(player, strategy), learner
        return Play(strategy, learner.plan), learner

    def finish(
        site: Site, player: int, played: Play, learner: Learner, immediate: jax.Array, learners: Any
    ) -> tuple[jax.Array, Any]:
        treeplex = site.treeplexes[player]
        values = up(treeplex, immediate, played.strategy, expectation)
        learner = _learn(solver.rule, treeplex, learner, played, values, t, decay)
        learners = [list(stage) for stage in learners]
        learners[site.stage][player] = site.write(learners[site.stage][player], learner)
        return values.entries, tuple(map(tuple, learners))

    learners, everyone = state.learners, range(game.num_players)
    for players in [[player] for player in everyone] if solver.alternating else [list(everyone)]:
        _, learners = traverse(game.stages, players, t.dtype, learners, play, finish)
    return SolverState(learners, iteration)


def _learn(
    rule: Rule,
    treeplex: Treeplex,
    learner: Learner,
    played: Play,
    values: Values,
    t: jax.Array,
    decay: jax.Array,
) -> Learner:
    seen = values.actions, values.infosets, played.strategy
    updates = treeplex.per_infoset(functools.partial(_update, rule, t), learner.memory, *seen)
    weights, memory = tuple(w for w, _ in updates), tuple(m for _, m in updates)
    average = learner.average * decay + played.plan
    if learner.strategy is None:
        return Learner(materialise(memory), None, None, average)
    # Normalising reads the weights twice, and both reads must round alike. With every read of the
    # old strategy and plan finished here, XLA can also overwrite them instead of copying.
    weights, memory, average = materialise((weights, memory, average))
    strategy = materialise(treeplex.normalise(weights))
    plan = None if learner.plan is None else down(treeplex, strategy, learner.plan)
    return Learner(memory, strategy, plan, average)


def _update(rule: Rule, t: jax.Array, memory: Any, *arrays: jax.Array) -> tuple[jax.Array, Any]:
    values, mean, strategy, mask = arrays
    output = rule.update(memory, Feedback(values, mean, strategy, mask, t))
    expected, found = (jax.tree.map(jnp.shape, x) for x in ((values, memory), output))
    if found != expected:
        raise ValueError(
            f"{type(rule).__name__}.update must return (weights, state) "
            f"of the shapes {expected}, not {found}"
        )
    cast: tuple[jax.Array, Any] = jax.tree.map(
        lambda new, old: jnp.asarray(new, old.dtype), output, (values, memory)
    )
    return cast
