"""Pruning: leave out what cannot matter for a while, and review it when it might.

A *review* chooses two sets, which then stay fixed until the next one:

- A sequence that has not been played for a long time is not *likely*, and the other players'
  passes take its reach to be 0. That is partial pruning.
- In `rbp` and `brp` an action of very negative regret is not *active*, nor is any below it.

After every iteration a cheap test asks whether either choice may have become wrong, and if so the
review comes at once. It first makes up for the iterations that pruned actions have missed.

The steps here only mask, which saves no time. `prune_compaction` lays out just what is visited
until the next review, and gives the same iterates.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.game import Game
from jaxcfr.kernels.stages import BoardView, Play, sum_boards
from jaxcfr.kernels.sums import largest
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down, expectation, maximum, up
from jaxcfr.solvers.node_counts import counting, nodes_per_iteration
from jaxcfr.solvers.prune_state import (
    PrunedRegretMatching,
    PruneState,
    Review,
    catch_up,
    needs_review,
    seen_so_far,
    weights,
)
from jaxcfr.solvers.settings import Hyperparameter, check_hyperparameter, value_at
from jaxcfr.solvers.solver import Solver, Traits
from jaxcfr.solvers.state import PlayerState, PlayerStates, SolverState
from jaxcfr.solvers.update_pass import Timestep, Visit, current_play, set_strategy, update_pass
from jaxcfr.utils.checks import check_flag

# A sequence counts as likely until the run is this many times as long as when it was last played.
_MEMORY = 4
# An interval lasts at most this share of the run.
_INTERVAL = 1 / 128
# While reviews come faster than the threshold, nothing is pruned for this share of the run.
_PAUSE = 1 / 8
_STRIDE = 16  # the iterations between two copies of the state in `advance_until_review`


class Pruning(Solver):
    """Partial, regret-based (Brown and Sandholm, 2015) and best-response pruning (2017).

    Attributes:
        threshold: the fewest iterations that an interval should last.
        caution: an action is pruned if its regret would stay negative through this many intervals
            like its worst so far.
    """

    rule: PrunedRegretMatching
    threshold: Hyperparameter = 25
    caution: Hyperparameter = 1

    stores_strategy = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("plus", self.rule.plus)
        check_hyperparameter("threshold", self.threshold, least=1)
        check_hyperparameter("caution", self.caution, least=0)

    @property
    def traits(self) -> Traits:
        return Traits(any_game=not self.rule.prunes, buckets=False, compacts=True)

    def prepare(self, game: Game) -> Game:
        game = super().prepare(game).with_reach()
        return game.with_bounds() if self.rule.prunes else game

    def first_extras(self, game: Game) -> dict[str, jax.Array]:
        full, zero = nodes_per_iteration(game), jnp.zeros((), int)
        return {
            "touched": 0 * full,
            "full": full,  # nodes in an iteration with no pruning
            "live": full,  # and in one now
            "reviews": zero,
            "reviewed": zero,  # the iteration of the last
            "due": zero + 1,  # and of the next, unless one is needed sooner
            "settled": 0 * full,  # the weight of the iterations before it
            "credit": 0 * full,  # iterations that intervals have lasted beyond the threshold
        }

    def timestep(self, state: SolverState) -> Timestep:
        # An average that decayed would have to be visited where it is pruned.
        t = super().timestep(state).t
        return Timestep(t, 1, t ** value_at(self.gamma, t), state.iteration)

    def iterate(self, game: Game, state: SolverState) -> SolverState:
        return self.advance(game, state, 1)

    def advance(self, game: Game, state: SolverState, count: Any) -> SolverState:
        game, goal = self.in_abstract(self.prepare(game).arrays)[1], state.iteration + count

        def interval(state: SolverState) -> SolverState:
            state, due = self._until_due(game, state, goal)
            after: SolverState = lax.cond(due, lambda s: self.review(game, s), lambda s: s, state)
            return after

        return lax.while_loop(lambda state: state.iteration < goal, interval, state)

    def step_pruned(self, game: Game, state: SolverState) -> SolverState:
        """An iteration with no review."""
        touched = state.extras["touched"] + state.extras["live"]
        state = dataclasses.replace(state, extras={**state.extras, "touched": touched})
        return super().iterate(game, state)

    def advance_until_review(self, game: Game, state: SolverState, count: Any) -> SolverState:
        """Up to `count` iterations, stopping before the first that would call for a review."""

        # In a compacted game an iteration that calls for a review may have missed entries. To undo
        # it without a copy at each iteration, go back to the start of its stride and stop sooner.
        def stride(carry: tuple[SolverState, jax.Array]) -> tuple[SolverState, jax.Array]:
            before, goal = carry
            after, due = self._until_due(
                game, before, jnp.minimum(goal, before.iteration + _STRIDE)
            )
            kept = jax.tree.map(lambda old, new: jnp.where(due, old, new), before, after)
            return kept, jnp.where(due, after.iteration - 1, goal)

        goal = jnp.minimum(state.iteration + count, state.extras["due"] - 1)
        return lax.while_loop(lambda c: c[0].iteration < c[1], stride, (state, goal))[0]

    def _until_due(self, game: Game, state: SolverState, end: Any) -> tuple[SolverState, jax.Array]:
        def iterate(carry: tuple[SolverState, jax.Array]) -> tuple[SolverState, jax.Array]:
            after = self.step_pruned(game, carry[0])
            return after, self.is_due(game, after)

        start = state, jnp.array(False)
        return lax.while_loop(lambda c: ~c[1] & (c[0].iteration < end), iterate, start)

    def is_due(self, game: Game, state: SolverState) -> jax.Array:
        """Whether a review must come before the next iteration."""

        def has_reason(treeplex: Treeplex, own_state: PlayerState) -> jax.Array:
            assert own_state.strategy is not None
            reasons = map(
                jax.vmap(needs_review), own_state.rule_state, own_state.strategy, treeplex.masks
            )
            return functools.reduce(
                lambda due, reason: due | reason.any(), reasons, jnp.array(False)
            )

        due = state.iteration >= state.extras["due"]
        for index, (stage, states) in enumerate(zip(game.stages, state.player_states, strict=True)):
            for player_stage, own_state in zip(stage.players, states, strict=True):
                reasons = player_stage.map_boards(state.dtype, has_reason, own_state)
                due |= sum_boards(game.stages, index, reasons).astype(bool)
        return due

    def update(
        self, game: Game, timestep: Timestep, players: list[int], states: PlayerStates
    ) -> PlayerStates:
        def play(view: BoardView, player: int, own_state: PlayerState) -> tuple[Play, PlayerState]:
            # A player's plan is added to `seen` when the next player faces it.
            played, _ = current_play(view, player, own_state)
            if (player + 1) % len(view.players) not in players:
                return played, own_state
            return played, _edit(own_state, _note_seen, view.treeplexes[player].split(played.plan))

        def add_reach(visit: Visit) -> tuple[jax.Array, PlayerState]:
            reach = up(visit.treeplex, visit.immediate, visit.played.strategy, expectation)
            return reach.entries, _edit(
                visit.state, _note_reach, reach.infosets, visit.treeplex.masks
            )

        if self.rule.prunes:
            _, states = update_pass(game.reach_stages, players, states, add_reach)
        follow = functools.partial(self.learn, timestep)
        return update_pass(game.stages, players, states, follow, play)[1]

    def review(self, game: Game, state: SolverState) -> SolverState:
        """Catch up on what was pruned, and choose what to prune next."""
        extras, states, t = (
            state.extras,
            state.player_states,
            state.iteration.astype(state.dtype),
        )
        threshold = value_at(self.threshold, t)
        length = (state.iteration - extras["reviewed"]).astype(t.dtype)
        interval = jnp.maximum(t * _INTERVAL, 2 * threshold)
        pause = jnp.maximum(t * _PAUSE, 8 * threshold)
        # Intervals longer than the threshold earn credit, and shorter ones spend it.
        credit = jnp.minimum(extras["credit"] + length - threshold, pause)
        pauses = credit < 0
        if self.rule.prunes:
            caution = jnp.where(pauses, jnp.inf, value_at(self.caution, t))
            count = t if self.rule.pruning == "response" else length
            review = Review(count, jnp.minimum(interval / length, 1), caution)
            states = self._catch_up(game, review, states)
        live, states = _choose_likely(game, t, jnp.where(pauses, 0, t / _MEMORY), states)

        # The iteration that called for the review is done again in full, as is each pass here.
        work = (2 + self.rule.prunes) * extras["full"]
        ahead = jnp.where(pauses, pause, interval)
        extras = extras | {
            "touched": extras["touched"] + work,
            "live": jnp.where(pauses, extras["full"], live),
            "reviews": extras["reviews"] + 1,
            "reviewed": state.iteration,
            "due": state.iteration + ahead.astype(state.iteration.dtype),
            "settled": states[0][0].average.ravel()[0].astype(work.dtype),
            "credit": credit,
        }
        return dataclasses.replace(state, player_states=states, extras=extras)

    def _catch_up(self, game: Game, review: Review, states: PlayerStates) -> PlayerStates:
        """Settle the pruned actions' regrets by a best response to the plans that they missed."""
        assert game.bounds is not None
        bounds = game.bounds

        def play(view: BoardView, player: int, own_state: PlayerState) -> tuple[Play, PlayerState]:
            seen = tuple(map(seen_so_far, own_state.rule_state))
            return view.play(player, view.treeplexes[player].normalise(seen)), own_state

        def update(visit: Visit) -> tuple[jax.Array, PlayerState]:
            values = up(visit.treeplex, visit.immediate, visit.played.strategy, maximum)
            settle = functools.partial(catch_up, self.rule, review)
            max_payoff = visit.view.read(
                visit.player, bounds.max_payoff[visit.player], visit.immediate.dtype
            )
            inputs = values.actions, max_payoff, visit.treeplex.masks
            return values.entries, _edit(visit.state, settle, *inputs)

        return update_pass(game.stages, [0, 1], states, update, play)[1]


