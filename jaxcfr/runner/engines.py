"""The engines of `solve`: a solver's state on its devices, and the compiled programs that run it.

A run with a tree has three programs, which make the state, advance it and measure it. The solver's
numbers, the game's arrays and the count of iterations are all arguments. So the programs depend on
shapes alone, and are kept for later runs.
"""

import abc
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxcfr.evaluation.host import Evaluation
from jaxcfr.evaluation.passes import measure
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import cached_programs, lower
from jaxcfr.kernels.devices import device_name
from jaxcfr.kernels.xla import NO_LIBRARIES, ONE_CORE, PLAIN_EMITTERS, SAME_BITS, WIDE_VECTORS
from jaxcfr.runner.compacted_advance import CompactedAdvance, can_compact
from jaxcfr.runner.loop import Engine
from jaxcfr.runner.placement import Placement, StateHandle, on_each_device, placed, shardings
from jaxcfr.runner.processes import ProcessGroup
from jaxcfr.runner.restoring import starting_state
from jaxcfr.runner.result import Check, Progress, Result
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState, average_reader
from jaxcfr.storage.checkpoint import Checkpoint
from jaxcfr.storage.run_record import RunRecord

_R = TypeVar("_R", bound=Progress)

# While a board's work fits a CPU's cache, sharing each short loop among cores costs more than it
# gains.
_CACHE_BYTES = 16 << 20


class SolveEngine(Engine, Generic[_R]):
    """An engine for one solver on one game, which works in place and gives results.

    A subclass sets `_arguments`, `_state` and `_advance`, and implements `check`.

    Attributes:
        checks: every measurement so far, those before a resume included.
    """

    _arguments: tuple[Any, Any]  # the solver and the game, on their devices
    _state: Any
    _advance: Callable[..., Any]  # from those two, the state and a count to the next state

    def __init__(
        self,
        solver: Solver,
        dtype: str,
        saved: RunRecord | None,
        placement: Placement,
        processes: ProcessGroup | None = None,
    ) -> None:
        super().__init__(saved.iterations if saved else 0, processes)
        self.solver, self.dtype, self.placement = solver, dtype, placement
        history = saved.history.tolist() if saved else []
        self.checks = [Check(int(iteration), *rest) for iteration, *rest in history]
        self._earlier_seconds = self.checks[-1].seconds if self.checks else 0.0
        self._handles: weakref.WeakSet[StateHandle] = weakref.WeakSet()

    def advance(self, count: int) -> None:
        # The program overwrites its state, so while a result still holds that, it gets a copy.
        state = self.placement.copy(self._state) if self._handles else self._state
        self._handles.clear()
        self._state = self._advance(*self._arguments, state, count)
        self._state.iteration.block_until_ready()

    @abc.abstractmethod
    def check(self) -> _R:
        """Measure the state, add to `checks`, and give the result so far, with no `reason`."""

    def _put_solver(self, solver: Solver) -> Any:
        """The solver on the devices. Its numbers get one type, so 2 and 1.5 share a program."""
        return self.placement.put(jax.tree.map(lambda x: np.asarray(x, self.dtype), solver))

    def _require_finite(self, is_finite: Any) -> None:
        if not is_finite:
            raise ValueError(
                f"{self.solver.name} gave NaN or infinite numbers by iteration {self.iteration:,}: "
                f"check the rule and its settings, and that the payoffs fit {self.dtype}"
            )

    @functools.cached_property
    def _device(self) -> str:
        return device_name(self._arguments)

    def _result(self, kind: type[_R], exploitability: float, nash_conv: float, **own: Any) -> _R:
        """Record a check, and make a result from the fields of `Progress` and those of its own."""
        if not self.checks or self.checks[-1].iteration < self.iteration:
            seconds = self._earlier_seconds + self.run_seconds
            self.checks.append(Check(self.iteration, exploitability, nash_conv, seconds))
        self._handles.add(handle := StateHandle(self._state, self.placement))
        return kind(
            solver=self.solver,
            iterations=self.iteration,
            seconds=dict(self.seconds),
            device=self._device,
            _handle=handle,
            _checks=self.checks,
            **own,
        )


