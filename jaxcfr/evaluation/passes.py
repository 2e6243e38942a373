"""The passes of the three kernels over a fixed policy, on plain arrays.

`jaxcfr.pure` and the host's evaluators are both made of these. A policy is here each player's
array of probabilities, and a game should be `Game.arrays`, so that names cause no compilation.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxcfr.compiler.bucket_index import SpreadArray
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.stages import BoardView, Play, Stage, on_board, without_payoffs
from jaxcfr.kernels.sums import Data
from jaxcfr.kernels.traversal import BoardRecord, collect, traverse
from jaxcfr.kernels.treeplex import (
    Blocks,
    Reduction,
    at_decisions,
    expectation,
    maximum,
    up,
)

Arrays: TypeAlias = Sequence[Data]  # per player, in the shapes of a policy
StrategyReader: TypeAlias = Callable[[BoardView, int], Blocks]  # a player's strategy on a board


def strategy_reader(policy: Arrays) -> tuple[StrategyReader, Any]:
    """A function that gives a policy's blocks on a board, and the policy's dtype."""
    dtype = jnp.result_type(*(x.dtype if isinstance(x, SpreadArray) else x for x in policy), float)
    arrays = [x if isinstance(x, SpreadArray) else jnp.asarray(x, dtype) for x in policy]

    def strategy_at(view: BoardView, player: int) -> Blocks:
        treeplex = view.treeplexes[player]
        # Padding and relays read the empty sequence's 1, which is right for a relay's one action.
        if isinstance(array := arrays[player], SpreadArray):
            blocks = treeplex.split(array[on_board(view.players[player].sequence, view.board)])
        else:
            blocks = view.read(player, array)
        return treeplex.obey(tuple(map(jnp.multiply, blocks, treeplex.masks)))

    return strategy_at, dtype


def measure(game: Game, strategy_at: StrategyReader, dtype: Any) -> jax.Array:
    """`[2, player]`: each player's expected value, and what a best response would add to it."""

    def play(view: BoardView, player: int, _: None) -> tuple[Play, None, None]:
        return view.play(player, strategy_at(view, player)), None, None

    def finish(view: BoardView, player: int, played: Play, _: None, values: jax.Array) -> Any:
        return up(view.treeplexes[player], values, played.strategy, maximum).entries, None

    found, _ = traverse(game.stages, range(game.num_players), dtype, None, play, finish)
    return jnp.array([(value, jnp.maximum(best.sum() - value, 0)) for best, value in found]).T


@jit
def measure_policy(game: Game, policy: Arrays) -> jax.Array:
    """`measure` for a policy."""
    return measure(game, *strategy_reader(policy))


@jit  # so that the best responses are left out
def expected_payoffs(game: Game, policy: Arrays) -> jax.Array:
    """`[player]`: the first row of `measure`."""
    return jnp.asarray(measure_policy(game, policy)[0])


@functools.partial(jit, static_argnames="player")
def best_actions(game: Game, policy: Arrays, player: int) -> tuple[jax.Array, jax.Array]:
    """The value of a best response, and the player's array for it. Ties go to the first action."""

    def finish(view: BoardView, played: Play, immediate: jax.Array) -> tuple[jax.Array]:
        treeplex = view.treeplexes[player]
        values = up(treeplex, immediate, played.strategy, maximum)
        choices = (
            jax.nn.one_hot(
                jnp.where(mask, q, -jnp.inf).argmax(1), q.shape[1], axis=1, dtype=q.dtype
            )
            for q, mask in zip(values.actions, treeplex.masks, strict=True)
        )
        return (treeplex.join(treeplex.obey(tuple(choices)), entries=values.entries),)

    (by_slot,), numbering = _collect(game.stages, policy, player, finish), game.numberings[player]
    value = by_slot[0][0].sum()
    return value, numbering.gather(by_slot, jnp.asarray(numbering.is_first, value.dtype))


@functools.partial(jit, static_argnames=("player", "reduce"))
def action_values(
    game: Game, policy: Arrays, player: int, reduce: Reduction = expectation
) -> jax.Array:
    """The counterfactual value of each of a player's sequences; 0 where the layout has none."""

    def finish(view: BoardView, played: Play, immediate: jax.Array) -> tuple[jax.Array]:
        values = up(view.treeplexes[player], immediate, played.strategy, reduce)
        return (view.treeplexes[player].join(values.actions, entries=values.entries),)

    (by_slot,), numbering = _collect(game.stages, policy, player, finish), game.numberings[player]
    return numbering.gather(by_slot, jnp.zeros(numbering.slot.shape, by_slot[0].dtype))


