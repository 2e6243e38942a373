"""`jaxcfr search`: the value and a best first action of a game with perfect information."""

import math
from typing import Annotated, Any

import typer

import jaxcfr
from jaxcfr.cli.options import Json, MaxHistories, Spec, refuse
from jaxcfr.cli.output import print_table, report, shown
from jaxcfr.sources import GameSource, game_source
from jaxcfr.utils.display import progress

_MAX_ROWS = 50


def search(
    game: Spec,
    depth: Annotated[
        int | None, typer.Option(min=1, help="Decisions to look ahead.  [default: solve exactly]")
    ] = None,
    pruning: Annotated[str | None, typer.Option(help="alpha-beta, star1 or star2.")] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Draw so many outcomes where chance moves.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For --samples.  [default: 0]")] = None,
    max_histories: MaxHistories = None,
    max_nodes: Annotated[
        float | None,
        typer.Option(min=1, metavar="N", help="Array rules: the most states to list or to visit."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the value and a best first action of a game with perfect information."""
    from jaxcfr.kernels.devices import device_name

    stated = game_source(game)
    options = {"pruning": pruning, "samples": samples, "seed": seed}
    if not (has_arrays := isinstance(stated.rules, jaxcfr.ArrayRules)):
        reason = f"is for games that are stated as array rules, and {stated.name} is not one"
        refuse({"samples": samples, "seed": seed, "max-nodes": max_nodes}, reason)
    else:
        refuse({"max-histories": max_histories}, "does not limit array rules: use --max-nodes")
    if samples is None:
        refuse({"seed": seed}, "needs --samples" + (" and --depth" if depth is None else ""))
    if depth is None and has_arrays:
        refuse(options, "needs --depth")
    with progress(f"Searching {stated.name}"):
        if not has_arrays:
            record = _walk(stated, depth, pruning, max_histories)
        elif depth is None:
            record = _solve(stated, max_nodes)
        else:
            record = _look_ahead(stated, depth, {**options, "max_nodes": max_nodes})
    device = device_name() if has_arrays else "cpu"  # other games are walked on the host
    _show({"game": stated.name, **record, "device": device}, as_json)


def _walk(
    stated: GameSource, depth: int | None, pruning: str | None, max_histories: float | None
) -> dict[str, Any]:
    """Search a game that is stated in Python, on the host."""
    found = jaxcfr.search.search_tree(stated, depth, pruning=pruning, max_histories=max_histories)
    after = {name: x.tolist() for name, x in found.action_values.items() if not math.isnan(x[0])}
    return {
        "values": found.values.tolist(),
        "action": found.action,
        "nodes": found.nodes,
        "exact": found.exact,
        "outcome_values" if found.action is None else "action_values": after,
    }


def _solve(stated: GameSource, max_states: float | None) -> dict[str, Any]:
    """Solve array rules exactly, over all of their states."""
    found = jaxcfr.search.solve_states(stated, max_states=max_states)
    return {
        "values": found.values.tolist(),
        "action": None if found.action is None else stated.rules.action_name(found.action),
        "states": found.num_states,
        "error": float(found.error),
    }


def _look_ahead(stated: GameSource, depth: int, options: dict[str, Any]) -> dict[str, Any]:
    """Search array rules to a depth."""
    import numpy as np

    given = {name: value for name, value in options.items() if value is not None}
    found = jaxcfr.search.search(stated, depth, **given)
    record = {"values": found.values.tolist(), "action": found.action_name, "nodes": found.nodes}
    if found.standard_error is not None:
        record["standard_error"] = found.standard_error.tolist()
    if found.action is not None:
        known = np.flatnonzero(np.isfinite(found.action_values).all(axis=1)).tolist()
        name = stated.rules.action_name
        record["action_values"] = {name(a): found.action_values[a].tolist() for a in known}
    return record


def _show(record: dict[str, Any], as_json: bool) -> None:
    """Print the record, with the values after each first move as a table below it."""
    if as_json:
        report(record, as_json)
        return
    kind = "action" if "action_values" in record else "outcome"
    rows = [[name, shown(values)] for name, values in record.pop(f"{kind}_values", {}).items()]
    if record["action"] is None:
        record["action"] = "none: no player moves first"
    report(record, as_json)
    if rows:
        typer.echo()
        print_table([[kind, "values"], *rows[:_MAX_ROWS]])
    if len(rows) > _MAX_ROWS:
        typer.echo(f"and {len(rows) - _MAX_ROWS:,} more, which --json lists")