class TreeEngine(SolveEngine[Result]):
    """The engine for a compiled game. Making it compiles its programs, or finds them cached."""

    def __init__(
        self,
        game: Game,
        solver: Solver,
        dtype: str,
        saved: Checkpoint | None,
        processes: ProcessGroup,
    ) -> None:
        placement, on_each = placed(game, solver, processes.mesh)
        super().__init__(solver, dtype, saved, placement, processes)
        self.game, options = game, compiler_options(game, placement.size)
        with self.timed("jit"):
            prepared = on_each.prepare(game)
            self._arguments = self._put_solver(on_each), placement.put_game(prepared.arrays)
            leaves, structure = jax.tree.flatten(self._arguments)
            key = structure, shapes_of(leaves), dtype, tuple(options.items()), placement.mesh
            self._programs = _compiled(*key)
            device = leaves[0].addressable_shards[0].device
            check_device_memory(self._programs, device, "use more devices, or float32")
            processes.wait()  # the others may take longer to compile
            self._advance = self._programs.advance
            init = self._programs.init
            self._state = starting_state(prepared, saved, placement, init, self._arguments)
            self.advance(0)  # a program's first call is slow, which should not count as iterating
        if processes.mesh is None and can_compact(solver, prepared):
            self._advance = CompactedAdvance(self._advance, prepared, options, self.timed)

    def check(self) -> Result:
        with self.timed("evaluate"):
            figures = self._programs.measure(self._arguments[1], self._state)
            figures = np.array(self.placement.read(figures))
        self._require_finite(np.isfinite(figures).all())
        found = Evaluation(*figures)
        found.note, found.device = self.game.outline.note, self._device
        gaps = found.exploitability, found.nash_conv
        return self._result(Result, *gaps, game=self.game, evaluation=found)


class Programs(NamedTuple):
    """The three programs of a run, or of a sweep's batch of runs."""

    init: Any  # (solver, game) -> state
    advance: Any  # (solver, game, state, count) -> state, in place
    measure: Any  # (game, state) -> `[(value, gain), player]`


@cached_programs(limit=16)
def _compiled(structure: Any, shapes: Any, dtype: str, options: Any, mesh: Mesh | None) -> Programs:
    """The programs for a solver and a game with this structure and these shapes."""

    def init(solver: Solver, game: Game) -> SolverState:
        return solver.init(game, dtype)

    def advance(solver: Solver, game: Game, state: SolverState, count: jax.Array) -> SolverState:
        return solver.advance(game, state, count)

    def lowered(function: Callable[..., Any], *arguments: Any, **more: Any) -> Any:
        function = on_each_device(function, mesh)
        return lower(function, *arguments, compiler_options=dict(options), **more)

    solver, game = structure.unflatten(shapes)
    state = jax.eval_shape(on_each_device(init, mesh), solver, game)
    # Left to itself, XLA would put an array that is made from nothing on the default device.
    where = shardings(state, mesh) if mesh else jax.tree.map(lambda _: shapes[0].sharding, state)
    state = jax.tree.map(lambda x, sharding: x.update(sharding=sharding), state, where)
    return Programs(
        lowered(init, solver, game, out_shardings=where),
        lowered(advance, solver, game, state, 0, out_shardings=where, donate_argnums=2),
        lowered(measure_average, game, state),
    )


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
    # A river spends nearly all its time compiling, and the plain emitters compile faster. On a
    # turn they can halve the speed.
    is_river = len(game.stages) == 1 and game.stages[0].players[0].operator.is_slow_to_compile
    options = WIDE_VECTORS | NO_LIBRARIES | SAME_BITS
    return options | (ONE_CORE if is_small else {}) | (PLAIN_EMITTERS if is_river else {})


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
