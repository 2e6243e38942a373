"""One pass of a solver through a game, which every full-width method is made of."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.kernels.buckets import Cells, Sharing
from jaxcfr.kernels.stages import Play, Site, Stage, on_board, over_devices, with_board
from jaxcfr.kernels.sums import accumulate, materialise, take
from jaxcfr.kernels.treeplex import Blocks, Treeplex, Values, down
from jaxcfr.kernels.walk import Note, Report, traverse
from jaxcfr.solvers.rules import Feedback, Rule
from jaxcfr.solvers.state import BucketLearner, Learner, Learners, sharings

_NO_BUCKETS = "this method sets the state of each infoset by itself, so it cannot use buckets"


class Clock(NamedTuple):
    t: jax.Array  # the iteration, as a float that counts from 1
    decay: jax.Array | float  # what the average keeps of its past
    weight: jax.Array | float = 1  # and what it takes of this iteration
    done: jax.Array | int = 0  # the iterations before this one, exact where a float32 `t` is not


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


@dataclasses.dataclass(frozen=True)
class _Member(Learner):
    """A site's view of a player with buckets. Of the rule's state it has only the first array.

    The rule runs once the whole sweep has been summed, so `learn` only leaves its arguments here.
    """

    lesson: tuple[Rule, Clock, Values] | None = None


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
    """Let everyone play, and update some players. One with buckets can only `learn`.

    Args:
        update: gives the values of the entries, and the new learner.
        play: gives a play, and the learner, in which it may take notes.
    """
    dtype = learners[0][0].average.dtype
    pools = {p: _Pool(sharing, learners[0][p]) for p, sharing in sharings(stages, learners).items()}

    def begin(site: Site, player: int, carry: Any) -> tuple[Play, Learner, Learner | None]:
        if player in pools:
            return *play(site, player, pools[player].member(site, player)), None
        learner = on_board(carry[0][site.stage][player], site.board)
        if site.board is not None:
            # These are read many times, and the average only once.
            memory, strategy = materialise((learner.memory, learner.strategy))
            learner = Learner(memory, strategy, None, learner.average)
        played, noted = play(site, player, learner)
        return played, noted, None if noted is learner else noted

    def finish(
        site: Site, player: int, played: Play, learner: Learner, immediate: jax.Array
    ) -> tuple[jax.Array, Any]:
        entries, learner = update(turn := Turn(site, player, learner, played, immediate))
        return entries, pools[player].cells(turn, learner) if player in pools else learner

    def keep(carry: Any, note: Note) -> Any:
        (learners, sums), (stage, player, board, arrays) = carry, note
        if player not in pools:
            return _with(learners, note), sums
        added = pools[player].sharing.maps[stage].add(sums[player][stage], board, arrays)
        return learners, sums | {player: [*sums[player][:stage], added, *sums[player][stage + 1 :]]}

    zeros = {p: [m.no_sums(dtype) for m in pools[p].sharing.maps] for p in players if p in pools}
    start = learners, zeros
    reports, (learners, sums) = traverse(stages, players, dtype, start, begin, finish, keep)
    first = list(learners[0])
    for player, own in sums.items():
        first[player] = pools[player].learned([over_devices(stages, *x) for x in enumerate(own)])
    return reports, (tuple(first), *learners[1:])


def learn(rule: Rule, clock: Clock, turn: Turn, values: Values) -> Learner:
    """Add the play to the average, and let the rule choose the next strategy."""
    if isinstance(turn.learner, _Member):
        return dataclasses.replace(turn.learner, lesson=(rule, clock, values))
    return _learn(rule, clock, turn.treeplex, turn.learner, turn.played, values)


def adopt(turn: Turn, weights: Blocks, memory: tuple[Any, ...], average: jax.Array) -> Learner:
    """The learner who plays in proportion to these weights."""
    if isinstance(turn.learner, _Member):
        raise ValueError(_NO_BUCKETS)
    return _adopt(turn.treeplex, turn.learner, weights, memory, average)


class _Pool:
    """One player's buckets during one sweep."""

    def __init__(self, sharing: Sharing, learner: Learner) -> None:
        self.sharing, self.learner, self.table = sharing, learner, sharing.table.treeplex
        self.strategy = materialise(learner.current(self.table))
        regrets = tuple(
            next((x for x in jax.tree.leaves(memory)[:1] if x.shape == like.shape), 0 * like)
            for memory, like in zip(learner.memory, self.strategy, strict=True)
        )
        self.gathered = [sharing.gather(x, learner.average.dtype) for x in (regrets, self.strategy)]

    def member(self, site: Site, player: int) -> _Member:
        treeplex, stage = site.treeplexes[player], self.sharing.maps[site.stage]
        regrets, strategy = (
            treeplex.split(stage.on_site(x[site.stage], site.board)) for x in self.gathered
        )
        return _Member(regrets, treeplex.obey(strategy), None, self.learner.average[:0])

    def cells(self, turn: Turn, member: Learner) -> Cells:
        if not isinstance(member, _Member) or member.lesson is None:
            raise ValueError(_NO_BUCKETS)
        self.rule, self.clock, values = member.lesson
        reach = tuple(take(turn.played.plan, block.parent) for block in turn.treeplex.blocks)
        return Cells(values.actions, values.infosets, reach).unlocked(turn.treeplex)

    def learned(self, sums: list[jax.Array]) -> BucketLearner:
        dtype = self.learner.average.dtype
        cells = Cells.split(self.table, self.sharing.table.payoff(sums, None, dtype))
        plan = tuple(
            p * reach[:, None] for p, reach in zip(self.strategy, cells.reach, strict=True)
        )
        played = Play(self.strategy, self.table.join(plan, dtype))
        values = Values(cells.actions, cells.infosets, played.plan[:0])
        after = _learn(self.rule, self.clock, self.table, self.learner, played, values)
        return BucketLearner(**vars(after))


def _learn(
    rule: Rule, clock: Clock, treeplex: Treeplex, learner: Learner, played: Play, values: Values
) -> Learner:
    seen = values.actions, values.infosets, played.strategy
    update = functools.partial(_update, rule, clock.t)
    updates = treeplex.per_infoset(update, learner.memory, *seen)
    weights, memory = tuple(w for w, _ in updates), tuple(m for _, m in updates)
    average = accumulate(learner.average, played.plan * clock.weight, clock.done, clock.decay)
    return _adopt(treeplex, learner, weights, memory, average)


def _adopt(
    treeplex: Treeplex, old: Learner, weights: Blocks, memory: tuple[Any, ...], average: jax.Array
) -> Learner:
    if old.strategy is None:
        return Learner(materialise(memory), None, None, average)
    # Normalising reads the weights twice, and both reads must round alike. With every read of the
    # old strategy and plan finished here, XLA can also overwrite them instead of copying.
    weights, memory, average = materialise((weights, memory, average))
    strategy = materialise(treeplex.normalise(weights))
    plan = None if old.plan is None else down(treeplex, strategy, old.plan)
    return Learner(memory, strategy, plan, average)


def _with(learners: Learners, note: Note) -> Learners:
    changed, (stage, player, board, learner) = list(map(list, learners)), note
    changed[stage][player] = with_board(learners[stage][player], learner, board)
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
