"""`solve`: run a solver until a count, a target or a time limit, and lose nothing on the way.

It builds the game, has `starting` make an engine, and hands that to `run_loop`. One iteration then
runs like this:

1. `run_loop` calls `Engine.advance_towards`, which chooses a count that takes a moment.
2. That calls `SolveEngine.advance`, which calls one compiled program with the state and the count.
3. The program is `Solver.advance`: a `fori_loop` whose body is `Solver.step`.

Between such calls, `_Driver.check` measures the policy, saves it, calls back, and decides whether
the run is over.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict, Unpack, overload

from jax.typing import DTypeLike

from jaxcfr.game import Game
from jaxcfr.kernels.devices import Devices, mesh_of
from jaxcfr.runner import starting
from jaxcfr.runner.engines import SolveEngine
from jaxcfr.runner.loop import run_loop
from jaxcfr.runner.policies import PolicySource
from jaxcfr.runner.processes import ProcessGroup
from jaxcfr.runner.result import Result
from jaxcfr.runner.saving import Interrupted, Saving, attach_result
from jaxcfr.runner.starting import AlgorithmLike, AnyResult, Options
from jaxcfr.runner.stopping import Stopping
from jaxcfr.runner.treeless import TreelessResult
from jaxcfr.sources import GameLike, game_file
from jaxcfr.utils.defaults import SAVE_EVERY
from jaxcfr.utils.memory import NoRoom
from jaxcfr.utils.output_files import PathLike

Callback: TypeAlias = Callable[[Result], object] | Callable[[TreelessResult], object]


class SolveKeywords(TypedDict, total=False):
    """Those of `solve`, so that a type checker knows that a compiled game gives a `Result`."""

    target: float | str | None
    time_limit: float | None
    dtype: DTypeLike | None
    callback: Callback | None
    check_every: int | None
    checkpoint: PathLike | None
    save_every: float | None
    resume: PathLike | AnyResult | None
    warm_start: PolicySource | None
    warm_iterations: int | None
    seed: int | None
    tree: bool | None
    devices: Devices


@overload
def solve(
    game: Game,
    algorithm: AlgorithmLike | None = None,
    iterations: int | None = None,
    **options: Unpack[SolveKeywords],
) -> Result: ...
@overload
def solve(
    game: GameLike,
    algorithm: AlgorithmLike | None = None,
    iterations: int | None = None,
    **options: Unpack[SolveKeywords],
) -> Result | TreelessResult: ...
def solve(
    game: GameLike,
    algorithm: AlgorithmLike | None = None,
    iterations: int | None = None,
    *,
    target: float | str | None = None,
    time_limit: float | None = None,
    dtype: DTypeLike | None = None,
    callback: Callback | None = None,
    check_every: int | None = None,
    checkpoint: PathLike | None = None,
    save_every: float | None = SAVE_EVERY,
    resume: PathLike | Result | TreelessResult | None = None,
    warm_start: PolicySource | None = None,
    warm_iterations: int | None = None,
    seed: int | None = None,
    tree: bool | None = None,
    devices: Devices = None,
) -> Result | TreelessResult:
    """Solve a game, and stop at the first limit that is reached.

    With no limit at all it runs 1,000 iterations. A target with no iteration count also ends when
    progress stops, with `converged` false and the `reason`. The policy that is measured and
    returned is the average, or for a rule with `last_iterate` the last iterate.

    Args:
        game: a compiled game, or anything that `load` takes.
        algorithm: a spec such as `"cfr+"` or `"dcfr(alpha=2)"`, a `Solver` or a `Rule`. The
            default is `sapcfr+`, or `multiplicative-cfr+` for hold'em.
        iterations: the total, counting those before a resume.
        target: the exploitability to reach, in payoff units, or as `"0.1%"` of a hold'em pot.
        time_limit: seconds of iterating and checking; building and compiling do not count.
        dtype: float64, or float32, which is the default for hold'em unless the target is very
            fine. Checks always use float64.
        callback: called with the result so far at each check. Returning True ends the run.
        check_every: iterations between checks; by default a few percent of those done. A hold'em
            spot with a target is checked less often, until the target is near, and so is a run
            on an abstract game.
        checkpoint: a file to save to, now and then and at the end. A file that is there already,
            and is not being resumed, is kept with `.previous` added to its name. It may not be the
            file of the game or the warm start. While it cannot be written, the run goes on and
            saves to a spare file.
        save_every: seconds between saves, or None to save only at the end.
        resume: a checkpoint or an earlier result. Its algorithm and dtype carry on, but
            float32 may become float64.
        warm_start: a policy in any form, a result or a file, to start `cfr` from, or a method
            with its rule.
        warm_iterations: how many iterations that policy stands for; by default an estimate.
        seed: that of a sampling algorithm. The others draw nothing.
        tree: whether to compile array rules before sampling them; by default, unless they are too
            large. With no tree there can be no target.
        devices: how many of JAX's devices share the work, or a list of them. By default it is one,
            but on a CPU up to eight cores share a turn or flop. Under `jax.distributed` every
            process makes the same call, and the first writes the file.

    Returns:
        A `Result`, or a `TreelessResult` if array rules were sampled with no tree.

    Raises:
        ValueError: if an option is bad, or the algorithm does not suit the game.
        Interrupted: on Ctrl-C, after saving. It holds the result so far.
        OutputError: if the last save failed. It holds the finished result.

    Examples:
        >>> result = jaxcfr.solve("kuhn", "dcfr(alpha=2)", target=1e-4)
        >>> result.converged, result.reason
        (True, 'the target was met')
    """
    limits = iterations, target, time_limit
    origins = resume, warm_start, warm_iterations
    options = Options(algorithm, *limits, dtype, check_every, save_every, seed, tree, *origins)
    options = options._replace(devices=devices).checked()
    processes = ProcessGroup(mesh_of(devices))
    facts = {"limits": limits, "checks": check_every, "saving": checkpoint is not None}
    processes.check_same(facts)
    inputs = {"the game": game_file(game), "the warm start": warm_start}
    saving = Saving(processes, checkpoint, save_every, resume, inputs)

    began = time.perf_counter()
    built = starting.build(game, options.algorithm, resume, tree)
    build_seconds = time.perf_counter() - began
    engine, stopping = starting.start(built, options, processes)
    engine.seconds = {"build": build_seconds, **engine.seconds}
    return _Driver(engine, stopping, saving, callback, check_every).run()


@dataclasses.dataclass
class _Driver:
    """What `solve` does around the iterations, as the functions that `run_loop` takes."""

    engine: SolveEngine[Result] | SolveEngine[TreelessResult]
    stopping: Stopping
    saving: Saving
    callback: Callable[[Any], object] | None
    check_every: int | None
    # Only the last result is kept. While one lives, the engine must work on a copy of its state.
    final: AnyResult | None = None

    def run(self) -> AnyResult:
        """Run to the end, and save."""
        engine, saving = self.engine, self.saving
        saving.begin()
        with engine.processes.in_step():
            try:
                # A resumed run may be over already, and so is one of no iterations.
                may_be_over = engine.checks or engine.iteration == self.stopping.iterations
                if not (may_be_over and self.is_final(self.measure())):
                    run_loop(engine, self.next_goal, self.check, self.is_urgent)
                assert self.final is not None
                saving.save(self.final)
            except KeyboardInterrupt:
                saving.save(result := self.measure("the run was interrupted"))
                raise Interrupted(result, saving.failure) from None
            except NoRoom as error:
                if engine.processes.is_alone:  # the others would not join in a save
                    saving.save(result := self.measure("the memory ran short"))
                    attach_result(error, result, saving.failure)
                raise
        if saving.failure:
            attach_result(saving.failure, self.final)
            raise saving.failure
        return self.final

    def next_goal(self) -> int:
        """The iteration of the next check."""
        return self.stopping.next_check(self.engine.checks, self.engine.iteration, self.check_every)

    def is_urgent(self) -> bool:
        """Whether the clock calls for a check before that iteration."""
        return self.saving.is_due() or self.engine.run_seconds >= self.stopping.time_limit

    def check(self) -> bool:
        """Measure, save and call back, and say whether the run is over."""
        result = self.measure()
        self.saving.save_if_due(result)
        if self.asks_to_stop(result) and not result.reason:
            result = dataclasses.replace(result, reason="the callback ended the run")
        return self.is_final(result)

    def measure(self, reason: str = "") -> AnyResult:
        """The result so far, with this reason to end the run, or else any that `stopping` has."""
        result, checks = self.engine.check(), self.engine.checks
        reason = reason or self.stopping.reason(checks, self.engine.run_seconds)
        converged = self.stopping.converged(checks[-1])
        return dataclasses.replace(result, converged=converged, reason=reason)

    def is_final(self, result: AnyResult) -> bool:
        """Whether the result ends the run. If so, it is kept."""
        self.final = result if result.reason else None
        return self.final is not None

    def asks_to_stop(self, result: AnyResult) -> bool:
        """Whether any process's callback returns True. If one fails, the work is saved."""
        callback, processes = self.callback, self.engine.processes
        try:
            return processes.call("the callback", lambda: callback is not None and callback(result))
        except (Exception, SystemExit) as error:
            self.saving.save(result)
            attach_result(error, result, self.saving.failure)
            raise
