"""Tic-tac-toe."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr import TERMINAL, ArrayRules

# Bit 3 * row + column stands for a square.
_LINES = (0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
_FULL = 0o777


class Marks(NamedTuple):
    crosses: jax.Array  # a bit for each square
    noughts: jax.Array


class TicTacToe(ArrayRules):
    """Three in a row wins +1. Player 0 has the crosses, and actions count squares row by row."""

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    def initial(self) -> Marks:
        return Marks(jnp.int32(0), jnp.int32(0))

    def player(self, state: Marks) -> jax.Array:
        full = state.crosses | state.noughts == _FULL
        over = full | _has_line(state.crosses) | _has_line(state.noughts)
        return jnp.where(over, TERMINAL, _mover(state))

    def legal(self, state: Marks) -> jax.Array:
        return (state.crosses | state.noughts) >> jnp.arange(9) & 1 == 0

    def child(self, state: Marks, action: jax.Array) -> Marks:
        square, second = jnp.int32(1 << action), _mover(state)
        return Marks(state.crosses | square * (1 - second), state.noughts | square * second)

    def payoffs(self, state: Marks) -> jax.Array:
        won = _has_line(state.crosses).astype(float) - _has_line(state.noughts)
        return jnp.array([1, -1]) * won

    def evaluate(self, state: Marks) -> jax.Array:
        """How many more lines are open to a player than to the other, as a part of all eight."""
        lead = _open_lines(state.noughts) - _open_lines(state.crosses)
        return jnp.array([1, -1]) * lead / len(_LINES)

    def action_name(self, action: int) -> str:
        return f"{'abc'[action % 3]}{action // 3 + 1}"


def _mover(state: Marks) -> jax.Array:
    return lax.population_count(state.crosses | state.noughts) & 1


def _has_line(marks: jax.Array) -> jax.Array:
    return functools.reduce(operator.or_, [marks & line == line for line in _LINES])


def _open_lines(blocked: jax.Array) -> jax.Array:
    return functools.reduce(operator.add, [(blocked & line == 0).astype(float) for line in _LINES])


def tic_tac_toe() -> TicTacToe:
    """Tic-tac-toe: three in a row on a 3x3 board."""
    return TicTacToe()
