"""Time `jaxcfr solve SPOT --target 0.1%` as a whole process, beside an outside solver.

Each Python starts with an empty cache and solves the spots in the order given, so a spot is new to
a cache that has seen those before it. Each spot is then solved again. The peak memory is the
highest of those two runs and of a short one that saves a checkpoint.

The outside solver is a program that reads eight lines (board, pot, stack, each range as
`AhKh:weight,...`, bets, raises, and the target in chips) and prints a JSON object with `iterations`
and `seconds` (of iterating, without checks).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from suite import print_markdown, three_digits

from jaxcfr.holdem import read_spot
from jaxcfr.holdem.cards import card_name, hand_name

# A child starts with its parent's peak memory, so a small process stands between them.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
_VERSION = "import jax, json; print(json.dumps(jax.__version__))"


class Run(NamedTuple):
    report: Any
    seconds: float
    peak_mb: float


def run(*command: str, **options: Any) -> Run:
    """A whole process, with the JSON that it printed."""
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURE, *command], text=True, **options
    )
    report, _, figures = output.strip().rpartition("\n")
    return Run(json.loads(report), *map(float, figures.split()))


def theirs(program: str, path: str) -> Run:
    spot = read_spot(path)
    ranges = [
        ",".join(
            f"{hand_name(hand)}:{weights[hand]:.15f}" for hand in np.flatnonzero(weights).tolist()
        )
        for weights in spot.weights
    ]
    board = "".join(map(card_name, spot.cards))
    lines = [board, spot.pot, spot.stack, *ranges, spot.bets, spot.raises, spot.pot / 1000]
    return run(program, input="\n".join(map(str, lines)))


def rows(spots: list[str], pythons: list[str], program: str, folder: str) -> Iterator[list[str]]:
    """For each spot, a row for the outside solver and one for each Python."""
    environment = os.environ | {"XDG_CACHE_HOME": folder}
    for path in spots:
        peer = theirs(program, path)
        iterating = peer.report["seconds"]
        figures = peer.report["iterations"], iterating, peer.seconds, peer.peak_mb
        count, alone, whole, peak = map(three_digits, figures)
        yield [Path(path).stem, "peer", count, alone, "", whole, "", peak]
        for python in pythons:
            command = python, "-m", "jaxcfr", "solve", path, "--target", "0.1%", "--json"
            new = run(*command, env=environment)
            again = run(*command, env=environment)
            saved = run(*command, "--iterations", "2", "--out", f"{folder}/run", env=environment)
            assert new.report["converged"]
            seconds, version = new.report["seconds"], run(python, "-c", _VERSION).report
            iterate = min(x.report["seconds"]["iterate"] for x in (new, again))
            yield [
                "",
                f"JAX {version}",
                three_digits(new.report["iterations"]),
                _against(iterate, iterating),
                three_digits(seconds["build"] + seconds["jit"]),
                _against(new.seconds, peer.seconds),
                _against(again.seconds, peer.seconds),
                three_digits(max(x.peak_mb for x in (new, again, saved))),
            ]


def _against(ours: float, peer: float) -> str:
    return f"{three_digits(ours)} ({peer / ours:.2g}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spots", nargs="+")
    parser.add_argument("--peer", metavar="PROGRAM", required=True)
    parser.add_argument("--jaxcfr", nargs="+", default=[sys.executable], metavar="PYTHON")
    options = parser.parse_args()
    header = ["spot", "solver", "iterations", "iterating, s", "build + JIT, s"]
    header += ["new spot, s", "again, s", "peak MB"]
    with tempfile.TemporaryDirectory() as folder:
        print_markdown(
            "To 0.1% of the pot", header, rows(options.spots, options.jaxcfr, options.peer, folder)
        )
    for python in options.jaxcfr:
        version = run(python, "-c", _VERSION)
        print(f"import jax {version.report}: {version.seconds:.2f} s")


if __name__ == "__main__":
    main()
