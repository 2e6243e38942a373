"""Run array rules on any number of states from the host, and check what they give."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import numpy.typing as npt

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.conforming import is_bad_mover
from jaxcfr.compiling.decisions import Bools, Floats, Ints
from jaxcfr.compiling.programs import programs
from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.compiling.walk import CHANCE_TOLERANCE

Leaves: TypeAlias = list[npt.NDArray[Any]]  # of a batch of states, each `[state, ...]`

_CHUNKS_PER_SPAN = 16


class Moves(NamedTuple):
    """The legal actions and possible outcomes at some states, in order."""

    width: Ints  # [state]
    parent: Ints  # [move]: its state
    move: Ints  # [move]: the action or outcome
    probability: Floats | None  # [move]: 1 for an action; None if chance has no state here
    legal: Bools  # [state, action]
    key: Ints | None  # [state, entry]: the infoset, if the game has any


class Children(NamedTuple):
    states: Leaves
    mover: Ints  # [state]
    payoffs: Floats  # [state, player]: 0 unless it is terminal
    rewards: Floats | None  # [state, player]: for the move that led here


def select(states: Leaves, index: Ints) -> Leaves:
    return [leaf.take(index, axis=0) for leaf in states]


class Batched:
    """Array rules as functions of NumPy batches, in float64 whatever the caller's precision."""

    def __init__(self, rules: ArrayRules) -> None:
        players = rules.num_players
        if not isinstance(players, int) or players < 1:
            raise ValueError(f"num_players must be a positive integer, not {players!r}")
        with jax.enable_x64(True):
            fields, kind = jax.tree.flatten(rules)
            self.rules = jax.tree.unflatten(kind, jax.device_put(fields))
            shapes = tuple(
                jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(self.rules)
            )
            self.state, self.chunk, self._options, self._advance = programs(kind, shapes)
        legal, _, key = self._options.out_info
        self.num_actions: int = legal.shape[1]
        self.has_infosets = key is not None
        self.state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.state))
        self.span = _CHUNKS_PER_SPAN * self.chunk  # as many rows as stay in the cache

    def root(self) -> Children:
        blank = [np.zeros((1, *leaf.shape), leaf.dtype) for leaf in jax.tree.leaves(self.state)]
        only = np.zeros(1, np.int32)
        return self.children(blank, only + TERMINAL, only, only)

    def moves(self, states: Leaves, mover: Ints) -> Moves:
        """What can happen at some states that are not terminal."""
        legal, chance, key = self._chunked(self._options, states, np.arange(len(mover)), ())
        is_chance = mover == CHANCE
        allowed, probability = legal, None
        if is_chance.any():
            self._check_chance(states, chance, is_chance)
            allowed = np.zeros((len(mover), max(legal.shape[1], chance.shape[1])), bool)
            allowed[:, : legal.shape[1]] = legal & ~is_chance[:, None]
            allowed[:, : chance.shape[1]] |= (chance > 0) & is_chance[:, None]
        place = np.flatnonzero(allowed)
        parent = place // max(1, allowed.shape[1])
        width = np.bincount(parent, minlength=len(mover))
        for stuck in np.flatnonzero(width == 0)[:1]:
            raise ValueError(
                f"player {mover[stuck]} has no legal action at {self.show(states, stuck)}"
            )
        move = (place - parent * allowed.shape[1]).astype(np.int32)
        if is_chance.any():
            listed = chance.ravel().take(parent * chance.shape[1] + move, mode="clip")
            probability = np.where(is_chance.take(parent), listed, 1)
        return Moves(width, parent, move, probability, legal, key)

    def children(self, states: Leaves, mover: Ints, parent: Ints, move: Ints) -> Children:
        """The result of each move, given the place of its state."""
        found = Children(*self._chunked(self._advance, states, parent, (mover.take(parent), move)))
        players, after = self.rules.num_players, found.mover
        for bad in np.flatnonzero(is_bad_mover(after, players))[:1]:
            raise ValueError(
                f"the player to move is {after[bad]} at {self.show(found.states, bad)}; it must "
                f"be from 0 to {players - 1}, CHANCE or TERMINAL"
            )
        for what, amounts in (("payoffs", found.payoffs), ("rewards", found.rewards)):
            if amounts is not None and not np.isfinite(amounts).all():
                bad = np.isfinite(amounts).all(axis=1).argmin()
                raise ValueError(
                    f"{what} must not be NaN or infinite, but are {amounts[bad].tolist()} "
                    f"on reaching {self.show(found.states, bad)}"
                )
        return found

    def one(self, states: Leaves, index: Any) -> Any:
        """One state of a batch, as the rules know it."""
        return jax.tree.unflatten(jax.tree.structure(self.state), [leaf[index] for leaf in states])

    def show(self, states: Leaves, index: Any) -> str:
        return repr(jax.tree.map(lambda leaf: leaf.tolist(), self.one(states, index)))

    def _check_chance(self, states: Leaves, chance: Floats, is_chance: Bools) -> None:
        mass = np.einsum("ij->i", chance)
        for bad in np.flatnonzero(is_chance & ~(abs(mass - 1) <= CHANCE_TOLERANCE))[:1]:
            raise ValueError(
                f"chance's probabilities sum to {mass[bad]:.9g}, not 1, at {self.show(states, bad)}"
            )
        negative = np.flatnonzero(chance < 0) // chance.shape[1]
        for bad in negative[is_chance[negative]][:1]:
            raise ValueError(
                f"chance has the negative probability {chance[bad].min()} "
                f"at {self.show(states, bad)}"
            )

    def _chunked(
        self, program: Callable[..., Any], states: Leaves, index: Ints, extras: Sequence[Ints]
    ) -> Any:
        """Call a program on `states[index]`. The last chunk is filled up with its last row."""
        count = len(index)
        index, *extras = (_filled(column, self.chunk) for column in (index, *extras))
        results = []
        with jax.enable_x64(True):
            for start in range(0, count, self.chunk):
                part = slice(start, start + self.chunk)
                inputs = select(states, index[part]), *(column[part] for column in extras)
                results.append(program(self.rules, *inputs))
        return jax.tree.map(lambda *parts: _joined(parts)[:count], *results)


def _filled(column: Ints, chunk: int) -> Ints:
    missing = -len(column) % chunk
    return np.concatenate([column, column[-1:].repeat(missing)]) if missing else column


def _joined(parts: Sequence[jax.Array]) -> npt.NDArray[Any]:
    return np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])
