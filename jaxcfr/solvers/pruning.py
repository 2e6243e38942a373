"""Pruning: leave out what cannot matter for a while, and review it when it might.

Between two reviews the pruned set is fixed, so that `compaction` can lay out just the rest. The
steps here mask instead, and give the same iterates.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.checks import check_flag
from jaxcfr.game import Game
from jaxcfr.gauges import reach_stages, with_gauges
from jaxcfr.kernels.stages import Play, Site, sum_boards
from jaxcfr.kernels.sums import largest
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down, expectation, maximum, up
from jaxcfr.solvers.counting import counting, nodes_per_iteration
from jaxcfr.solvers.ledger import Drowsy, Ledger, Review, catch_up, is_alarmed, to_answer, weights
from jaxcfr.solvers.rules import value_at
from jaxcfr.solvers.settings import Hyperparameter, check_hyperparameter
from jaxcfr.solvers.solver import Solver, require_constant_sum
from jaxcfr.solvers.state import Learner, Learners, SolverState, over_boards
from jaxcfr.solvers.sweeps import Clock, Turn, adopt, keep_playing, sweep

# A sequence counts as likely until the run is this many times as long as when it was last played.
_MEMORY = 4
# An interval lasts at most this share of the run.
_INTERVAL = 1 / 128
# While alarms come faster than the threshold, nothing is pruned for this share of the run.
_REST = 1 / 8
_STRIDE = 16


class Pruning(Solver):
    """Partial, regret-based (Brown and Sandholm, 2015) and best-response pruning (2017).

    Attributes:
        threshold: the fewest iterations that an interval should last.
        caution: an action sleeps if its regret would stay negative through this many intervals
            like its worst so far.
    """

    rule: Drowsy
    threshold: Hyperparameter = 25
    caution: Hyperparameter = 1

    stores_strategy = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("plus", self.rule.plus)
        check_hyperparameter("threshold", self.threshold, least=1)
        check_hyperparameter("caution", self.caution, least=0)

    def prepare(self, game: Game) -> Game:
        if self.rule.sleeps:
            require_constant_sum(self.name, game)
        return with_gauges(game)

    def uses_buckets(self, player: int) -> bool:
        raise ValueError(
            f"{self.name} cannot use buckets: it prunes and catches up infoset by infoset, "
            "while those in a bucket share their regrets. Use cfr or cfr+"
        )

    def first_tallies(self, game: Game) -> dict[str, jax.Array]:
        full, zero = nodes_per_iteration(game), jnp.zeros((), int)
        return {
            "touched": 0 * full,
            "full": full,  # nodes in an iteration with no pruning
            "live": full,  # and in one now
            "reviews": zero,
            "reviewed": zero,  # the iteration of the last
            "due": zero + 1,  # and of the next, if no alarm comes first
            "settled": 0 * full,  # the weight of the iterations before it
            "credit": 0 * full,  # iterations that intervals have lasted beyond the threshold
        }

    def clock(self, state: SolverState) -> Clock:
        # An average that decayed would have to be visited where it is pruned.
        t = super().clock(state).t
        return Clock(t, 1, t ** value_at(self.gamma, t), state.iteration)

    def iterate(self, game: Game, state: SolverState) -> SolverState:
        return self.advance(game, state, 1)

    def advance(self, game: Game, state: SolverState, count: Any) -> SolverState:
        game, goal = self.prepare(game), state.iteration + count

        def interval(state: SolverState) -> SolverState:
            state, due = self._until_due(game, state, goal)
            after: SolverState = lax.cond(due, lambda s: self.review(game, s), lambda s: s, state)
            return after

        return lax.while_loop(lambda state: state.iteration < goal, interval, state)

    def doze(self, game: Game, state: SolverState) -> SolverState:
        """An iteration with no review."""
        touched = state.tallies["touched"] + state.tallies["live"]
        state = dataclasses.replace(state, tallies={**state.tallies, "touched": touched})
        return super().iterate(game, state)

    def advance_quietly(self, game: Game, state: SolverState, count: Any) -> SolverState:
        """Up to `count` iterations, stopping before the first that would call for a review."""

        # In a compacted game an iteration that raises an alarm may have missed entries. To undo it
        # without a copy at every iteration, go back to the start of its stride and stop sooner.
        def stride(carry: tuple[SolverState, jax.Array]) -> tuple[SolverState, jax.Array]:
            before, goal = carry
            after, due = self._until_due(
                game, before, jnp.minimum(goal, before.iteration + _STRIDE)
            )
            kept = jax.tree.map(lambda old, new: jnp.where(due, old, new), before, after)
            return kept, jnp.where(due, after.iteration - 1, goal)

        goal = jnp.minimum(state.iteration + count, state.tallies["due"] - 1)
        return lax.while_loop(lambda c: c[0].iteration < c[1], stride, (state, goal))[0]

    def _until_due(self, game: Game, state: SolverState, end: Any) -> tuple[SolverState, jax.Array]:
        def iterate(carry: tuple[SolverState, jax.Array]) -> tuple[SolverState, jax.Array]:
            after = self.doze(game, carry[0])
            return after, self.is_due(game, after)

        start = state, jnp.array(False)
        return lax.while_loop(lambda c: ~c[1] & (c[0].iteration < end), iterate, start)

    def is_due(self, game: Game, state: SolverState) -> jax.Array:
        def is_raised(treeplex: Treeplex, learner: Learner) -> jax.Array:
            assert learner.strategy is not None
            alarms = map(jax.vmap(is_alarmed), learner.memory, learner.strategy, treeplex.masks)
            return functools.reduce(lambda due, alarm: due | alarm.any(), alarms, jnp.array(False))

        due = state.iteration >= state.tallies["due"]
        for index, (stage, learners) in enumerate(zip(game.stages, state.learners, strict=True)):
            for seat, learner in zip(stage.seats, learners, strict=True):
                raised = over_boards(seat, state.dtype, is_raised, learner)
                due |= sum_boards(game.stages, index, raised).astype(bool)
        return due

    def update(self, game: Game, clock: Clock, players: list[int], learners: Learners) -> Learners:
        def play(site: Site, player: int, learner: Learner) -> tuple[Play, Learner]:
            played, _ = keep_playing(site, player, learner)
            if (player + 1) % len(site.seats) not in players:
                return played, learner
            return played, _edit(learner, _note_seen, site.treeplexes[player].split(played.plan))

        def watch(turn: Turn) -> tuple[jax.Array, Learner]:
            reach = up(turn.treeplex, turn.immediate, turn.played.strategy, expectation)
            return reach.entries, _edit(
                turn.learner, _note_reach, reach.infosets, turn.treeplex.masks
            )

        if self.rule.sleeps:
            _, learners = sweep(reach_stages(game), players, learners, watch)
        follow = functools.partial(self.follow, clock)
        return sweep(game.stages, players, learners, follow, play)[1]

    def review(self, game: Game, state: SolverState) -> SolverState:
        """Catch up on what was pruned, and choose what to prune next."""
        tallies, learners, t = state.tallies, state.learners, state.iteration.astype(state.dtype)
        threshold = value_at(self.threshold, t)
        length = (state.iteration - tallies["reviewed"]).astype(t.dtype)
        interval = jnp.maximum(t * _INTERVAL, 2 * threshold)
        rest = jnp.maximum(t * _REST, 8 * threshold)
        credit = jnp.minimum(tallies["credit"] + length - threshold, rest)
        rests = credit < 0
        if self.rule.sleeps:
            caution = jnp.where(rests, jnp.inf, value_at(self.caution, t))
            count = t if self.rule.pruning == "response" else length
            review = Review(count, jnp.minimum(interval / length, 1), caution)
            learners = self._catch_up(game, review, learners)
        live, learners = _choose_likely(game, t, jnp.where(rests, 0, t / _MEMORY), learners)

        # The iteration that raised the alarm is done again in full, and so is each pass here.
        work = (2 + self.rule.sleeps) * tallies["full"]
        ahead = jnp.where(rests, rest, interval)
        tallies = tallies | {
            "touched": tallies["touched"] + work,
            "live": jnp.where(rests, tallies["full"], live),
            "reviews": tallies["reviews"] + 1,
            "reviewed": state.iteration,
            "due": state.iteration + ahead.astype(state.iteration.dtype),
            "settled": learners[0][0].average.ravel()[0].astype(work.dtype),
            "credit": credit,
        }
        return dataclasses.replace(state, learners=learners, tallies=tallies)

    def _catch_up(self, game: Game, review: Review, learners: Learners) -> Learners:
        def play(site: Site, player: int, learner: Learner) -> tuple[Play, Learner]:
            seen = tuple(map(to_answer, learner.memory))
            return site.play(player, site.treeplexes[player].normalise(seen)), learner

        def update(turn: Turn) -> tuple[jax.Array, Learner]:
            values = up(turn.treeplex, turn.immediate, turn.played.strategy, maximum)
            settle = functools.partial(catch_up, self.rule, review)
            most = game.aids["gauges"].read_most(turn.site, turn.player, turn.immediate.dtype)
            inputs = values.actions, most, turn.treeplex.masks
            return values.entries, _edit(turn.learner, settle, *inputs)

        return sweep(game.stages, [0, 1], learners, update, play)[1]


def _choose_likely(
    game: Game, t: jax.Array, since: jax.Array, learners: Learners
) -> tuple[jax.Array, Learners]:
    """Mark what each pass will visit, given what is awake, and count its nodes."""

    def play(own: int, site: Site, player: int, learner: Learner) -> tuple[Play, Learner]:
        treeplex = site.treeplexes[player]
        strategy = treeplex.normalise(_weights(learner))
        awake, likely = [], []
        for ledger, played, mask in zip(learner.memory, strategy, treeplex.masks, strict=True):
            awake.append((ledger.awake & mask | (played > 0)).astype(since.dtype))
            likely.append(awake[-1] * ((played > 0) | (ledger.seen > 0) | (ledger.last >= since)))
        if player != own:
            return site.play(player, tuple(likely)), learner
        entries = site.marks[player]
        assert entries is not None
        marks = down(treeplex, tuple(likely), entries)
        return site.play(player, tuple(awake))._replace(marks=marks), learner

    def update(turn: Turn) -> tuple[jax.Array, Learner]:
        below = up(turn.treeplex, turn.immediate, turn.played.strategy, expectation)
        plans = map(
            turn.treeplex.split, (turn.played.plan, turn.played.marks, turn.learner.average)
        )
        learner = _edit(turn.learner, functools.partial(_open_interval, t), *plans, below.infosets)
        return below.entries, adopt(turn, _weights(learner), learner.memory, learner.average)

    live, stages = jnp.zeros((), float), counting(reach_stages(game))
    for own in range(game.num_players):
        (report,), learners = sweep(stages, [own], learners, update, functools.partial(play, own))
        live += report.expected

    def visited(treeplex: Treeplex, learner: Learner) -> jax.Array:
        pairs = zip(learner.memory, treeplex.masks, strict=True)
        return jnp.asarray(sum((x.visited * mask.sum(axis=1)).sum() for x, mask in pairs))

    for index, (stage, part) in enumerate(zip(game.stages, learners, strict=True)):
        for seat, learner in zip(stage.seats, part, strict=True):
            live += sum_boards(stages, index, over_boards(seat, t.dtype, visited, learner))
    return live, learners


def _edit(learner: Learner, change: Callable[..., Ledger], *arrays: Blocks) -> Learner:
    """The learner with a function of `[action, infoset]` arrays applied to each ledger."""
    return dataclasses.replace(
        learner, memory=tuple(map(jax.vmap(change), learner.memory, *arrays))
    )


def _weights(learner: Learner) -> Blocks:
    return tuple(jax.vmap(weights)(ledger.regrets, ledger.awake) for ledger in learner.memory)


def _note_seen(ledger: Ledger, plan: jax.Array) -> Ledger:
    return ledger._replace(seen=ledger.seen + plan)


def _note_reach(ledger: Ledger, reach: jax.Array, mask: jax.Array) -> Ledger:
    assert ledger.debts is not None
    summed = ledger.debts.reach + jnp.where(largest(ledger.awake & mask), reach, 0)
    return ledger._replace(debts=ledger.debts._replace(reach=summed))


def _open_interval(t: jax.Array, ledger: Ledger, *arrays: jax.Array) -> Ledger:
    awake, likely, average, entries_below = arrays
    return ledger._replace(
        awake=awake > 0,
        likely=likely > 0,
        visited=largest(awake > 0) & (entries_below > 0),
        seen=jnp.zeros_like(ledger.seen),
        last=jnp.where(ledger.seen > 0, t, ledger.last),
        settled=average,
    )
