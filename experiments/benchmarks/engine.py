"""Time jaxcfr beside its peers, one process at a time, and print Markdown tables.

Peers need environments of their own, so each is named by its Python interpreter.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from engine_workers import TARGET
from suite import CATALOGUE, GAMES, MANY_PLAYERS, SUITE, print_markdown, three_digits

WORKER = str(Path(__file__).with_name("engine_workers.py"))


def run(command: list[str], timeout: float | None = None, **settings: str) -> dict[str, Any] | None:
    """A command's JSON and its whole-process time, with no cache from any earlier run."""
    with tempfile.TemporaryDirectory() as home:
        libraries = [str(Path(command[0]).parents[1] / "lib")]  # where pip puts MKL
        libraries += filter(None, [os.environ.get("LD_LIBRARY_PATH")])  # such as a GPU's driver
        environment = {"HOME": home, "XDG_CACHE_HOME": home, "LD_LIBRARY_PATH": ":".join(libraries)}
        environment |= settings
        start = time.perf_counter()
        try:
            output = subprocess.check_output(command, env=os.environ | environment, timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
        return {**json.loads(output.splitlines()[-1]), "process": time.perf_counter() - start}


def costs(python: str, solver: str, game: str) -> dict[str, Any]:
    return run([python, WORKER, solver, "costs", GAMES[game]]) or {}


def compare_iterations(games: list[str], ours: list[str], peers: dict[str, str]) -> None:
    theirs: dict[str, dict[str, float]] = {peer: {} for peer in peers}
    measured: dict[str, dict[str, Any]] = {python: {} for python in ours}
    for game in games:
        for peer, python in peers.items():
            if peer == "openspiel" or game not in MANY_PLAYERS:
                theirs[peer][game] = costs(python, peer, game)["iteration"]
        for python in ours:
            measured[python][game] = costs(python, "jaxcfr", game)
            if game in CATALOGUE:
                built_in = run([python, WORKER, "jaxcfr", "catalogue", CATALOGUE[game]]) or {}
                measured[python][game]["built_in"] = built_in["iteration"]
    print_markdown(
        "Peers, ms per iteration",
        ["", *games],
        (
            [peer, *(three_digits(1e3 * times[g]) if g in times else "" for g in games)]
            for peer, times in theirs.items()
        ),
    )
    for by_game in measured.values():
        columns = [
            _figures(by_game[g], min(times[g] for times in theirs.values() if g in times))
            for g in games
        ]
        print_markdown(
            "jaxcfr on JAX {jax}, {device}".format(**by_game[games[0]]),
            ["", *games],
            ([label, *(three_digits(column[label]) for column in columns)] for label in columns[0]),
        )


def _figures(ours: dict[str, Any], fastest_peer: float) -> dict[str, float]:
    return {
        "histories": ours["histories"],
        "ms per iteration in `solve`": 1e3 * ours["iteration"],
        "times the fastest peer": fastest_peer / ours["iteration"],
        "the same, as the catalogue's public tree": fastest_peer / ours.get("built_in", math.nan),
        "ms per iteration in a plain `jit`": 1e3 * ours["iteration_in_own_jit"],
        "check on the device, in iterations": ours["check"] / ours["iteration"],
        "check from Python, ms": 1e3 * ours["check_from_python"],
        "build, s": ours["build"],
        "JIT, s": ours["jit"],
        "peak memory, MB": ours["peak_mb"],
    }


def compare_to_target(
    games: list[str], ours: list[str], peers: dict[str, str], limit: float
) -> None:
    commands = {
        peer: [[python, WORKER, peer, "target", GAMES[game]] for game in games]
        for peer, python in peers.items()
        if "-" not in peer
    }
    for python in ours:
        version = subprocess.check_output([python, "-c", "import jax; print(jax.__version__)"])
        solve = [python, "-m", "jaxcfr", "solve", "--json", "--target", str(TARGET)]
        for label, options in (("CFR+", ["--algorithm", "cfr+"]), ("default", [])):
            commands[f"jaxcfr {label}, JAX {version.decode().strip()}"] = [
                [*solve, *options, f"openspiel:{GAMES[game]}"] for game in games
            ]

    def cell(command: list[str]) -> str:
        record = run(command, limit)
        if record is None:
            return f"over {limit:g}"
        return three_digits(record["process"]) if record.get("converged", True) else "stalled"

    print_markdown(
        f"Whole-process seconds to an exploitability of {TARGET:g}",
        ["", *games],
        [[label, *map(cell, row)] for label, row in commands.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(SUITE))
    parser.add_argument("--jaxcfr", nargs="+", default=[sys.executable], metavar="PYTHON")
    parser.add_argument("--noregret", metavar="PYTHON")
    parser.add_argument("--liteefg", metavar="PYTHON")
    parser.add_argument("--variants", action="store_true", help="add MKL and two-thread LiteEFG")
    parser.add_argument("--limit", type=float, default=60, help="seconds to the target; 0 skips it")
    options = parser.parse_args()

    named = {"openspiel": sys.executable, "noregret": options.noregret, "liteefg": options.liteefg}
    if options.variants:
        named |= {"noregret-mkl": options.noregret, "liteefg-2": options.liteefg}
    peers = {peer: python for peer, python in named.items() if python}
    compare_iterations(options.games, options.jaxcfr, peers)
    if options.limit:
        two_player = [game for game in options.games if game not in MANY_PLAYERS]
        compare_to_target(two_player, options.jaxcfr, peers, options.limit)


if __name__ == "__main__":
    main()
