"""The engines of `solve`: a solver's state on its devices, and the calls of its programs."""

import abc
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from jaxcfr.evaluation.host import Evaluation
from jaxcfr.game import Game
from jaxcfr.kernels.devices import device_name, first_device
from jaxcfr.kernels.stored_programs import is_built_in
from jaxcfr.runner.loop import Engine
from jaxcfr.runner.placement import Placement, StateHandle, placed
from jaxcfr.runner.processes import ProcessGroup
from jaxcfr.runner.programs import check_device_memory, compiler_options, programs_for
from jaxcfr.runner.restoring import starting_state
from jaxcfr.runner.result import Check, Progress, Result
from jaxcfr.solvers.solver import Solver
from jaxcfr.storage.checkpoint import Checkpoint
from jaxcfr.storage.run_record import RunRecord
from jaxcfr.utils.signals import suspension_held

_R = TypeVar("_R", bound=Progress)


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
        with suspension_held():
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
            arrays = (prepared := on_each.prepare(game)).arrays
            if is_built_in(solver) and not solver.traits.samples:
                # They go unread, and would tie the programs to the exact count of sequences.
                arrays = dataclasses.replace(arrays, numberings=())
            self._arguments = self._put_solver(on_each), placement.put_game(arrays)
            self._programs = programs_for(self._arguments, dtype, options, placement.mesh)
            device = first_device(self._arguments)
            check_device_memory(self._programs, device, "use more devices, or float32")
            processes.wait()  # the others may take longer to compile
            # A method here would make a cycle, and the state would outlive its last result.
            self._advance = functools.partial(_advance, self._programs.advance, placement)
            init = self._programs.init
            self._state = starting_state(prepared, saved, placement, init, self._arguments)
            self.advance(0)  # a program's first call is slow, which should not count as iterating

    def check(self) -> Result:
        with self.timed("evaluate"), suspension_held():
            figures = self._programs.measure(self._arguments[1], self._state)
            figures = np.array(self.placement.read(figures))
        self._require_finite(np.isfinite(figures).all())
        found = Evaluation(*figures)
        found.note, found.device = self.game.outline.note, self._device
        gaps = found.exploitability, found.nash_conv
        return self._result(Result, *gaps, game=self.game, evaluation=found)


def _advance(
    program: Any, placement: Placement, solver: Solver, game: Game, state: Any, count: int
) -> Any:
    return program(solver, game, state, placement.put(np.int64(count)))
