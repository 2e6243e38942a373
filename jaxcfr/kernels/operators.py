"""Payoff operators: from the players' realization plans to one player's immediate values.

`Operator` is the interface. The built-in ones are here, but for hold'em's in `card_operator`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax

from jaxcfr.kernels.pytrees import register_host_arrays, static
from jaxcfr.kernels.sums import Data, Room, Segments, index_array, padded_rows, take, total
from jaxcfr.kernels.xla import is_cpu, materialise

_MAX_FUSED_HANDS = 15  # with more, a matrix product is faster than a fused sum
# On a CPU XLA fuses a gather only into a short sum, so a longer row is summed in pieces.
_MAX_FUSED_ROW, _PIECE = 16, 8


class Anchors(NamedTuple):
    """A player's whole plan, as multiples of their plan in a smaller game. It is on the host."""

    slot: npt.NDArray[Any]  # [slot]: the slot of the smaller game that it is a multiple of
    share: npt.NDArray[Any]  # [slot] or [slot, hand]: that multiple, and 0 if it has no reach


@dataclass_transform(frozen_default=True)
class Operator:
    """One player's payoffs, as a function of everyone's realization plans.

    Subclass this, declare its arrays as fields, and write `apply`. `Game.with_operators` puts it
    in a game, where every full-width solver and evaluator then uses it. The other methods are
    optional. Operators add: `a + b` pays what both do.

    Each subclass is a frozen dataclass and a pytree, whose fields are traced. Wrap a function in
    `jax.tree_util.Partial`, and give a field that sets a shape `metadata={"static": True}`.

    Attributes:
        compiler_options: settings of XLA's compiler that suit this operator on a CPU, for `solve`
            and `sweep` to use. Set them in the class.

    Examples:
        A charge of 0.1 for each bet of the first player's, who holds each card a third of the time:

        >>> import jax.numpy as jnp
        >>> class Charge(jaxcfr.Operator):
        ...     cost: jnp.ndarray  # [slot]
        ...
        ...     def apply(self, plans, player, board):
        ...         return -self.cost
        >>> game = jaxcfr.load("kuhn")
        >>> bets = jnp.array([action == "bet" for _, action in game.sequences(0)])
        >>> first, second = game.operators
        >>> charged = game.with_operators([first + Charge(game.by_slot(0, bets / 30)), second])
        >>> jaxcfr.expected_values(charged, jaxcfr.uniform_policy(game)).round(3)
        array([ 0.075, -0.125])
    """

    compiler_options: ClassVar[Mapping[str, bool | int | str]] = {}

    def __init_subclass__(cls) -> None:
        if "restricted" in vars(cls) and cls.counting is Operator.counting:
            raise TypeError(
                f"{cls.__name__} has restricted, so it needs counting too: pruning keeps only "
                "the sequences at which that finds entries"
            )
        register_host_arrays(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        """What the player wins after each of their actions, before they move again.

        These are counterfactual values: each payoff is weighted by the probability that chance and
        the other players lead to it, but not by the player's own.

        Args:
            plans: every player's realization plan, `[slot]`, or `[slot, hand]` in a game with
                private hands. `Game.slots` says which slot holds which sequence.
            player: whose operator this is.
            board: None, except after the first street of hold'em, where it is the board's number.

        Returns:
            An array of the shape of `plans[player]`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(plans, player, board)")

    def paying_one(self) -> Operator | None:
        """The operator with every payoff 1, whose counterfactual values are the others' reach.

        By default it is None, and the game keeps the reach that its own terminals give. Write it
        for an operator that adds terminals, or has chance of its own.
        """
        return None

    def counting(self) -> Operator:
        """The operator that pays 1 for each entry that this one reads, for `nodes_touched`."""
        return ZeroOperator()

    def restricted(
        self, slots: npt.NDArray[np.intp], others: Sequence[Anchors], room: Room
    ) -> Operator | None:
        """The operator for a smaller game, on which pruning saves time. It needs `counting` too.

        Args:
            slots: for each of the player's slots there, the slot here, or -1 if its value is 0.
            others: for each other player, `slot` and `share`, by which their plan here is
                `share * plan[slot]` of their plan there.
            room: gives each array's length as `room(needed, most)`, so that the shapes seldom
                change. It must be called in the same order every time.

        Returns:
            An operator of NumPy arrays. By default it is None, and pruning skips nothing.
        """
        return None

    def shard(self, device: int, count: int, axis: str) -> Operator | None:
        """One device's share of the work, in a game of one stage.

        Args:
            device: its number, from 0.
            count: how many devices there are. All shares must have the same shapes.
            axis: the name of the devices' axis, over which the shares exchange their values.

        Returns:
            An operator that gives all of the values: its `apply` computes this device's rows, and
            joins everyone's with `lax.all_gather(rows, axis, tiled=True)`. By default it is None,
            and unless it is added to one that has shards, the game is solved on one device.
        """
        return None

    def on_boards(self, select: Callable[[Data], Data]) -> Self:
        """The operator for only some of a street's boards.

        Args:
            select: takes those boards from an array whose first axis is all of them.

        Returns:
            The operator with `select` applied to each such array that it has.
        """
        return self

    def __add__(self, other: Operator) -> Operator:
        return SumOperator((self, other)) if isinstance(other, Operator) else NotImplemented


def others(plans: Sequence[jax.Array], player: int) -> list[jax.Array]:
    """Everyone's plan but the player's, in order."""
    return [plan for other, plan in enumerate(plans) if other != player]


def nonzero_entries(linear: Operator) -> Operator:
    """The operator with 1 in place of each float that is not 0."""
    ones: Operator = jax.tree.map(lambda x: x != 0 if x.dtype.kind == "f" else x, linear)
    return ones


class ZeroOperator(Operator):
    """Pays nothing, for a pass that needs only the plans."""

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        return jnp.zeros_like(plans[player])


class SumOperator(Operator):
    """What `a + b` gives."""

    terms: tuple[Operator, ...]

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        values = (checked_values(term, plans, player, board) for term in self.terms)
        return materialise(functools.reduce(operator.add, values))

    def paying_one(self) -> Operator | None:
        return reach_operator(self, None)

    def counting(self) -> Operator:
        return SumOperator(tuple(term.counting() for term in self.terms))

    def restricted(
        self, slots: npt.NDArray[np.intp], others: Sequence[Anchors], room: Room
    ) -> Operator | None:
        terms = [term.restricted(slots, others, room) for term in self.terms]
        return SumOperator(tuple(filter(None, terms))) if all(terms) else None

    def shard(self, device: int, count: int, axis: str) -> Operator | None:
        # Every device has all the plans, so a term that has no shards is just computed on each.
        shards = [term.shard(device, count, axis) for term in self.terms]
        own = tuple(shard or term for shard, term in zip(shards, self.terms, strict=True))
        return SumOperator(own) if any(shards) else None

    def on_boards(self, select: Callable[[Data], Data]) -> Self:
        return dataclasses.replace(self, terms=tuple(x.on_boards(select) for x in self.terms))


def reach_operator(payoffs: Operator, otherwise: Operator | None) -> Operator | None:
    """`paying_one`, where `otherwise` stands in if an operator or a sum's first term has none.

    A later term that has none only changes what the first term's terminals pay.
    """
    if not isinstance(payoffs, SumOperator):
        return payoffs.paying_one() or otherwise
    first, added = reach_operator(payoffs.terms[0], otherwise), payoffs.terms[1:]
    return first and SumOperator((first, *filter(None, (term.paying_one() for term in added))))


def checked_values(
    payoffs: Operator, plans: Sequence[jax.Array], player: int, board: jax.Array | None
) -> jax.Array:
    """`Operator.apply`, with a clear error where a wrong shape would otherwise be broadcast."""
    values, own = payoffs.apply(plans, player, board), plans[player]
    if np.shape(values) != own.shape:
        raise ValueError(
            f"{type(payoffs).__name__}.apply must return the shape of plans[{player}], "
            f"{own.shape}, not {np.shape(values)}"
        )
    return jnp.asarray(values, own.dtype)


class ConstantOperator(Operator):
    """Pays fixed values, whatever the other players do. It is meant to be added to another."""

    values: Data  # [slot] or [slot, hand]

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        return jnp.asarray(self.values, plans[player].dtype)


class RangeOperator(Operator):
    """An operator of a two-player game that the other player enters with only part of their range.

    The player's own range is left out, as in any counterfactual value. So a hand that never comes
    here still has values, and learns a best response. If a game has `reach` operators, wrap those
    in the same way.
    """

    inner: Operator
    other_range: Data  # [other's hand], or [other's slot, hand]: what their plan is multiplied by

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        weights = jnp.asarray(self.other_range, plans[player].dtype)
        scaled = [plan if p == player else plan * weights for p, plan in enumerate(plans)]
        return self.inner.apply(scaled, player, board)

    def paying_one(self) -> Operator | None:
        twin = self.inner.paying_one()
        return twin and dataclasses.replace(self, inner=twin)

    def counting(self) -> Operator:
        return self.inner.counting()

    def on_boards(self, select: Callable[[Data], Data]) -> Self:
        return dataclasses.replace(self, inner=self.inner.on_boards(select))


class SparseOperator(Operator):
    """A list of payoff entries for each of the player's slots. It fits any game.

    Each slot's entries are one padded row. Rows of similar length are stored as one group, so that
    little padding is needed. Slots whose rows are equal, or multiples of each other, may share one.
    """

    weights: tuple[Data, ...]  # per group [row, entry]: chance times payoff, 0 on padding
    slots: tuple[tuple[Data, ...], ...]  # per group and other player [row, entry]: their last slot
    segments: Segments  # puts the rows' sums in the order of the slots
    multiples: Data | None = None  # [slot]: integers by which the sums are then multiplied

    @staticmethod
    def padding(width: int) -> int:
        """How many entries a group of this width should gain, to be summed quickly."""
        return -width % _PIECE if width > _MAX_FUSED_ROW else 0

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        groups, dtype = [], plans[player].dtype
        for weights, slots in zip(self.weights, self.slots, strict=True):
            width = weights.shape[1]
            is_cut = is_cpu() and width > _MAX_FUSED_ROW and width % _PIECE == 0
            shape = (-1, _PIECE) if is_cut else weights.shape
            terms = jnp.asarray(weights, dtype).reshape(shape)
            for plan, slot in zip(others(plans, player), slots, strict=True):
                terms *= take(plan, slot.reshape(shape))
            if is_cut:
                terms = materialise(total(terms, axis=1)).reshape(-1, width // _PIECE)
            groups.append(terms)
        return self.segments.sum(groups, jnp.zeros((), dtype), self.multiples)

    def counting(self) -> Operator:
        return nonzero_entries(dataclasses.replace(self, multiples=None))

    def restricted(
        self, slots: npt.NDArray[np.intp], others: Sequence[Anchors], room: Room
    ) -> Operator:
        kept, segments = self.segments.select(slots, list(map(len, self.weights)), room)
        weights, anchors = [], []
        for rows, group, ends in zip(kept, self.weights, self.slots, strict=True):
            pairs = list(zip(others, (padded_rows(x, rows) for x in ends), strict=True))
            weights.append(padded_rows(group, rows) * math.prod(x.share[end] for x, end in pairs))
            anchors.append(tuple(other.slot[end] for other, end in pairs))
        multiples = None if self.multiples is None else padded_rows(self.multiples, slots)
        return SparseOperator(tuple(weights), tuple(anchors), segments, multiples)

    def shard(self, device: int, count: int, axis: str) -> Operator:
        # Each device takes rows of every group, and so has as many long ones as another.
        weights, slots = jax.tree.map(
            lambda x: _device_run(x, device, count), (self.weights, self.slots)
        )
        starts = np.cumsum([1, *map(len, weights)])
        places = [
            _gathered_places(len(group), count, start, starts[-1])
            for group, start in zip(self.weights, starts, strict=False)
        ]
        row = self.segments.row
        place = places[0] if row is None else np.concatenate([[0], *places])[row]
        in_order = Segments(index_array(np.arange(starts[-1]), starts[-1]))
        sharded = ShardedOperator.of(SparseOperator(weights, slots, in_order), place, axis)
        return dataclasses.replace(sharded, multiples=self.multiples)


class DenseOperator(Operator):
    """A table of payoffs, where every player has one infoset and nothing is won before it."""

    # [*each other player's action, own action]. Even in a zero-sum game each player has a copy,
    # since on a CPU JAX 0.12 takes over ten times as long for `matrix @ plan` as `plan @ matrix`.
    table: Data

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        values = jnp.asarray(self.table, plans[player].dtype)
        for plan in others(plans, player):  # slot 0 is the empty sequence, and the actions follow
            values = jnp.matmul(plan[1:], values.reshape(len(plan) - 1, -1), precision="highest")
        return materialise(jnp.pad(values, (1, 0)))

    def paying_one(self) -> Operator:
        return OnesOperator()

    def counting(self) -> Operator:
        return nonzero_entries(self)

    def shard(self, device: int, count: int, axis: str) -> Operator:
        own = _device_run(self.table, device, count, axis=-1)
        # Each device's values start with the empty sequence's 0.
        actions = _gathered_places(self.table.shape[-1], count, 1, 1 + own.shape[-1])
        return ShardedOperator.of(DenseOperator(own), np.append(0, actions), axis)


class OnesOperator(Operator):
    """A `DenseOperator` whose every payoff is 1, which needs no table."""

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        reach = math.prod(plan[1:].sum() for plan in others(plans, player))
        return jnp.full_like(plans[player], reach).at[0].set(0)

    def paying_one(self) -> Operator:
        return self

    def counting(self) -> Operator:
        return self


class HandMatrixOperator(Operator):
    """A public tree whose terminals each pay a multiple of one of a few hand-by-hand matrices.

    Terminals that share a matrix are stored in chunks of equal length, so that one batched product
    serves them all.
    """

    matrices: Data  # [chunk, other's hand, own hand]: chance times payoff
    scales: Data  # [chunk, terminal]: the multiple, 0 on padding
    slots: Data  # [chunk, terminal]: the other player's last slot
    terminals: tuple[Data, ...]  # per group [row, entry]: each slot's terminals, through the chunks
    segments: Segments  # puts the rows' sums in the order of the slots
    shares: Data | None = None  # [chunk, terminal, other's hand]: of their plan, once `restricted`

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        dtype = plans[player].dtype
        reach = take(plans[1 - player], self.slots)
        if self.shares is not None:
            reach *= jnp.asarray(self.shares, dtype)
        values = matrix_payoffs(reach, self.matrices, self.scales)
        rows = materialise(values).reshape(-1, values.shape[2])
        groups = [take(rows, group) for group in self.terminals]
        return self.segments.sum(groups, jnp.zeros(rows.shape[1], dtype))

    def counting(self) -> Operator:
        return nonzero_entries(self)

    def restricted(
        self, slots: npt.NDArray[np.intp], others: Sequence[Anchors], room: Room
    ) -> Operator:
        (other,), (chunks, length) = others, self.scales.shape
        kept, segments = self.segments.select(slots, list(map(len, self.terminals)), room)
        is_read = np.zeros(chunks * length, bool)
        for group, rows in zip(self.terminals, kept, strict=True):
            is_read[group[rows[rows >= 0]]] = True
        pays = (self.scales != 0) & np.take(other.share.any(axis=1), self.slots)
        old = np.flatnonzero(is_read & pays.ravel())

        # Each run of chunks with one matrix is packed again. A last chunk stays 0, for padding.
        changes = (self.matrices[1:] != self.matrices[:-1]).any(axis=(1, 2))
        run = np.append(0, np.cumsum(changes))[old // length]
        counts = np.bincount(run)
        spare = -counts % length
        new = np.arange(len(old)) + (np.cumsum(spare) - spare)[run]
        source = np.full((room((len(old) + spare.sum()) // length, chunks) + 1, length), -1)
        source.flat[new] = old
        place = np.full(chunks * length, source.size - 1)
        place[old] = new
        terminals = (
            index_array(np.where(rows[:, None] < 0, source.size - 1, place[x[rows]]), source.size)
            for x, rows in zip(self.terminals, kept, strict=True)
        )
        ends = padded_rows(self.slots.ravel(), source)
        return HandMatrixOperator(
            self.matrices[source[:, 0] // length],
            padded_rows(self.scales.ravel(), source),
            other.slot[ends],
            tuple(terminals),
            segments,
            other.share.take(ends, axis=0),
        )

    def shard(self, device: int, count: int, axis: str) -> Operator:
        own = _device_run(self.matrices, device, count, axis=-1)
        hands = _gathered_places(self.matrices.shape[-1], count, 0, own.shape[-1])
        return ShardedOperator.of(dataclasses.replace(self, matrices=own), hands, axis)


def matrix_payoffs(reach: jax.Array, matrices: Data, scales: Data) -> jax.Array:
    """`[chunk, terminal, own hand]` values, given the other's reach there by hand."""
    matrices = jnp.asarray(matrices, reach.dtype)
    if reach.shape[2] <= _MAX_FUSED_HANDS:
        values = total(reach[..., None] * matrices[:, None], axis=2)
    else:
        values = jnp.matmul(reach, matrices, precision="highest")
    return values * jnp.asarray(scales, reach.dtype)[..., None]


class ShardedOperator(Operator):
    """One device's block of an operator, which gives a part of the values' last axis.

    The devices exchange their parts and never add them, so the bits do not depend on their number.
    """

    block: Operator
    place: Data  # [slot], or [hand]: where it lies when all devices' parts are joined
    axis: str = static()  # of the devices
    multiples: Data | None = None  # as in `SparseOperator`

    @classmethod
    def of(cls, block: Operator, place: npt.NDArray[Any], axis: str) -> ShardedOperator:
        return cls(block, index_array(place, place.max() + 1), axis)

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        joined = lax.all_gather(self.block.apply(plans, player, board).T, self.axis, tiled=True)
        values = take(joined, self.place).T
        return materialise(values if self.multiples is None else values * self.multiples)

    def counting(self) -> Operator:
        return dataclasses.replace(self, block=self.block.counting(), multiples=None)


def _device_run(array: Any, device: int, count: int, axis: int = 0) -> npt.NDArray[Any]:
    """One of `count` equal runs along an axis. Nothing reads what lies past the array's end."""
    length = -(-array.shape[axis] // count)
    return np.asarray(np.take(array, device * length + np.arange(length), axis, mode="clip"))


def _gathered_places(size: int, count: int, start: int, stride: int) -> npt.NDArray[Any]:
    """Where the items of `_device_run` lie once all devices' values are joined.

    Each device gives `stride` values, among which its run begins at `start`.
    """
    device, offset = np.divmod(np.arange(size), max(-(-size // count), 1))
    return np.asarray(device * stride + start + offset)
