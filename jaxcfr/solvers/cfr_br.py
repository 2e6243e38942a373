"""Methods that put best responses inside CFR: CFR-BR, and best responses at zero reach."""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.stages import BoardView, Play
from jaxcfr.kernels.treeplex import Treeplex, down, expectation, maximum, up
from jaxcfr.kernels.xla import materialise
from jaxcfr.solvers.rules import Feedback, Rule, no_regrets, regrets_leaf
from jaxcfr.solvers.solver import Solver, Traits
from jaxcfr.solvers.state import BucketState, PlayerState, PlayerStates, SolverState
from jaxcfr.solvers.update_pass import Timestep, Visit, current_play, update_pass, update_player
from jaxcfr.utils.checks import check_flag


class CFRBestResponse(Solver):
    """CFR-BR: the learner always faces an exact best response to its current strategy.

    Johanson, Bard, Burch and Bowling, 2012. The responder splits ties evenly. In an abstracted
    game only the learner keeps to the buckets.

    Attributes:
        seat: the one player who learns, while the other's policy is the mean of its responses.
            With None each learns, against a responder of its own.
    """

    seat: int | None = static(None)

    stores_strategy = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.seat, bool | float) or self.seat not in (None, 0, 1):
            raise ValueError(f"seat must be 0, 1 or None for both, not {self.seat!r}")

    @property
    def traits(self) -> Traits:
        return super().traits._replace(any_game=False, abstract_game=False)

    def nodes_touched(self, game: Game, state: SolverState) -> jax.Array:
        return len(self.turns(game)) * super().nodes_touched(game, state)

    def uses_buckets(self, player: int) -> bool:
        return self.seat in (None, player)

    def turns(self, game: Game) -> list[list[int]]:
        return [[0], [1]] if self.seat is None else [[self.seat]]

    def update(
        self, game: Game, timestep: Timestep, players: list[int], states: PlayerStates
    ) -> PlayerStates:
        def respond(visit: Visit) -> tuple[jax.Array, PlayerState]:
            values = up(visit.treeplex, visit.immediate, visit.played.strategy, maximum)
            return values.entries, update_player(_Greedy(), timestep, visit, values)

        # The other player's strategy becomes a best response, and then the learner updates.
        other = 1 - players[0]
        _, facing = update_pass(game.stages, [other], _set_free(game, states, other), respond)
        learned = super().update(game, timestep, players, facing)
        if self.seat is not None:
            return learned
        # Both learn, so the responder's own state is put back.
        return tuple(
            (old[0], new[1]) if other == 0 else (new[0], old[1])
            for old, new in zip(states, learned, strict=True)
        )


def _set_free(game: Game, states: PlayerStates, player: int) -> PlayerStates:
    """The states, with room for this player to play differently at every infoset."""
    if not isinstance(states[0][player], BucketState):
        return states
    dtype = states[0][0].average.dtype

    def blank(treeplex: Treeplex) -> PlayerState:
        zeros = jnp.zeros((treeplex.num_slots, *treeplex.hands), dtype)
        return PlayerState((None,) * len(treeplex.blocks), treeplex.split(zeros), None, zeros)

    return tuple(
        (*old[:player], stage.players[player].map_boards(dtype, blank), *old[player + 1 :])
        for stage, old in zip(game.stages, states, strict=True)
    )


class _Greedy(Rule):
    """Plays the best actions evenly, and leaves the state of the solver's own rule as it is."""

    def update(self, state: Any, feedback: Feedback) -> tuple[jax.Array, Any]:
        # A second copy of the values could round below the maximum, and leave no action best.
        values = materialise(feedback.values)
        return values >= maximum(values, feedback.strategy, feedback.mask), state


class ZeroReach(Solver):
    """CFR with a best response wherever a player's own reach is zero, which no opponent can see.

    Brown and Sandholm, 2015, section 3.

    Attributes:
        guard: respond only below an action whose regret is at most minus its infoset's range of
            payoffs, so that this iteration cannot bring the action back.
    """

    guard: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("guard", self.guard)
        if self.guard and regrets_leaf(self.rule) is None:
            raise no_regrets("the guard")

    @property
    def traits(self) -> Traits:
        return Traits(any_game=False, warm_start=super().traits.warm_start)

    def prepare(self, game: Game) -> Game:
        game = super().prepare(game)
        return game.with_bounds() if self.guard and not self.runs_abstract(game) else game

    def update(
        self, game: Game, timestep: Timestep, players: list[int], states: PlayerStates
    ) -> PlayerStates:
        def update(visit: Visit) -> tuple[jax.Array, PlayerState]:
            treeplex, played = visit.treeplex, visit.played
            reach = played.plan if played.marks is None else played.marks
            unreached = tuple(own == 0 for own in treeplex.own_reach(reach))
            values = up(treeplex, visit.immediate, played.strategy, _best_if, unreached)
            return values.entries, update_player(self.rule, timestep, visit, values)

        play = functools.partial(_mark_guarded, self.rule, game) if self.guard else current_play
        return update_pass(game.stages, players, states, update, play)[1]


def _best_if(values: jax.Array, strategy: jax.Array, mask: jax.Array, free: jax.Array) -> jax.Array:
    return jnp.where(free, maximum(values, strategy, mask), expectation(values, strategy, mask))


def _mark_guarded(
    rule: Rule, game: Game, view: BoardView, player: int, own_state: PlayerState
) -> tuple[Play, PlayerState]:
    """Play on, with marks that are 0 below the actions that pass the guard."""
    played, _ = current_play(view, player, own_state)
    assert game.bounds is not None
    spreads = view.read(player, game.bounds.payoff_range[player], played.plan.dtype)
    kept = tuple(
        ((probabilities > 0) | (-spread < cast(jax.Array, rule.regrets(rule_state)))).astype(
            spread.dtype
        )
        for probabilities, rule_state, spread in zip(
            played.strategy, own_state.rule_state, spreads, strict=True
        )
    )
    entries = view.marks[player]
    assert entries is not None
    return played._replace(marks=down(view.treeplexes[player], kept, entries)), own_state
