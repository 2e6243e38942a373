"""`jaxcfr solve`: run CFR or a linear program, write the files, and report."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxcfr
from jaxcfr.cli import options
from jaxcfr.cli.jax_setup import Cluster, fail, start_devices
from jaxcfr.cli.options import refuse
from jaxcfr.cli.output import UnsavedWork, deliver, measurements, report
from jaxcfr.utils.defaults import DEFAULT_ALGORITHM, SAVE_EVERY
from jaxcfr.utils.output_files import Writer

if TYPE_CHECKING:
    from jaxcfr.cli.solving import SolveRequest
    from jaxcfr.runner.starting import AnyResult, Options


def solve(
    game: options.Spec,
    algorithm: Annotated[
        str | None,
        typer.Option(
            help=f"Such as cfr+, pcfr+ or 'dcfr(alpha=2)'.  [default: {DEFAULT_ALGORITHM}]"
        ),
    ] = None,
    iterations: options.Iterations = None,
    target: Annotated[
        str | None, typer.Option(help="Stop at this exploitability, or 0.1% of a pot.")
    ] = None,
    time_limit: options.TimeLimit = None,
    dtype: options.Dtype = None,
    check_every: options.CheckEvery = None,
    seed: Annotated[int | None, typer.Option(help="That of sampling.  [default: 0]")] = None,
    tree: Annotated[
        bool | None,
        typer.Option(help="Compile array rules before sampling them.  [default: if they fit]"),
    ] = None,
    buckets: Annotated[
        str | None,
        typer.Option(help="Abstract: lossless, 'strength(count=8)', histogram or potential."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Save a checkpoint to this file.")] = None,
    save_every: Annotated[float, typer.Option(help="Seconds between saves.")] = SAVE_EVERY,
    resume: Annotated[Path | None, typer.Option(help="Go on from this checkpoint.")] = None,
    warm_start: Annotated[
        Path | None, typer.Option(help="Start the rule cfr from this checkpoint or JSON policy.")
    ] = None,
    warm_iterations: Annotated[
        int | None, typer.Option(help="How many that policy stands for.  [default: an estimate]")
    ] = None,
    export: Annotated[Path | None, typer.Option(help="Write the policy: .json or .csv.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the convergence: .png, .svg, .pdf.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Solve a small zero-sum game by linear programming.")
    ] = False,
    max_histories: options.MaxHistories = None,
    max_bytes: options.MaxBytes = None,
    devices: options.Devices = None,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 meets the others.")
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="How many share the run.")] = None,
    process: Annotated[int | None, typer.Option(min=0, help="Which of them this is.")] = None,
    as_json: options.Json = False,
) -> None:
    """Solve a game."""
    from jaxcfr.cli.solving import SolveRequest
    from jaxcfr.runner.starting import Options

    devices = start_devices(devices, Cluster(coordinator, processes, process))
    request = SolveRequest(
        game, max_histories, max_bytes, out, resume, export, plot, as_json, buckets
    )
    limits, origins = (iterations, target, time_limit), (resume, warm_start, warm_iterations)
    asked = Options(algorithm, *limits, dtype, check_every, save_every, seed, tree, *origins)
    asked = asked._replace(devices=devices)
    if exact:
        _solve_exactly(request, asked)
        return
    try:
        _solve_by_cfr(request, asked)
    except KeyboardInterrupt:
        fail(130)  # until a run has begun, the other processes cannot be told to stop


def _solve_by_cfr(request: SolveRequest, asked: Options) -> None:
    """Check, build, run and report."""
    from jaxcfr.cli.solving import run
    from jaxcfr.runner.saving import checkpoint_files
    from jaxcfr.runner.starting import build

    outputs, inputs = checkpoint_files("--out", request.out, request.resume)
    request.check(outputs, inputs | {"the warm start": asked.warm_start})
    asked.checked()
    start = time.perf_counter()
    game = build(request.game, asked.algorithm, asked.resume, asked.tree, request.compile)
    build_seconds = time.perf_counter() - start
    if not isinstance(game, jaxcfr.Game):
        refuse({"plot": request.plot}, f"needs exploitability, and {game.name} has no tree")
        refuse({"buckets": request.buckets}, f"needs a tree, and {game.name} has none")
        advice = "limit the table with --algorithm 'mccfr-outcome(max_infosets=100000)'"
        refuse({"max-bytes": request.max_bytes}, f"is for hold'em spots; {advice}")
    outcome = run(game, request.out, asked._replace(tree=isinstance(game, jaxcfr.Game)))
    result = outcome.result

    def show() -> None:
        record = _record(game, result, asked, request.as_json)
        record["seconds"] = {**result.seconds, "build": build_seconds}
        report(record, request.as_json)

    curves = {result.solver.name: result.history}
    files: list[tuple[Path | None, Writer]] = [
        (request.export, lambda path: jaxcfr.export_policy(result.policy, path)),
        (request.plot, lambda path: jaxcfr.plot_convergence(curves, path, game.name)),
    ]
    outcome.deliver(files, show)


def _record(game: Any, result: AnyResult, asked: Options, as_json: bool) -> dict[str, Any]:
    """The report of a run. For people it leaves out the history, and what does not apply."""
    from jaxcfr.runner.result import counts_nodes

    has_tree = isinstance(game, jaxcfr.Game)
    record = {
        "game": game.name,
        "algorithm": result.solver.name,
        "iterations": result.iterations,
        **(measurements(game, result) if has_tree else _estimates(result)),
        "converged": result.converged,
        "reason": result.reason,
        "device": result.device,
    }
    if asked.devices is not None or result.devices > 1:
        record["devices"] = result.devices
    if has_tree and game.buckets is not None:
        record |= {"buckets": game.buckets.name, "bucket_counts": list(game.buckets.counts)}
    if counts_nodes(result):
        record["nodes_touched"] = result.nodes_touched
    if as_json:
        return record | {"history": [x._asdict() for x in result.history if has_tree]}
    unsaid = ["converged"] if asked.target is None else []
    return {key: x for key, x in record.items() if x is not None and key not in unsaid}


def _estimates(result: Any) -> dict[str, Any]:
    """What a run with no tree reports in place of exact measurements."""
    return {
        "values": result.values.tolist(),
        "standard_errors": result.standard_errors.tolist(),
        "nash_conv": None,
        "exploitability": None,
        "infosets": result.infosets,
        "note": result.note,
    }


def _solve_exactly(request: SolveRequest, asked: Options) -> None:
    """Solve by linear programming, and refuse the options that only iterating has a use for."""
    from jaxcfr.storage.checkpoint import write_policy

    given = {name: x for name, x in asked._asdict().items() if name not in ("save_every", "resume")}
    given |= {name: getattr(request, name) for name in ("out", "resume", "plot", "buckets")}
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"--exact does not iterate, so it takes no --{name.replace('_', '-')}")
    request.check({}, {})
    game = request.compile(request.game)
    solution = jaxcfr.solve_exact(game)
    record = {"game": game.name, "algorithm": "exact", **measurements(game, solution)}
    record["device"] = "cpu"  # the linear program runs on the host
    deliver(
        [(request.export, lambda path: jaxcfr.export_policy(solution.policy, path))],
        lambda: report(record, request.as_json),
        UnsavedWork(lambda path: write_policy(path, solution.policy), ".npz"),
    )
