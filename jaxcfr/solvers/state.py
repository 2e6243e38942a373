"""What a solver remembers between iterations, and the policies that it holds."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation.passes import StrategyReader
from jaxcfr.game import Game
from jaxcfr.kernels.buckets import BucketMap
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.stages import BoardView, PlayerStage, Stage, on_board
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down
from jaxcfr.kernels.xla import materialise
from jaxcfr.solvers.rules import RuleState

# With a player's number, the key in `SolverState.extras` of the digest of their buckets.
BUCKETS = "buckets"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlayerState:
    """One player's part of one stage. After the first stage, arrays have a first axis of boards.

    In a game of several stages memory is what limits speed and size, so there nothing is kept that
    can be computed again.
    """

    rule_state: tuple[RuleState, ...]  # per block, with a leading axis of levels
    strategy: Blocks | None  # None where it is `rule_state`, normalised
    plan: jax.Array | None  # [slot]: the realization plan of `strategy`; None in several stages
    # [slot]: weights in proportion to the solver's answer. That is the weighted sum of past plans,
    # or for a rule with `last_iterate` the latest strategy.
    average: jax.Array

    def current(self, treeplex: Treeplex) -> Blocks:
        """The strategy that the next iteration plays."""
        return treeplex.normalise(self.rule_state) if self.strategy is None else self.strategy

    def averaged(self, treeplex: Treeplex) -> Blocks:
        """The strategy that `average` stands for."""
        return treeplex.normalise(treeplex.split(self.average))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BucketState(PlayerState):
    """A player with a table of buckets: the first stage has its arrays, and the others none."""


PlayerStates: TypeAlias = tuple[tuple[PlayerState, ...], ...]  # per stage and player


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SolverState:
    """All that the next iteration needs. It is a pytree, made by `Solver.init`.

    Its arrays are padded. Read it with `Solver.policy`, `Solver.current_policy` and `regrets`.

    Attributes:
        player_states: per stage and player, the rule's state, the strategy and the average.
        iteration: an integer scalar: how many are done.
        extras: a method's own arrays by name, such as its count of nodes touched.
        regrets_leaf: which leaf of the rule's state holds its regrets, if any.
        is_complete: whether the arrays are laid out for `Game.complete`.
        is_abstract: whether they are those of `Game.abstract`.
    """

    player_states: PlayerStates
    iteration: jax.Array
    extras: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    regrets_leaf: int | None = static(None)
    is_complete: bool = static(False)
    is_abstract: bool = static(False)

    @property
    def dtype(self) -> np.dtype[np.floating]:
        """The precision of the run."""
        return self.player_states[0][0].average.dtype


def bucket_maps(stages: Sequence[Stage], states: PlayerStates) -> dict[int, BucketMap]:
    """The buckets of the players who learn in a table of them."""
    pairs = enumerate(zip(stages[0].players, states[0], strict=False))
    return {
        player: own.bucket_map
        for player, (own, state) in pairs
        if own.bucket_map is not None and isinstance(state, BucketState)
    }


def learning_game(game: Game, state: SolverState) -> Game:
    """The game that the state's arrays are laid out for: this one, or its abstract game."""
    game = game.abstract if state.is_abstract and game.abstract else game
    return game.complete() if state.is_complete else game


def game_of(game: Game, state: SolverState) -> Game:
    """The game in the layout that the state has. It refuses a state that does not fit."""
    if state.is_abstract and game.abstract:
        return dataclasses.replace(game, abstract=game_of(game.abstract, state))
    game = learning_game(game, state)
    shapes = [[own.shape for own in stage.players] for stage in game.stages]
    for player, buckets in bucket_maps(game.stages, state.player_states).items():
        for index, stage in enumerate(shapes):
            stage[player] = (0,) if index else buckets.table.shape
    if [[own.average.shape for own in stage] for stage in state.player_states] != shapes:
        raise ValueError("the state is a batch or from another game: its shapes do not fit")
    return game


