"""A game as stages, and the one walk that takes the three kernels through them.

Most games are a single stage. Hold'em has one per street: its betting tree is stored once and
played on each board in turn, so that a board's work stays in the cache from start to finish.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.masters import register_masters
from jaxcfr.kernels.payoff import Payoff
from jaxcfr.kernels.sums import Data, materialise, put, take, total, transposed
from jaxcfr.kernels.treeplex import Blocks, Treeplex, down

_T = TypeVar("_T")


@register_masters
@dataclasses.dataclass(frozen=True)
class Locks:
    """Probabilities that are fixed at some infosets."""

    table: Data  # [row, hand]: -1 where the player is free, as in all of row 0
    rows: Data  # [board, slot]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Seat:
    """Everything that the kernels need for one player in one stage."""

    treeplex: Treeplex
    payoff: Payoff
    sequence: Data  # [board, slot]: its number in the whole game; 0 on padding and relays
    locks: Locks | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Deal:
    """The public chance that leads from one stage to the next."""

    exits: tuple[Data, ...]  # per player [entry of the next stage]: the slot that leads to it
    entry: tuple[Data, ...]  # per player [slot]: 1 + the entry that it leads to, or 0
    first: Data  # [board + 1]: the first of the next stage's boards that follow it
    copies: Data  # [next board]: how many boards it stands for
    orbits: tuple[Data, ...] | None  # per player [board, symmetry, hand]: its images, sorted
    count: int | None = dataclasses.field(metadata={"static": True})  # of next boards, if constant


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stage:
    """Arrays marked `[board, ...]` lack that axis in the first stage."""

    seats: tuple[Seat, ...]
    deal: Deal | None = None

    @property
    def boards(self) -> tuple[int, ...]:
        return self.seats[0].sequence.shape[:-1]


class Site(NamedTuple):
    """One board of one stage."""

    stage: int
    board: jax.Array | None
    seats: tuple[Seat, ...]
    treeplexes: list[Treeplex]  # with this board's locks
    entries: list[jax.Array]  # each player's own probability of arriving
    marks: list[jax.Array | None]  # each player's `Play.marks` on arriving

    def read(self, player: int, by_sequence: Data) -> Blocks:
        """This board's part of an array over the player's sequences in the whole game."""
        rows = take(jnp.asarray(by_sequence), on_board(self.seats[player].sequence, self.board))
        return self.treeplexes[player].split(rows)

    def write(self, arrays: _T, part: _T) -> _T:
        """The whole stage's arrays, with this board's part replaced."""
        if self.board is None:
            return part
        written: _T = jax.tree.map(lambda whole, new: put(whole, new, self.board), arrays, part)
        return written

    def play(self, player: int, strategy: Blocks) -> "Play":
        return Play(strategy, down(self.treeplexes[player], strategy, self.entries[player]))


class Play(NamedTuple):
    """What one player does at a site."""

    strategy: Blocks
    plan: jax.Array
    marks: jax.Array | None = None  # [slot]: any second product that later stages should continue


class Report(NamedTuple):
    """What a site, with all that follows it, is worth to one player."""

    entries: jax.Array  # [entry]: as `finish` gave it
    expected: jax.Array  # when everyone keeps to their play


def on_board(arrays: _T, board: jax.Array | None) -> _T:
    if board is None:
        return arrays
    part: _T = jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, board, keepdims=False, allow_negative_indices=False),
        arrays,
    )
    return part


def traverse(
    stages: Sequence[Stage],
    players: Sequence[int],
    dtype: Any,
    carry: _T,
    play: Callable[[Site, int, _T], tuple[Play, Any, _T]],
    finish: Callable[[Site, int, Play, Any, jax.Array, _T], tuple[jax.Array, _T]],
) -> tuple[list[Report], _T]:
    """Visit every site: go down, apply the payoffs, add what later stages give, and finish.

    Args:
        players: those whose values are wanted.
        play: (site, player, carry) to that player's play, anything for `finish`, and the carry.
        finish: (site, player, play, that extra, immediate values, carry) to the values of the
            entries, which it finds by a sweep up, and the new carry.
    """

    def visit(index: int, board: Any, arrival: Any, carry: _T) -> tuple[Any, _T]:
        seats, deal = stages[index].seats, stages[index].deal
        treeplexes = [locked_treeplex(seat, board, dtype) for seat in seats]
        site = Site(index, board, seats, treeplexes, *arrival)
        plays, extras = [], []
        for player in range(len(seats)):
            played, extra, carry = play(site, player, carry)
            plays.append(played)
            extras.append(extra)
        plans = [played.plan for played in plays]
        immediate = [seats[p].payoff(plans[:p] + plans[p + 1 :], board, dtype) for p in players]
        expected = [
            jnp.sum(values * plans[p]) for p, values in zip(players, immediate, strict=True)
        ]
        if deal is not None:
            later, carry = follow(index, deal, board, plays, carry)
            for i, (player, report) in enumerate(zip(players, later, strict=True)):
                immediate[i] = _with_later(deal, player, board, immediate[i], report.entries)
                expected[i] += report.expected
        reports = []
        for player, values, value in zip(players, immediate, expected, strict=True):
            worth, carry = finish(site, player, plays[player], extras[player], values, carry)
            reports.append(Report(worth, value))
        return reports, carry

    def follow(index: int, deal: Deal, board: Any, plays: list[Play], carry: _T) -> Any:
        pairs = list(zip(plays, deal.exits, strict=True))
        entries = materialise([take(played.plan, exits) for played, exits in pairs])
        marks = [None if p.marks is None else take(p.marks, exits) for p, exits in pairs]
        first, copies = jnp.asarray(deal.first), jnp.asarray(deal.copies)
        parent = 0 if board is None else board

        def add(offset: jax.Array, sums_and_carry: tuple[Any, _T]) -> tuple[Any, _T]:
            sums, carry = sums_and_carry
            child = first[parent] + offset.astype(first.dtype)
            reports, carry = visit(index + 1, child, (entries, marks), carry)
            weight = copies[child].astype(dtype)
            return jax.tree.map(lambda old, new: old + weight * new, sums, reports), carry

        zeros = [Report(jnp.zeros_like(entries[p]), jnp.zeros((), dtype)) for p in players]
        count = deal.count or first[parent + 1] - first[parent]
        return lax.fori_loop(0, count, add, (zeros, carry))

    ones = [jnp.ones((1, *seat.treeplex.hands), dtype) for seat in stages[0].seats]
    return visit(0, None, (ones, ones), carry)


def with_operators(stages: Sequence[Stage], operators: Sequence[Sequence[Payoff]]) -> list[Stage]:
    """The same treeplexes with other payoffs, given per stage and player."""
    return [
        Stage(
            tuple(dataclasses.replace(s, payoff=p) for s, p in zip(stage.seats, own, strict=True)),
            stage.deal,
        )
        for stage, own in zip(stages, operators, strict=True)
    ]


def locked_treeplex(seat: Seat, board: Any, dtype: Any) -> Treeplex:
    """The seat's treeplex, with the locks of one board."""
    if seat.locks is None:
        return seat.treeplex
    fixed = take(jnp.asarray(seat.locks.table, dtype), on_board(seat.locks.rows, board))
    return dataclasses.replace(seat.treeplex, locked=seat.treeplex.split(fixed))


def _with_later(
    deal: Deal, player: int, board: Any, immediate: jax.Array, later: jax.Array
) -> jax.Array:
    immediate += take(jnp.pad(later, ((1, 0), (0, 0))), deal.entry[player])
    if deal.orbits is None:
        return materialise(immediate)
    # A merged board counts for each of its images with the hands permuted, and the mean over the
    # symmetries does just that. Sorted images give symmetric hands the very same bits.
    orbits = on_board(deal.orbits[player], board)
    return transposed(total(take(transposed(immediate), orbits)) / len(orbits))
