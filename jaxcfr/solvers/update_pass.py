"""One pass of a solver through a game, which every full-width method is made of.

`update_pass` is `traverse` with the solver's state as its carry. For each board and updating
player it calls the method's `update` with a `Visit`. That usually calls `back_up` for the
counterfactual values, and `update_player` to apply the rule and add to the average.

A player who learns in a table of buckets has one state for all boards. There `update_player` only
hands the values back, the pass sums them by bucket, and the rule runs once at its end. So methods
need no code for buckets.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.kernels.buckets import BucketMap, BucketTerms
from jaxcfr.kernels.stages import BoardView, Play, Stage, on_board, over_devices, with_board
from jaxcfr.kernels.sums import accumulate
from jaxcfr.kernels.traversal import BoardRecord, StageValues, collect, traverse
from jaxcfr.kernels.treeplex import (
    Blocks,
    BlockValues,
    Treeplex,
    at_decisions,
    down,
    expectation,
    up,
)
from jaxcfr.kernels.xla import materialise, materialise_on_cpu
from jaxcfr.policy import Policy
from jaxcfr.solvers.rules import (
    Feedback,
    Rule,
    RuleState,
    apply_rule,
    has_backup,
    references,
    with_references,
)
from jaxcfr.solvers.state import BucketState, PlayerState, PlayerStates, bucket_maps


class Timestep(NamedTuple):
    """Which iteration this is, and how it counts in the average."""

    t: jax.Array  # the iteration, as a float that counts from 1
    decay: jax.Array | float  # what the average keeps of its past
    weight: jax.Array | float = 1  # and what it takes of this iteration
    done: jax.Array | int = 0  # the iterations before this one, exact where a float32 `t` is not


class Visit(NamedTuple):
    """One player on one board, once the payoffs are known."""

    view: BoardView
    player: int
    state: PlayerState  # this board's part
    played: Play
    immediate: jax.Array  # [slot]: the operator's values, and those of later stages
    others_reach: Blocks | None = None  # per block [level, infoset], if the rule asks for it

    @property
    def treeplex(self) -> Treeplex:
        return self.view.treeplexes[self.player]


class _Requested(NamedTuple):
    """What a rule has asked to see of one block, beside the values and the strategy."""

    own_reach: jax.Array | None
    others_reach: jax.Array | None
    references: dict[str, jax.Array]


def current_play(view: BoardView, player: int, state: PlayerState) -> tuple[Play, PlayerState]:
    """Play the current strategy, with its stored plan if the state has one."""
    strategy = state.current(view.treeplexes[player])
    played = view.play(player, strategy) if state.plan is None else Play(strategy, state.plan)
    return played, state


def update_pass(
    stages: Sequence[Stage],
    players: Sequence[int],
    states: PlayerStates,
    update: Callable[[Visit], tuple[jax.Array, PlayerState]],
    play: Callable[[BoardView, int, PlayerState], tuple[Play, PlayerState]] = current_play,
) -> tuple[list[StageValues], PlayerStates]:
    """Let everyone play, and update some players.

    Args:
        update: gives the `[entry]` values and the player's new state on that board. For a player
            with buckets, the state must come from `update_player`.
        play: gives any player's play on a board, and their state, which it too may change.

    Returns:
        What the game was worth to each of `players`, and everyone's new state.
    """
    dtype = states[0][0].average.dtype
    buckets = {p: _BucketPass(own, states[0][p]) for p, own in bucket_maps(stages, states).items()}

    def begin(view: BoardView, player: int, carry: Any) -> tuple[Play, PlayerState, Any]:
        if player in buckets:
            return *play(view, player, buckets[player].on_board(view, player)), None
        state = on_board(carry[0][view.stage][player], view.board)
        if view.board is not None:
            # These are read many times, and the average only once.
            state = PlayerState(
                *materialise_on_cpu((state.rule_state, state.strategy)), None, state.average
            )
        played, after = play(view, player, state)
        return played, after, None if after is state else after

    def finish(view: BoardView, player: int, played: Play, state: Any, immediate: Any) -> Any:
        entries, state = update(visit := Visit(view, player, state, played, immediate))
        return entries, buckets[player].terms(visit, state) if player in buckets else state

    def keep(carry: Any, record: BoardRecord) -> Any:
        (states, sums), (stage, player, board, arrays) = carry, record
        if player in buckets:
            added = list(sums[player])
            added[stage] = buckets[player].map.maps[stage].add(added[stage], board, arrays)
            return states, sums | {player: added}
        changed = list(map(list, states))
        changed[stage][player] = with_board(states[stage][player], arrays, board)
        return tuple(map(tuple, changed)), sums

    zeros = {p: [x.no_sums(dtype) for x in buckets[p].map.maps] for p in players if p in buckets}
    values, (states, sums) = traverse(stages, players, dtype, (states, zeros), begin, finish, keep)
    first = list(states[0])
    for player, own in sums.items():
        first[player] = buckets[player].updated([over_devices(stages, *x) for x in enumerate(own)])
    return values, (tuple(first), *states[1:])


def others_reach(stages: Sequence[Stage], states: PlayerStates, player: int) -> list[jax.Array]:
    """Per stage `[board, slot]`: the others' reach at each slot's infoset, under current play.

    Args:
        stages: the game's `reach_stages`.
    """

    def play(view: BoardView, anyone: int) -> Play:
        return current_play(view, anyone, on_board(states[view.stage][anyone], view.board))[0]

    def finish(view: BoardView, played: Play, immediate: jax.Array) -> tuple[jax.Array]:
        treeplex = view.treeplexes[player]
        reach = up(treeplex, immediate, played.strategy, expectation)
        return (treeplex.join(treeplex.for_each_action(reach.infosets), entries=reach.entries),)

    return collect(stages, player, states[0][0].average.dtype, play, finish)[0]


def back_up(rule: Rule, timestep: Timestep, visit: Visit) -> BlockValues:
    """The counterfactual values of the strategy that was played, or by the rule's `backup`."""
    if not has_backup(rule):
        return up(visit.treeplex, visit.immediate, visit.played.strategy, expectation)

    def reduce(values: jax.Array, strategy: jax.Array, mask: jax.Array, *more: Any) -> jax.Array:
        state, (own, others, policies) = more
        mean = expectation(values, strategy, mask)
        feedback = Feedback(values, mean, strategy, mask, timestep.t, own, others)
        return with_references(rule, policies).backup(state, feedback)

    extras = visit.view.decisions(visit.player), visit.state.rule_state, _requested(rule, visit)
    return up(visit.treeplex, visit.immediate, visit.played.strategy, at_decisions(reduce), *extras)