def _choose_likely(
    game: Game, t: jax.Array, since: jax.Array, states: PlayerStates
) -> tuple[jax.Array, PlayerStates]:
    """Mark what each pass will visit, given what is active, and count its nodes."""

    def play(
        own: int, view: BoardView, player: int, own_state: PlayerState
    ) -> tuple[Play, PlayerState]:
        treeplex = view.treeplexes[player]
        strategy = treeplex.normalise(_weights(own_state))
        active, likely = [], []
        for prune_state, played, mask in zip(
            own_state.rule_state, strategy, treeplex.masks, strict=True
        ):
            active.append((prune_state.active & mask | (played > 0)).astype(since.dtype))
            likely.append(
                active[-1] * ((played > 0) | (prune_state.seen > 0) | (prune_state.last >= since))
            )
        if player != own:
            return view.play(player, tuple(likely)), own_state
        entries = view.marks[player]
        assert entries is not None
        marks = down(treeplex, tuple(likely), entries)
        return view.play(player, tuple(active))._replace(marks=marks), own_state

    def update(visit: Visit) -> tuple[jax.Array, PlayerState]:
        below = up(visit.treeplex, visit.immediate, visit.played.strategy, expectation)
        plans = map(
            visit.treeplex.split,
            (visit.played.plan, visit.played.marks, visit.state.average),
        )
        own_state = _edit(visit.state, functools.partial(_open_interval, t), *plans, below.infosets)
        return below.entries, set_strategy(
            visit, _weights(own_state), own_state.rule_state, own_state.average
        )

    live, stages = jnp.zeros((), float), counting(game.reach_stages)
    for own in range(game.num_players):
        (report,), states = update_pass(stages, [own], states, update, functools.partial(play, own))
        live += report.expected

    def visited(treeplex: Treeplex, own_state: PlayerState) -> jax.Array:
        pairs = zip(own_state.rule_state, treeplex.masks, strict=True)
        return jnp.asarray(sum((x.visited * mask.sum(axis=1)).sum() for x, mask in pairs))

    for index, (stage, part) in enumerate(zip(game.stages, states, strict=True)):
        for player_stage, own_state in zip(stage.players, part, strict=True):
            live += sum_boards(stages, index, player_stage.map_boards(t.dtype, visited, own_state))
    return live, states


