"""A solver's state on the host, in the tree's order of sequences and so free of any padding.

Each infoset of a bucket gets a copy of the bucket's numbers.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import numpy.typing as npt

from jaxcfr.compiling.decisions import Floats
from jaxcfr.game import Game
from jaxcfr.kernels.buckets import Sharing
from jaxcfr.kernels.stages import Seat
from jaxcfr.policy import Policy
from jaxcfr.solvers.rules import require_regrets
from jaxcfr.solvers.state import (
    BUCKETS,
    Learner,
    SolverState,
    check_state,
    sharings,
)


class PortableLearner(NamedTuple):
    """Arrays over one player's sequences, 0 at those that the layout leaves out."""

    average: Floats
    strategy: Floats | None  # None if it is the first array of `memory`, normalised
    memory: list[npt.NDArray[Any]]  # one for each leaf of the rule's state

    @property
    def keeps_strategy(self) -> bool:
        return self.strategy is not None


class Unpadder:
    """Strips the padding from one player's part of a state, an array at a time."""

    def __init__(self, game: Game, state: SolverState, player: int) -> None:
        check_state(game, state)
        master = game.master
        self.seats = [stage.seats[player] for stage in master.stages]
        self.slot = master.numberings[player].slot
        self.learners = [jax.device_get(learners[player]) for learners in state.learners]
        self.hands = self.seats[0].treeplex.hands
        self.sharing = sharings(master.stages, state.learners).get(player)
        if self.sharing is not None:
            self.seats, self.learners = [self.sharing.table], self.learners[:1]

    @property
    def average(self) -> Floats:
        average = self._gather([learner.average for learner in self.learners])
        average[0] = self.learners[0].average[0]
        return average

    @property
    def keeps_strategy(self) -> bool:
        return self.learners[0].strategy is not None

    @property
    def strategy(self) -> Floats | None:
        strategies = [learner.strategy for learner in self.learners]
        return self._unpad(strategies) if self.keeps_strategy else None

    @functools.cached_property
    def memory(self) -> list[npt.NDArray[Any]]:
        by_stage = [_by_leaf(learner.memory) for learner in self.learners]
        return [self._unpad(leaf) for leaf in zip(*by_stage, strict=True)]

    def _unpad(self, stages: Sequence[Sequence[Any]]) -> npt.NDArray[Any]:
        arrays = []
        for seat, blocks in zip(self.seats, stages, strict=True):
            shape = (*seat.sequence.shape, *seat.treeplex.hands)
            flat = np.zeros(shape, blocks[0].dtype if blocks else float)
            for view, block in zip(_views(seat, flat), blocks, strict=True):
                view[...] = _with_all_axes(seat, block)
            arrays.append(flat)
        return self._gather(arrays)

    def _gather(self, by_stage: Sequence[Any]) -> npt.NDArray[Any]:
        gathered = np.zeros((len(self.slot), *self.hands), by_stage[0].dtype)
        start = 0
        for array in by_stage if self.sharing is None else _lifted(self.sharing, by_stage[0]):
            rows = array.reshape(-1, *self.hands)
            inside = (max(start, 1) <= self.slot) & (self.slot < start + len(rows))
            gathered[inside] = rows[self.slot[inside] - start]
            start += len(rows)
        return gathered


Portable = PortableLearner | Unpadder


def to_portable(game: Game, state: SolverState) -> list[Unpadder]:
    return [Unpadder(game, state, player) for player in range(game.num_players)]


def from_portable(
    game: Game, portable: Sequence[Portable], fresh: SolverState, iteration: int, tallies: Any
) -> SolverState:
    """Undo `to_portable`, given a new state to supply the padding. Its plans are left stale."""
    _check_buckets(tallies, fresh.tallies)
    stages, shared = game.master.stages, sharings(game.master.stages, fresh.learners)

    def restore(index: int, player: int, blank: Learner) -> Learner:
        saved = portable[player]
        if player not in shared:
            return _pad_learner(stages[index].seats[player], saved, blank)
        if index:
            return blank
        flat = jax.tree.map(np.ravel, PortableLearner(saved.average, saved.strategy, saved.memory))
        return _pad_learner(shared[player].table, flat, blank)

    learners = tuple(
        tuple(restore(index, *pair) for pair in enumerate(jax.device_get(blanks)))
        for index, blanks in enumerate(fresh.learners)
    )
    count: Any = np.asarray(iteration, fresh.iteration.dtype)
    return dataclasses.replace(fresh, learners=learners, iteration=count, tallies=tallies)


def portable_policy(game: Game, portable: Sequence[Portable], current: bool) -> Policy:
    """The average or the current policy, in float64."""
    probabilities = tuple(
        decisions.normalise(_weights(saved) if current else saved.average)
        for decisions, saved in zip(game.tree.players, portable, strict=True)
    )
    return Policy(probabilities, game.origin)


