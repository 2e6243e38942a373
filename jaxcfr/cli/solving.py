"""`jaxcfr solve`: the progress bar, the files that are written, and the report."""

import dataclasses
import math
import os
import time
from pathlib import Path
from typing import Any

import jax
import platformdirs
import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import jaxcfr
from jaxcfr.abstraction.methods import as_method
from jaxcfr.algorithms import as_solver
from jaxcfr.atomic import check_writable
from jaxcfr.cli import treeless
from jaxcfr.cli.devices import failing_on_ctrl_c, usable_cores
from jaxcfr.cli.loading import load_game, refuse
from jaxcfr.cli.terminal import measurements, report, say
from jaxcfr.defaults import DEFAULT_ITERATIONS
from jaxcfr.files.checkpoint import read_archive
from jaxcfr.files.plot import check_plot_path
from jaxcfr.files.policies import check_export_path, is_checkpoint
from jaxcfr.running import starting
from jaxcfr.running.options import Options
from jaxcfr.running.stopping import in_payoff_units
from jaxcfr.sampling.solver import MonteCarlo


@dataclasses.dataclass(frozen=True)
class Job:
    """What to solve and where the answers go. Paths are checked before any work is done."""

    game: str
    max_histories: float | None
    max_bytes: float | None
    out: Path | None
    resume: Path | None
    export: Path | None
    plot: Path | None
    as_json: bool
    buckets: str | None = None

    def __post_init__(self) -> None:
        if self.buckets is not None:
            as_method(self.buckets)
        checks = (
            (self.out, check_writable),
            (self.export, check_export_path),
            (self.plot, check_plot_path),
        )
        for path, check in checks:
            if path is not None:
                check(path)
        if self.resume is not None and not is_checkpoint(self.resume):
            raise ValueError(f"{self.resume} is not a jaxcfr checkpoint")
        others = [path.resolve() for path in (self.export, self.plot) if path]
        for path in (self.out, self.resume):
            if path and path.resolve() in others:
                raise ValueError(f"--export or --plot would overwrite the checkpoint {path}")

    def build(self) -> tuple[jaxcfr.Game, float]:
        """The compiled game, and the seconds that it took."""
        start = time.perf_counter()
        return self.compile(self.game), time.perf_counter() - start

    def compile(self, stated: Any) -> jaxcfr.Game:
        game = load_game(stated, self.max_histories, self.max_bytes)
        if self.export is not None:
            _check_nameable(game, self.export)
        return game if self.buckets is None else jaxcfr.abstract(game, self.buckets)


@failing_on_ctrl_c()
def solve_by_cfr(job: Job, options: dict[str, Any]) -> None:
    Options(**options, resume=job.resume).checked()
    interrupted = False
    console = Console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("building the game", total=None)
        start = time.perf_counter()
        choices = options["algorithm"], job.resume, options["tree"]
        game = starting.build(job.game, *choices, job.compile)
        build_seconds = time.perf_counter() - start
        bar.update(task, description="compiling")
        options["tree"] = isinstance(game, jaxcfr.Game)
        if isinstance(game, jaxcfr.Game):
            options["target"] = in_payoff_units(options["target"], game.tree)
            options["devices"] = options["devices"] or _usual_devices(game, *choices[:2])
        else:
            refuse({"plot": job.plot}, f"needs exploitability, and {game.name} has no tree")
            refuse({"buckets": job.buckets}, f"needs a tree, and {game.name} has none")
            refuse({"max-bytes": job.max_bytes}, "is for hold'em spots; a table takes max_infosets")
        first: list[tuple[int, float]] = []

        def update(now: Any) -> None:
            first[:] = first or [(now.iterations, now.exploitability)]
            text = f"iteration {now.iterations:,}  " + (
                f"exploitability {now.exploitability:.3e}"
                if options["tree"]
                else f"infosets {now.infosets:,}"
            )
            bar.update(
                task, description=text, total=1, completed=_fraction(*first[0], now, options)
            )

        try:
            result = jaxcfr.solve(
                game, **options, callback=update, checkpoint=job.out, resume=job.resume
            )
        except jaxcfr.Interrupted as stop:
            result, interrupted = stop.result, True

    if jax.process_index():  # the first process reports for all
        raise typer.Exit(130 if interrupted else 0)
    if interrupted:
        say(f"interrupted; go on with --resume {job.out or _rescue(result)}")
    record = {
        "game": game.name,
        "algorithm": result.solver.name,
        "iterations": result.iterations,
        **(measurements(game, result) if options["tree"] else treeless.estimates(result)),
        "converged": result.converged,
        "reason": result.reason,
        "seconds": {**result.seconds, "build": build_seconds},
    }
    if isinstance(game, jaxcfr.Game) and game.buckets is not None:
        record |= {"buckets": game.buckets.name, "bucket_counts": list(game.buckets.counts)}
    if options["devices"] is not None:
        record["devices"] = result.devices
    if "touched" in result._loan.tallied.tallies:
        record["nodes_touched"] = result.nodes_touched
    if job.as_json:
        record["history"] = [check._asdict() for check in result.history if options["tree"]]
    else:
        unsaid = ["converged"] if options["target"] is None else []
        record = {key: x for key, x in record.items() if x is not None and key not in unsaid}
    if job.export is not None:
        jaxcfr.export_policy(result.policy, job.export)
    if job.plot is not None:
        jaxcfr.plot_convergence({result.solver.name: result.history}, job.plot, game.name)
    report(record, job.as_json)
    if interrupted:
        raise typer.Exit(130)


