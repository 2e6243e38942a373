"""The three programs of a run with a tree, which make the state, advance it and measure it.

The solver's numbers, the game's arrays and the count of iterations are all arguments. So the
programs depend on shapes alone, and are kept for later runs, in memory and on the disk.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxcfr.evaluation.passes import measure
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import bytes_of, lower
from jaxcfr.kernels.operators import Operator
from jaxcfr.kernels.stored_programs import stored_programs
from jaxcfr.kernels.xla import (
    NO_LIBRARIES,
    ONE_CORE,
    PLAIN_EMITTERS,
    SAME_BITS,
    UNOPTIMISED,
    WIDE_VECTORS,
    is_cpu,
)
from jaxcfr.runner.placement import on_each_device, shardings
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState, average_reader

# While a board's work fits a CPU's cache, sharing each short loop among cores costs more than it
# gains.
_CACHE_BYTES = 16 << 20
# For a game and state below these sizes, a program takes less time to run unoptimised than to
# optimise.
_PLAIN_INIT_BYTES, _PLAIN_MEASURE_BYTES = 100 << 20, 256 << 10


class Programs(NamedTuple):
    """The three programs of a run, or of a sweep's batch of runs."""

    init: Any  # (solver, game) -> state
    advance: Any  # (solver, game, state, count) -> state, in place
    measure: Any  # (game, state) -> `[(value, gain), player]`


def programs_for(
    arguments: tuple[Solver, Game], dtype: str, options: dict[str, Any], mesh: Mesh | None
) -> Programs:
    """The programs for a solver and a game that are on their devices. A count is an int64 there."""
    leaves, structure = jax.tree.flatten(arguments)
    return _programs(structure, shapes_of(leaves), dtype, tuple(options.items()), mesh)


@functools.lru_cache(16)
def _programs(structure: Any, shapes: Any, dtype: str, options: Any, mesh: Mesh | None) -> Programs:
    def init(solver: Solver, game: Game) -> SolverState:
        return solver.init(game, dtype)

    def advance(solver: Solver, game: Game, state: SolverState, count: jax.Array) -> SolverState:
        return solver.advance(game, state, count)

    def placed(tree: Any) -> Any:
        # Left to itself, XLA would put an array that is made from nothing on the default device.
        where = shardings(tree, mesh) if mesh else jax.tree.map(lambda _: shapes[0].sharding, tree)
        return jax.tree.map(lambda x, sharding: x.update(sharding=sharding), tree, where)

    def lowered(function: Callable[..., Any], results: Any, *arguments: Any, **more: Any) -> Any:
        more |= {"out_shardings": jax.tree.map(lambda x: x.sharding, results), "keep_unused": True}
        function = on_each_device(function, mesh)
        return lower(function, *arguments, **more)

    def lower_all() -> list[Any]:
        count = placed(jax.ShapeDtypeStruct((), "int64"))
        return [
            lowered(init, state, solver, game),
            lowered(advance, state, solver, game, state, count, donate_argnums=2),
            lowered(measure_average, figures, game, state),
        ]

    solver, game = arguments = structure.unflatten(shapes)
    state = placed(jax.eval_shape(on_each_device(init, mesh), solver, game))
    rows = 2 * (mesh.size if mesh else 1)  # each device has a copy
    figures = placed(jax.ShapeDtypeStruct((rows, game.num_players), "float64"))
    size = bytes_of((game, state))

    def brief(most: int) -> dict[str, Any]:
        """The options of a program that runs too briefly to be worth the best code."""
        return dict(options) | PLAIN_EMITTERS | (UNOPTIMISED if size < most and is_cpu() else {})

    settings = brief(_PLAIN_INIT_BYTES), dict(options), brief(_PLAIN_MEASURE_BYTES)
    return Programs(*stored_programs(lower_all, arguments, (state, state, figures), settings))


def measure_average(game: Game, state: SolverState) -> jax.Array:
    """`[(value, gain), player]` for a state's policy, in float64 whatever its precision.

    A rule with `last_iterate` keeps that iterate in the place of the average.
    """
    return measure(game, average_reader(game, state, jnp.float64), jnp.float64)


def shapes_of(arrays: Sequence[jax.Array]) -> tuple[jax.ShapeDtypeStruct, ...]:
    """All that a compiled program depends on in these arrays, as a key for its cache."""
    return tuple(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding) for x in arrays)


def compiler_options(game: Game, devices: int = 1) -> dict[str, Any]:
    """The settings of XLA's compiler that suit a game."""
    is_small = len(game.stages) > 1 or game.nbytes < _CACHE_BYTES or devices > 1
    options = WIDE_VECTORS | NO_LIBRARIES | SAME_BITS | (ONE_CORE if is_small else {})

    def has_options(node: Any) -> bool:
        return isinstance(node, Operator) and bool(node.compiler_options)

    parts = jax.tree.leaves(game.stages, has_options) if is_cpu() else []
    for operator in filter(has_options, parts):
        options |= operator.compiler_options
    if jax.config.values["jax_disable_most_optimizations"]:
        options.pop("xla_backend_optimization_level", None)
    return options


def check_device_memory(programs: Programs, device: Any, advice: str) -> None:
    """Refuse a run now if any of its programs would not fit the device."""
    limit = (device.memory_stats() or {}).get("bytes_limit")
    if limit and (needed := max(map(_peak_bytes, programs))) > limit:
        raise ValueError(
            f"the run needs {needed / 1e9:.3g} GB on each device, which has {limit / 1e9:.3g}: "
            + advice
        )


def _peak_bytes(program: Any) -> int:
    sizes = program.memory_analysis()
    new_results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + new_results)
