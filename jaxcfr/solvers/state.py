"""What a solver remembers between iterations, and the policies that it holds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.jitting import jit
from jaxcfr.kernels.buckets import Sharing, SharingSeat
from jaxcfr.kernels.stages import Seat, Site, Stage, locked_treeplex, on_board
from jaxcfr.kernels.sums import materialise
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down
from jaxcfr.policy import Policy

_NO_RULE = jax.tree.structure(None)
BUCKETS = "buckets"  # with a player's number, the tally that holds the digest of their buckets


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BucketLearner(Learner):
    """A player with buckets: the first stage has arrays over their table, and the others none."""


Learners: TypeAlias = tuple[tuple[Learner, ...], ...]  # per stage and player


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SolverState:
    """All that the next iteration needs."""

    learners: Learners
    iteration: jax.Array  # how many are done
    tallies: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # a method's own
    # As `rules.unknown_rule` gives it.
    unknown_rule: Any = dataclasses.field(default=_NO_RULE, metadata={"static": True})

    @property
    def dtype(self) -> Any:
        return self.learners[0][0].average.dtype


def sharings(stages: Sequence[Stage], learners: Learners) -> dict[int, Sharing]:
    """The buckets of the players who learn by them."""
    return {
        player: seat.sharing
        for player, (seat, learner) in enumerate(zip(stages[0].seats, learners[0], strict=False))
        if isinstance(seat, SharingSeat) and isinstance(learner, BucketLearner)
    }


def check_state(game: Game, state: SolverState) -> None:
    shapes = [[s.sequence.shape + s.treeplex.hands for s in stage.seats] for stage in game.stages]
    for player, sharing in sharings(game.stages, state.learners).items():
        for index, stage in enumerate(shapes):
            stage[player] = (0,) if index else sharing.table.sequence.shape
    if [[learner.average.shape for learner in stage] for stage in state.learners] != shapes:
        raise ValueError("the state is a batch or from another game: its shapes do not fit")


def over_boards(seat: Seat, dtype: Any, function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a function of a treeplex and one board's arrays to every board of a stage."""
    if seat.sequence.ndim == 1:
        return function(locked_treeplex(seat, None, dtype), *arrays)
    return jax.vmap(lambda board, *part: function(locked_treeplex(seat, board, dtype), *part))(
        jnp.arange(len(seat.sequence)), *arrays
    )


@jit
def with_plans(game: Game, state: SolverState) -> SolverState:
    """The state with the plans of its strategies, if the game is one that keeps them."""
    if len(game.stages) > 1:
        return state
    learners = []
    for seat, learner in zip(game.stages[0].seats, state.learners[0], strict=True):
        if not isinstance(learner, BucketLearner):
            entry = jnp.ones((1, *seat.treeplex.hands), state.dtype)
            plan = down(seat.treeplex, learner.current(seat.treeplex), entry)
            learner = dataclasses.replace(learner, plan=plan)
        learners.append(learner)
    return dataclasses.replace(state, learners=(tuple(learners),))


def average_reader(game: Game, state: SolverState, dtype: Any) -> Callable[[Site, int], Blocks]:
    """A function that gives the average policy's blocks at a site, normalised in `dtype`."""
    shared, gathered = sharings(game.stages, state.learners), {}
    for player, sharing in shared.items():
        average = state.learners[0][player].average.astype(dtype)
        gathered[player] = sharing.gather(sharing.table.treeplex.split(average), dtype)

    def strategy_at(site: Site, player: int) -> Blocks:
        if player in shared:
            stage = shared[player].maps[site.stage]
            average = stage.on_site(gathered[player][site.stage], site.board)
        else:
            average = on_board(state.learners[site.stage][player].average, site.board)
        treeplex = site.treeplexes[player]
        return treeplex.normalise(treeplex.split(materialise(average.astype(dtype))))

    return strategy_at


def _policy(game: Game, state: SolverState, strategy: Callable[..., Blocks]) -> Policy:
    check_state(game, state)
    dtype, shared = state.dtype, sharings(game.stages, state.learners)

    def by_slot(treeplex: Treeplex, learner: Learner) -> jax.Array:
        return treeplex.join(strategy(learner, treeplex), dtype)

    def lifted(player: int, index: int) -> Any:
        sharing, seat = shared[player], game.stages[index].seats[player]
        chosen = strategy(state.learners[0][player], sharing.table.treeplex)
        gathered, kind = sharing.gather(chosen, dtype)[index], sharing.maps[index].kind

        def on_one(treeplex: Treeplex, kind: Any) -> jax.Array:
            # Hands that cannot be held have no bucket, so they come out uniform.
            weights = gathered if kind is None else gathered[kind].T
            return treeplex.join(treeplex.normalise(treeplex.split(weights)), dtype)

        return over_boards(seat, dtype, on_one, kind)

    probabilities = []
    for player, numbering in enumerate(game.numberings):
        stages = [
            lifted(player, index)
            if player in shared
            else over_boards(stage.seats[player], dtype, by_slot, state.learners[index][player])
            for index, stage in enumerate(game.stages)
        ]
        # Play is uniform where no choice can matter.
        probabilities.append(numbering.gather(stages, 1 / jnp.asarray(numbering.width, dtype)))
    return Policy(tuple(probabilities), game.origin)


state_policy = jit(_policy, static_argnums=2)
