"""The entry point, the list of commands, and the three short ones: evaluate, info and games."""

import atexit
import contextlib
import gc
import signal
import sys
import traceback
from typing import Any

import typer

import jaxcfr
from jaxcfr.cli import options
from jaxcfr.cli.jax_setup import compilation_cache, fail
from jaxcfr.cli.match import match
from jaxcfr.cli.nash import nash
from jaxcfr.cli.options import load_game, read_policy
from jaxcfr.cli.output import GuardedStream, measurements, print_table, report, say
from jaxcfr.cli.resolve import resolve
from jaxcfr.cli.search import search
from jaxcfr.cli.show import show
from jaxcfr.cli.solve import solve
from jaxcfr.cli.sweep import sweep
from jaxcfr.sources import game_source
from jaxcfr.utils.specs import describe, game_names

app = typer.Typer(
    help="Compile games into tensors and solve them with jitted CFR.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def evaluate(
    game: options.Spec,
    policy: options.PolicyFile = None,
    current: options.Current = False,
    max_histories: options.MaxHistories = None,
    max_bytes: options.MaxBytes = None,
    as_json: options.Json = False,
) -> None:
    """Measure a policy by exact best responses."""
    from jaxcfr.storage.archive import is_by_bucket

    compiled = load_game(game, max_histories, max_bytes, with_state=not is_by_bucket(policy))
    measured = jaxcfr.evaluate(compiled, read_policy(compiled, policy, current))
    gains = {"best_response_gains": measured.gains.tolist()}
    record = {"game": compiled.name, **gains, **measurements(compiled, measured)}
    report({**record, "device": measured.device}, as_json)


def info(
    game: options.Spec, max_histories: options.MaxHistories = None, as_json: options.Json = False
) -> None:
    """Show a game's size. For a hold'em spot, nothing large is allocated."""
    from rich.filesize import decimal

    from jaxcfr.holdem.structure import SpotStructure

    stated = game_source(game)
    if isinstance(spot := stated.rules, jaxcfr.holdem.Spot):
        if max_histories is not None:
            raise ValueError("--max-histories does not limit a hold'em spot")
        size = SpotStructure(spot).info()
        memory = {} if as_json else {"memory": f"{decimal(size['bytes'])} to solve in float32"}
        report({"game": spot.name, **size, **memory}, as_json)
        return
    compiled = jaxcfr.load(stated, max_histories=max_histories)
    outline = compiled.outline
    record = {
        "game": compiled.name,
        "players": compiled.num_players,
        "constant_sum": outline.is_constant_sum,
        "histories": outline.histories,
        "infosets": [decisions.counts[0] for decisions in outline.players],
        "sequences": [decisions.counts[1] for decisions in outline.players],
        "bytes": compiled.nbytes,
    }
    report(record, as_json)


def games(as_json: options.Json = False) -> None:
    """List the games in the catalogue, with their parameters."""
    entries = [describe(name) for name in game_names()]
    if as_json:
        report({"games": entries}, as_json)
        return
    entries.append({"spec": "openspiel:NAME(...)", "about": "Any game string of OpenSpiel."})
    print_table([line] for entry in entries for line in (entry["spec"], f"    {entry['about']}"))


for command in (solve, evaluate, info, games, show, sweep, nash, search, resolve, match):
    app.command()(command)


def main() -> None:
    """Run a command. Bad input ends it with one line and status 2, and a bug with a traceback."""
    # Importing JAX, tracing and exiting would spend a fifth of a short command on the collector.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A scheduler's request to stop, or a closed terminal, saves the work just as Ctrl-C does.
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    out: Any = sys.stdout and GuardedStream(sys.stdout, "standard output")
    errors: Any = sys.stderr and GuardedStream(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            with compilation_cache():
                app(prog_name="jaxcfr")
        except (ValueError, OSError) as error:
            say(f"error: {error}")
            fail(2)
        except Exception:
            traceback.print_exc()
            fail(1)
