"""Runs that can share a program, cut into batches that fit the memory and suit the device."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxcfr.batching.programs import Plan
from jaxcfr.devices import COPIED, SPLIT, place
from jaxcfr.game import Game
from jaxcfr.running.programs import compiler_options
from jaxcfr.sampling.solver import MonteCarlo
from jaxcfr.solvers.solver import Solver

# The states and games of one device's part of a batch, unless one run alone is larger.
_CPU_BYTES, _GPU_BYTES = 32 << 20, 512 << 20
_TRAVERSAL_BYTES = 256  # what a sampled traversal counts as, which keeps an iteration short
# Runs side by side fill a CPU's vectors, and that pays while they also fit its cache.
_LANES, _LEAST_LANES, _LANE_BYTES = 32, 12, 128 << 10


class Job(NamedTuple):
    game: Game
    solver: Solver
    dtype: str


class _Member(NamedTuple):
    number: int
    solver: list[Any]  # the leaves
    game: list[Any]


class Batch(NamedTuple):
    plan: Plan
    numbers: list[int]  # of its jobs, which fill the first places
    own: list[jax.Array]
    shared: list[jax.Array]


def batches(jobs: Sequence[Job], mesh: Mesh | None) -> Iterator[Batch]:
    """The jobs on their devices, a batch at a time. A solver that refuses a game does so first."""
    groups: dict[Any, list[_Member]] = {}
    prepared: dict[Any, tuple[list[Any], list[_Member]]] = {}
    solvers: dict[Any, tuple[list[Any], Any]] = {}
    for number, (game, solver, dtype) in enumerate(jobs):
        if (key := (id(solver), dtype)) not in solvers:
            leaves, structure = jax.tree.flatten(_nameless(solver))
            leaves = [np.asarray(x, dtype) for x in leaves]
            solvers[key] = leaves, (structure, dtype, *(x.shape for x in leaves))
        leaves, kind = solvers[key]
        if (id(game), kind) not in prepared:
            arrays, structure = jax.tree.flatten(solver.prepare(game))
            arrays = list(map(np.asarray, arrays))
            shape = kind, structure, *((x.shape, x.dtype) for x in arrays)
            prepared[id(game), kind] = arrays, groups.setdefault(shape, [])
        arrays, group = prepared[id(game), kind]
        group.append(_Member(number, leaves, arrays))
    for members in groups.values():
        yield from _cut(members, jobs[members[0].number], mesh)


def _nameless(solver: Solver) -> Solver:
    """Algorithms that differ only in name and numbers share a program."""
    return dataclasses.replace(solver, name="")


def _cut(members: list[_Member], first: Job, mesh: Mesh | None) -> Iterator[Batch]:
    solver, game, dtype = _nameless(first.solver), first.solver.prepare(first.game), first.dtype
    leaves = members[0].solver + members[0].game
    differs = _differences([x.solver for x in members]) + _differences([x.game for x in members])
    # The stamp is always a run's own, so that there is an array to count the runs by.
    varies = tuple(d or x is game.origin.stamp for x, d in zip(leaves, differs, strict=True))
    own = list(itertools.compress(leaves, varies))
    shared = [x for x, is_own in zip(leaves, varies, strict=True) if not is_own]
    state = jax.eval_shape(lambda solver, game: solver.init(game, dtype), solver, game)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((state, own)))
    if isinstance(solver, MonteCarlo):
        size += solver.batch * _TRAVERSAL_BYTES

    on_cpu = jax.default_backend() == "cpu" if mesh is None else mesh.devices[0].platform == "cpu"
    devices = 1 if mesh is None else mesh.size
    room = max(1, (_CPU_BYTES if on_cpu else _GPU_BYTES) // size)
    part = _even_part(-(-len(members) // devices), room)
    lanes = _lanes(solver, game, own, part, size) if on_cpu or part == 1 else None
    part += -part % (lanes or 1)
    options = tuple(compiler_options(game, devices).items())
    plan = Plan(jax.tree.structure((solver, game)), varies, dtype, lanes, mesh, options)

    placed, count = _placed(shared, mesh, COPIED), part * devices
    for start in range(0, len(members), count):
        real = members[start : start + count]
        filled = real + real[-1:] * (count - len(real))
        columns = zip(*(member.solver + member.game for member in filled), strict=True)
        stacked = list(map(np.stack, itertools.compress(columns, varies)))
        yield Batch(plan, [x.number for x in real], _placed(stacked, mesh, SPLIT), placed)


def _differences(lists: list[list[Any]]) -> list[bool]:
    """For each place in these lists, whether their arrays differ there."""
    columns = zip(*{id(arrays): arrays for arrays in lists}.values(), strict=True)
    return [not all(x is y or np.array_equal(x, y) for y in others) for x, *others in columns]


def _even_part(count: int, most: int) -> int:
    """The size of the fewest equal parts that hold so many."""
    return -(-count // -(-count // most))


def _lanes(solver: Solver, game: Game, own: list[Any], runs: int, size: int) -> int:
    """How many runs a CPU takes at once. They must take the same steps through the same indices."""
    is_plain = type(solver) is Solver and len(game.stages) == 1
    in_step = is_plain and all(np.issubdtype(x.dtype, np.floating) for x in own)
    if not in_step or runs < _LEAST_LANES or size > _LANE_BYTES:
        return 1
    lanes = _even_part(runs, _LANES)
    return lanes + -lanes % 4


def _placed(arrays: list[Any], mesh: Mesh | None, spec: Any) -> list[jax.Array]:
    placed: list[jax.Array] = jax.device_put(arrays) if mesh is None else place(arrays, mesh, spec)
    return placed
