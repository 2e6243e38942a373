"""Time every feature through Python and through the command line, on a small and a large input.

Each figure comes from a fresh process with an empty compilation cache. Python's seconds are those
of the call, with its imports and JIT. The command's are those of the whole process. Memory is the
larger of the two peaks. A large input's row also shows how many times each has grown.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import features_games
import features_policies
from features_case import Case
from suite import print_markdown, three_digits

CASES = {case.name: case for case in [*features_games.CASES, *features_policies.CASES]}
HEADER = ["feature", "input", "size", "Python, s", "command, s", "peak MB"]
GROWTH = ["size grows", "time grows", "memory grows"]
_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024  # in the units of `ru_maxrss`

Clock = Callable[[], float]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Failure(Exception):
    """A process that exited with an error."""


def spawn(arguments: list[str], folder: str, cpu: bool) -> tuple[Cost, str]:
    """Run Python to its end, and return the cost and the last line that it printed."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        fresh = {"XDG_CACHE_HOME": home}
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=os.environ | fresh, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - start
        log.seek(0)
        last = log.read().strip().rpartition("\n")[2]
    if process.returncode:
        raise Failure(f"status {process.returncode}: {last}")
    return Cost(seconds, usage.ru_maxrss / _MEGABYTE), last


def measure(case: Case, index: int, cpu: bool) -> tuple[Cost | None, Cost | None]:
    """The costs through Python and through the command line."""
    worker = [str(Path(__file__).resolve()), *["--cpu"] * cpu, "--worker", case.name, str(index)]
    call = command = None
    with tempfile.TemporaryDirectory() as folder:
        if case.files:
            spawn([*worker, "files"], folder, cpu)
        if case.python:
            whole, seconds = spawn([*worker, "python"], folder, cpu)
            call = whole._replace(seconds=float(seconds))
        if case.command:
            value = str(case.inputs[index].value)
            words = [word.replace("{}", value) for word in shlex.split(case.command)]
            command, _ = spawn(["-m", "jaxcfr", *words], folder, cpu)
    return call, command


def work(case: Case, index: int, part: str, timestep: Clock) -> None:
    value = case.inputs[index].value
    if part == "files" and case.files:
        case.files(value)
    elif case.python:
        given = case.setup(value) if case.setup else value
        start = timestep()
        case.python(given)
        print(f"\n{timestep() - start}")


def rows(case: Case, cpu: bool, failed: list[str]) -> Iterator[list[str]]:
    small: tuple[float, ...] = ()
    for index, (value, size) in enumerate(case.inputs):
        cells = [case.name, f"`{value}`" if value != "" else "", ""]
        if case.unit:
            cells[2] = f"{size:,.0f} {case.unit}"
        try:
            costs = measure(case, index, cpu)
        except Failure as failure:
            failed.append(f"{case.name}, {value}: {failure}")
            yield [*cells, "failed", *[""] * 5]
            continue
        known = [cost for cost in costs if cost]
        scale = size, known[0].seconds, max(cost.megabytes for cost in known)
        cells += [three_digits(cost.seconds) if cost else "" for cost in costs]
        growth = [three_digits(b / a) for a, b in zip(small, scale, strict=True)] if small else []
        yield [*cells, three_digits(scale[2]), *(growth or [""] * 3)]
        small = small or scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="regular expressions that select cases")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, on a busy machine")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if "jax" in sys.modules:
        parser.error("a file of cases has imported JAX: put its use of jaxcfr inside a function")
    if options.worker:
        name, index, part = options.worker
        work(CASES[name], int(index), part, time.process_time if options.cpu else time.perf_counter)
        return
    names = [name for name in CASES if re.search("|".join(options.names), name)]
    if not names:
        parser.error("no case has such a name: see --list")
    if options.list:
        print(*names, sep="\n")
        return
    failed: list[str] = []
    print_markdown(
        f"Every feature, in {'CPU ' * options.cpu}seconds",
        HEADER + GROWTH,
        (row for name in names for row in rows(CASES[name], options.cpu, failed)),
    )
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
