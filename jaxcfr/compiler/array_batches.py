"""Runs array rules on NumPy batches of states of any size.

The rules are compiled once, as two programs over chunks of a fixed size: one lists the moves at
some states, and the other makes them. Building a tree, listing the distinct states and estimating a
size all go through `BatchedRules`. Since it runs on the host, it can also check the values that the
rules give, and name the state at fault.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxcfr.compiler.array_rules import ArrayRules, CheckedRules, is_bad_mover
from jaxcfr.compiler.decisions import Bools, Floats, Ints
from jaxcfr.compiler.states import CHANCE, CHANCE_TOLERANCE, TERMINAL
from jaxcfr.kernels.compilation import bytes_of, cached_programs, lower
from jaxcfr.kernels.xla import HAS_PLUGIN, NO_LIBRARIES, ONE_CORE, PLAIN_EMITTERS
from jaxcfr.utils.checks import check_count

_MAX_CHUNK, _CHUNK_BYTES = 4096, 1 << 20

# Most games take longer to compile than to expand. These settings halve that time on a CPU.
QUICK_TO_COMPILE: dict[str, Any] = {
    **ONE_CORE,
    **NO_LIBRARIES,
    **PLAIN_EMITTERS,
    "xla_cpu_parallel_codegen_split_count": 1,
    **({} if HAS_PLUGIN else {"xla_backend_optimization_level": 1}),  # too low for a GPU
}

Leaves: TypeAlias = list[npt.NDArray[Any]]  # of a batch of states, each `[state, ...]`

_CHUNKS_PER_SPAN = 16


@cached_programs(limit=32)
def programs(kind: Any, shapes: tuple[Any, ...]) -> tuple[Any, int, Any, Any]:
    """A state's shapes, the size of a chunk, and `options` and `advance` compiled for chunks.

    The two programs give the moves at a state, and the result of a move. Tracing them checks the
    shapes that the rules give.
    """
    rules = kind.unflatten(shapes)
    state = jax.eval_shape(lambda rules: CheckedRules(rules).initial(), rules)
    leaves, structure = jax.tree.flatten(state)
    # Under `jit`, each is traced once for both its shapes and its batches.
    options = jax.jit(lambda rules, state: _options(rules, jax.tree.unflatten(structure, state)))
    fitting = _CHUNK_BYTES // max(1, bytes_of((leaves, options.eval_shape(rules, leaves))))
    chunk = min(_MAX_CHUNK, 1 << max(4, fitting.bit_length()))

    def advance(rules: ArrayRules, state: list[jax.Array], mover: Any, move: Any) -> Any:
        return _advance(rules, jax.tree.unflatten(structure, state), mover, move)

    def lowered(function: Callable[..., Any], *inputs: Any) -> Any:
        batched = jax.vmap(function, (None, *(0,) * len(inputs)))
        return lower(batched, rules, *inputs, compiler_options=QUICK_TO_COMPILE)

    states = [jax.ShapeDtypeStruct((chunk, *leaf.shape), leaf.dtype) for leaf in leaves]
    numbers = jax.ShapeDtypeStruct((chunk,), np.int32)
    return state, chunk, lowered(options, states), lowered(advance, states, numbers, numbers)


def _options(rules: ArrayRules, state: Any) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The legal actions, chance's probabilities and the infoset at one state."""
    checked = CheckedRules(rules)
    return checked.legal(state), checked.chance(state), checked.infoset(state)


def _advance(rules: ArrayRules, state: Any, mover: jax.Array, move: jax.Array) -> tuple[Any, ...]:
    """The fields of `Children` for one move."""
    checked = CheckedRules(rules)
    # The move from a terminal state starts a new game, which saves compiling a third program.
    restart = functools.partial(jax.lax.select, mover == TERMINAL)
    child = jax.tree.map(restart, checked.initial(), checked.successor(state, mover, move))
    after = checked.player(child)
    payoffs = jnp.where(after == TERMINAL, checked.payoffs(child), 0)
    if (rewards := checked.rewards(state, jnp.where(mover >= 0, move, 0))) is not None:
        rewards = jnp.where(mover >= 0, rewards, 0)
    return jax.tree.leaves(child), after, payoffs, rewards


