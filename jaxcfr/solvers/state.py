"""What a solver remembers between iterations, and the policies that it holds."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.kernels.stages import Seat, locked_treeplex
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down
from jaxcfr.policy import Policy


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Learner:
    """One player's part of one stage. After the first stage, arrays have a first axis of boards.

    In a game of several stages memory is what limits speed and size, so there nothing is kept that
    can be computed again.
    """

    memory: tuple[Any, ...]  # per block: the rule's state, with a leading level axis
    strategy: Blocks | None  # None if it is `memory`, normalised
    plan: jax.Array | None  # [slot]: the sequence probabilities of `strategy`
    average: jax.Array  # [slot]: the weighted sum of past plans

    def current(self, treeplex: Treeplex) -> Blocks:
        return treeplex.normalise(self.memory) if self.strategy is None else self.strategy

    def averaged(self, treeplex: Treeplex) -> Blocks:
        return treeplex.normalise(treeplex.split(self.average))


Learners: TypeAlias = tuple[tuple[Learner, ...], ...]  # per stage and player


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SolverState:
    """All that the next iteration needs."""

    learners: Learners
    iteration: jax.Array  # how many are done
    tallies: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # a method's own

    @property
    def dtype(self) -> Any:
        return self.learners[0][0].average.dtype


def check_state(game: Game, state: SolverState) -> None:
    shapes = [[s.sequence.shape + s.treeplex.hands for s in stage.seats] for stage in game.stages]
    if [[learner.average.shape for learner in stage] for stage in state.learners] != shapes:
        raise ValueError("the state is a batch or from another game: its shapes do not fit")


def over_boards(seat: Seat, dtype: Any, function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a function of a treeplex and one board's arrays to every board of a stage."""
    if seat.sequence.ndim == 1:
        return function(locked_treeplex(seat, None, dtype), *arrays)
    return jax.vmap(lambda board, *part: function(locked_treeplex(seat, board, dtype), *part))(
        jnp.arange(len(seat.sequence)), *arrays
    )


@jax.jit
def with_plans(game: Game, state: SolverState) -> SolverState:
    """The state with the plans of its strategies, if the game is one that keeps them."""
    if len(game.stages) > 1:
        return state
    learners = []
    for seat, learner in zip(game.stages[0].seats, state.learners[0], strict=True):
        entry = jnp.ones((1, *seat.treeplex.hands), state.dtype)
        plan = down(seat.treeplex, learner.current(seat.treeplex), entry)
        learners.append(dataclasses.replace(learner, plan=plan))
    return dataclasses.replace(state, learners=(tuple(learners),))


def _policy(game: Game, state: SolverState, strategy: Callable[..., Blocks]) -> Policy:
    check_state(game, state)
    dtype = state.dtype

    def by_slot(treeplex: Treeplex, learner: Learner) -> jax.Array:
        return treeplex.join(strategy(learner, treeplex), dtype)

    probabilities = []
    for player, numbering in enumerate(game.numberings):
        stages = [
            over_boards(stage.seats[player], dtype, by_slot, learners[player])
            for stage, learners in zip(game.stages, state.learners, strict=True)
        ]
        # Play is uniform where no choice can matter.
        probabilities.append(numbering.gather(stages, 1 / jnp.asarray(numbering.width, dtype)))
    return Policy(tuple(probabilities), game.origin)


state_policy = jax.jit(_policy, static_argnums=2)
