"""What a warm start needs to go between a game with buckets and its abstract game."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation.passes import Arrays, strategy_reader
from jaxcfr.game import Game
from jaxcfr.kernels.buckets import BucketMap, BucketTerms
from jaxcfr.kernels.stages import BoardView, Play, without_payoffs
from jaxcfr.kernels.traversal import BoardRecord, traverse
from jaxcfr.kernels.treeplex import BlockValues
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import BucketState, PlayerState, PlayerStates, SolverState
from jaxcfr.solvers.update_pass import Visit, current_play, update_pass


def bucket_means(game: Game, policy: Arrays) -> Arrays:
    """A policy for `game.abstract`: the mean over each bucket's members, by their own reach."""
    strategy_at, dtype = strategy_reader(policy)
    maps, stages = _maps(game), without_payoffs(game.stages)
    # With this much more, the members of a bucket that is never reached count equally.
    least = np.finfo(dtype).tiny ** 0.5

    def play(view: BoardView, player: int, _: Any) -> tuple[Play, None, None]:
        return view.play(player, strategy_at(view, player)), None, None

    def finish(view: BoardView, player: int, played: Play, _: None, zeros: jax.Array) -> Any:
        treeplex = view.treeplexes[player]
        reach = treeplex.own_reach(played.plan)
        weights = tuple(
            p * (x[:, None] + least) for p, x in zip(played.strategy, reach, strict=True)
        )
        return zeros[: treeplex.num_entries], BucketTerms(weights, reach, reach)

    def keep(sums: list[list[jax.Array]], record: BoardRecord) -> list[list[jax.Array]]:
        (stage, player, board, terms), sums = record, list(map(list, sums))
        sums[player][stage] = maps[player].maps[stage].add(sums[player][stage], board, terms)
        return sums

    zeros = [[stage.no_sums(dtype) for stage in own.maps] for own in maps]
    _, sums = traverse(stages, [0, 1], dtype, zeros, play, finish, keep)
    assert game.abstract is not None
    found = []
    for own, summed, numbering in zip(maps, sums, game.abstract.numberings, strict=True):
        table = own.table.treeplex
        weights = BucketTerms.split(table, own.summing(summed, dtype)).actions
        # Play is uniform in the buckets that the table leaves out, where no choice matters.
        uniform = 1 / jnp.asarray(numbering.width, dtype)
        means = uniform.at[own.table.sequence].set(table.join(table.normalise(weights), dtype))
        found.append(means.at[0].set(1))
    return tuple(found)


def learn_in_tables(
    solver: Solver,
    game: Game,
    cold: SolverState,
    policy: Arrays,
    means: Arrays,
    plain: SolverState,
    count: jax.Array,
) -> PlayerStates:
    """A warm start's last pass for a method that stays on the full game, as CFR-BR does.

    Args:
        cold: its first state.
        policy: what a player who is free of the buckets plays.
        means: what the others play, by the abstract game's sequences.
        plain: the warm state of plain CFR in the abstract game.
        count: how many iterations that stands for.
    """
    strategy_at, dtype = strategy_reader(policy)
    assert game.abstract is not None
    first, shares = list(cold.player_states[0]), []
    for player, own in enumerate(_maps(game)):
        if isinstance(first[player], BucketState):
            played = own.table.treeplex.normalise(own.in_table(jnp.asarray(means[player])))
            first[player] = dataclasses.replace(first[player], strategy=played)
        treeplex = game.abstract.stages[0].players[player].treeplex
        by_slot = treeplex.join(plain.player_states[0][player].rule_state, dtype)
        regrets = own.in_table(game.abstract.numberings[player].gather([by_slot / count]))
        # The pass adds up the members' values, so each gets an equal share of its bucket's.
        sizes = own.table.treeplex.split(jnp.asarray(own.sizes, dtype))
        shares.append(own.gather(tuple(map(jnp.divide, regrets, sizes)), dtype))

    def play(view: BoardView, player: int, own_state: PlayerState) -> tuple[Play, PlayerState]:
        if isinstance(first[player], BucketState):
            return current_play(view, player, own_state)
        return view.play(player, strategy_at(view, player)), own_state

    def learn(visit: Visit) -> tuple[jax.Array, PlayerState]:
        view, stage = visit.view, _maps(game)[visit.player].maps[visit.view.stage]
        by_slot = stage.on_board(shares[visit.player][view.stage], view.board)
        actions, entries = visit.treeplex.split(by_slot), by_slot[: visit.treeplex.num_entries]
        values = BlockValues(actions, tuple(0 * block[:, 0] for block in actions), entries)
        return entries, solver.learn_at_once(count, visit, values)

    states = tuple(first), *cold.player_states[1:]
    return update_pass(without_payoffs(game.stages), [0, 1], states, learn, play)[1]


def _maps(game: Game) -> list[BucketMap]:
    """Each player's map, which all have if there is an abstract game."""
    return [own.bucket_map for own in game.stages[0].players if own.bucket_map]