@functools.partial(jit, static_argnames="player")
def values_on_board(game: Game, policy: Arrays, player: int, board: jax.Array) -> list[jax.Array]:
    """Per stage `[slot]`: the `action_values` on the board with this number, and on no other."""
    strategy_at, dtype = strategy_reader(policy)

    def play(view: BoardView, anyone: int, _: Any) -> tuple[Play, None, None]:
        return view.play(anyone, strategy_at(view, anyone)), None, None

    def finish(view: BoardView, _: int, played: Play, __: None, immediate: jax.Array) -> Any:
        values = up(view.treeplexes[player], immediate, played.strategy, expectation)
        return values.entries, view.treeplexes[player].join(values.actions, entries=values.entries)

    def keep(kept: list[jax.Array], new: BoardRecord) -> list[jax.Array]:
        is_wanted = jnp.asarray(True if new.board is None else new.board == board, dtype)
        added = jnp.tensordot(is_wanted, new.arrays, is_wanted.ndim, precision="highest")
        return [x + added if stage == new.stage else x for stage, x in enumerate(kept)]

    trees = (stage.players[player].treeplex for stage in game.stages)
    blank = [jnp.zeros((tree.num_slots, *tree.hands), dtype) for tree in trees]
    return traverse(game.stages, [player], dtype, blank, play, finish, keep)[1]


# The rest need a complete layout. They give arrays in the shape of the player's policy.


def backed_up(
    game: Game, policy: Arrays, extras: Arrays, player: int, reduce: Reduction
) -> list[jax.Array]:
    """The counterfactual values of each sequence and of its infoset, under any reduction."""

    def finish(view: BoardView, played: Play, immediate: jax.Array) -> tuple[jax.Array, ...]:
        treeplex, more = view.treeplexes[player], (view.read(player, x) for x in extras)
        guarded, decisions = at_decisions(reduce), view.decisions(player)
        values = up(treeplex, immediate, played.strategy, guarded, decisions, *more)
        infosets = treeplex.for_each_action(values.infosets)
        return tuple(treeplex.join(x, entries=values.entries) for x in (values.actions, infosets))

    return _by_sequence(game, player, _collect(game.stages, policy, player, finish, 2))


@functools.partial(jit, static_argnames="player")
def reach_probabilities(game: Game, policy: Arrays, player: int) -> list[jax.Array]:
    """For each sequence, the others' and the player's own probability of reaching its infoset."""

    def finish(view: BoardView, played: Play, immediate: jax.Array) -> tuple[jax.Array, ...]:
        treeplex = view.treeplexes[player]
        reach = up(treeplex, immediate, played.strategy, expectation)
        own = treeplex.for_each_action(treeplex.own_reach(played.plan))
        others = treeplex.join(treeplex.for_each_action(reach.infosets), entries=reach.entries)
        return others, treeplex.join(own, entries=view.entries[player])

    return _by_sequence(game, player, _collect(game.reach_stages, policy, player, finish, 2))


@jit
def plans_of(game: Game, policy: Arrays) -> tuple[jax.Array, ...]:
    """Each player's realization plan."""
    stages = without_payoffs(game.stages)
    return tuple(
        _by_sequence(game, p, _collect(stages, policy, p, lambda _, played, __: (played.plan,)))[0]
        for p in range(game.num_players)
    )


@jit
def policy_of(game: Game, plans: Arrays) -> tuple[jax.Array, ...]:
    """Undo `plans_of`. Play is uniform where a plan does not lead."""
    dtype = jnp.result_type(*plans, float)

    def play(view: BoardView, player: int) -> Play:
        weights = view.read(player, plans[player], dtype)
        return view.play(player, view.treeplexes[player].normalise(weights))

    def normalised(player: int) -> jax.Array:
        def finish(view: BoardView, played: Play, _: jax.Array) -> tuple[jax.Array]:
            return (view.treeplexes[player].join(played.strategy, entries=view.entries[player]),)

        by_slot = collect(without_payoffs(game.stages), player, dtype, play, finish)
        return _by_sequence(game, player, by_slot)[0]

    return tuple(map(normalised, range(game.num_players)))


@functools.partial(jit, static_argnames="player")
def immediate_payoffs(game: Game, plans: Arrays, player: int) -> jax.Array:
    """The operators of all stages, applied to everyone's realization plans."""
    dtype = jnp.result_type(*plans, float)

    def play(view: BoardView, anyone: int) -> Play:
        plan = view.read_slots(anyone, plans[anyone], dtype)
        # A later stage is entered by the last sequences of the stage before.
        entries = view.entries[anyone]
        return Play((), plan.at[: len(entries)].set(entries) if view.stage else plan)

    by_slot = collect(game.stages, player, dtype, play, lambda _, __, immediate: (immediate,))
    return _by_sequence(game, player, by_slot)[0]


def _collect(
    stages: Sequence[Stage], policy: Arrays, player: int, finish: Any, count: int = 1
) -> list[list[jax.Array]]:
    """`collect`, with everyone playing the policy."""
    strategy_at, dtype = strategy_reader(policy)

    def play(view: BoardView, anyone: int) -> Play:
        return view.play(anyone, strategy_at(view, anyone))

    return collect(stages, player, dtype, play, finish, count)


def _by_sequence(game: Game, player: int, collected: list[list[jax.Array]]) -> list[jax.Array]:
    return [game.numberings[player].gather(by_slot) for by_slot in collected]
