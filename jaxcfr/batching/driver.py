"""`sweep`: run every algorithm, setting and seed on every game, and lose nothing on the way."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from jaxcfr.batching.engine import BatchEngine
from jaxcfr.batching.groups import Batch, batches
from jaxcfr.batching.jobs import listed, names_of
from jaxcfr.batching.table import Run, Sweep
from jaxcfr.checks import check_count, check_flag
from jaxcfr.defaults import DEFAULT_ITERATIONS
from jaxcfr.devices import Devices, mesh_of
from jaxcfr.running.result import Interrupted
from jaxcfr.running.stopping import next_check
from jaxcfr.running.team import Team, signals_held


def sweep(
    games: Any,
    algorithms: Any = None,
    iterations: int = DEFAULT_ITERATIONS,
    *,
    settings: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    seeds: int | Iterable[int] | None = None,
    check_every: int | None = None,
    dtype: Any = None,
    devices: Devices = None,
    policies: bool = True,
    progress: Callable[[float], Any] | None = None,
) -> Sweep:
    """Solve every game with every algorithm, setting and seed, and tabulate the checks.

    Runs whose games have one shape and whose solvers differ only in numbers share one compiled
    program. Each gives what `solve` would, to rounding, but one that diverges gives NaN.

    Args:
        games: anything that `load` takes, or a list of such, or a dict of them by label.
        algorithms: a spec, `Solver` or `Rule`, or a list of such, or a dict of them by label.
        settings: values by name, for all their combinations, or a list of dicts that are one
            combination each. An algorithm takes those that it has and its spec does not fix.
        seeds: a count or a list, for the algorithms that sample. The others run once.
        check_every: iterations between checks; by default a few percent of those done.
        dtype: as in `solve`. Checks always use float64.
        devices: how many of JAX's devices divide the runs, or which. Under `jax.distributed`
            every process makes the same call, and gets the whole table.
        policies: whether to keep each run's average policy in memory.
        progress: called now and then with the share of all iterations that is done.

    Raises:
        Interrupted: on Ctrl-C. Its `result` is the table so far.
    """
    iterations = check_count("iterations", iterations, 0)
    every = None if check_every is None else check_count("check_every", check_every, 1)
    check_flag("policies", policies)
    team = Team(mesh_of(devices))
    jobs, labels = listed(games, algorithms, settings, seeds, dtype)
    if not team.is_alone:
        # The text of a schedule holds its address, which differs between processes.
        numbers = [x for row in labels for x in row.values() if not isinstance(x, str)]
        team.check_same({"runs": numbers, "options": (iterations, every, policies)})
    names = names_of(labels)
    runs: dict[int, Run] = {}

    def keep(batch: Batch, engine: BatchEngine) -> None:
        with signals_held():
            engine.check()
            states = engine.averages() if policies else [None] * engine.runs
            for n, figures, state in zip(batch.numbers, engine.figures(), states, strict=True):
                game, solver, _ = jobs[n]
                runs[n] = Run(game, solver, labels[n], names[n], engine.checks, figures, state)

    def solve_batch(batch: Batch) -> None:
        engine = BatchEngine(batch, team)
        try:
            while engine.iteration < iterations:
                goal = min(next_check(engine.iteration, every), iterations)
                team.answer_signals()
                engine.advance_towards(goal)
                if engine.iteration == goal:
                    engine.check()
                if progress is not None:
                    progress((len(runs) + engine.runs * engine.iteration / iterations) / len(jobs))
        except KeyboardInterrupt:
            if engine.iteration:
                keep(batch, engine)
            raise
        keep(batch, engine)

    try:
        with jax.enable_x64(True), team.in_step():
            for batch in batches(jobs, team.mesh):
                solve_batch(batch)
    except KeyboardInterrupt:
        raise Interrupted(Sweep([runs[number] for number in sorted(runs)])) from None
    return Sweep([runs[number] for number in range(len(jobs))])
