"""A solver's state on the host, in the order of a policy and so free of any padding.

This is the form that checkpoints hold, so that they open whatever the layout. Every array has a
number for each sequence, or for a player with buckets each of the buckets' sequences. One that the
rule keeps per infoset is repeated for each action.

A state may fill most of the memory. So its arrays here are `LazyRows`, which read the padded state
where it lies, and `Padder` goes the other way for a few boards at a time.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import numpy.typing as npt

from jaxcfr.compiler.bucket_index import BucketIndex
from jaxcfr.compiler.decisions import Decisions, Ints
from jaxcfr.game import Game
from jaxcfr.host_game import Names
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.stages import PlayerStage
from jaxcfr.policy import Policy
from jaxcfr.solvers.rules import no_regrets
from jaxcfr.solvers.state import (
    BUCKETS,
    PlayerState,
    SolverState,
    bucket_maps,
    game_of,
    learning_game,
)
from jaxcfr.utils.memory import has_room, require_room
from jaxcfr.utils.pieces import LazyRows, Rows, raveled, rows_in_piece

# Player -> infoset -> action -> cumulative regret.
Regrets: TypeAlias = dict[int, dict[str, dict[str, float]]]

_POLICY_COPIES = 2


class UnpaddedState(NamedTuple):
    """Arrays over one player's sequences, 0 at those that the layout leaves out."""

    average: Rows
    strategy: Rows | None  # None if it is the first array of `rule_state`, normalised
    # One for each leaf of the rule's state, or for each index of a leaf's further axes.
    rule_state: list[Rows]
    regrets_at: int | None = None  # which of those holds the regrets, if any
    buckets: BucketIndex | None = None  # if the arrays are over the buckets' sequences

    def map(self, function: Callable[[Rows], Rows], buckets: BucketIndex | None) -> UnpaddedState:
        """The state with a function applied to each array, which are then for these buckets."""
        average, strategy, rule_state = jax.tree.map(function, self[:3])
        return UnpaddedState(average, strategy, rule_state, self.regrets_at, buckets)

    def spread(self, decisions: Decisions) -> UnpaddedState:
        """The state over the player's own sequences, with a bucket's numbers at all its members."""
        if (index := self.buckets) is None:
            return self

        def lazily(shared: Rows) -> LazyRows:
            return LazyRows(
                decisions.shape, shared.dtype, index.spread(decisions, shared).__getitem__
            )

        return self.map(lazily, None)


class StatePart(NamedTuple):
    """What one device holds of a state, or of some of its arrays."""

    arrays: Any
    # Per stage `[board]`: its number in the whole stage, or -1 for a spare. None is all in order.
    boards: Sequence[Ints] | None = None


# From a stage, its state, `([row],)` boards or `()` if it has none, and `[row]` slots, to the rows.
_SlotReader: TypeAlias = Callable[[PlayerStage, PlayerState, tuple[Ints, ...], Ints], Any]


def unpad_state(game: Game, state: SolverState) -> list[UnpaddedState]:
    """Each player's part of a state."""
    game = game.on_host()
    game_of(game, state)
    return unpad_parts(game, [StatePart(state)])


def unpad_parts(game: Game, parts: Sequence[StatePart]) -> list[UnpaddedState]:
    """`unpad_state` for a state in parts. The rows of any boards that they lack are 0."""
    game = game.on_host()
    return [_Unpadder(game, parts, player).unpadded() for player in range(game.num_players)]


class _StateLayout(NamedTuple):
    """What one player's states are laid out for."""

    stages: list[PlayerStage]  # those of the game or its abstract game, or a table of buckets
    slot: Ints  # [sequence]: counted through those stages
    buckets: BucketIndex | None  # if the sequences are the buckets'

    @classmethod
    def of(cls, game: Game, state: SolverState, player: int) -> _StateLayout:
        learning = learning_game(game, state)
        stages = [stage.players[player] for stage in learning.stages]
        slot = np.asarray(learning.numberings[player].slot)
        if buckets := bucket_maps(learning.stages, state.player_states).get(player):
            stages, slot = [buckets.table], np.zeros(len(buckets.members[0]), np.uint32)
            slot[buckets.table.sequence] = np.arange(buckets.table.treeplex.num_slots)
            slot[0] = 0
        has_buckets = buckets or (state.is_abstract and game.abstract)
        return cls(stages, slot, game.host.bucket_indexes[player] if has_buckets else None)


