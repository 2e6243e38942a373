"""The one traversal, which takes the three kernels through a game's stages and boards.

On each board it goes down every player's treeplex, applies the operators, visits the boards that
follow, and lets the caller go back up. A game of one stage is just one such visit. Solvers and
evaluators differ only in the functions that they pass.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.kernels.operators import checked_values
from jaxcfr.kernels.stages import BoardView, Deal, Play, Stage, on_board, with_board
from jaxcfr.kernels.sums import put, take, total
from jaxcfr.kernels.xla import materialise, materialise_on_cpu, transposed

_T = TypeVar("_T")


class StageValues(NamedTuple):
    """What one board, with all that follows it, is worth to one player."""

    entries: jax.Array  # [entry]: the values that `finish` gave
    expected: jax.Array  # the expected payoff when everyone keeps to their play


class BoardRecord(NamedTuple):
    """A player's arrays from one board, or from several along a first axis."""

    stage: int
    player: int
    board: jax.Array | None  # as `with_board` takes it
    arrays: Any


def traverse(
    stages: Sequence[Stage],
    players: Sequence[int],
    dtype: Any,
    carry: _T,
    play: Callable[[BoardView, int, _T], tuple[Play, Any, Any]],
    finish: Callable[[BoardView, int, Play, Any, jax.Array], tuple[jax.Array, Any]],
    keep: Callable[[_T, BoardRecord], _T] = lambda carry, _: carry,
) -> tuple[list[StageValues], _T]:
    """Visit every board of every stage, depth first.

    Args:
        players: those whose values are wanted. Everyone plays.
        carry: a pytree that the visits read and write, such as the solver's state.
        play: called for every player as (view, player, carry). It returns that player's play,
            anything that `finish` will need, and arrays to record or None. It may read only this
            board's part of the carry, since boards may be visited side by side.
        finish: called for each of `players` as (view, player, play, what `play` passed on,
            `[slot]` immediate values). Those include the values of later stages. It returns the
            `[entry]` values, from a pass `up`, and arrays to record in place of `play`'s, or None.
        keep: writes a record into the carry.

    Returns:
        What the whole game is worth to each of `players`, and the last carry.
    """

    def visit(index: int, board: Any, arrival: Any, carry: _T, keep: Any) -> tuple[Any, _T]:
        stage = stages[index]
        treeplexes = [own.treeplex_on(board, dtype) for own in stage.players]
        view = BoardView(index, board, stage.players, treeplexes, *arrival)
        started = [play(view, player, carry) for player in range(len(stage.players))]
        plays, passed, records = map(list, zip(*started, strict=True))
        plans = [played.plan for played in plays]
        immediate = [checked_values(stage.players[p].operator, plans, p, board) for p in players]
        expected = [
            jnp.sum(values * plans[p]) for p, values in zip(players, immediate, strict=True)
        ]
        if (deal := stage.deal) is not None:
            later, carry = visit_next_boards(index, deal, board, plays, carry, keep)
            for i, (player, worth) in enumerate(zip(players, later, strict=True)):
                immediate[i] = _with_later(deal, player, board, immediate[i], worth.entries)
                expected[i] += worth.expected
        found = []
        for player, values, value in zip(players, immediate, expected, strict=True):
            entries, records[player] = finish(view, player, plays[player], passed[player], values)
            found.append(StageValues(entries, value))
        for player, arrays in enumerate(records):
            if arrays is not None:
                carry = keep(carry, BoardRecord(index, player, board, arrays))
        return found, carry

    def visit_next_boards(
        index: int, deal: Deal, board: Any, plays: list[Play], carry: _T, keep: Any
    ) -> Any:
        """The sum of what the boards after this one are worth, and the carry."""
        pairs = list(zip(plays, deal.exits, strict=True))
        entries = materialise_on_cpu([take(played.plan, exits) for played, exits in pairs])
        marks = [None if p.marks is None else take(p.marks, exits) for p, exits in pairs]
        parent = 0 if board is None else board
        first, end = (jnp.asarray(deal.first)[parent + i] for i in range(2))

        def weighed(child: jax.Array, carry: _T, keep: Any) -> tuple[Any, _T]:
            found, carry = visit(index + 1, child, (entries, marks), carry, keep)
            weight = jnp.asarray(deal.copies)[child].astype(dtype)
            # Each on its own, so that XLA can drop the expected values if nothing reads them.
            return jax.tree.map(lambda x: materialise_on_cpu(weight * x), found), carry

        if deal.at_once:
            children = first + jnp.arange(deal.most, dtype=first.dtype)
            rows, carry = _at_once(weighed, jnp.where(children < end, children, -1), carry, keep)
            return jax.tree.map(lambda x: _gathered(x, deal.axis).sum(axis=0), rows), carry

        def in_turn(start: Any, combine: Callable[..., Any]) -> Any:
            def step(offset: jax.Array, both: tuple[Any, _T]) -> tuple[Any, _T]:
                found, carry = weighed(first + offset.astype(first.dtype), both[1], keep)
                return jax.tree.map(lambda *x: combine(*x, offset), both[0], found), carry

            count = deal.most if deal.is_even else end - first
            return lax.fori_loop(0, count, step, (start, carry))

        zeros = [StageValues(jnp.zeros_like(entries[p]), jnp.zeros((), dtype)) for p in players]
        if deal.axis is None:
            return in_turn(zeros, lambda old, new, _: old + new)
        # Each device keeps a row for each of its boards, and then adds all devices' rows in the
        # order of the boards. So the sum has the same bits as on one device.
        rows, carry = in_turn(jax.tree.map(lambda x: lax.broadcast(x, (deal.most,)), zeros), put)
        rows = jax.tree.map(lambda x: _gathered(x, deal.axis), rows)
        sums, _ = lax.scan(lambda old, new: (jax.tree.map(jnp.add, old, new), None), zeros, rows)
        return sums, carry

    ones = [jnp.ones((1, *own.treeplex.hands), dtype) for own in stages[0].players]
    return visit(0, None, (ones, ones), carry, keep)