@jit
def with_plans(game: Game, state: SolverState) -> SolverState:
    """The state with the realization plans of its strategies, if its game keeps them."""
    if len((game := learning_game(game, state)).stages) > 1:
        return state

    def planned(stage: PlayerStage, own: PlayerState) -> PlayerState:
        if isinstance(own, BucketState):
            return own
        entry = jnp.ones((1, *stage.treeplex.hands), state.dtype)
        plan = down(stage.treeplex, own.current(stage.treeplex), entry)
        return dataclasses.replace(own, plan=plan)

    states = tuple(map(planned, game.stages[0].players, state.player_states[0]))
    return dataclasses.replace(state, player_states=(states,))


def _bucket_weights(
    game: Game, state: SolverState, weights: Callable[[PlayerState, Treeplex], Blocks], dtype: Any
) -> dict[int, list[jax.Array]]:
    """For each player who learns by buckets, `BucketMap.gather` of some weights in their state."""
    states, players = state.player_states[0], game.stages[0].players
    if not (state.is_abstract and game.abstract):
        return {
            player: own.gather(weights(states[player], own.table.treeplex), dtype)
            for player, own in bucket_maps(game.stages, state.player_states).items()
        }
    found, smaller = {}, learning_game(game, state)
    for player, (own, numbering) in enumerate(zip(players, smaller.numberings, strict=True)):
        assert own.bucket_map is not None
        treeplex = smaller.stages[0].players[player].treeplex
        shared = numbering.gather([treeplex.join(weights(states[player], treeplex), dtype)])
        found[player] = own.bucket_map.gather(own.bucket_map.in_table(shared), dtype)
    return found


def average_reader(game: Game, state: SolverState, dtype: Any) -> StrategyReader:
    """A function that gives the average policy's blocks on a board, normalised in `dtype`."""
    gathered = _bucket_weights(game, state, lambda x, t: t.split(x.average.astype(dtype)), dtype)

    def strategy_at(view: BoardView, player: int) -> Blocks:
        if player in gathered and (buckets := game.stages[0].players[player].bucket_map):
            stage = buckets.maps[view.stage]
            average = stage.on_board(gathered[player][view.stage], view.board)
        else:
            average = on_board(state.player_states[view.stage][player].average, view.board)
        treeplex = view.treeplexes[player]
        return treeplex.normalise(treeplex.split(materialise(average.astype(dtype))))

    return strategy_at


@functools.partial(jit, static_argnums=2)
def state_policy(
    game: Game, state: SolverState, strategy: Callable[[PlayerState, Treeplex], Blocks]
) -> tuple[jax.Array, ...]:
    """Each player's array in a policy, where `strategy` is `PlayerState.current` or `averaged`."""
    dtype, by_bucket = state.dtype, _bucket_weights(game, state, strategy, state.dtype)

    def by_slot(treeplex: Treeplex, own: PlayerState) -> jax.Array:
        return treeplex.join(strategy(own, treeplex), dtype)

    def in_stage(player: int, index: int) -> Any:
        stage = game.stages[index].players[player]
        if player not in by_bucket or (own := game.stages[0].players[player].bucket_map) is None:
            return stage.map_boards(dtype, by_slot, state.player_states[index][player])
        gathered = by_bucket[player]

        def from_buckets(treeplex: Treeplex, kind: Any) -> jax.Array:
            # Hands that cannot be held have no bucket, so they come out uniform.
            weights = gathered[index] if kind is None else gathered[index][kind].T
            return treeplex.join(treeplex.normalise(treeplex.split(weights)), dtype)

        return stage.map_boards(dtype, from_buckets, own.maps[index].kind)

    def probabilities(player: int) -> jax.Array:
        stages = [in_stage(player, index) for index in range(len(game.stages))]
        # Play is uniform at the infosets that have no slots, where no choice can matter.
        numbering = game.numberings[player]
        return numbering.gather(stages, 1 / jnp.asarray(numbering.width, dtype))

    return tuple(map(probabilities, range(game.num_players)))
