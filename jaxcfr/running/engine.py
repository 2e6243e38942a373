"""A solver at work on the device: the compiled loop, its checks, and the clock."""

import contextlib
import dataclasses
import functools
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation.host import Evaluation
from jaxcfr.evaluation.pure import measure
from jaxcfr.files.checkpoint import Checkpoint
from jaxcfr.game import Game
from jaxcfr.kernels.options import NO_LIBRARIES, ONE_CORE, WIDE_VECTORS
from jaxcfr.running.shortcuts import Shortcuts, has_shortcuts
from jaxcfr.solvers.portable import from_portable
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState, average_reader

# Python sees Ctrl-C and the clock only between calls, so none should last much longer than this.
_CALL_SECONDS = 0.2

# While a board's work fits a CPU's cache, sharing each short loop among cores costs more than it
# gains.
_CACHE_BYTES = 16 << 20
_LARGE_STATE_BYTES = 512 << 20


def measure_average(game: Game, state: SolverState) -> jax.Array:
    """`measure` for the average policy, in float64 whatever the state's precision."""
    return measure(game, average_reader(game, state, jnp.float64), jnp.float64)


def compiler_options(game: Game) -> dict[str, Any]:
    """The settings of XLA's CPU compiler that suit a game. Other devices ignore them."""
    is_small = len(game.stages) > 1 or game.nbytes < _CACHE_BYTES
    return WIDE_VECTORS | NO_LIBRARIES | (ONE_CORE if is_small else {})


@functools.lru_cache(maxsize=64)
def _programs(structure: Any, shapes: tuple[Any, ...], dtype: str, options: Any) -> list[Any]:
    """`init`, `advance` and `measure_average`, compiled for a solver and game of these shapes."""
    solver, game = structure.unflatten(shapes)
    jit = functools.partial(jax.jit, compiler_options=dict(options))
    start = jit(type(solver).init, static_argnums=2).lower(solver, game, dtype)
    state = start.out_info
    step = jit(type(solver).advance, donate_argnums=2).lower(solver, game, state, 0)
    programs = [start, step, jit(measure_average).lower(game, state)]
    # XLA's passes are mostly serial, so side by side they take less time but more memory.
    if sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) > _LARGE_STATE_BYTES:
        return [program.compile() for program in programs]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda program: program.compile(), programs))


class Engine:
    """Holds a run's device arrays. It enables float64 only for the length of each call."""

    _shortcuts: Shortcuts | None

    def __init__(self, game: Game, solver: Solver, dtype: str, saved: Checkpoint | None) -> None:
        self._begin(saved.iterations if saved else 0)
        with self._timed("jit"):
            game = solver.prepare(game)
            self.game = jax.device_put(game)
            # One type for every number, so that alpha=2 and alpha=1.5 share a compilation.
            self.solver = jax.device_put(jax.tree.map(lambda x: np.asarray(x, dtype), solver))
            leaves, structure = jax.tree.flatten((self.solver, self.game))
            shapes = tuple(
                jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding) for x in leaves
            )
            options = tuple(compiler_options(game).items())
            first_state, self._advance, self._measure = _programs(structure, shapes, dtype, options)
            state = first_state(self.solver, self.game)
            if saved is not None:
                state = from_portable(game, saved.learners, state, saved.iterations, saved.tallies)
            self._state: SolverState = self._advance(self.solver, self.game, state, 0)
            self._state.iteration.block_until_ready()
        if has_shortcuts(solver, game):
            self._advance = self._shortcuts = Shortcuts(self._advance, game, dict(options))

    def _begin(self, iteration: int) -> None:
        self.seconds = dict.fromkeys(("jit", "iterate", "evaluate"), 0.0)
        self.count_per_call = 1
        self.iteration = iteration
        self._lent: weakref.WeakSet[SolverState] = weakref.WeakSet()
        self._shortcuts = None

    @property
    def run_seconds(self) -> float:
        return self.seconds["iterate"] + self.seconds["evaluate"]

    def lend_state(self) -> SolverState:
        """The state. While anyone holds it, the run goes on with a copy instead of in place."""
        lent = dataclasses.replace(self._state)
        self._lent.add(lent)
        return lent

    def advance_towards(self, iteration: int) -> None:
        """Make one call's worth of progress."""
        count = min(iteration - self.iteration, self.count_per_call)
        before = self.seconds["iterate"]
        with self._timed("iterate"), _signals_deferred():
            state = jax.tree.map(jnp.copy, self._state) if self._lent else self._state
            self._lent.clear()
            self._state = self._advance(self.solver, self.game, state, count)
            self.iteration += count
            self._state.iteration.block_until_ready()
        if self._shortcuts is not None:
            compiling, self._shortcuts.jit_seconds = self._shortcuts.jit_seconds, 0
            self.seconds["iterate"] -= compiling
            self.seconds["jit"] += compiling
        spent = max(self.seconds["iterate"] - before, 1e-6)
        self.count_per_call = max(1, int(count * _CALL_SECONDS / spent))

    def evaluate(self) -> Evaluation:
        with self._timed("evaluate"):
            measured = np.array(self._measure(self.game, self._state))
        if not np.isfinite(measured).all():
            raise self._not_finite()
        return Evaluation(*measured)

    def _not_finite(self) -> ValueError:
        return ValueError(
            f"{self.solver.name} gave NaN or infinite numbers by iteration {self.iteration:,}: "
            f"check the rule and its settings, and that the payoffs fit {self._state.dtype}"
        )

    @contextlib.contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            with jax.enable_x64(True):
                yield
        finally:
            self.seconds[phase] += time.perf_counter() - start


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Hold Ctrl-C back while the only copy of the state is inside a call."""
    pending: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda n, _: pending.append(n))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in pending[:1]:
            signal.raise_signal(caught)