def portable_regrets(
    game: Game, portable: Sequence[Portable]
) -> dict[int, dict[str, dict[str, float]]]:
    """The first array of the rule's state, by name."""
    return {
        player: decisions.by_name(saved.memory[0] if saved.memory else 0 * saved.average)
        for player, (decisions, saved) in enumerate(zip(game.tree.players, portable, strict=True))
    }


def regrets(game: Game, state: SolverState) -> dict[int, dict[str, dict[str, float]]]:
    """Player -> infoset -> action -> cumulative regret, with the rule's discounts applied.

    Raises:
        ValueError: if the rule's state is not the regrets; see `Rule`.
    """
    require_regrets("listing regrets", state.unknown_rule)
    return portable_regrets(game, to_portable(game, state))


def _lifted(sharing: Sharing, by_slot: npt.NDArray[Any]) -> Iterator[npt.NDArray[Any]]:
    """Each stage's `[board, slot]` array, from one over the slots of the table."""
    for stage in sharing.maps:
        gathered = by_slot[stage.source]
        yield gathered if stage.kind is None else gathered[stage.kind].swapaxes(-1, -2)


def _check_buckets(saved: dict[str, Any], fresh: dict[str, Any]) -> None:
    then, now = (
        {key: np.asarray(x).tolist() for key, x in tallies.items() if key.startswith(BUCKETS)}
        for tallies in (saved, fresh)
    )
    if then != now:
        used = "no buckets" if not then else "other buckets" if now else "buckets"
        raise ValueError(f"the run to resume used {used}: go on with the game as it was then")


def _weights(saved: Portable) -> Floats:
    strategy = saved.strategy
    return saved.memory[0].clip(0) if strategy is None else strategy


def _pad_learner(seat: Seat, saved: Portable, blank: Learner) -> Learner:
    leaves = _by_leaf(blank.memory)
    if leaves and len(leaves) != len(saved.memory):
        raise ValueError(f"the rule keeps {len(leaves)} arrays, but {len(saved.memory)} were saved")
    padded = [_pad(seat, *pair) for pair in zip(saved.memory, leaves, strict=False)]
    memory = tuple(
        jax.tree.unflatten(jax.tree.structure(old), [blocks[index] for blocks in padded])
        for index, old in enumerate(blank.memory)
    )
    strategy = blank.strategy
    if strategy is not None:
        # An infoset that the saving layout left out is all zeros, and stays uniform.
        actions = len(seat.sequence.shape)
        strategy = tuple(
            np.where(block.any(axis=actions, keepdims=True), block, uniform)  # type: ignore[misc]
            for block, uniform in zip(_pad(seat, _weights(saved), strategy), strategy, strict=True)
        )
    average: Any = saved.average[seat.sequence].astype(blank.average.dtype)
    average[(seat.sequence == 0) & (np.arange(seat.sequence.shape[-1]) > 0)] = 0
    return dataclasses.replace(blank, memory=memory, strategy=strategy, average=average)


def _pad(seat: Seat, by_sequence: npt.NDArray[Any], blanks: Sequence[Any]) -> tuple[Any, ...]:
    views = _views(seat, by_sequence[seat.sequence])
    blocks, is_named = [], np.asarray(seat.sequence) > 0
    for values, blank, named in zip(views, blanks, _views(seat, is_named), strict=True):
        full = _with_all_axes(seat, blank)
        mask = named.reshape(named.shape + (1,) * len(seat.treeplex.hands))
        # A value per infoset was saved with each action, and a scalar with each infoset too.
        corner = tuple(map(slice, full.shape))
        restored = np.where(np.broadcast_to(mask, values.shape)[corner], values[corner], full)
        blocks.append(restored.reshape(blank.shape).astype(blank.dtype))
    return tuple(blocks)


def _by_leaf(memory: Sequence[Any]) -> list[tuple[Any, ...]]:
    """For each leaf of the rule's state, its array in each block."""
    return list(zip(*map(jax.tree.leaves, memory), strict=True))


def _views(seat: Seat, by_slot: npt.NDArray[Any]) -> list[Any]:
    """Writable `[board, level, action, infoset]` views of a `[board, slot]` array."""
    if seat.sequence.ndim == 1:
        return list(seat.treeplex.split(by_slot))
    views: Sequence[Any] = seat.treeplex.split(by_slot.swapaxes(0, 1))
    return [np.moveaxis(view, 3, 0) for view in views]


def _with_all_axes(seat: Seat, leaf: Any) -> npt.NDArray[Any]:
    """A leaf of the rule's state with the axes that it lacks put in, after that of levels."""
    lead = seat.sequence.ndim
    missing = lead + 2 + len(seat.treeplex.hands) - leaf.ndim
    return np.expand_dims(leaf, tuple(range(lead, lead + missing)))
