"""A solver's state on the host, in the tree's order of sequences and so free of any padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import numpy.typing as npt

from jaxcfr.compiling.layout import Seat
from jaxcfr.compiling.tree import Floats
from jaxcfr.evaluation.pure import sequence_plans
from jaxcfr.game import Game
from jaxcfr.policy import Policy
from jaxcfr.solvers.solver import Learner, SolverState, check_state


class PortableLearner(NamedTuple):
    """Vectors over one player's sequences, 0 at those that the layout leaves out."""

    average: Floats
    strategy: Floats
    memory: list[npt.NDArray[Any]]  # one for each leaf of the rule's state


def to_portable(game: Game, state: SolverState) -> list[PortableLearner]:
    """Strip the padding from a state."""
    check_state(game, state)
    portable = []
    for seat, learner in zip(game.master.seats, jax.device_get(state.learners), strict=True):
        average = np.where(seat.numbering.slot > 0, learner.average[seat.numbering.slot], 0)
        average[0] = learner.average[0]
        leaves = zip(*map(jax.tree.leaves, learner.memory), strict=True)
        memory = [_unpad(seat, blocks) for blocks in leaves]
        portable.append(PortableLearner(average, _unpad(seat, learner.strategy), memory))
    return portable


def from_portable(
    game: Game, portable: Sequence[PortableLearner], fresh: SolverState, iteration: int
) -> SolverState:
    """Undo `to_portable`, given a new state of the same solver to supply the padding."""
    seats, blanks = game.master.seats, jax.device_get(fresh.learners)
    strategies = [
        tuple(map(_or_uniform, _pad(seat, saved.strategy, blank.strategy), blank.strategy))
        for seat, saved, blank in zip(seats, portable, blanks, strict=True)
    ]
    plans = _sequence_plans(game, strategies, fresh.dtype)
    learners = []
    for player, (seat, saved, blank) in enumerate(zip(seats, portable, blanks, strict=True)):
        leaves = list(zip(*map(jax.tree.leaves, blank.memory), strict=True))
        if leaves and len(leaves) != len(saved.memory):
            raise ValueError(
                f"the rule keeps {len(leaves)} arrays, but {len(saved.memory)} were saved"
            )
        padded = [_pad(seat, *pair) for pair in zip(saved.memory, leaves, strict=False)]
        memory = tuple(
            jax.tree.unflatten(jax.tree.structure(old), [blocks[index] for blocks in padded])
            for index, old in enumerate(blank.memory)
        )
        average = np.where(seat.numbering.sequence > 0, saved.average[seat.numbering.sequence], 0)
        average[0] = saved.average[0]
        average = average.astype(fresh.dtype)
        learners.append(Learner(memory, strategies[player], plans[player], jax.device_put(average)))
    state = SolverState(
        tuple(learners), jax.device_put(np.asarray(iteration, fresh.iteration.dtype))
    )
    placed: SolverState = jax.device_put(state)
    return placed


def portable_policy(game: Game, portable: Sequence[PortableLearner], current: bool) -> Policy:
    """The average or the current policy, in float64."""
    probabilities = tuple(
        decisions.normalise((saved.strategy if current else saved.average).astype(np.float64))
        for decisions, saved in zip(game.tree.players, portable, strict=True)
    )
    return Policy(probabilities, game.origin)


def portable_regrets(
    game: Game, portable: Sequence[PortableLearner]
) -> dict[int, dict[str, dict[str, float]]]:
    """The first array of the rule's state, by name."""
    return {
        player: decisions.by_name(saved.memory[0] if saved.memory else 0 * saved.average)
        for player, (decisions, saved) in enumerate(zip(game.tree.players, portable, strict=True))
    }


def regrets(game: Game, state: SolverState) -> dict[int, dict[str, dict[str, float]]]:
    """Player -> infoset -> action -> cumulative regret, with the rule's discounts applied."""
    return portable_regrets(game, to_portable(game, state))


_sequence_plans = jax.jit(sequence_plans, static_argnums=2)


def _or_uniform(strategy: Any, uniform: Any) -> Any:
    """Fill the infosets that the saving layout left out."""
    return np.where(strategy.any(axis=1, keepdims=True), strategy, uniform)


def _unpad(seat: Seat, blocks: Sequence[Any]) -> npt.NDArray[Any]:
    flat = [
        np.broadcast_to(_with_all_axes(values), block.mask.shape).ravel()
        for values, block in zip(blocks, seat.treeplex.blocks, strict=True)
    ]
    zero = np.zeros(1, flat[0].dtype if flat else float)
    return np.concatenate([zero, *flat])[seat.numbering.slot]


def _pad(seat: Seat, by_sequence: npt.NDArray[Any], blanks: Sequence[Any]) -> tuple[Any, ...]:
    saved = seat.treeplex.split(by_sequence[seat.numbering.sequence])
    blocks = []
    for values, blank, block in zip(saved, blanks, seat.treeplex.blocks, strict=True):
        blank_3d = _with_all_axes(blank)
        # A value per infoset was saved with each action, and a scalar with each infoset too.
        corner = tuple(map(slice, blank_3d.shape))
        restored = np.where(block.mask[corner], values[corner], blank_3d)
        blocks.append(restored.reshape(blank.shape).astype(blank.dtype))
    return tuple(blocks)


def _with_all_axes(leaf: Any) -> npt.NDArray[Any]:
    """`[level]` and `[level, infoset]` arrays with the missing axes of a block put in."""
    return np.expand_dims(leaf, tuple(range(1, 4 - leaf.ndim)))
