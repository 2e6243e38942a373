"""The one CFR iteration, as pure functions of pytrees."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcfr.evaluation.pure import sequence_plans
from jaxcfr.game import Game
from jaxcfr.kernels.sums import materialise
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down, expectation, up
from jaxcfr.policy import Policy, from_strategies
from jaxcfr.solvers.rules import Feedback, Rule, value_at
from jaxcfr.solvers.settings import Hyperparameter, Settings, check_hyperparameter


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Learner:
    """One player's part of a solver's state."""

    memory: tuple[Any, ...]  # per block: the rule's state, with a leading level axis
    strategy: Blocks
    plan: jax.Array  # [slot]: the sequence probabilities of `strategy`
    average: jax.Array  # [slot]: the weighted sum of past plans


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SolverState:
    """All that the next iteration needs."""

    learners: tuple[Learner, ...]
    iteration: jax.Array  # how many are done

    @property
    def dtype(self) -> Any:
        return self.learners[0].plan.dtype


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
        return Policy(_average_policy(game, state).probabilities, game.origin)

    def current_policy(self, game: Game, state: SolverState) -> Policy:
        """The policy that the next iteration will play."""
        return Policy(_current_policy(game, state).probabilities, game.origin)


def check_state(game: Game, state: SolverState) -> None:
    slots = [(seat.treeplex.num_slots,) for seat in game.seats]
    if [learner.average.shape for learner in state.learners] != slots:
        raise ValueError("the state is a batch or from another game: its shapes do not fit")


def average_strategies(game: Game, averages: Sequence[jax.Array]) -> list[Blocks]:
    """Each player's sum of plans as a behaviour strategy."""
    return [
        seat.treeplex.normalise(seat.treeplex.split(average))
        for seat, average in zip(game.seats, averages, strict=True)
    ]


@jax.jit
def _average_policy(game: Game, state: SolverState) -> Policy:
    check_state(game, state)
    averages = [learner.average for learner in state.learners]
    return from_strategies(game, average_strategies(game, averages), state.dtype)


@jax.jit
def _current_policy(game: Game, state: SolverState) -> Policy:
    check_state(game, state)
    return from_strategies(game, [learner.strategy for learner in state.learners], state.dtype)


@functools.partial(jax.jit, static_argnames="dtype")
def _init(solver: Solver, game: Game, dtype: Any) -> SolverState:
    zeros = [tuple(jnp.zeros(m.shape, dtype) for m in seat.treeplex.masks) for seat in game.seats]
    strategies = [seat.treeplex.normalise(z) for seat, z in zip(game.seats, zeros, strict=True)]
    plans = sequence_plans(game, strategies, dtype)
    learners = tuple(
        Learner(tuple(_first_memory(solver.rule, z) for z in blocks), strategy, plan, plan * 0)
        for blocks, strategy, plan in zip(zeros, strategies, plans, strict=True)
    )
    return SolverState(learners, jnp.zeros((), int))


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

    learners = list(state.learners)
    for player, seat in enumerate(game.seats):
        plans = [learner.plan for learner in (learners if solver.alternating else state.learners)]
        immediate = game.immediate_values(player, plans)
        learners[player] = _learn(solver.rule, seat.treeplex, learners[player], immediate, t, decay)
    return SolverState(tuple(learners), iteration)


def _learn(
    rule: Rule,
    treeplex: Treeplex,
    learner: Learner,
    immediate: jax.Array,
    t: jax.Array,
    decay: jax.Array,
) -> Learner:
    values, means, _ = up(treeplex, immediate, learner.strategy, expectation)
    update = jax.vmap(functools.partial(_update, rule, t))
    updates = list(map(update, learner.memory, values, means, learner.strategy, treeplex.masks))
    weights, memory = tuple(w for w, _ in updates), tuple(m for _, m in updates)
    # Normalising reads the weights twice, and both reads must round alike. With every read of the
    # old strategy and plan finished here, XLA can also overwrite them instead of copying.
    average = learner.average * decay + learner.plan
    weights, memory, average = materialise((weights, memory, average))
    strategy = materialise(treeplex.normalise(weights))
    return Learner(memory, strategy, down(treeplex, strategy, learner.plan), average)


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
