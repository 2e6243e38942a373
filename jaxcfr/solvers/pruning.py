"""Partial, regret-based and best-response pruning, as pure solvers.

Here pruning only masks, which saves no time. `solve` gets the same iterates from a smaller copy of
the game, which `prune_compaction` lays out.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxcfr.game import Game
from jaxcfr.kernels.stages import BoardView, Play, PlayerStage, on_board, sum_boards
from jaxcfr.kernels.treeplex import Blocks, BlockValues, Treeplex, maximum, up
from jaxcfr.solvers.node_counts import counting, nodes_per_iteration
from jaxcfr.solvers.prune_state import PrunedRule, PruneState, catch_up
from jaxcfr.solvers.rules import Rule, needs_tree
from jaxcfr.solvers.settings import Hyperparameter, check_hyperparameter, value_at
from jaxcfr.solvers.solver import Solver, Traits
from jaxcfr.solvers.state import PlayerState, PlayerStates, SolverState
from jaxcfr.solvers.update_pass import Timestep, Visit, others_reach, update_pass
from jaxcfr.utils.checks import check_flag

_SPACING = 2  # reviews are this many times the square root of the iteration apart
_MARGIN = 3  # the intervals that a regret must be able to stay negative for, if `caution` is 1
# A review allows for this share of uniform play by the opponent. Otherwise an action would be
# pruned for any loss at an infoset that they seldom reach, and be missed as soon as they try it.
_EXPLORATION = 0.01
_LONGEST = 1e9  # a threshold is cut to this, so that the counts of iterations cannot overflow


class PartialPruning(Solver):
    """A rule's own iterates, of which `solve` skips the parts that no other player reaches.

    Attributes:
        threshold: the fewest iterations between two choices of what to skip.
    """

    threshold: Hyperparameter = 25

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hyperparameter("threshold", self.threshold, least=1)
        if _rests(self.rule):
            zeros = jax.ShapeDtypeStruct((3, 2), "float32")
            if getattr(jax.eval_shape(self.rule.init, zeros), "shape", None) != zeros.shape:
                raise ValueError(
                    f"{self.name} cannot run {type(self.rule).__name__}: with rests_when_unreached "
                    "its state must be one [action, infoset] array. Without that setting, "
                    "partial-pruning runs it and skips nothing"
                )

    @property
    def traits(self) -> Traits:
        return super().traits._replace(compacts=_rests(self.rule))

    def first_extras(self, game: Game) -> dict[str, jax.Array]:
        full = nodes_per_iteration(game)
        return {"touched": 0 * full, "live": full}  # the nodes so far, and in each iteration

    def iterate(self, game: Game, state: SolverState) -> SolverState:
        return self.iterate_as_pruned(game, state)

    def iterate_as_pruned(self, game: Game, state: SolverState) -> SolverState:
        """An iteration that leaves the choice of what is pruned as it is."""
        touched = state.extras["touched"] + state.extras["live"]
        state = dataclasses.replace(state, extras=state.extras | {"touched": touched})
        return super().iterate(game, state)

    def least_interval(self, t: jax.Array) -> jax.Array:
        """The `threshold` in iteration t, as a whole number that is finite and at least 1."""
        return jnp.ceil(value_at(self.threshold, t)).clip(1, _LONGEST)

    def kept_rule(self, decay: jax.Array | float = 1.0) -> Rule:
        """The rule whose state the solver keeps, in an iteration with this `Timestep.decay`."""
        return self.rule

    def active(self, state: PlayerState) -> Blocks | None:
        """False at the actions whose values are not needed; None if all are."""
        return None

    def next_review(self, state: SolverState) -> float:
        """The count of iterations at which `active` may change. The state is on the host."""
        return float("inf")


class RegretPruning(PartialPruning):
    """Regret-based pruning (Brown and Sandholm, 2015) and best-response pruning (2017).

    A *review* gives the pruned actions the regrets that they missed, by one best response, and then
    chooses what is pruned until the next. An action is pruned only while its regret is negative at
    each review. So that regret is at most what one interval can add, and since an interval is of
    the order of the square root of the run, the rule's guarantee keeps its order.

    Attributes:
        caution: an action is pruned if its regret would stay negative through `_MARGIN` times this
            many intervals.
        whole_run: True in `brp`, where a review responds to all iterations so far, and not just to
            those since the last.
    """

    caution: Hyperparameter = 1
    whole_run: bool = False

    stores_strategy = True

    def __post_init__(self) -> None:
        if isinstance(self.rule, Rule) and not _rests(self.rule):
            raise ValueError(
                f"{self.name} cannot run {type(self.rule).__name__}: it adds the regrets that an "
                "action has missed to the rule's state, which is sound only for a rule that has "
                "rests_when_unreached, uses only values and answers with its average. Use a rule "
                "such as sapcfr+ or dcfr, or run this one unpruned"
            )
        super().__post_init__()
        check_flag("whole_run", self.whole_run)
        check_hyperparameter("caution", self.caution, least=0)

    @property
    def traits(self) -> Traits:
        warm_start = super().traits.warm_start
        return Traits(any_game=False, buckets=False, warm_start=warm_start, compacts=True)

    def prepare(self, game: Game) -> Game:
        game = super().prepare(game)
        return game if self.runs_abstract(game) else game.with_reach().with_bounds()

    def init(self, game: Game, dtype: DTypeLike | None = None) -> SolverState:
        return Solver.init(self._masked(), game, dtype)

    def first_extras(self, game: Game) -> dict[str, jax.Array]:
        extras = super().first_extras(game)
        return extras | {
            "full": extras["live"],  # the nodes in an iteration with no pruning
            "due": jnp.ones((), int),  # the count of iterations at the next review
            "reviewed": jnp.zeros((), float),  # in `rbp`, the weight of the average at the last
            "kept": jnp.ones((), float),  # the share of that which the decay has left since
        }

    def kept_rule(self, decay: jax.Array | float = 1.0) -> Rule:
        return PrunedRule(self.rule, self.whole_run, decay)

    def _masked(self, decay: jax.Array | float = 1.0) -> Solver:
        """This solver with its `kept_rule`, for the methods of `Solver` that read `rule`."""
        return self.unchecked(rule=self.kept_rule(decay))

    def active(self, state: PlayerState) -> Blocks:
        return tuple(block.active for block in state.rule_state)

    def next_review(self, state: SolverState) -> float:
        return int(state.extras["due"])

    def learn(self, timestep: Timestep, visit: Visit) -> tuple[jax.Array, PlayerState]:
        return Solver.learn(self._masked(timestep.decay), timestep, visit)

    def learn_at_once(self, count: jax.Array, visit: Visit, values: BlockValues) -> PlayerState:
        return Solver.learn_at_once(self._masked(), count, visit, values)

    def iterate_as_pruned(self, game: Game, state: SolverState) -> SolverState:
        extras = state.extras | {"kept": state.extras["kept"] * self.timestep(state).decay}
        return super().iterate_as_pruned(game, dataclasses.replace(state, extras=extras))

    def iterate(self, game: Game, state: SolverState) -> SolverState:
        return self.advance(game, state, 1)

    def advance(self, game: Game, state: SolverState, count: ArrayLike) -> SolverState:
        game, goal = self.in_abstract(self.prepare(game).arrays)[1], state.iteration + count

        # A `cond` in the inner loop would copy the state in every iteration.
        def interval(state: SolverState) -> SolverState:
            is_due = state.iteration >= state.extras["due"]
            state = lax.cond(is_due, functools.partial(self.review, game), lambda x: x, state)
            end = jnp.minimum(goal, state.extras["due"])
            step = functools.partial(self.iterate_as_pruned, game)
            return lax.while_loop(lambda state: state.iteration < end, step, state)

        return lax.while_loop(lambda state: state.iteration < goal, interval, state)

    def review(self, game: Game, state: SolverState) -> SolverState:
        """Catch up on what was pruned, and choose what to prune next."""
        extras, t = state.extras, state.iteration.astype(state.dtype)
        interval = jnp.maximum(self.least_interval(t), jnp.ceil(_SPACING * jnp.sqrt(t)))
        states = self._catch_up(game, state, _MARGIN * value_at(self.caution, t) * interval)
        live, states = _prune_below(game, states)
        passes = 3  # two for the reach, and a response
        extras = extras | {
            "touched": extras["touched"] + passes * extras["full"],
            "live": live,
            "due": state.iteration + interval.astype(state.iteration.dtype),
        }
        if not self.whole_run:
            extras |= {"kept": jnp.ones_like(live), "reviewed": _weight(state).astype(live.dtype)}
        return dataclasses.replace(state, player_states=states, extras=extras)

    def _catch_up(self, game: Game, state: SolverState, iterations: jax.Array) -> PlayerStates:
        """Respond to the opponent's average, and prune what would last for so many iterations."""
        assert game.bounds is not None
        ranges, states = game.bounds.payoff_range, state.player_states
        kept, reviewed = (state.extras[name].astype(state.dtype) for name in ("kept", "reviewed"))
        weight = _weight(state) - kept * reviewed
        reach = [_expected_reach(game, states, player) for player in range(2)]

        def play(view: BoardView, player: int, own: PlayerState) -> tuple[Play, PlayerState]:
            treeplex = view.treeplexes[player]
            pairs = zip(treeplex.split(own.average), own.rule_state, strict=True)
            gained = tuple(x if self.whole_run else x - kept * then.reviewed for x, then in pairs)
            return view.play(player, treeplex.normalise(gained)), own

        def update(visit: Visit) -> tuple[jax.Array, PlayerState]:
            treeplex, view, own = visit.treeplex, visit.view, visit.state
            values = up(treeplex, visit.immediate, visit.played.strategy, maximum)
            # An iteration adds to a regret at most the others' reach times the range of payoffs.
            rise = on_board(reach[visit.player][view.stage], view.board)
            rise *= view.read_slots(visit.player, ranges[visit.player], state.dtype)
            sums, margins = tuple(weight * x for x in values.actions), iterations * rise
            arrays = treeplex.split(margins), own.current(treeplex), treeplex.split(own.average)
            return values.entries, _edit(own, catch_up, sums, *arrays, treeplex.masks)

        return update_pass(game.stages, [0, 1], states, update, play)[1]


