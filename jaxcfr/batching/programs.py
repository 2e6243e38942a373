"""The compiled programs that take a batch of runs through `init`, `advance` and a check.

Every array of a batch has a first axis of runs, which devices divide.
"""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh

from jaxcfr.devices import COPIED, SPLIT, sharded
from jaxcfr.game import Game
from jaxcfr.jitting import MAX_RUNS
from jaxcfr.kernels.lanewise import each
from jaxcfr.running.programs import Programs, check_room, measure_average
from jaxcfr.solvers.solver import Solver


class Plan(NamedTuple):
    """All that decides a batch's programs, apart from the shapes of its arrays."""

    structure: Any  # of (solver, game)
    varies: tuple[bool, ...]  # per leaf: whether each run has its own, or all share one
    dtype: str
    # How many runs a device works on at once: 1 by `lax.map`, more with the runs as the last axis
    # of every array, and with None all of them by `vmap`.
    lanes: int | None
    mesh: Mesh | None
    options: tuple[tuple[str, Any], ...]  # the compiler's

    def joined(self, own: list[Any], shared: list[Any]) -> tuple[Solver, Game]:
        sources = iter(shared), iter(own)
        pair: tuple[Solver, Game] = self.structure.unflatten(next(sources[x]) for x in self.varies)
        return pair


def programs_for(plan: Plan, own: list[jax.Array], shared: list[jax.Array]) -> Programs:
    """Programs that each take the runs' own arrays and the shared ones first."""
    shapes = (
        tuple(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding) for x in arrays)
        for arrays in (own, shared)
    )
    programs = _compiled(plan, *shapes)
    device = own[0].addressable_shards[0].device
    check_room(programs, device, "use float32, or solve that game alone on several devices")
    return programs


@functools.lru_cache(maxsize=MAX_RUNS // 2)
def _compiled(plan: Plan, own: tuple[Any, ...], shared: tuple[Any, ...]) -> Programs:
    init, advance, measure = functions(plan)

    def lowered(function: Callable[..., Any], *rest: Any, **options: Any) -> Any:
        if plan.mesh is not None:
            inputs = (SPLIT, COPIED, SPLIT, COPIED)[: 2 + len(rest)]
            function = sharded(function, plan.mesh, inputs, SPLIT)
        program = jax.jit(function, compiler_options=dict(plan.options), **options)
        return program.lower(list(own), list(shared), *rest)

    start = lowered(init)
    states = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=own[0].sharding), start.out_info
    )
    programs = start, lowered(advance, states, 0, donate_argnums=2), lowered(measure, states)
    with ThreadPoolExecutor() as pool:
        return Programs(*pool.map(lambda program: program.compile(), programs))


def functions(plan: Plan) -> Programs:
    """The programs of one device, as pure functions."""

    def per_run(function: Callable[..., Any], shared: list[Any]) -> Callable[..., Any]:
        def one(own: list[Any], *state: Any) -> Any:
            return function(*plan.joined(own, shared), *state)

        return jax.vmap(one) if plan.lanes is None else one if plan.lanes == 1 else each(one)

    def init(own: Any, shared: Any) -> Any:
        start = per_run(lambda solver, game: solver.init(game, plan.dtype), shared)
        return _in_blocks(start, plan.lanes, own)

    def advance(own: Any, shared: Any, states: Any, count: jax.Array) -> Any:
        start = states.iteration[0]

        def steps(own: Any, done: jax.Array, states: Any) -> Any:
            # With one count for all runs, their discounts and weights are often worked out once.
            def step(solver: Solver, game: Game, state: Any) -> Any:
                return solver.step(game, dataclasses.replace(state, iteration=done))

            return per_run(step, shared)(own, states)

        def loop(own: Any, states: Any) -> Any:
            return lax.fori_loop(start, start + count, functools.partial(steps, own), states)

        return _in_blocks(loop, plan.lanes, own, states)

    def measure(own: Any, shared: Any, states: Any) -> Any:
        check = per_run(lambda _, game, state: measure_average(game, state), shared)
        return _in_blocks(check, plan.lanes, own, states)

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
