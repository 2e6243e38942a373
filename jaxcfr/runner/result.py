"""What `solve` returns, and what it shows a callback along the way.

There are three kinds of result, made of two parts. `Progress` is how far a call of `solve` has got,
and `Measured` is the exact figures of a policy. A `Result` has both, a `TreelessResult` only the
first, and a sweep's `Run` only the second.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.evaluation.host import Evaluation
from jaxcfr.game import Game
from jaxcfr.host_game import Names
from jaxcfr.policy import Policy
from jaxcfr.runner.placement import StateHandle
from jaxcfr.runner.row_exchange import RowExchange
from jaxcfr.solvers.rules import no_regrets
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState
from jaxcfr.solvers.unpadding import (
    Regrets,
    UnpaddedState,
    unpad_parts,
    unpadded_policy,
    unpadded_regrets,
)
from jaxcfr.storage.checkpoint import Checkpoint, write_checkpoint
from jaxcfr.storage.run_record import RunRecord, describe
from jaxcfr.utils.memory import require_room
from jaxcfr.utils.output_files import PathLike, check_outputs


class Check(NamedTuple):
    """One measurement of a run's policy: the average, or for some rules the last iterate.

    Attributes:
        iteration: how many iterations were done.
        exploitability: NashConv over the number of players; NaN in a run with no tree.
        nash_conv: the sum of what the players would gain by best responses; likewise.
        seconds: the time spent iterating and checking so far, that before a resume included.
    """

    iteration: int
    exploitability: float
    nash_conv: float
    seconds: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Progress(abc.ABC):
    """What every result of `solve` has. `Result` describes the fields."""

    solver: Solver
    iterations: int
    seconds: dict[str, float]
    device: str
    converged: bool = False
    reason: str = ""
    _handle: StateHandle
    _checks: list[Check]  # shared with the run, which may add to it

    @property
    def devices(self) -> int:
        """How many devices shared the work."""
        return self._handle.placement.size

    @property
    def history(self) -> list[Check]:
        """Every check of the run, those before a resume included."""
        return [check for check in self._checks if check.iteration <= self.iterations]

    @abc.abstractmethod
    def save(self, path: PathLike) -> None:
        """Write a checkpoint, which `solve(resume=)` and `load_policy` read.

        Args:
            path: exactly where to write it. Any file there is replaced whole or not at all.

        Raises:
            ValueError: if the path cannot be written, or is the game's own file.
            OutputError: if the write fails.
        """

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        """A context that every process enters, and in which any of them may read the state."""
        return contextlib.nullcontext()

    def _record(self, dtype: object, extras: dict[str, Any]) -> RunRecord:
        """The part of a checkpoint that both formats share."""
        history, extras = np.array(self.history, float), jax.device_get(extras)
        return RunRecord(describe(self.solver), str(dtype), self.iterations, history, extras)

    def _describe(self, game: str, figure: str) -> str:
        """The text for `repr`, with the one figure that says most about the run."""
        return (
            f"{type(self).__name__}({game!r}, {self.solver.name!r}, iterations={self.iterations}, "
            f"{figure}, reason={self.reason!r}, device={self.device!r})"
        )


def counts_nodes(result: Progress) -> bool:
    """Whether the solver counts the nodes that it touches, since it does not visit them all."""
    return "touched" in result._handle.without_players.extras


class Measured:
    """The figures of a policy in a compiled game, from exact best responses in float64."""

    game: Game

    if TYPE_CHECKING:  # it is a field of one subclass and a property of the other

        @property
        def evaluation(self) -> Evaluation: ...

    @property
    def values(self) -> Floats:
        """`[player]`: the expected payoffs."""
        return self.evaluation.values

    @property
    def nash_conv(self) -> float:
        """The sum over the players of what a best response would gain."""
        return self.evaluation.nash_conv

    @property
    def exploitability(self) -> float:
        """NashConv divided by the number of players."""
        return self.evaluation.exploitability

    @property
    def note(self) -> str:
        """What the figures do not promise in this game, or nothing."""
        return self.game.outline.note


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Progress, Measured):
    """A run so far. Its figures are exact best responses to `policy`, in float64.

    Attributes:
        game: the compiled game.
        solver: the solver that ran, with its seed.
        iterations: how many are done, those before a resume included.
        evaluation: each player's value, and what each would gain by a best response.
        converged: whether a target was given and met.
        reason: why the run ended, in words; empty in a callback before the end.
        seconds: the time of this call, as `build`, `jit`, `iterate`, `evaluate` and any
            `warm_start`.
        device: the platform and kind of the device that ran it, such as `"gpu (NVIDIA L4)"`.

    Examples:
        >>> result = jaxcfr.solve("kuhn", "cfr+", 100)
        >>> result.values.round(3).tolist(), result.history[-1].iteration
        ([-0.056, 0.056], 100)
    """

    game: Game
    evaluation: Evaluation

    @functools.cached_property
    def policy(self) -> Policy:
        """The average policy, or for a rule with `last_iterate` the last iterate."""
        return self._policy(current=False)

    @functools.cached_property
    def current_policy(self) -> Policy:
        """The policy that the next iteration would play."""
        return self._policy(current=True)

    @functools.cached_property
    def regrets(self) -> Regrets:
        """Player -> infoset -> action -> cumulative regret, if the rule keeps regrets."""
        with self._reading():
            named = unpadded_regrets(self.game, self._unpadded())
        if named is None:
            raise no_regrets("listing regrets")
        return named

    @functools.cached_property
    def nodes_touched(self) -> int:
        """The sequences and payoff entries that all iterations have visited, or sampled nodes."""
        with jax.enable_x64(True):
            return round(float(self.solver.nodes_touched(self.game, self._handle.without_players)))

    @functools.cached_property
    def state(self) -> SolverState:
        """The solver's state as NumPy arrays, from which `Solver.step` can go on."""
        advice = "to go on with the run, save it and resume from the file"
        require_room(self._handle.whole_bytes, "a copy of the state", advice)
        state: SolverState = self._handle.copy()
        return state

    def save(self, path: PathLike) -> None:
        with self._reading():
            check_outputs({"the checkpoint": path}, {"the game": self.game.file})
            write_checkpoint(path, self.game.outline, self.to_checkpoint())

    def to_checkpoint(self) -> Checkpoint:
        """What `save` writes. Its arrays are read from this result when they are needed."""
        states = self._unpadded()
        run = self._record(states[0].average.dtype, self._handle.without_players.extras)
        return Checkpoint(**vars(run), player_states=states, reading=self._reading)

    def _policy(self, current: bool) -> Policy:
        with self._reading():
            return unpadded_policy(Names(self.game.host), self._unpadded(), current)

    def _unpadded(self) -> list[UnpaddedState]:
        if self._handle.is_spread:
            return self._exchange.whole()
        return unpad_parts(self.game, self._handle.parts)

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return self._exchange.opened() if self._handle.is_spread else contextlib.nullcontext()

    @functools.cached_property
    def _exchange(self) -> RowExchange:
        mesh = self._handle.placement.mesh
        assert mesh is not None
        return RowExchange(unpad_parts(self.game, self._handle.parts), mesh)

    def __repr__(self) -> str:
        return self._describe(self.game.name, f"exploitability={self.exploitability:.3g}")
