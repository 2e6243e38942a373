"""Check the default device against the CPU, time the benchmark, and time the open choices.

The most important steps come first, and the run ends at a deadline. Results go to the screen as
Markdown, and to `results.json` and `chart.png` after every step. The exit status is 1 if a step
failed or was not run, or if JAX finds no accelerator.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from accelerator_checks import CHECKS, FIRST_CHECKS
from accelerator_choices import CHOICES
from engine import run
from matplotlib.figure import Figure
from suite import print_markdown, three_digits

from jaxcfr.utils.output_files import replacing

HERE = Path(__file__).resolve().parent
SPOTS = HERE.parents[1] / "tests" / "data" / "holdem"


class Case(NamedTuple):
    game: str
    target: float | None = None  # ms per alternating iteration in float32 on an H100
    published: float | None = None  # ms per iteration of another program on a GPU
    source: str = ""
    solving_target: float | None = None  # seconds to 0.1% of the pot, after JIT


_GPU_CFR = "GPU-CFR, A100, simultaneous updates"  # arXiv 2609.11923, as a review reports it
CASES = {
    "kuhn": Case("kuhn"),
    "leduc": Case("leduc", 0.1, 0.304, _GPU_CFR),
    "goofspiel-5": Case("goofspiel(cards=5)", 0.1, 0.245, _GPU_CFR),
    "liars-dice": Case("liars_dice", 0.2, 0.556, _GPU_CFR),
    "battleship": Case("battleship", 0.2),
    "battleship-52m": Case(
        "battleship(width=3,height=3,ships=[1,2],shots=2,repeats=true)", 3, 22, "Kim and Sandholm"
    ),
    # The third Libratus endgame's pot, stacks and bets, with any two cards for its ranges.
    "river": Case(str(SPOTS / "river-any-two.toml"), 0.3, 11.9, "noregret, the fourth endgame"),
    "turn": Case(str(SPOTS / "turn.toml")),
    "flop": Case(str(SPOTS / "flop.toml"), 8, solving_target=1.5),
}
MAIN_CASES = ["leduc", "flop", "river", "goofspiel-5", "liars-dice", "battleship"]
SLOW_CASE = "battleship-52m"  # whose build may take all the time that is left
ORDER = [*dict.fromkeys([*FIRST_CHECKS, *MAIN_CASES, *CHOICES, *CHECKS, SLOW_CASE])]
GROUPS = {"checks": [*CHECKS], "benchmark": [*MAIN_CASES, SLOW_CASE], "choices": [*CHOICES]}
QUICK = ["dense-float32", "kuhn"]
TOLERANCES = {"float32": 2e-5, "float64": 1e-9}
NO_TIME = "not run by the deadline"
# A process gets the larger of these, so that one that hangs does not end the run.
_STEP_SECONDS, _STEP_SHARE = 120, 0.25
_LEVEL = 1.05  # times that differ by less than this ratio name no winner
_MOST_PROCESSES = 15  # at once, since each holds some of the device's memory

Record = dict[str, Any]


def difference(found: Record, expected: Record) -> float:
    """The largest difference between their numbers: relative above 1, and absolute below."""
    ours, theirs = np.array(found["numbers"]), np.array(expected["numbers"])
    if ours.shape != theirs.shape:
        return math.inf
    return float(np.max(abs(ours - theirs) / np.maximum(abs(theirs), 1)))


def first_error(*runs: Record) -> Record | None:
    errors = sorted((found["error"] for found in runs if "error" in found), key=NO_TIME.__eq__)
    return {"error": errors[0]} if errors else None


def verdict(first: Record, second: Record, on_cpu: Record) -> Record:
    """A check, from two runs on the device and one on the CPU."""
    if failed := first_error(first, second, on_cpu):
        return failed
    ours, again = (np.array(found["numbers"]).tobytes() for found in (first, second))
    gap, tolerance = difference(first, on_cpu), TOLERANCES[first["dtype"]]
    found = {"same_bits": ours == again, "difference": gap, "tolerance": tolerance}
    if not gap <= tolerance:
        return found | {"error": "the CPU disagrees"}
    return found if ours == again else found | {"error": "two runs differ"}


def contest(name: str, usual: Record, other: Record) -> Record:
    """Which way to make a choice was faster, if both gave the same answer."""
    if failed := first_error(usual, other):
        return failed
    choice, ratio = CHOICES[name], usual["iteration_ms"] / other["iteration_ms"]
    gap = difference(other, usual)
    found = {"usual": usual, "other": other, "difference": gap}
    if not gap <= TOLERANCES["float32"]:
        return found | {"error": "the answers differ"}
    lead, winner = max(ratio, 1 / ratio), choice.other if ratio > 1 else choice.usual
    return found | {"winner": f"{winner}, {lead:.2f}x" if lead >= _LEVEL else "level"}


def worker(seconds: float, *arguments: Any, **settings: str) -> Record:
    """One measurement, in a process of its own that has so many seconds."""
    command = [sys.executable, HERE / "accelerator_workers.py", *arguments]
    settings |= {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    try:
        found = run(list(map(str, command)), seconds, **settings)
    except subprocess.CalledProcessError as error:
        return {"error": f"the process ended with status {error.returncode}"}
    return found or {"error": f"stopped after {seconds:.0f} s"}


def draw_dots(path: Path, title: str, xlabel: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    """A line for each row, with a mark on a log scale for each of its labelled figures."""
    figure = Figure(figsize=(8, 2 + 0.4 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    labels = dict.fromkeys(label for row in rows.values() for label in row)
    for label, marker in zip(labels, itertools.cycle("o|x^s"), strict=False):
        points = [(row[label], line) for line, row in enumerate(rows.values()) if label in row]
        axes.plot(*zip(*points, strict=True), marker, label=label, markersize=9, markeredgewidth=2)
    axes.set(title=title, xlabel=xlabel, xscale="log", ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), list(rows))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=130)


def remark(found: Record, otherwise: str) -> str:
    error = found.get("error")
    return otherwise if error is None else NO_TIME if error == NO_TIME else f"FAILED: {error}"


def check_row(name: str, found: Record) -> list[str]:
    if "same_bits" not in found:
        return [name, "", "", "", remark(found, "")]
    figures = (f"{found[key]:.1e}" for key in ("difference", "tolerance"))
    return [name, "yes" if found["same_bits"] else "no", *figures, remark(found, "passed")]


def choice_row(name: str, game: str, found: Record) -> list[str]:
    if "usual" not in found:
        return [name, game, "", "", "", remark(found, "")]
    times = (
        f"{three_digits(found[way]['iteration_ms'])} ({found[way]['kernels']:,})"
        for way in ("usual", "other")
    )
    gap = f"{found['difference']:.1e}"
    return [name, game, *times, gap, remark(found, found.get("winner", ""))]


_COLUMNS = {
    "ms per iteration": "iteration_ms",
    "H100 target": "target",
    "floor (calculated)": "floor_ms",
    "published": "published",
    "kernels": "kernels",
    "build, s": "build_seconds",
    "JIT, s": "jit_seconds",
    "device peak, MB": "device_peak_mb",
    "host peak, MB": "host_peak_mb",
    "s to 0.1%": "solving_seconds",
    "its H100 target": "solving_target",
}
_MARKS = {
    "measured on this device": "iteration_ms",
    "target for an H100": "target",
    "floor on this device, calculated from bytes": "floor_ms",
    "published for other programs on a GPU": "published",
}


def case_row(name: str, found: Record) -> list[str]:
    figures = (three_digits(found.get(key) or math.nan) for key in _COLUMNS.values())
    return [name, *figures, remark(found, found["source"])]


def save(results: Record, folder: Path) -> None:
    with replacing(folder / "results.json", "x") as file:
        json.dump(results, file, indent=1)


def chart(results: Record, folder: Path) -> None:
    rows = {
        name: {label: found[key] for label, key in _MARKS.items() if found.get(key)}
        for name, found in results["cases"].items()
        if "error" not in found
    }
    if rows:
        title = "jaxcfr in float32 on {kind}, JAX {versions[jax]}".format(**results["device"])
        draw_dots(folder / "chart.png", title, "ms per iteration", rows)


class Run:
    """The steps of one run, which print their rows and save the results as they come."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.seconds, self.folder = 60 * options.minutes, options.out
        self.deadline = time.monotonic() + self.seconds
        self.length = 0.01 if options.quick else 0.3
        self.cases = dict(CASES)
        if options.subgame:
            self.cases["river"] = CASES["river"]._replace(game=str(options.subgame))
        self.results: Record = {"checks": {}, "cases": {}, "choices": {}}
        self.errors: dict[str, str] = {}  # by step
        self._usual: dict[str, Record] = {}  # by game

    def measure(self, *arguments: Any, share: float = _STEP_SHARE, **settings: str) -> Record:
        left, most = self.deadline - time.monotonic(), max(share * self.seconds, _STEP_SECONDS)
        found = worker(min(left, most), *arguments, **settings) if left > 0 else {"error": NO_TIME}
        is_late = "error" in found and time.monotonic() >= self.deadline
        return {"error": NO_TIME} if is_late else found

    def keep(self, table: str, step: str, found: Record, game: str = "") -> Record:
        self.results[table][f"{step} {game}".strip()] = found
        if "error" in found and self.errors.get(step, NO_TIME) == NO_TIME:
            self.errors[step] = found["error"]
        save(self.results, self.folder)
        return found

    def check_rows(self, names: list[str]) -> Iterator[list[str]]:
        """Each check runs in two processes on the device, which compile apart, and one on the CPU.

        Nothing is timed, so many run at once.
        """
        sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        places: list[Any] = [sharing, sharing, {"JAX_PLATFORMS": "cpu"}]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_PROCESSES)) as pool:
            jobs = itertools.product(names, places)
            runs = pool.map(lambda job: self.measure("check", job[0], **job[1]), jobs)
            for name in names:
                found = verdict(*itertools.islice(runs, len(places)))
                yield check_row(name, self.keep("checks", name, found))

    def case_rows(self, names: list[str]) -> Iterator[list[str]]:
        for name in names:
            case, share = self.cases[name], 1 if name == SLOW_CASE else _STEP_SHARE
            found = case._asdict() | self.measure("case", self.length, case.game, share=share)
            if "bytes" in found:
                found["floor_ms"] = found["bytes"] / self.results["device"]["gb_per_second"] / 1e6
            yield case_row(name, self.keep("cases", name, found))
            if "error" not in found:
                chart(self.results, self.folder)

    def choice_rows(self, names: list[str]) -> Iterator[list[str]]:
        for name in names:
            flags = f"{os.environ.get('XLA_FLAGS', '')} {CHOICES[name].flags}".strip()
            for game in CHOICES[name].games:
                task = "choice", self.length, self.cases[game].game
                if game not in self._usual:
                    self._usual[game] = self.measure(*task)
                found = contest(name, self._usual[game], self.measure(*task, name, XLA_FLAGS=flags))
                yield choice_row(name, game, self.keep("choices", name, found, game))

    def take(self, steps: list[str]) -> None:
        """Run the steps in order, with a table for each run of one kind."""
        for kind, group in itertools.groupby(steps, lambda step: (step in CHECKS, step in CASES)):
            names, (is_check, is_case) = list(group), kind
            if is_check:
                header = ["check", "same bits twice", "from the CPU", "allowed", ""]
                print_markdown("Agreement", header, self.check_rows(names))
            elif is_case:
                header = ["game", *_COLUMNS, "published by"]
                print_markdown("Alternating iterations in float32", header, self.case_rows(names))
            else:
                header = ["choice", "game", "usual way", "other way", "difference", "winner"]
                title = "Choices, in ms per iteration (and kernels)"
                print_markdown(title, header, self.choice_rows(names))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*GROUPS, *CHECKS, *CASES, *CHOICES])
    parser.add_argument("--minutes", type=float, default=8, help="the deadline; by default 8")
    parser.add_argument("--subgame", type=Path, help="Libratus's subgame3.txt, as the river")
    parser.add_argument("--out", type=Path, default=Path("accelerator"), help="a folder")
    parser.add_argument("--quick", action="store_true", help="time briefly, and by default little")
    parser.add_argument("--cpu", action="store_true", help="go on if the device is a CPU")
    options = parser.parse_args()
    if options.subgame and not options.subgame.is_file():
        parser.error(f"no such file: {options.subgame}")
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be a number above 0")
    only = options.only or (QUICK if options.quick else ORDER)
    steps = [*dict.fromkeys(name for word in only for name in GROUPS.get(word, [word]))]
    options.out.mkdir(parents=True, exist_ok=True)

    whole = Run(options)
    device = whole.results["device"] = whole.measure("device", whole.length, share=1)
    if "error" in device:
        parser.exit(1, f"JAX could not use the device: {device['error']}\n")
    if device["platform"] == "cpu" and not options.cpu:
        parser.exit(1, "JAX found no accelerator: see docs/guides/devices.md, or pass --cpu\n")
    print("{kind}, JAX {versions[jax]}: a copy moves {gb_per_second:,.0f} GB/s".format(**device))
    whole.take(steps)
    if failed := [step for step, error in whole.errors.items() if error != NO_TIME]:
        print("\nFAILED:", *failed)
    if left := [step for step, error in whole.errors.items() if error == NO_TIME]:
        print("\nFor the rest, run it again with --only", *left)
    return int(bool(whole.errors))


if __name__ == "__main__":
    sys.exit(main())