def collect(
    stages: Sequence[Stage],
    player: int,
    dtype: Any,
    play: Callable[[BoardView, int], Play],
    finish: Callable[[BoardView, Play, jax.Array], tuple[jax.Array, ...]],
    count: int = 1,
) -> list[list[jax.Array]]:
    """A traversal that only records `count` arrays of one player's on every board.

    Args:
        play: (view, any player) to their play.
        finish: (view, the player's play, immediate values) to the `[slot]` arrays. The first
            array's entries are passed to the stage before as their values.

    Returns:
        For each of the arrays, and each stage, its `[board, slot]` values.
    """

    def record(view: BoardView, _: int, played: Play, __: None, immediate: jax.Array) -> Any:
        arrays = finish(view, played, immediate)
        return arrays[0][: view.treeplexes[player].num_entries], arrays

    def keep(kept: list[Any], new: BoardRecord) -> list[Any]:
        written = with_board(kept[new.stage], new.arrays, new.board)
        return [*kept[: new.stage], written, *kept[new.stage + 1 :]]

    def start(view: BoardView, anyone: int, _: Any) -> tuple[Play, None, None]:
        return play(view, anyone), None, None

    blank = [(jnp.zeros(stage.players[player].shape, dtype),) * count for stage in stages]
    _, kept = traverse(stages, [player], dtype, blank, start, record, keep)
    return list(map(list, zip(*kept, strict=True)))


def _at_once(visit: Callable[..., Any], boards: jax.Array, carry: _T, keep: Any) -> tuple[Any, _T]:
    """Visit boards under `vmap`, where -1 is none: their values, and the carry with their records.

    The carry cannot be written under `vmap`, so the records are held back and written together.
    """

    def one(board: jax.Array) -> Any:
        held = {}

        def hold(carry: _T, new: Any) -> _T:
            held[new.stage, new.player] = jnp.where(board < 0, -1, new.board), new.arrays
            return carry

        found, _ = visit(jnp.maximum(board, 0), carry, hold)
        return jax.tree.map(lambda x: jnp.where(board < 0, 0, x), found), held

    found, records = jax.vmap(one)(boards)
    for (stage, player), held in records.items():
        # With every read of the old arrays finished here, XLA can write in place.
        held = held[0], materialise(held[1])
        # Records from a later stage have an axis for each deal.
        merged = held if held[0].ndim == 1 else jax.tree.map(lambda x: lax.collapse(x, 0, 2), held)
        carry = keep(carry, BoardRecord(stage, player, *merged))
    return found, carry


def _gathered(rows: jax.Array, axis: str | None) -> jax.Array:
    """A row for each board, from devices that were dealt one board each in turn."""
    return rows if axis is None else lax.collapse(lax.all_gather(rows, axis, axis=1), 0, 2)


def _with_later(
    deal: Deal, player: int, board: Any, immediate: jax.Array, later: jax.Array
) -> jax.Array:
    """Add the `[entry]` values of the next stage to the slots that lead there."""
    immediate += take(jnp.pad(later, ((1, 0), (0, 0))), deal.entry[player])
    if deal.orbits is None:
        return materialise_on_cpu(immediate)
    # A merged board stands for others with the suits swapped, and so with the hands permuted. The
    # mean over a hand's images makes up for that. They are sorted, so that hands which differ only
    # by merged suits get the same bits.
    orbits = on_board(deal.orbits[player], board)
    return transposed(total(take(transposed(immediate), orbits)) / len(orbits))
