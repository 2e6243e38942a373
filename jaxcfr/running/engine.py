"""A solver at work on its devices: the compiled loop, its checks, and the clock."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxcfr.evaluation.host import Evaluation
from jaxcfr.files.checkpoint import Checkpoint
from jaxcfr.game import Game
from jaxcfr.jitting import jit
from jaxcfr.running.programs import compiler_options, programs_for
from jaxcfr.running.shortcuts import Shortcuts, has_shortcuts
from jaxcfr.running.team import Team
from jaxcfr.sharding.placement import Placement, on_each_device, placed
from jaxcfr.signals import signals_held
from jaxcfr.solvers.portable import from_portable
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState, with_plans

# Python sees Ctrl-C and the clock only between calls, so none should last much longer than this.
_CALL_SECONDS = 0.2


class Loan:
    """A state that a result holds. Its parts are brought together only if they are read."""

    def __init__(self, parts: Any, placement: Placement) -> None:
        self._parts, self.placement = parts, placement

    @functools.cached_property
    def whole(self) -> Any:
        with jax.enable_x64(True):
            return self.placement.read_state(self._parts)

    @property
    def tallied(self) -> SolverState:
        """The state with no learners."""
        return SolverState((), *self.placement.read((self._parts.iteration, self._parts.tallies)))


class Engine:
    """Holds a run's device arrays. It enables float64 only for the length of each call."""

    game: Any
    solver: Any
    _state: Any
    _advance: Callable[..., Any]  # (solver, game, state, count)

    def __init__(self, iteration: int, dtype: str, placement: Placement, team: Team) -> None:
        self.iteration, self.dtype, self.placement, self.team = iteration, dtype, placement, team
        self.seconds = dict.fromkeys(("jit", "iterate", "evaluate"), 0.0)
        self.count_per_call = 1
        self._loans: weakref.WeakSet[Loan] = weakref.WeakSet()

    @property
    def run_seconds(self) -> float:
        return self.seconds["iterate"] + self.seconds["evaluate"]

    def lend_state(self) -> Loan:
        """The state. While anyone holds it, the run goes on with a copy instead of in place."""
        self._loans.add(loan := Loan(self._state, self.placement))
        return loan

    def advance_towards(self, iteration: int) -> None:
        """Make one call's worth of progress."""
        count = min(iteration - self.iteration, self.count_per_call)
        before = self.seconds["iterate"]
        # Ctrl-C waits while the only copy of the state is inside a call.
        with self._timed("iterate"), signals_held():
            state = self.placement.copy(self._state) if self._loans else self._state
            self._loans.clear()
            self._state = self._advance(self.solver, self.game, state, count)
            self.iteration += count
            self._state.iteration.block_until_ready()
        spent = max(self.seconds["iterate"] - before, 1e-6)
        self.count_per_call = max(1, int(count * _CALL_SECONDS / spent))

    def _put_solver(self, solver: Solver) -> None:
        # One type for every number, so that alpha=2 and alpha=1.5 share a compilation.
        self.solver = self.placement.put(jax.tree.map(lambda x: np.asarray(x, self.dtype), solver))

    def _not_finite(self) -> ValueError:
        return ValueError(
            f"{self.solver.name} gave NaN or infinite numbers by iteration {self.iteration:,}: "
            f"check the rule and its settings, and that the payoffs fit {self.dtype}"
        )

    @contextlib.contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        """Count the time, less that of any phase inside. All processes count the slowest's."""
        start = time.perf_counter() - sum(self.seconds.values())
        with jax.enable_x64(True):
            yield
        spent = time.perf_counter() - sum(self.seconds.values()) - start
        self.seconds[phase] += self.team.most(spent)


class TreeEngine(Engine):
    """An engine for a compiled game."""

    def __init__(
        self, game: Game, solver: Solver, dtype: str, saved: Checkpoint | None, team: Team
    ) -> None:
        placement, solver = placed(game, solver, team.mesh)
        super().__init__(saved.iterations if saved else 0, dtype, placement, team)
        with self._timed("jit"):
            game, options = solver.prepare(game), compiler_options(game, placement.size)
            self.game = placement.put_game(game)
            self._put_solver(solver)
            self._programs = programs_for(self.solver, self.game, dtype, options, placement.mesh)
            team.wait()  # the others may take longer to compile
            state = self._fresh() if saved is None else self._restored(game, saved)
            self._advance = self._programs.advance
            self._state = jax.block_until_ready(self._advance(self.solver, self.game, state, 0))
        if team.mesh is None and has_shortcuts(solver, game):
            compiling = functools.partial(self._timed, "jit")
            self._advance = Shortcuts(self._advance, game, options, compiling)

    def _fresh(self) -> Any:
        return self._programs.init(self.solver, self.game)

    def _restored(self, game: Game, saved: Checkpoint) -> Any:
        placement = self.placement
        # The fresh state is gone before the saved one arrives, so a run that fitted fits again.
        state = placement.put_state(
            from_portable(
                game,
                saved.learners,
                jax.device_get(placement.read_state(self._fresh())),
                saved.iterations,
                saved.tallies,
            )
        )
        if len(game.stages) > 1:
            return state
        plan = on_each_device(with_plans, placement.mesh)
        where = self._programs.init.output_shardings
        return jit(plan, out_shardings=where, donate_argnums=1)(self.game, state)

    def evaluate(self) -> Evaluation:
        with self._timed("evaluate"):
            measured = np.array(self.placement.read(self._programs.measure(self.game, self._state)))
        if not np.isfinite(measured).all():
            raise self._not_finite()
        return Evaluation(*measured)
