"""The state before the first iteration, which `Solver.init` gives."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.stages import PlayerStage
from jaxcfr.kernels.sums import take
from jaxcfr.kernels.treeplex import Blocks, Treeplex
from jaxcfr.solvers.rules import (
    Feedback,
    Rule,
    has_backup,
    needs_tree,
    references,
    regrets_leaf,
)
from jaxcfr.solvers.state import (
    BUCKETS,
    BucketState,
    PlayerState,
    SolverState,
    with_plans,
)

if TYPE_CHECKING:
    from jaxcfr.solvers.solver import Solver


def needs_complete_layout(solver: Solver, game: Game) -> bool:
    """Whether the solver needs slots even at the infosets that lead to no payoff.

    A regulariser counts them, and a start or a reference says how to play there. Buckets exist
    only in the layout that they were made for.
    """
    if any(own.bucket_map for own in game.stages[0].players):
        return False
    return has_backup(solver.rule) or solver.start is not None or bool(references(solver.rule))


@functools.partial(jit, static_argnames="dtype")
def first_state(solver: Solver, game: Game, dtype: Any) -> SolverState:
    """Each player's state in each stage, or over their buckets, with the method's extras."""
    if solver.runs_abstract(game):
        state: SolverState = first_state(*solver.in_abstract(game), dtype)
        extras = state.extras | _digests(solver, game)
        return dataclasses.replace(state, extras=extras, is_abstract=True)
    rule, start = solver.rule, solver.start
    # In several stages the strategy is not stored if the rule's state can give it.
    may_omit = len(game.stages) > 1 and not solver.stores_strategy and start is None
    omits_strategy = may_omit and not needs_tree(rule) and _state_is_weights(rule, dtype)

    def first(treeplex: Treeplex, given: Blocks | None) -> PlayerState:
        zeros = tuple(jnp.zeros(mask.shape, dtype) for mask in treeplex.masks)
        strategy = None if omits_strategy else treeplex.normalise(given or zeros)
        average = jnp.zeros((treeplex.num_slots, *treeplex.hands), dtype)
        if given is None or strategy is None:
            return PlayerState(_rule_states(rule, rule.init, zeros), strategy, None, average)
        average = treeplex.join(strategy, dtype) if rule.last_iterate else average
        return PlayerState(_rule_states(rule, rule.start, strategy), strategy, None, average)

    def in_stage(player: int, stage: PlayerStage) -> Any:
        def on_one(treeplex: Treeplex, sequence: jax.Array) -> PlayerState:
            if start is None:
                return first(treeplex, None)
            given = take(jnp.asarray(start.probabilities[player], dtype), sequence)
            return first(treeplex, treeplex.split(given))

        return stage.map_boards(dtype, on_one, stage.sequence)

    by_player, extras = [], solver.first_extras(game) | _digests(solver, game)
    for player, own in enumerate(game.stages[0].players):
        if (buckets := own.bucket_map) is None or not solver.uses_buckets(player):
            by_player.append([in_stage(player, stage.players[player]) for stage in game.stages])
            continue
        given = buckets.read(start.probabilities[player], dtype) if start else None
        shared = BucketState(**vars(first(buckets.table.treeplex, given)))
        nothing = BucketState((), None, None, shared.average[:0])
        by_player.append([shared] + [nothing] * (len(game.stages) - 1))
    states, none = tuple(zip(*by_player, strict=True)), jnp.zeros((), int)
    is_complete = needs_complete_layout(solver, game)
    state = SolverState(states, none, extras, regrets_leaf(rule), is_complete)
    planned: SolverState = with_plans(game, state)
    return planned


def _digests(solver: Solver, game: Game) -> dict[str, jax.Array]:
    """The extras by which a checkpoint can tell which buckets it was made with."""
    return {
        f"{BUCKETS}{player}": jnp.asarray(buckets.digest)
        for player, own in enumerate(game.stages[0].players)
        if (buckets := own.bucket_map)
        and buckets.digest is not None
        and solver.uses_buckets(player)
    }


def _state_is_weights(rule: Rule, dtype: Any) -> bool:
    """Whether the rule's state starts as zeros and is itself the weights, as with plain regrets."""
    zeros = jnp.zeros((2, 1, 1), dtype)
    if rule.init(zeros) is not zeros:
        return False
    feedback = Feedback(zeros, zeros[0], zeros, zeros == 0, zeros.sum() + 1)
    weights, state = rule.update(zeros, feedback)
    return weights is state


def _rule_states(rule: Rule, make: Any, blocks: Blocks) -> tuple[Any, ...]:
    """The rule's state for each level of each block, if its shapes can be saved and restored."""
    states = tuple(map(jax.vmap(make), blocks))
    for state, block in zip(states, blocks, strict=True):
        actions, *infosets = block.shape[1:]
        for shape in (leaf.shape[1:] for leaf in jax.tree.leaves(state)):
            tail = list(shape[-1 - len(infosets) :])
            if shape and tail not in (infosets, [actions, *infosets], [1, *infosets]):
                raise ValueError(
                    f"{type(rule).__name__}.init must give [action, infoset], [infoset] or scalar "
                    f"arrays, with any further axes before those of [action, infoset], but gave "
                    f"the shape {shape} for {block.shape[1:]}"
                )
    # A weak type would change in the first step, which a loop's carry cannot.
    cast: tuple[Any, ...] = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), states)
    return cast
