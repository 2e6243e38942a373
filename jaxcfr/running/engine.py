"""A solver at work on the device: the compiled loop, its checks, and the clock."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation.host import Evaluation
from jaxcfr.evaluation.pure import measure
from jaxcfr.files.checkpoint import Checkpoint
from jaxcfr.game import Game
from jaxcfr.solvers.portable import from_portable
from jaxcfr.solvers.solver import Solver, SolverState, average_strategies

# Python sees Ctrl-C and the clock only between calls, so none should last much longer than this.
_CALL_SECONDS = 0.2

# While a game fits a CPU's cache, sharing each short loop among cores costs more than it gains.
_CACHE_BYTES = 16 << 20


def advance(solver: Solver, game: Game, state: SolverState, count: Any) -> SolverState:
    """Run `count` iterations. The count is traced, so that every run shares one compilation."""
    after: SolverState = jax.lax.fori_loop(0, count, lambda _, s: solver.step(game, s), state)
    return after


def measure_average(game: Game, state: SolverState) -> jax.Array:
    """`measure` for the average policy, in float64 whatever the state's precision."""
    averages = [learner.average.astype(jnp.float64) for learner in state.learners]
    return measure(game, average_strategies(game, averages), jnp.float64)


@functools.cache
def _jit(function: Callable[..., Any], one_core: bool) -> Any:
    options = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if one_core else {}
    if jax.__version_info__ < (0, 11):
        # Its library reductions make a rule that calls `x.sum(0)` twice as slow.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return jax.jit(function, compiler_options=options)


class Engine:
    """Holds a run's device arrays. It enables float64 only for the length of each call."""

    def __init__(self, game: Game, solver: Solver, dtype: str, saved: Checkpoint | None) -> None:
        self.seconds = dict.fromkeys(("jit", "iterate", "evaluate"), 0.0)
        self.count_per_call = 1
        self._advance = _jit(advance, game.nbytes < _CACHE_BYTES)
        self._measure = _jit(measure_average, game.nbytes < _CACHE_BYTES)
        with self._timed("jit"):
            self.game = jax.device_put(game)
            # One type for every number, so that alpha=2 and alpha=1.5 share a compilation.
            self.solver = jax.device_put(jax.tree.map(lambda x: np.asarray(x, dtype), solver))
            state = self.solver.init(self.game, np.dtype(dtype))
            if saved is not None:
                state = from_portable(game, saved.learners, state, saved.iterations)
            self.state: SolverState = self._advance(self.solver, self.game, state, 0)
            self._measure(self.game, self.state).block_until_ready()

    @property
    def iteration(self) -> int:
        return int(np.asarray(self.state.iteration))

    @property
    def run_seconds(self) -> float:
        return self.seconds["iterate"] + self.seconds["evaluate"]

    def advance_towards(self, iteration: int) -> None:
        """Make one call's worth of progress."""
        count = min(iteration - self.iteration, self.count_per_call)
        before = self.seconds["iterate"]
        with self._timed("iterate"):
            self.state = self._advance(self.solver, self.game, self.state, count)
            self.state.iteration.block_until_ready()
        spent = max(self.seconds["iterate"] - before, 1e-6)
        self.count_per_call = max(1, int(count * _CALL_SECONDS / spent))

    def evaluate(self) -> Evaluation:
        with self._timed("evaluate"):
            measured = np.array(self._measure(self.game, self.state))
        if not np.isfinite(measured).all():
            raise ValueError(
                f"{self.solver.name} gave NaN or infinite numbers by iteration {self.iteration:,}: "
                f"check the rule and its settings, and that the payoffs fit {self.state.dtype}"
            )
        return Evaluation(*measured)

    @contextlib.contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            with jax.enable_x64(True):
                yield
        finally:
            self.seconds[phase] += time.perf_counter() - start