class _Unpadder:
    """Finds one player's sequences in the parts of a padded state."""

    def __init__(self, game: Game, parts: Sequence[StatePart], player: int) -> None:
        self.stages, self.slot, self.buckets = _StateLayout.of(game, parts[0].arrays, player)
        self.regrets_leaf = parts[0].arrays.regrets_leaf
        self.hands = self.stages[0].treeplex.hands
        self.starts = np.cumsum([0, *(stage.sequence.size for stage in self.stages)])
        self.states = [  # per part and stage
            [jax.tree.map(readable, stage[player]) for stage in part.arrays.player_states]
            for part in parts
        ]
        self.boards = [part.boards for part in parts]

    def unpadded(self) -> UnpaddedState:
        states = self.states[0]
        counts = _part_counts(self.stages, states)

        def in_blocks(leaves: Callable[[PlayerState], Any], index: int = 0) -> LazyRows:
            first = next((leaf for state in states for leaf in leaves(state) or ()), np.zeros(0))

            def read(stage: PlayerStage, state: PlayerState, board: Any, slot: Ints) -> Any:
                return _block_rows(stage, leaves(state), index, board, slot, first.dtype)

            return self._lazy(read, first.dtype)

        def rule_leaves(leaf: int, state: PlayerState) -> list[Any]:
            return [jax.tree.leaves(block)[leaf] for block in state.rule_state]

        def average(_: PlayerStage, state: PlayerState, board: Any, slot: Ints) -> Any:
            return take_rows(state.average, (*board, slot))

        empty = take_rows(states[0].average, (np.zeros(1, int),))
        return UnpaddedState(
            self._lazy(average, empty.dtype, empty),
            None if states[0].strategy is None else in_blocks(lambda state: state.strategy),
            [
                in_blocks(functools.partial(rule_leaves, leaf), index)
                for leaf, count in enumerate(counts)
                for index in range(count)
            ],
            None if self.regrets_leaf is None else sum(counts[: self.regrets_leaf]),
            self.buckets,
        )

    def _lazy(self, reader: _SlotReader, dtype: Any, empty: Any = 0) -> LazyRows:
        """The array over sequences that a reader finds, with this row for the empty sequence."""
        in_stage = self._by_board(reader, dtype)

        def read(sequences: Ints) -> Any:
            rows, slots = np.zeros((len(sequences), *self.hands), dtype), self.slot[sequences]
            for index, stage in enumerate(self.stages):
                start, end = self.starts[index : index + 2]
                if (inside := np.flatnonzero((max(start, 1) <= slots) & (slots < end))).size:
                    places = np.unravel_index(slots[inside] - start, stage.sequence.shape)
                    rows[inside] = in_stage(index, *places)
            rows[sequences == 0] = empty
            return rows

        return LazyRows((len(self.slot), *self.hands), np.dtype(dtype), read)

    def _by_board(self, reader: _SlotReader, dtype: Any) -> Callable[..., Any]:
        """A function from a stage's index, any boards and the slots to their rows."""

        def in_stage(index: int, *places: Ints) -> Any:
            stage, slot = self.stages[index], places[-1]
            if not index or self.boards[0] is None:
                return reader(stage, self.states[0][index], places[:-1], slot)
            rows = np.zeros((len(slot), *self.hands), dtype)
            for states, boards in zip(self.states, self.boards, strict=True):
                assert boards is not None
                local = np.full(len(stage.sequence) + 1, -1)  # spare boards go to the last
                local[boards[index]] = np.arange(len(boards[index]))
                board = local[places[0]]
                if (held := np.flatnonzero(board >= 0)).size:
                    rows[held] = reader(stage, states[index], (board[held],), slot[held])
            return rows

        return in_stage