def _rests(rule: Rule) -> bool:
    """Whether the rule says that it `rests_when_unreached`, and asks for nothing but values."""
    return rule.rests_when_unreached and not needs_tree(rule)


def _weight(state: SolverState) -> jax.Array:
    """The total weight of the iterations in the average, which is the empty sequence's there."""
    return state.player_states[0][0].average.ravel()[0]


def _expected_reach(game: Game, states: PlayerStates, player: int) -> list[jax.Array]:
    """Per stage `[board, slot]`: the opponent's reach by their average, with some uniform play."""

    def reach(scale: int) -> list[jax.Array]:
        def playing(treeplex: Treeplex, average: jax.Array) -> PlayerState:
            weights = treeplex.split(scale * average)  # all 0 stands for uniform play
            return PlayerState((), treeplex.normalise(weights), None, average)

        def in_stage(stage: PlayerStage, own: PlayerState) -> Any:
            return stage.map_boards(own.average.dtype, playing, own.average)

        pairs = zip(game.stages, states, strict=True)
        played = tuple(tuple(map(in_stage, stage.players, own)) for stage, own in pairs)
        return others_reach(game.reach_stages, played, player)

    return [x + _EXPLORATION * uniform for x, uniform in zip(reach(1), reach(0), strict=True)]


def _prune_below(game: Game, states: PlayerStates) -> tuple[jax.Array, PlayerStates]:
    """The nodes that the next iteration needs, and the states with all below a pruned action too.

    As in the papers, a player's pass needs their active sequences, and of the payoffs there only
    those that the opponent reaches.
    """

    def play(
        mover: int, view: BoardView, player: int, own: PlayerState
    ) -> tuple[Play, PlayerState]:
        treeplex = view.treeplexes[player]
        active = (x.active & mask for x, mask in zip(own.rule_state, treeplex.masks, strict=True))
        marks = active if player == mover else (x > 0 for x in own.current(treeplex))
        return view.play(player, tuple(x.astype(own.average.dtype) for x in marks)), own

    def update(visit: Visit) -> tuple[jax.Array, PlayerState]:
        active = visit.treeplex.split(visit.played.plan > 0)
        own = _edit(visit.state, lambda state, x: state._replace(active=x), active)
        return jnp.zeros_like(visit.view.entries[visit.player]), own

    live, stages = jnp.zeros((), float), counting(game.stages)
    for mover in range(2):
        (found,), states = update_pass(
            stages, [mover], states, update, functools.partial(play, mover)
        )
        live += found.expected

    def sequences(treeplex: Treeplex, own: PlayerState) -> jax.Array:
        return jnp.asarray(sum(block.active.sum(dtype=float) for block in own.rule_state))

    for index, (stage, part) in enumerate(zip(game.stages, states, strict=True)):
        for player, own in zip(stage.players, part, strict=True):
            live += sum_boards(stages, index, player.map_boards(own.average.dtype, sequences, own))
    return live, states


def _edit(own: PlayerState, change: Callable[..., PruneState], *arrays: Any) -> PlayerState:
    """The state with a function of `[action, infoset]` arrays applied to each `PruneState`."""
    rule_state = tuple(map(jax.vmap(change), own.rule_state, *arrays))
    return dataclasses.replace(own, rule_state=rule_state)
