"""Back values up through a graph of states, a layer at a time, repeating where there are cycles."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiling.decisions import Bools, Floats, Ints
from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.kernels.sums import materialise, put, take
from jaxcfr.search.backup import average, choose
from jaxcfr.search.states import Graph, layers

ROUNDING = 8 * float(np.finfo(float).eps)  # a smaller relative change is noise

_BLOCK = 256  # states that are backed up at once
_MAX_PADDING, _SMALL_TABLE = 16, 1 << 26
_SWEEPS_PER_CALL = 250
_PROGRESS = 0.99  # a change that shrinks less than this in a window of sweeps has stalled
_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class Group(NamedTuple):
    """The states where players move, or where chance does, with a block of padding at the end."""

    mover: Any  # [state], or None for chance
    children: Any  # [move, state]: places
    weights: Any  # [move, state]: what is legal, or the probabilities
    rewards: Any  # None, or what broadcasts to [move, player, state]


class Plan(NamedTuple):
    """States in their places: the players' by layer, then chance's by layer, then terminals."""

    place: Ints  # [state of the graph]
    decisions: Group
    chances: Group
    actions: Ints  # [move, state]: of `decisions`
    starts: Ints  # [layer + 1, group]: where each layer starts in each group
    has_cycles: Bools  # [layer]
    window: int  # sweeps in which any change should have spread

    @property
    def counts(self) -> list[int]:
        """The states of each group."""
        counts: list[int] = self.starts[-1].tolist()
        return counts


def arrange(graph: Graph, name: str) -> Plan:
    layer, has_cycles = layers(graph)
    place = np.zeros(len(layer), np.uint32)
    kinds = graph.mover >= 0, graph.mover == CHANCE, graph.mover == TERMINAL
    # The states found last go first, since values mostly flow from them.
    members = [np.flatnonzero(kind)[::-1] for kind in kinds]
    members[:2] = (states[np.argsort(layer[states], kind="stable")] for states in members[:2])
    place[np.concatenate(members)] = np.arange(len(place))
    child = place.take(graph.child)

    def padded(group: int) -> tuple[Bools, Ints, Ints]:
        """`[move, state]`: whether there is one, where it leads, and its number in the group."""
        states = np.append(members[group], np.zeros(_BLOCK, int))
        width = graph.width.take(states) * (np.arange(len(states)) < len(members[group]))
        if (size := int(width.max()) * len(states)) > max(_SMALL_TABLE, _MAX_PADDING * len(child)):
            raise ValueError(
                f"{name} is too large to solve exactly: one state has {width.max():,} moves, "
                f"so that a table of all states' needs {size:,} entries"
            )
        moves = np.arange(max(1, width.max()), dtype=np.int32)[:, None]
        first, own = (
            (np.cumsum(widths, dtype=np.int32) - widths).take(states)
            for widths in (graph.width, graph.width * kinds[group])
        )
        return moves < width, _gathered(child, first + moves), own + moves

    legal, children, action = padded(0)
    rewards = None if graph.rewards is None else _gathered(graph.rewards, action).swapaxes(1, 2)
    mover = np.pad(graph.mover.take(members[0]), (0, _BLOCK))
    possible, outcomes, outcome = padded(1)
    probability = _gathered(graph.probability, outcome) * possible
    # Around a cycle, any rounding in what the rules gave would add up without end.
    probability = probability / np.maximum(probability.sum(axis=0), 0.5)
    ends = [np.bincount(layer[states] + 1, minlength=len(has_cycles) + 1) for states in members[:2]]
    return Plan(
        place=place,
        decisions=Group(mover, children, legal, rewards),
        chances=Group(None, outcomes, probability, None),
        actions=_gathered(graph.move, action),
        starts=np.cumsum(np.transpose(ends), axis=0),
        has_cycles=has_cycles,
        window=4 * (_SWEEPS_PER_CALL + graph.depth),
    )


def settle(plan: Plan, values: Floats, residual: float) -> Floats | None:
    """Sweep each layer until no value changes by more than `residual`; None if that stalls.

    Args:
        values: `[player, place]`, to start from, with a block of padding at the end.
    """
    with jax.enable_x64(True):
        groups = jax.device_put((plan.decisions, plan.chances))
        columns = tuple(jax.device_put(column, may_alias=False) for column in values)
        offset = plan.counts[0]
        for layer in np.flatnonzero(np.diff(plan.starts, axis=0).any(axis=1)):
            bounds = plan.starts[layer : layer + 2].T
            if not plan.has_cycles[layer]:
                columns, _ = _sweeps(columns, groups, bounds, offset, math.inf)
                continue
            sweeps, earlier = 0, math.inf
            while True:
                columns, last = _sweeps(columns, groups, bounds, offset, residual)
                if (change := float(last)) <= residual:
                    break
                if (sweeps := sweeps + _SWEEPS_PER_CALL) >= plan.window:
                    if not change < _PROGRESS * earlier:
                        return None
                    sweeps, earlier = 0, change
        return np.stack(columns)


def blank_values(plan: Plan, players: int) -> Floats:
    return np.zeros((players, len(plan.place) + _BLOCK))


@functools.partial(jax.jit, donate_argnums=0, compiler_options=_OPTIONS)
def _sweeps(
    values: tuple[jax.Array, ...], groups: tuple[Group, Group], bounds: Any, offset: Any, goal: Any
) -> tuple[tuple[jax.Array, ...], jax.Array]:
    """Sweep one layer in place, at least once. Also gives the last sweep's largest change."""

    def block(group: int, index: Any, carry: Any) -> Any:
        values, change = carry
        start, stop = bounds[group, 0] + index * _BLOCK, bounds[group, 1]
        mover, children, weights, rewards = jax.tree.map(lambda x: _cut(x, start), groups[group])
        below = jnp.stack([take(column, children) for column in values], axis=1)
        below = below if rewards is None else below + rewards
        new = average(below, weights) if mover is None else choose(mover, below, weights)[0]
        first = start + group * offset
        old = jnp.stack([_cut(column, first) for column in values])
        new = jnp.where(start + jnp.arange(_BLOCK) < stop, new, old)
        moved = abs(new - old)
        change = jnp.maximum(change, jnp.where(moved > ROUNDING * abs(new), moved, 0))
        new, change = materialise((new, change))
        return tuple(
            put(column, row, first) for column, row in zip(values, new, strict=True)
        ), change

    def sweep(loop: Any) -> Any:
        carry = loop[0], jnp.zeros((len(values), _BLOCK))
        for group in (1, 0):
            blocks = -((bounds[group, 0] - bounds[group, 1]) // _BLOCK)
            carry = lax.fori_loop(0, blocks, functools.partial(block, group), carry)
        return carry[0], carry[1].max(), loop[2] + 1

    def goes_on(loop: Any) -> Any:
        return (loop[2] == 0) | ((loop[1] > goal) & (loop[2] < _SWEEPS_PER_CALL))

    after, change, _ = lax.while_loop(goes_on, sweep, (values, jnp.zeros(()), 0))
    return after, change


def _cut(array: jax.Array, start: Any) -> jax.Array:
    return lax.dynamic_slice_in_dim(array, start, _BLOCK, -1, allow_negative_indices=False)


def _gathered(column: Any, index: Ints) -> Any:
    """`column[index]`, with any of its rows where the index is past the end."""
    return (
        column.take(index, axis=0, mode="clip")
        if len(column)
        else np.zeros(index.shape, column.dtype)
    )
