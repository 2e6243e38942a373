"""One pass of a solver through a game, which every full-width method is made of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.kernels.stages import Play, Report, Site, Stage, on_board, traverse
from jaxcfr.kernels.sums import materialise
from jaxcfr.kernels.treeplex import Blocks, Treeplex, Values, down
from jaxcfr.solvers.rules import Feedback, Rule
from jaxcfr.solvers.state import Learner, Learners


class Clock(NamedTuple):
    t: jax.Array  # the iteration, as a float that counts from 1
    decay: jax.Array | float  # what the average keeps of its past
    weight: jax.Array | float = 1  # and what it takes of this iteration


class Turn(NamedTuple):
    """One player at one site, once the payoffs are known."""

    site: Site
    player: int
    learner: Learner
    played: Play
    immediate: jax.Array

    @property
    def treeplex(self) -> Treeplex:
        return self.site.treeplexes[self.player]


def keep_playing(site: Site, player: int, learner: Learner) -> tuple[Play, Learner]:
    """Play the current strategy."""
    strategy = learner.current(site.treeplexes[player])
    if learner.plan is None:
        return site.play(player, strategy), learner
    return Play(strategy, learner.plan), learner


def sweep(
    stages: Sequence[Stage],
    players: Sequence[int],
    learners: Learners,
    update: Callable[[Turn], tuple[jax.Array, Learner]],
    play: Callable[[Site, int, Learner], tuple[Play, Learner]] = keep_playing,
) -> tuple[list[Report], Learners]:
    """Let everyone play, and update some players.

    Args:
        update: gives the values of the entries, and the new learner.
        play: gives a play, and the learner, in which it may take notes.
    """

    def begin(site: Site, player: int, learners: Learners) -> tuple[Play, Learner, Learners]:
        learner = on_board(learners[site.stage][player], site.board)
        if site.board is not None:
            # These are read many times, and the average only once.
            memory, strategy = materialise((learner.memory, learner.strategy))
            learner = Learner(memory, strategy, None, learner.average)
        played, noted = play(site, player, learner)
        if noted is not learner and player not in players:
            learners = _with(learners, site, player, noted)
        return played, noted, learners

    def finish(
        site: Site, player: int, played: Play, learner: Learner, immediate: jax.Array, learners: Any
    ) -> tuple[jax.Array, Learners]:
        entries, learner = update(Turn(site, player, learner, played, immediate))
        return entries, _with(learners, site, player, learner)

    return traverse(stages, players, learners[0][0].average.dtype, learners, begin, finish)


def learn(rule: Rule, clock: Clock, turn: Turn, values: Values) -> Learner:
    """Add the play to the average, and let the rule choose the next strategy."""
    learner, played = turn.learner, turn.played
    seen = values.actions, values.infosets, played.strategy
    update = functools.partial(_update, rule, clock.t)
    updates = turn.treeplex.per_infoset(update, learner.memory, *seen)
    weights, memory = tuple(w for w, _ in updates), tuple(m for _, m in updates)
    average = learner.average * clock.decay + played.plan * clock.weight
    return adopt(turn, weights, memory, average)


def adopt(turn: Turn, weights: Blocks, memory: tuple[Any, ...], average: jax.Array) -> Learner:
    """The learner who plays in proportion to these weights."""
    if turn.learner.strategy is None:
        return Learner(materialise(memory), None, None, average)
    # Normalising reads the weights twice, and both reads must round alike. With every read of the
    # old strategy and plan finished here, XLA can also overwrite them instead of copying.
    weights, memory, average = materialise((weights, memory, average))
    strategy, plan = materialise(turn.treeplex.normalise(weights)), turn.learner.plan
    plan = None if plan is None else down(turn.treeplex, strategy, plan)
    return Learner(memory, strategy, plan, average)


def _with(learners: Learners, site: Site, player: int, learner: Learner) -> Learners:
    changed = [list(stage) for stage in learners]
    changed[site.stage][player] = site.write(learners[site.stage][player], learner)
    return tuple(map(tuple, changed))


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
