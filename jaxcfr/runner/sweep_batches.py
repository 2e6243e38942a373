"""A sweep's runs in batches that share a program and fit the memory, and the programs of a batch.

Runs can share a program if their solvers and games have the same structure and shapes. An array
that is equal in all of them is `shared`, and is stored once. Each of the others is a run's `own`,
and is stacked on a first axis of runs, as are the states. Devices divide that axis.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import bytes_of, cached_programs, lower
from jaxcfr.kernels.devices import COPIED, SPLIT, first_device, place, sharded
from jaxcfr.kernels.lanewise import each
from jaxcfr.runner.programs import (
    Programs,
    check_device_memory,
    compiler_options,
    measure_average,
    shapes_of,
)
from jaxcfr.runner.starting import traversals
from jaxcfr.solvers.solver import Solver

# The most that the states and own arrays of a batch take on one device, unless one run is larger.
_CPU_BYTES, _GPU_BYTES = 32 << 20, 512 << 20
# A sampled traversal counts as so many bytes, which keeps a batch's iteration short.
_TRAVERSAL_BYTES = 256
# Runs side by side, in lanes, fill a CPU's vectors. That pays if there are enough of them and each
# is small enough for the cache.
_LANES, _LEAST_LANES, _LANE_BYTES = 32, 12, 128 << 10


class BatchSpec(NamedTuple):
    """All that decides a batch's programs, apart from the shapes of its arrays."""

    structure: Any  # of (solver, game, a spare number)
    varies: tuple[bool, ...]  # per leaf: whether each run has its own, or all share one
    dtype: str
    # How many runs a device works on at once: 1 by `lax.map`, more with the runs as the last axis
    # of every array, and with None all of them by `vmap`.
    lanes: int | None
    mesh: Mesh | None
    options: tuple[tuple[str, Any], ...]  # the compiler's

    def joined(self, own: list[Any], shared: list[Any]) -> tuple[Solver, Game]:
        """One run's solver and game, from its own leaves and the shared ones."""
        sources = iter(shared), iter(own)
        solver, game, _ = self.structure.unflatten(next(sources[x]) for x in self.varies)
        return solver, game


class RunBatch(NamedTuple):
    """Runs that share a program, with their arrays on the devices."""

    spec: BatchSpec
    numbers: list[int]  # of its runs, which come first; the last is repeated to fill the batch
    own: list[jax.Array]  # each `[run, ...]`
    shared: list[jax.Array]


def programs_for(batch: RunBatch) -> Programs:
    """The compiled `functions` of a batch, if they fit its devices."""
    programs: Programs = _compiled(batch.spec, shapes_of(batch.own), shapes_of(batch.shared))
    device = first_device(batch.own)
    advice = "use float32, or solve that game alone on several devices"
    check_device_memory(programs, device, advice)
    return programs


@cached_programs(limit=8)
def _compiled(spec: BatchSpec, own: tuple[Any, ...], shared: tuple[Any, ...]) -> Programs:
    init, advance, measure = functions(spec)

    def lowered(function: Callable[..., Any], *rest: Any, **options: Any) -> Any:
        if spec.mesh is not None:
            inputs = (SPLIT, COPIED, SPLIT, COPIED)[: 2 + len(rest)]
            function = sharded(function, spec.mesh, inputs, SPLIT)
        arguments = list(own), list(shared), *rest
        return lower(function, *arguments, compiler_options=dict(spec.options), **options)

    start = lowered(init)
    states = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=own[0].sharding), start.out_info
    )
    return Programs(start, lowered(advance, states, 0, donate_argnums=2), lowered(measure, states))


def functions(spec: BatchSpec) -> Programs:
    """One device's programs as pure functions. Each takes the own and the shared arrays first."""

    def per_run(function: Callable[..., Any], shared: list[Any]) -> Callable[..., Any]:
        def one(own: list[Any], *state: Any) -> Any:
            return function(*spec.joined(own, shared), *state)

        return jax.vmap(one) if spec.lanes is None else one if spec.lanes == 1 else each(one)

    def init(own: Any, shared: Any) -> Any:
        start = per_run(lambda solver, game: solver.init(game, spec.dtype), shared)
        return _in_blocks(start, spec.lanes, own)

    def advance(own: Any, shared: Any, states: Any, count: jax.Array) -> Any:
        start = states.iteration[0]

        def steps(own: Any, done: jax.Array, states: Any) -> Any:
            # With one count for all runs, their discounts and weights are often worked out once.
            def step(solver: Solver, game: Game, state: Any) -> Any:
                return solver.step(game, dataclasses.replace(state, iteration=done))

            return per_run(step, shared)(own, states)

        def loop(own: Any, states: Any) -> Any:
            return lax.fori_loop(start, start + count, functools.partial(steps, own), states)

        return _in_blocks(loop, spec.lanes, own, states)

    def measure(own: Any, shared: Any, states: Any) -> Any:
        check = per_run(lambda _, game, state: measure_average(game, state), shared)
        return _in_blocks(check, spec.lanes, own, states)

    return Programs(init, advance, measure)