class Padder:
    """Undoes `unpad_state` for one player, given the game on the host and a fresh state.

    Attributes:
        stages: those in which the player has a state.
    """

    def __init__(self, game: Game, player: int, saved: UnpaddedState, fresh: SolverState) -> None:
        self.stages, _, buckets = _StateLayout.of(game, fresh, player)
        self._counts = _part_counts(self.stages, [stage[player] for stage in fresh.player_states])
        decisions = game.outline.players[player]
        self._saved = _by_bucket(game, player, saved) if buckets else saved.spread(decisions)

    def pad(self, index: int, blank: PlayerState, boards: Ints | None = None) -> PlayerState:
        """A stage's state on some `[board]` boards. The blank gives its padding and its plan."""
        stage = self.stages[index]
        if boards is not None:
            stage = dataclasses.replace(stage, sequence=stage.sequence[boards])
        return _pad_player(stage, blank, self._saved, self._counts)


def readable(array: Any) -> Any:
    """An array for `take_rows`. It is NumPy's if it is small, or if that is a view as on a CPU."""
    if isinstance(array, jax.Array) and rows_in_piece(array.nbytes) == 1 and not _on_host(array):
        return array
    return np.asarray(array)


def take_rows(array: Any, index: tuple[Ints, ...]) -> Any:
    """`array[index]` in NumPy, for `[row]` indices. Only those rows leave an accelerator."""
    if isinstance(array, np.ndarray):
        return array[index]
    count = len(index[0])
    # Each length is another program, so the lengths are powers of 4.
    length = 4 ** math.ceil((count - 1).bit_length() / 2)
    with jax.enable_x64(True):
        return np.asarray(_gather(array, tuple(np.resize(x, length) for x in index)))[:count]


def unpadded_policy(names: Names, unpadded: Sequence[UnpaddedState], current: bool) -> Policy:
    """The average or the current policy, in float64. It stays by bucket if memory is short."""

    def weights(saved: UnpaddedState) -> Rows:
        return _weights(saved) if current else saved.average

    pairs = list(zip(names.host.outline.players, unpadded, strict=True))
    size = sum(8 * math.prod(decisions.shape) for decisions, _ in pairs)
    # Whatever reads a policy makes a copy.
    if all(saved.buckets for saved in unpadded) and not has_room(_POLICY_COPIES * size):
        spread: Any = (
            x.spread(d, x.normalise(weights(own))) for d, own in pairs if (x := own.buckets)
        )
        return Policy(tuple(spread), names)
    advice = "save a checkpoint, and read it with load_policy where no result is held"
    require_room(size, "the policy", advice)
    return Policy(tuple(d.normalise(weights(own.spread(d))) for d, own in pairs), names)


def unpadded_regrets(game: Game, unpadded: Sequence[UnpaddedState]) -> Regrets | None:
    """The regrets by name, or None if the rule does not say that it keeps any."""
    named = {}
    for player, (decisions, saved) in enumerate(zip(game.outline.players, unpadded, strict=True)):
        if (index := saved.regrets_at) is None:
            return None
        # A player with no choice to make has no state.
        _ = decisions.flat_position  # which refuses a large game before its array is made
        arrays = saved.spread(decisions).rule_state
        found = arrays[index] if arrays else np.zeros(decisions.shape)
        named[player] = decisions.by_name(np.asarray(found))
    return named


def regrets(game: Game, state: SolverState) -> Regrets:
    """List a state's cumulative regrets by name, with the rule's discounts applied.

    Args:
        game: the game that the state was made for.
        state: from `Solver.init` or a step.

    Returns:
        Player -> infoset -> action -> regret.

    Raises:
        ValueError: if the rule does not name its regrets; see `Rule.regrets`.
    """
    if (named := unpadded_regrets(game, unpad_state(game, state))) is None:
        raise no_regrets("listing regrets")
    return named


