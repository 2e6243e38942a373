"""A game as stages, and what the players see of one board.

Most games are a single stage, which is played once. Hold'em has a stage for each street: its
betting tree is stored once, and played on each board. Arrays marked `[board, ...]` lack that axis
in the first stage, where the board is given as None.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.operators import Operator, ZeroOperator
from jaxcfr.kernels.pytrees import register_host_arrays, static
from jaxcfr.kernels.sums import Data, put, take
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down

if TYPE_CHECKING:
    from jaxcfr.kernels.buckets import BucketMap

_T = TypeVar("_T")

Operators: TypeAlias = tuple[tuple[Operator, ...], ...]  # per stage and player


@register_host_arrays
@dataclasses.dataclass(frozen=True)
class LockTable:
    """Probabilities that the user has fixed at some infosets."""

    table: Data  # [row, hand]: -1 where the player is free, as in all of row 0
    rows: Data  # [board, slot]: its row of the table


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlayerStage:
    """Everything that the kernels need for one player in one stage."""

    treeplex: Treeplex
    operator: Operator
    sequence: Data  # [board, slot]: its row in the player's policy; 0 on padding and relays
    locks: LockTable | None = None
    bucket_map: BucketMap | None = None  # in the first stage, for all stages

    @property
    def shape(self) -> tuple[int, ...]:
        """That of an array with a number for each board, slot and hand."""
        return self.sequence.shape + self.treeplex.hands

    def treeplex_on(self, board: jax.Array | None, dtype: Any) -> Treeplex:
        """The treeplex, with the locks of one board."""
        if self.locks is None:
            return self.treeplex
        fixed = take(jnp.asarray(self.locks.table, dtype), on_board(self.locks.rows, board))
        return dataclasses.replace(self.treeplex, locked=self.treeplex.split(fixed))

    def map_boards(self, dtype: Any, function: Any, *arrays: Any) -> Any:
        """Apply `function(treeplex, *one board's arrays)` on every board."""
        if self.sequence.ndim == 1:
            return function(self.treeplex_on(None, dtype), *arrays)
        mapped: Any = jax.vmap(lambda board, *part: function(self.treeplex_on(board, dtype), *part))
        return mapped(jnp.arange(len(self.sequence)), *arrays)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Deal:
    """The public chance that leads from one stage to the next."""

    exits: tuple[Data, ...]  # per player [entry of the next stage]: the slot that leads to it
    entry: tuple[Data, ...]  # per player [slot]: 1 + the entry that it leads to, or 0
    first: Data  # [board + 1]: the first of the next stage's boards that follow it
    copies: Data  # [next board]: how many boards it stands for, since suits are merged
    orbits: tuple[Data, ...] | None  # per player [board, symmetry, hand]: its images, sorted
    most: int = static()  # the most next boards after any one board
    is_even: bool = static()  # whether every board has that many
    # Whether the next boards are played at once, which fills a GPU, or in turn, which stays in a
    # CPU's cache. If at once, so are those of later deals.
    at_once: bool = static()
    # The axis of the devices that share the next boards, if this is one device's part of a game.
    axis: str | None = static(None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stage:
    """Each player's part of one stage, and the deal that follows it unless it is the last."""

    players: tuple[PlayerStage, ...]
    deal: Deal | None = None

    @property
    def boards(self) -> tuple[int, ...]:
        """The leading shape of its `[board, ...]` arrays."""
        return self.players[0].sequence.shape[:-1]


class Play(NamedTuple):
    """What one player does on one board."""

    strategy: Blocks
    plan: jax.Array  # [slot]: the realization plan of the strategy
    # [slot]: the plan of any second strategy, such as one of zeros and ones that marks what a
    # guard keeps. Later stages continue it as they do `plan`.
    marks: jax.Array | None = None


