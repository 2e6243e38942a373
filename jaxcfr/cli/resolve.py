"""`jaxcfr resolve`."""

import enum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxcfr.cli.match import Side
from jaxcfr.cli.options import Json, MaxBytes, MaxHistories, Spec
from jaxcfr.defaults import DEFAULT_ITERATIONS


class Method(enum.StrEnum):
    resolve = "resolve"
    max_margin = "max-margin"
    unsafe = "unsafe"


def resolve(
    game: Spec,
    blueprint: Side,
    player: Annotated[int, typer.Option(help="Whose play is replaced: 0 or 1.")],
    line: Annotated[
        str | None, typer.Option(help="The play before the subgame, such as 'check check 7d'.")
    ] = None,
    infoset: Annotated[
        list[str] | None, typer.Option(help="Or an infoset where it starts. Repeat for each.")
    ] = None,
    containing: Annotated[
        str | None, typer.Option(help="Or start at every infoset whose name contains this.")
    ] = None,
    method: Annotated[Method, typer.Option(help="Unsafe promises nothing.")] = Method.resolve,
    algorithm: Annotated[str | None, typer.Option(help="As for solve.")] = None,
    iterations: Annotated[
        int | None,
        typer.Option(help=f"The total.  [default: {DEFAULT_ITERATIONS} if no other limit is set]"),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Stop at this exploitability of the gadget.")
    ] = None,
    time_limit: Annotated[float | None, typer.Option(help="Stop after so many seconds.")] = None,
    dtype: Annotated[str | None, typer.Option(help="float64 or float32.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the new policy as a checkpoint of GAME.")
    ] = None,
    export: Annotated[Path | None, typer.Option(help="Write the policy: .json or .csv.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Save the gadget's own run, for --resume.")
    ] = None,
    resume: Annotated[Path | None, typer.Option(help="Go on from such a run.")] = None,
    max_histories: MaxHistories = None,
    max_bytes: MaxBytes = None,
    as_json: Json = False,
) -> None:
    """Solve one subgame again, without making a blueprint more exploitable."""
    import jaxcfr
    from jaxcfr.cli.solving import Job
    from jaxcfr.cli.terminal import measurements, report, say
    from jaxcfr.files.atomic import keep_previous
    from jaxcfr.resolving.driver import Resolution
    from jaxcfr.resolving.gadgets import gadget
    from jaxcfr.running.options import Options
    from jaxcfr.running.policies import given_policy

    by_text = None if containing is None else lambda name: containing in name
    given: list[Any] = [way for way in (line, infoset, by_text) if way is not None]
    if len(given) != 1:
        raise ValueError("name the subgame with one of --line, --infoset and --containing")
    for name, path in (("out", out), ("export", export)):
        if path and checkpoint and path.resolve() == checkpoint.resolve():
            raise ValueError(f"--{name} and --checkpoint would both write {path}")
    Options(algorithm, iterations, target, time_limit, dtype).checked()
    compiled, _ = Job(game, max_histories, max_bytes, out, resume, export, None, as_json).build()
    old = given_policy(compiled, blueprint)
    built = gadget(compiled, old, given[0], player, method.value)
    limits: dict[str, Any] = {"target": target, "time_limit": time_limit, "dtype": dtype}
    interrupted = False
    try:
        result = jaxcfr.solve(
            built.game, algorithm, iterations, **limits, checkpoint=checkpoint, resume=resume
        )
    except jaxcfr.Interrupted as stop:
        result, interrupted = stop.result, True
        say("interrupted; the policy so far follows")

    found = Resolution(built, result)
    if out is not None:
        keep_previous(out, unless=None)
        found.save(out)
    if export is not None:
        jaxcfr.export_policy(found.policy, export)
    record = {
        "game": compiled.name,
        "method": method.value,
        "algorithm": result.solver.name,
        "iterations": result.iterations,
        "reason": result.reason,
        "gadget_exploitability": result.exploitability,
        "least_margin": found.margin,
        "risk": found.risk,
        "blueprint_exploitability": jaxcfr.exploitability(compiled, old),
        **measurements(compiled, jaxcfr.evaluate(compiled, found.policy)),
    }
    details = {"converged": result.converged, "margins": found.margins, "seconds": result.seconds}
    report(record | details if as_json else record, as_json)
    if interrupted:
        raise typer.Exit(130)