def _edit(
    own_state: PlayerState, change: Callable[..., PruneState], *arrays: Blocks
) -> PlayerState:
    """The state with a function of `[action, infoset]` arrays applied to each `PruneState`."""
    return dataclasses.replace(
        own_state, rule_state=tuple(map(jax.vmap(change), own_state.rule_state, *arrays))
    )


def _weights(own_state: PlayerState) -> Blocks:
    return tuple(
        jax.vmap(weights)(prune_state.regrets, prune_state.active)
        for prune_state in own_state.rule_state
    )


def _note_seen(prune_state: PruneState, plan: jax.Array) -> PruneState:
    return prune_state._replace(seen=prune_state.seen + plan)


def _note_reach(prune_state: PruneState, reach: jax.Array, mask: jax.Array) -> PruneState:
    assert prune_state.bounds is not None
    summed = prune_state.bounds.reach + jnp.where(largest(prune_state.active & mask), reach, 0)
    return prune_state._replace(bounds=prune_state.bounds._replace(reach=summed))


def _open_interval(t: jax.Array, prune_state: PruneState, *arrays: jax.Array) -> PruneState:
    """Record a review's choices, and start the sums again."""
    active, likely, average, entries_below = arrays
    return prune_state._replace(
        active=active > 0,
        likely=likely > 0,
        visited=largest(active > 0) & (entries_below > 0),
        seen=jnp.zeros_like(prune_state.seen),
        last=jnp.where(prune_state.seen > 0, t, prune_state.last),
        settled=average,
    )