def _in_blocks(function: Callable[..., Any], lanes: int | None, *arrays: Any) -> Any:
    """Apply a function to each block of runs in turn, so that its work stays in the cache."""
    if lanes is None:
        return function(*arrays)
    if lanes == 1:
        return lax.map(lambda run: function(*run), arrays)

    def block(part: Any) -> Any:
        results = function(*jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), part))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)

    runs = len(jax.tree.leaves(arrays)[0])
    blocks = jax.tree.map(lambda x: x.reshape(runs // lanes, lanes, *x.shape[1:]), arrays)
    return jax.tree.map(lambda x: x.reshape(runs, *x.shape[2:]), lax.map(block, blocks))


class RunSpec(NamedTuple):
    """What one run of a sweep is to do."""

    game: Game
    solver: Solver
    dtype: str


class _Member(NamedTuple):
    """A run as flat lists of host arrays."""

    number: int
    solver: list[Any]
    game: list[Any]  # with the spare number last


def batches(runs: Sequence[RunSpec], mesh: Mesh | None) -> Iterator[RunBatch]:
    """The runs on their devices, a batch at a time. A solver that refuses a game does so first."""
    # A sweep may have a million runs, so each solver and each game is flattened only once.
    groups: dict[Any, list[_Member]] = {}
    prepared: dict[Any, tuple[list[Any], list[_Member]]] = {}
    solvers: dict[Any, tuple[list[Any], Any]] = {}
    for number, (game, solver, dtype) in enumerate(runs):
        if (key := (id(solver), dtype)) not in solvers:
            leaves, structure = jax.tree.flatten(_nameless(solver))
            leaves = [np.asarray(x, dtype) for x in leaves]
            solvers[key] = leaves, (structure, dtype, *(x.shape for x in leaves))
        leaves, kind = solvers[key]
        if (id(game), kind) not in prepared:
            arrays, structure = jax.tree.flatten((solver.prepare(game).arrays, np.zeros((), dtype)))
            arrays = list(map(np.asarray, arrays))
            shape = kind, structure, *((x.shape, x.dtype) for x in arrays)
            prepared[id(game), kind] = arrays, groups.setdefault(shape, [])
        arrays, group = prepared[id(game), kind]
        group.append(_Member(number, leaves, arrays))
    for members in groups.values():
        yield from _cut(members, runs[members[0].number], mesh)


def _nameless(solver: Solver) -> Solver:
    """Algorithms that differ only in name and numbers share a program."""
    return dataclasses.replace(solver, name="")


def _cut(members: list[_Member], first: RunSpec, mesh: Mesh | None) -> Iterator[RunBatch]:
    """Cut runs that can share a program into equal batches that fit the memory."""
    solver, dtype = _nameless(first.solver), first.dtype
    game = first.solver.prepare(first.game).arrays
    leaves = members[0].solver + members[0].game
    differs = _differences([x.solver for x in members]) + _differences([x.game for x in members])
    # The spare number is always a run's own, so that there is an array to count the runs by.
    varies = (*differs[:-1], True)
    own = list(itertools.compress(leaves, varies))
    shared = [x for x, is_own in zip(leaves, varies, strict=True) if not is_own]
    state = jax.eval_shape(lambda solver, game: solver.init(game, dtype), solver, game)
    size = bytes_of((state, own)) + (traversals(solver) or 0) * _TRAVERSAL_BYTES

    on_cpu = jax.default_backend() == "cpu" if mesh is None else mesh.devices[0].platform == "cpu"
    devices = 1 if mesh is None else mesh.size
    most = max(1, (_CPU_BYTES if on_cpu else _GPU_BYTES) // size)
    part = _even_part(-(-len(members) // devices), most)  # the runs on each device
    lanes = _lanes(solver, game, own, part, size) if on_cpu or part == 1 else None
    part += -part % (lanes or 1)
    options = tuple(compiler_options(game, devices).items())
    spec = BatchSpec(jax.tree.structure((solver, game, 0)), varies, dtype, lanes, mesh, options)

    placed, count = place(shared, mesh, COPIED), part * devices
    for start in range(0, len(members), count):
        real = members[start : start + count]
        filled = real + real[-1:] * (count - len(real))
        columns = zip(*(member.solver + member.game for member in filled), strict=True)
        stacked: list[Any] = list(map(np.stack, itertools.compress(columns, varies)))
        yield RunBatch(spec, [x.number for x in real], place(stacked, mesh, SPLIT), placed)


def _differences(lists: list[list[Any]]) -> list[bool]:
    """For each place in these lists, whether their arrays differ there."""
    columns = zip(*{id(arrays): arrays for arrays in lists}.values(), strict=True)
    return [not all(x is y or np.array_equal(x, y) for y in others) for x, *others in columns]


def _even_part(count: int, most: int) -> int:
    """Cut `count` into as few equal parts of at most `most` as will do, and give their size."""
    return -(-count // -(-count // most))


def _lanes(solver: Solver, game: Game, own: list[Any], runs: int, size: int) -> int:
    """How many runs a CPU takes at once. They must take the same steps through the same indices."""
    is_plain = solver.traits.lockstep and len(game.stages) == 1
    in_step = is_plain and all(np.issubdtype(x.dtype, np.floating) for x in own)
    if not in_step or runs < _LEAST_LANES or size > _LANE_BYTES:
        return 1
    lanes = _even_part(runs, _LANES)
    return lanes + -lanes % 4