class Moves(NamedTuple):
    """The legal actions and possible outcomes at some states, in order."""

    width: Ints  # [state]
    parent: Ints  # [move]: its state
    move: Ints  # [move]: the action or outcome
    probability: Floats | None  # [move]: 1 for an action; None if chance has no state here
    legal: Bools  # [state, action]
    key: Ints | None  # [state, entry]: the infoset, if the game has any


class Children(NamedTuple):
    """The states that some moves lead to."""

    states: Leaves
    mover: Ints  # [state]
    payoffs: Floats  # [state, player]: 0 unless it is terminal
    rewards: Floats | None  # [state, player]: for the move that led here


def take_states(states: Leaves, index: Ints) -> Leaves:
    """These rows of a batch of states."""
    return [leaf.take(index, axis=0) for leaf in states]


class BatchedRules:
    """Array rules as functions of NumPy batches, in float64 whatever the caller's precision.

    Args:
        rules: the game.
        check_values: whether to raise a `ValueError` for a bad mover, a state with no move, bad
            probabilities, or a payoff that is not finite. Shapes and types are always checked.
    """

    def __init__(self, rules: ArrayRules, check_values: bool = True) -> None:
        check_count("num_players", rules.num_players, 1)
        if isinstance(rules.num_players, float):
            raise ValueError(
                f"num_players sets shapes, so it must be an int, not {rules.num_players}"
            )
        self._checks_values = check_values
        with jax.enable_x64(True):
            fields, kind = jax.tree.flatten(rules)
            self.rules = jax.tree.unflatten(kind, jax.device_put(fields))
            arrays = jax.tree.leaves(self.rules)
            shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)
            self.state, self.chunk, self._options, self._advance = programs(kind, shapes)
        legal, _, key = self._options.out_info
        self.num_actions: int = legal.shape[1]
        self.has_infosets = key is not None
        self.state_bytes = bytes_of(self.state)
        self.span = _CHUNKS_PER_SPAN * self.chunk  # as many rows as stay in the cache

    def root(self) -> Children:
        """The initial state, as a batch of one."""
        blank = [np.zeros((1, *leaf.shape), leaf.dtype) for leaf in jax.tree.leaves(self.state)]
        only = np.zeros(1, np.int32)
        return self.children(blank, only + TERMINAL, only, only)

    def moves(self, states: Leaves, mover: Ints) -> Moves:
        """What can happen at some states that are not terminal."""
        legal, chance, key = self._chunked(self._options, states, np.arange(len(mover)), ())
        is_chance = mover == CHANCE
        allowed, probability = legal, None
        if is_chance.any():
            allowed = np.zeros((len(mover), max(legal.shape[1], chance.shape[1])), bool)
            allowed[:, : legal.shape[1]] = legal & ~is_chance[:, None]
            allowed[:, : chance.shape[1]] |= (chance > 0) & is_chance[:, None]
        place = np.flatnonzero(allowed)
        parent = place // max(1, allowed.shape[1])
        width = np.bincount(parent, minlength=len(mover))
        if self._checks_values:
            if is_chance.any():
                self._check_chance(states, chance, is_chance)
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
        if self._checks_values:
            self._check_children(found)
        return found

    def state_at(self, states: Leaves, index: Any) -> Any:
        """One state of a batch, or several, as the pytree that the rules take."""
        return jax.tree.unflatten(jax.tree.structure(self.state), [leaf[index] for leaf in states])

    def show(self, states: Leaves, index: Any) -> str:
        """One state of a batch, as text for a message."""
        return repr(jax.tree.map(lambda leaf: leaf.tolist(), self.state_at(states, index)))

    def _check_children(self, found: Children) -> None:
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
                inputs = take_states(states, index[part]), *(column[part] for column in extras)
                results.append(program(self.rules, *inputs))
        return jax.tree.map(lambda *parts: _joined(parts)[:count], *results)


def _filled(column: Ints, chunk: int) -> Ints:
    """The column, with its last entry repeated up to a whole number of chunks."""
    missing = -len(column) % chunk
    return np.concatenate([column, column[-1:].repeat(missing)]) if missing else column


def _joined(parts: Sequence[jax.Array]) -> npt.NDArray[Any]:
    return np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])