def check_buckets(saved: dict[str, Any], fresh: dict[str, Any]) -> None:
    """Refuse to resume with other buckets, given the extras of the two states."""
    then, now = (
        {key: np.asarray(x).tolist() for key, x in extras.items() if key.startswith(BUCKETS)}
        for extras in (saved, fresh)
    )
    if then != now:
        used = "no buckets" if not then else "other buckets" if now else "buckets"
        raise ValueError(f"the run to resume used {used}: go on with the game as it was then")


@jit
def _gather(array: jax.Array, index: tuple[jax.Array, ...]) -> jax.Array:
    return array[index]


def _on_host(array: jax.Array) -> bool:
    return all(device.platform == "cpu" for device in array.devices())


def _by_bucket(game: Game, player: int, saved: UnpaddedState) -> UnpaddedState:
    """A saved state over the sequences of this game's buckets, each read at one of its members."""
    buckets, decisions = game.stages[0].players[player].bucket_map, game.outline.players[player]
    assert buckets is not None
    sequence, *hands = (np.asarray(x, np.intp) for x in buckets.members)
    hand = hands[0] if hands else 0 * sequence
    if (index := saved.buckets) is not None:
        return saved.map(lambda x: index.spread(decisions, x).at(sequence, hand), None)
    # Version 1 gave each member a copy, with an average that was the sum of all of theirs.
    place = sequence * math.prod(decisions.shape[1:]) + hand
    shared, sizes = saved.map(lambda x: raveled(x)[place], None), np.ones(len(place))
    sizes[buckets.table.sequence] = buckets.sizes
    return shared._replace(average=shared.average / sizes)


def _weights(saved: UnpaddedState) -> Rows:
    """Weights in proportion to the current strategy."""
    if saved.strategy is not None:
        return saved.strategy
    regrets = saved.rule_state[0]
    return LazyRows(regrets.shape, regrets.dtype, lambda rows: regrets[rows].clip(0))


def _block_rows(
    stage: PlayerStage,
    leaves: Sequence[Any],
    index: int,
    board: tuple[Ints, ...],
    slot: Ints,
    dtype: Any,
) -> Any:
    """Some slots' rows from a leaf for each block, at this index of any further axes."""
    treeplex = stage.treeplex
    rows, start = np.zeros((len(slot), *treeplex.hands), dtype), treeplex.num_entries
    for block, leaf in zip(treeplex.blocks, leaves, strict=True):
        if (inside := np.flatnonzero((start <= slot) & (slot < start + block.mask.size))).size:
            level, action, infoset = np.unravel_index(slot[inside] - start, block.mask.shape)
            place = [*(x[inside] for x in board), level]
            if further := _further_axes(stage, leaf):
                place += np.unravel_index(np.full(len(level), index % math.prod(further)), further)
            # A leaf may have one number for all actions, or for all infosets too.
            own = leaf.shape[len(place) : leaf.ndim - len(treeplex.hands)]
            place += [action % own[0], infoset] if len(own) == 2 else [infoset] * len(own)
            found = take_rows(leaf, tuple(place))
            rows[inside] = found.reshape(found.shape + (1,) * (rows.ndim - found.ndim))
        start += block.mask.size
    return rows


def _pad_player(
    stage: PlayerStage, blank: PlayerState, saved: UnpaddedState, counts: list[int]
) -> PlayerState:
    """One stage's state, with the blank's numbers on padding."""
    blanks = _parts(stage, blank, counts)
    if blanks and len(blanks) != len(saved.rule_state):
        raise ValueError(
            f"the rule keeps {len(blanks)} arrays, but {len(saved.rule_state)} were saved"
        )
    parts = [_pad(stage, *pair) for pair in zip(saved.rule_state, blanks, strict=False)]
    starts, lead = np.cumsum([0, *counts]), stage.sequence.ndim

    def joined(block: int, start: int, like: Any) -> Any:
        if not (further := _further_axes(stage, like)):
            return parts[start][block]
        rows = [part[block] for part in parts[start:][: math.prod(further)]]
        return np.stack(rows, axis=lead).reshape(like.shape)

    rule_state = []
    for block, old in enumerate(blank.rule_state):
        leaves, structure = jax.tree.flatten(old)
        rule_state.append(
            jax.tree.unflatten(structure, map(functools.partial(joined, block), starts, leaves))
        )
    strategy: Any = blank.strategy
    if strategy is not None:
        weights = _pad(stage, _weights(saved), strategy)
        if saved.strategy is None:  # they are regrets
            weights = [x / np.where(s := x.sum(axis=lead, keepdims=True), s, 1) for x in weights]
        # An infoset that the saving layout left out is all zeros, and stays uniform.
        pairs = zip(weights, strategy, strict=True)
        strategy = tuple(np.where(x.any(axis=lead, keepdims=True), x, even) for x, even in pairs)
    average: Any = saved.average[stage.sequence].astype(blank.average.dtype)
    average[(stage.sequence == 0) & (np.arange(stage.sequence.shape[-1]) > 0)] = 0
    changed = {"rule_state": tuple(rule_state), "strategy": strategy, "average": average}
    return dataclasses.replace(blank, **changed)