def update_player(rule: Rule, timestep: Timestep, visit: Visit, values: BlockValues) -> PlayerState:
    """Add the play to the average, and let the rule choose the next strategy."""
    if isinstance(visit.state, _BucketView):
        return dataclasses.replace(visit.state, pending=(rule, timestep, values))
    requested = _requested(rule, visit)
    return _updated(rule, timestep, visit.treeplex, visit.state, visit.played, values, requested)


@dataclasses.dataclass(frozen=True)
class _BucketView(PlayerState):
    """The state of a player with buckets, as one board sees it.

    Its `rule_state` has only the `[action, infoset]` arrays, with None in place of the others.
    """

    pending: tuple[Rule, Timestep, BlockValues] | None = None  # the arguments of `update_player`


class _BucketPass:
    """One player's buckets during one pass."""

    def __init__(self, buckets: BucketMap, state: PlayerState) -> None:
        self.map, self.state, self.dtype = buckets, state, state.average.dtype
        self.strategy = materialise(state.current(buckets.table.treeplex))

        def gather(*blocks: jax.Array) -> list[jax.Array] | None:
            by_action = all(x.shape == y.shape for x, y in zip(blocks, self.strategy, strict=True))
            return buckets.gather(blocks, self.dtype) if by_action else None

        self.structure = jax.tree.structure(state.rule_state[0])
        leaves = zip(*map(jax.tree.leaves, state.rule_state), strict=True)
        self.gathered = [gather(*blocks) for blocks in (self.strategy, *leaves)]

    def on_board(self, view: BoardView, player: int) -> _BucketView:
        """Each infoset's copy of its bucket's state."""
        treeplex, stage = view.treeplexes[player], self.map.maps[view.stage]
        strategy, *leaves = (
            x and treeplex.split(stage.on_board(x[view.stage], view.board)) for x in self.gathered
        )
        rule_state = tuple(
            jax.tree.unflatten(self.structure, [x and x[index] for x in leaves])
            for index in range(len(treeplex.blocks))
        )
        return _BucketView(rule_state, treeplex.obey(strategy or ()), None, self.state.average[:0])

    def terms(self, visit: Visit, state: PlayerState) -> BucketTerms:
        """What one board adds to the buckets' sums."""
        if not isinstance(state, _BucketView) or state.pending is None:
            raise ValueError(
                "this method sets the state of each infoset by itself, so it cannot use buckets"
            )
        (self.rule, self.timestep, values), self.player = state.pending, visit.player
        reach = visit.treeplex.own_reach(visit.played.plan)
        return BucketTerms(values.actions, values.infosets, reach).unlocked(visit.treeplex)

    def updated(self, sums: list[jax.Array]) -> BucketState:
        """Apply the rule to the buckets, given each stage's sums."""
        table = self.map.table.treeplex
        actions, infosets, reach = BucketTerms.split(table, self.map.summing(sums, self.dtype))
        # With perfect recall, the members' mean reach is the bucket's in the abstract game.
        reach = tuple(x / n[:, 0] for x, n in zip(reach, table.split(self.map.sizes), strict=True))
        plan = tuple(p * own[:, None] for p, own in zip(self.strategy, reach, strict=True))
        played = Play(self.strategy, table.join(plan, self.dtype))
        values = BlockValues(actions, infosets, played.plan[:0])

        def read(policy: Policy) -> Blocks:
            return self.map.read(policy.probabilities[self.player], self.dtype)

        requested = _by_block(self.rule, table, lambda: reach, None, read)
        after = _updated(self.rule, self.timestep, table, self.state, played, values, requested)
        return BucketState(**vars(after))