def solve_exactly(job: Job, options: dict[str, Any]) -> None:
    others = {"out": job.out, "resume": job.resume, "plot": job.plot, "buckets": job.buckets}
    for name, value in (options | others).items():
        if value is not None:
            raise ValueError(f"--exact does not iterate, so it takes no --{name.replace('_', '-')}")
    game, _ = job.build()
    solution = jaxcfr.solve_exact(game)
    if job.export is not None:
        jaxcfr.export_policy(solution.policy, job.export)
    report({"game": game.name, "algorithm": "exact", **measurements(game, solution)}, job.as_json)


def _usual_devices(game: jaxcfr.Game, algorithm: str | None, resume: Path | None) -> int | None:
    """A CPU's cores share the boards of a spot, wherever that leaves every bit as it is."""
    if len(game.stages) == 1 or game.buckets or jax.default_backend() != "cpu":
        return None
    if resume is None:
        samples = algorithm is not None and isinstance(as_solver(algorithm), MonteCarlo)
    else:
        samples = read_archive(resume, None)[0].get("solver", {}).get("method") == "monte-carlo"
    return None if samples else min(usable_cores(), jax.device_count())


def _check_nameable(game: jaxcfr.Game, path: Path) -> None:
    """Find out before solving whether the policy is too large to list by name."""
    try:
        for decisions in game.tree.players:
            _ = decisions.flat_position
    except ValueError as error:
        cause = str(error).partition(": ")[0]  # its advice is for Python
        raise ValueError(
            f"cannot export to {path}: {cause}. Save a checkpoint with --out, "
            "then export one line with jaxcfr show"
        ) from None


def _fraction(start: int, worst: float, now: jaxcfr.Result, options: dict[str, Any]) -> float:
    """How near the run is to its nearest limit. A target is measured on a log scale."""
    iterations, target, time_limit = (
        options[key] for key in ("iterations", "target", "time_limit")
    )
    fractions = []
    if iterations:
        fractions.append(now.iterations / iterations)
    if time_limit:
        fractions.append((now.seconds["iterate"] + now.seconds["evaluate"]) / time_limit)
    if target and min(worst, now.exploitability) > target:
        fallen = math.log(worst / now.exploitability)
        fractions.append(fallen / math.log(worst / target))
    return max(fractions, default=(now.iterations - start) / DEFAULT_ITERATIONS)


def _rescue(result: jaxcfr.Result) -> Path:
    """Save an interrupted run that has no checkpoint of its own."""
    folder = platformdirs.user_state_path("jaxcfr", ensure_exists=True)
    path = folder / f"interrupted-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.npz"
    result.save(path)
    return path
