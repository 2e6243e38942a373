"""`solve`: run a solver until a count, a target or a time limit, and lose nothing on the way."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcfr.defaults import SAVE_EVERY
from jaxcfr.files.atomic import PathLike, check_writable, keep_previous
from jaxcfr.files.checkpoint import Checkpoint, read_checkpoint
from jaxcfr.game import Game
from jaxcfr.loading import load
from jaxcfr.running.engine import Engine
from jaxcfr.running.result import Check, Interrupted, Result
from jaxcfr.running.stopping import (
    Stopping,
    in_payoff_units,
    next_check,
    parse_target,
)
from jaxcfr.solvers.algorithms import as_solver
from jaxcfr.solvers.rules import Rule
from jaxcfr.solvers.settings import check_number
from jaxcfr.solvers.solver import Solver


def solve(
    game: Any,
    algorithm: str | Solver | Rule | None = None,
    iterations: int | None = None,
    *,
    target: float | str | None = None,
    time_limit: float | None = None,
    dtype: Any = None,
    callback: Callable[[Result], Any] | None = None,
    check_every: int | None = None,
    checkpoint: PathLike | None = None,
    save_every: float | None = SAVE_EVERY,
    resume: PathLike | Result | None = None,
) -> Result:
    """Solve a game, and stop at the first limit that is reached.

    With no limit at all it runs 1,000 iterations. A target with no iteration count also ends when
    progress stops, with `converged` false and the `reason`.

    Args:
        game: a compiled game, or anything that `load` takes.
        algorithm: a spec such as `"cfr+"` or `"dcfr(alpha=2)"`, a `Solver` or a `Rule`.
        iterations: the total, counting those before a resume.
        target: the exploitability to reach, in payoff units, or as `"0.1%"` of a hold'em pot.
        time_limit: seconds of iterating and checking; building and compiling do not count.
        dtype: float64, or float32, which is the default for hold'em unless the target is very
            fine. Checks always use float64.
        callback: called with the result so far at each check. Returning True ends the run.
        check_every: iterations between checks; by default a few percent of those done.
        checkpoint: a file to save to, every `save_every` seconds and at the end. A file that is
            there already, and is not being resumed, is kept with `.previous` added to its name.
        resume: a checkpoint or an earlier result. Its algorithm and dtype carry on, but
            float32 may become float64.

    Raises:
        Interrupted: on Ctrl-C, after saving. It holds the result so far.
    """
    check_options(algorithm, iterations, target, time_limit, dtype, check_every, save_every)
    if checkpoint is not None:
        check_writable(checkpoint)
    start = time.perf_counter()
    compiled = load(game).master
    build_seconds = time.perf_counter() - start

    target = in_payoff_units(target, compiled.tree)
    solver, precision, saved = _starting_point(compiled, algorithm, dtype, target, resume)
    compiled.tree.check_dtype(precision)
    done = saved.iterations if saved else 0
    stopping = Stopping(compiled.tree, precision, done, iterations, target, time_limit)
    engine = Engine(compiled, solver, precision, saved)
    checks = [Check(int(row[0]), *row[1:]) for row in saved.history.tolist()] if saved else []
    del saved  # it is as large as the state
    earlier_seconds = checks[-1].seconds if checks else 0.0

    if checkpoint is not None:
        keep_previous(checkpoint, unless=None if isinstance(resume, Result) else resume)

    def check(reason: str = "") -> Result:
        measured, iteration = engine.evaluate(), engine.iteration
        if not checks or checks[-1].iteration < iteration:
            seconds = earlier_seconds + engine.run_seconds
            checks.append(Check(iteration, measured.exploitability, measured.nash_conv, seconds))
        return Result(
            game=compiled,
            solver=solver,
            iterations=iteration,
            evaluation=measured,
            converged=stopping.converged(checks[-1]),
            reason=reason or stopping.reason(checks, engine.run_seconds),
            seconds={"build": build_seconds, **engine.seconds},
            _state=engine.lend_state(),
            _checks=checks,
        )

    def finish(result: Result) -> Result:
        if checkpoint is not None:
            result.save(checkpoint)
        return result

    save_every = math.inf if save_every is None else save_every
    try:
        next_save = time.monotonic() + save_every
        result = check() if checks or stopping.iterations == 0 else None
        while result is None or not result.reason:
            result = None  # so that the engine can work in place
            goal = min(next_check(engine.iteration, check_every), stopping.iterations)
            while True:
                engine.advance_towards(int(goal))
                save_due = checkpoint is not None and time.monotonic() >= next_save
                if (
                    save_due
                    or engine.iteration == goal
                    or engine.run_seconds >= stopping.time_limit
                ):
                    break
            result = check()
            if save_due:
                finish(result)
                next_save = time.monotonic() + save_every
            if callback is not None and _asks_to_stop(callback, result, finish):
                result = check(result.reason or "the callback ended the run")
        return finish(result)
    except KeyboardInterrupt:
        raise Interrupted(finish(check("the run was interrupted"))) from None


def check_options(
    algorithm: Any,
    iterations: Any,
    target: Any,
    time_limit: Any,
    dtype: Any,
    check_every: Any,
    save_every: Any,
) -> None:
    """Refuse bad options before the game is built."""
    if algorithm is not None:
        as_solver(algorithm)
    check_number("iterations", iterations, least=0, whole=True)
    check_number("target", parse_target(target)[0], least=0)
    check_number("time_limit", time_limit, least=0)
    check_number("check_every", check_every, least=1, whole=True)
    check_number("save_every", save_every, least=0)
    _precision(dtype)


def _precision(dtype: Any) -> str:
    try:
        name = str(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
    return name


def _starting_point(
    game: Game, algorithm: Any, dtype: Any, target: float | None, resume: PathLike | Result | None
) -> tuple[Solver, str, Checkpoint | None]:
    given = None if algorithm is None else as_solver(algorithm)
    if resume is None:
        usual_algorithm, usual_dtype = game.tree.defaults(target)
        precision = usual_dtype if dtype is None else _precision(dtype)
        return given or as_solver(usual_algorithm), precision, None
    if isinstance(resume, Result):
        tree, other = game.tree, resume.game.tree
        if not (tree.same_decisions(other) and tree.has_checksums(other.payoff_checksums)):
            raise ValueError(
                f"the result is from another game: {resume.game.name}, not {game.name}"
            )
        saved, given = resume.to_checkpoint(), given or resume.solver
    else:
        saved = read_checkpoint(resume, game.tree)
    if dtype is None:
        # A run in the game's usual float32 moves to float64 when a finer target calls for it.
        needs_more = game.tree.defaults(target)[1] != game.tree.defaults(None)[1]
        dtype = "float64" if needs_more else saved.dtype
    if (saved.dtype, _precision(dtype)) == ("float64", "float32"):
        raise ValueError("the run to resume used float64, and float32 would lose its digits")
    return saved.continuing(given), _precision(dtype), saved


def _asks_to_stop(
    callback: Callable[[Result], Any], result: Result, save: Callable[[Result], Result]
) -> bool:
    try:
        answer = callback(result)
    except (Exception, SystemExit):
        save(result)
        raise
    return isinstance(answer, bool | np.bool_) and bool(answer)