def _requested(rule: Rule, visit: Visit) -> tuple[_Requested, ...]:
    treeplex, plan = visit.treeplex, visit.played.plan

    def read(policy: Policy) -> Blocks:
        return visit.view.read(visit.player, policy.probabilities[visit.player], plan.dtype)

    return _by_block(rule, treeplex, lambda: treeplex.own_reach(plan), visit.others_reach, read)


def _by_block(
    rule: Rule,
    treeplex: Treeplex,
    own_reach: Callable[[], Blocks],
    others: Blocks | None,
    read: Callable[[Policy], Blocks],
) -> tuple[_Requested, ...]:
    """Compute only what the rule asks for, and give each block its part."""
    own = own_reach() if rule.uses_own_reach else None
    policies = {
        name: tuple(map(jnp.multiply, read(policy), treeplex.masks))
        for name, policy in references(rule).items()
    }
    return tuple(
        _Requested(
            None if own is None else own[index],
            None if others is None else others[index],
            {name: blocks[index] for name, blocks in policies.items()},
        )
        for index in range(len(treeplex.blocks))
    )


def _updated(
    rule: Rule,
    timestep: Timestep,
    treeplex: Treeplex,
    state: PlayerState,
    played: Play,
    values: BlockValues,
    requested: tuple[_Requested, ...],
) -> PlayerState:
    def update(rule_state: RuleState, asked: _Requested, *seen: Any) -> tuple[jax.Array, RuleState]:
        actions, infosets, strategy, mask = seen
        own, others, policies = asked
        feedback = Feedback(actions, infosets, strategy, mask, timestep.t, own, others)
        return apply_rule(with_references(rule, policies), rule_state, feedback)

    seen = values.actions, values.infosets, played.strategy
    updates = treeplex.per_infoset(update, state.rule_state, requested, *seen)
    weights, rule_state = tuple(x for x, _ in updates), tuple(x for _, x in updates)
    if rule.last_iterate:
        after = _playing(treeplex, state, weights, rule_state, state.average)
        latest = treeplex.join(after.current(treeplex), state.average.dtype)
        return dataclasses.replace(after, average=latest)
    weighted = played.plan * timestep.weight
    # In the shape of a board's slice, XLA adds in place and makes no copy of it.
    average = accumulate(state.average[None], weighted[None], timestep.done, timestep.decay)[0]
    return _playing(treeplex, state, weights, rule_state, average)


def _playing(
    treeplex: Treeplex,
    old: PlayerState,
    weights: Blocks,
    rule_state: tuple[RuleState, ...],
    average: jax.Array,
) -> PlayerState:
    """The state with the strategy of these weights and its plan, as far as the old one had them."""
    if old.strategy is None:
        return PlayerState(materialise_on_cpu(rule_state), None, None, average)
    # Normalising reads the weights twice, and both reads must round alike. With every read of the
    # old strategy and plan finished here, XLA can also overwrite them instead of copying.
    if treeplex.paths is None:
        weights, rule_state, average = materialise((weights, rule_state, average))
    else:  # one kernel writes both the average and the plan
        weights, rule_state = materialise((weights, rule_state))
    strategy = materialise(treeplex.normalise(weights))
    plan = None if old.plan is None else down(treeplex, strategy, old.plan)
    return PlayerState(rule_state, strategy, plan, average)