def _pad(stage: PlayerStage, by_sequence: Rows, blanks: Sequence[Any]) -> list[Any]:
    """Each block of an array over sequences, with the shape and the padding of its blank."""
    views = _views(stage, by_sequence[stage.sequence])
    blocks, is_named = [], np.asarray(stage.sequence) > 0
    for values, blank, named in zip(views, blanks, _views(stage, is_named), strict=True):
        full = _with_all_axes(stage, blank)
        mask = named.reshape(named.shape + (1,) * len(stage.treeplex.hands))
        # A value per infoset was saved with each action, and a scalar with each infoset too.
        corner = tuple(map(slice, full.shape))
        restored = np.where(np.broadcast_to(mask, values.shape)[corner], values[corner], full)
        blocks.append(restored.reshape(blank.shape).astype(blank.dtype))
    return blocks


def _further_axes(stage: PlayerStage, leaf: Any) -> tuple[int, ...]:
    """The axes of a leaf of the rule's state that lie between its levels and its actions."""
    further: tuple[int, ...] = leaf.shape[stage.sequence.ndim : -2 - len(stage.treeplex.hands)]
    return further


def _part_counts(stages: Sequence[PlayerStage], states: Sequence[PlayerState]) -> list[int]:
    """How many arrays each leaf is saved as. A further axis may be longer in some blocks."""
    sizes = [
        [math.prod(_further_axes(stage, leaf)) for leaf in jax.tree.leaves(block)]
        for stage, state in zip(stages, states, strict=False)
        for block in state.rule_state
    ]
    return list(map(max, zip(*sizes, strict=True)))


def _parts(stage: PlayerStage, state: PlayerState, counts: list[int]) -> list[list[Any]]:
    """Per saved array and block, its part of the rule's state, which has no further axes."""

    def part(leaf: Any, index: int) -> Any:
        if not (further := _further_axes(stage, leaf)):
            return leaf
        lead = (slice(None),) * stage.sequence.ndim
        return leaf[lead + np.unravel_index(index % math.prod(further), further)]

    by_leaf = zip(*map(jax.tree.leaves, state.rule_state), strict=True)
    return [
        [part(leaf, index) for leaf in blocks]
        for blocks, count in zip(by_leaf, counts, strict=False)
        for index in range(count)
    ]


def _views(stage: PlayerStage, by_slot: npt.NDArray[Any]) -> list[Any]:
    """Writable `[board, level, action, infoset]` views of a `[board, slot]` array."""
    if stage.sequence.ndim == 1:
        return list(stage.treeplex.split(by_slot))
    views: Sequence[Any] = stage.treeplex.split(by_slot.swapaxes(0, 1))
    return [np.moveaxis(view, 3, 0) for view in views]


def _with_all_axes(stage: PlayerStage, leaf: Any) -> npt.NDArray[Any]:
    """A leaf of the rule's state with the axes that it lacks put in, after that of levels."""
    lead = stage.sequence.ndim
    missing = lead + 2 + len(stage.treeplex.hands) - leaf.ndim
    return np.expand_dims(leaf, tuple(range(lead, lead + missing)))