class BoardView(NamedTuple):
    """One board of one stage, as a traversal comes to it."""

    stage: int
    board: jax.Array | None
    players: tuple[PlayerStage, ...]
    treeplexes: list[Treeplex]  # with this board's locks
    entries: list[jax.Array]  # per player [entry]: their own probability of arriving there
    marks: list[jax.Array | None]  # per player [entry]: the same for `Play.marks`

    def read(self, player: int, by_sequence: Data, dtype: Any = None) -> Blocks:
        """This board's part of an array in the order of the player's policy."""
        return self.treeplexes[player].split(self.read_slots(player, by_sequence, dtype))

    def read_slots(self, player: int, by_sequence: Data, dtype: Any = None) -> jax.Array:
        """`read`, as one `[slot]` array. Padding and relays get the empty sequence's row."""
        sequences = on_board(self.players[player].sequence, self.board)
        return take(jnp.asarray(by_sequence, dtype), sequences)

    def play(self, player: int, strategy: Blocks) -> Play:
        """The strategy with its realization plan."""
        return Play(strategy, down(self.treeplexes[player], strategy, self.entries[player]))

    def decisions(self, player: int) -> Blocks:
        """Per block `[level, infoset]`: False at padding and relays, which only the layout has."""
        treeplex = self.treeplexes[player]
        is_real = on_board(self.players[player].sequence, self.board) > 0
        by_slot = jnp.reshape(is_real, (-1, *(1,) * len(treeplex.hands)))
        return tuple(block[:, 0] for block in treeplex.split(by_slot))


def on_board(arrays: _T, board: jax.Array | None) -> _T:
    """One board's part of each `[board, ...]` array in a pytree."""
    if board is None:
        return arrays
    part: _T = jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, board, keepdims=False, allow_negative_indices=False),
        arrays,
    )
    return part


def with_board(arrays: _T, part: _T, board: jax.Array | None) -> _T:
    """A stage's arrays with one board's part replaced.

    `board` may also be a vector, with a first axis of `part` to match. There -1 writes nothing.
    """
    if board is None:
        return part

    def write(whole: jax.Array, new: jax.Array) -> jax.Array:
        if not board.ndim:
            return put(whole, new, board)
        rows = jnp.where(board < 0, len(whole) + jnp.arange(len(board), dtype=board.dtype), board)
        return whole.at[rows].set(new, mode="drop", unique_indices=True)

    written: _T = jax.tree.map(write, arrays, part)
    return written


def over_devices(stages: Sequence[Stage], index: int, sums: _T) -> _T:
    """Sums over all of a stage's boards, given those over this device's."""
    axes = tuple(s.deal.axis for s in stages[:index] if s.deal and s.deal.axis)
    pooled: _T = lax.psum(sums, axes) if axes else sums
    return pooled


def sum_boards(stages: Sequence[Stage], index: int, by_board: jax.Array) -> jax.Array:
    """The sum of a `[board]` array, without the spare boards that may end a device's part."""
    deal = stages[index - 1].deal if index else None
    if deal is None:
        return by_board
    is_real = jnp.arange(stages[index].boards[0]) < deal.first[-1]
    return over_devices(stages, index, jnp.where(is_real, by_board, 0).sum())


def with_operators(stages: Sequence[Stage], operators: Sequence[Sequence[Operator]]) -> list[Stage]:
    """The same treeplexes with other operators, given per stage and player."""

    def replaced(stage: Stage, new: Sequence[Operator]) -> Stage:
        pairs = zip(stage.players, new, strict=True)
        return Stage(tuple(dataclasses.replace(own, operator=x) for own, x in pairs), stage.deal)

    return [replaced(*pair) for pair in zip(stages, operators, strict=True)]


def without_payoffs(stages: Sequence[Stage]) -> list[Stage]:
    """The stages for a pass that needs the plans, but no values."""
    return with_operators(stages, [[ZeroOperator()] * len(stage.players) for stage in stages])


def paying_one(stages: Sequence[Stage]) -> Operators | None:
    """Each operator with every payoff 1, if they can all make that by themselves."""
    twins = tuple(tuple(own.operator.paying_one() for own in stage.players) for stage in stages)
    return cast(Operators, twins) if all(map(all, twins)) else None
