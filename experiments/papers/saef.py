"""SAEF against fixed abstractions of continuous Leduc, under one rule, by work and by time.

Every figure is the exploitability in the full game, against a responder who may bet off the
abstraction. Work is nodes touched, SAEF's checks and recovery games included. Seconds include
building and JIT, but neither measuring nor making a `Game` and `Policy` of SAEF's result.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from figures import print_markdown, three_digits
from matplotlib.figure import Figure

import jaxcfr
from jaxcfr import betting

POINTS = 6  # of each curve, each at twice the work of the one before


def spread(count: int) -> str:
    """The game with so many sizes, each at the threshold of translation between its neighbours."""
    sizes = 1 / np.linspace(1 / 1.01, 1 / 2, count) - 1
    return f"continuous_leduc(sizes={sizes.round(6).tolist()})"


FIXED = {  # from the smallest up
    **{f"branch-{branch}": f"continuous_leduc(branch={branch})" for branch in (2, 3, 5)},
    **{f"{count} sizes": spread(count) for count in (7, 8, 9, 11)},
}


class Point(NamedTuple):
    work: float
    seconds: float  # building and compiling included; measuring left out
    exploitability: float


class Run(NamedTuple):
    curve: list[Point]
    result: Any  # of `solve` or `saef`
    decisions: int  # public decision points at the end
    setup_seconds: float  # of building and compiling


def continued(run: Run, count: int, grid: int) -> Run:
    """A fixed abstraction's run after so many iterations in all, with one more point."""
    result = jaxcfr.solve(run.result.game, iterations=count, resume=run.result, check_every=count)
    seconds = run.curve[-1].seconds + result.seconds["iterate"]
    measured = betting.continuous_exploitability(result.policy, grid=grid)
    point = Point(result.nodes_touched, seconds, measured)
    return run._replace(curve=[*run.curve, point], result=result)


def fixed(spec: str, rule: str, works: list[float], grid: int) -> Run:
    result = jaxcfr.solve(spec, rule, 1)
    assert isinstance(result, jaxcfr.Result)
    decisions = sum(len(player.infosets) for player in result.game.outline.players)
    seconds = sum(result.seconds.values()) - result.seconds["evaluate"]
    first = Point(result.nodes_touched, seconds, math.nan)
    run = Run([first], result, decisions, first.seconds)
    for work in works:
        run = continued(run, max(int(work // first.work), 1), grid)
    return run._replace(curve=run.curve[1:])


def grown(works: list[float], grid: int, **options: Any) -> Run:
    """SAEF, measured at its last check within each amount of work."""
    kept: dict[float, betting.Growth] = {}

    def watch(run: betting.Growth) -> None:
        kept.update({work: run for work in works if run.nodes_touched <= work or work not in kept})

    run = betting.saef("continuous_leduc", work=works[-1], grid=grid, callback=watch, **options)
    watch(run)
    curve = [
        Point(x.nodes_touched, sum(x.seconds.values()), x.exploitability) for x in kept.values()
    ]
    return Run(curve, run, run.decisions, run.seconds["build"] + run.seconds["jit"])


def until(run: Run, seconds: float, grid: int) -> Run:
    """A fixed abstraction's run, continued until it has had at least this wall time."""
    while (last := run.curve[-1]).seconds < seconds:
        rate = run.result.iterations / (last.seconds - run.setup_seconds)
        # A tenth more than the rate so far asks for, so that one stretch is usually enough.
        run = continued(run, math.ceil(1.1 * rate * (seconds - run.setup_seconds)), grid)
    return run


def draw(runs: dict[str, Run], grid: int, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    by_work, by_time = figure.subplots(1, 2, sharey=True)
    for name, run in runs.items():
        work, seconds, exploitability = np.array(run.curve).T
        for axes, spent in ((by_work, work), (by_time, seconds)):
            axes.semilogy(spent, exploitability, marker="o", markersize=3, label=name)
            axes.grid(visible=True, which="both", alpha=0.2)
    by_work.set(xscale="log", xlabel="nodes touched", ylabel="full-game exploitability (antes)")
    by_time.set(xlabel="wall time with compiling (s)")
    by_work.legend()
    figure.suptitle(f"Continuous Leduc, against a responder with a grid of {grid} bet sizes")
    figure.savefig(path, dpi=150)


def report(runs: dict[str, Run], works: list[float], grid: int, grids: list[int]) -> None:
    rows = [
        [name, *(f"{x.exploitability:.4f} ({x.seconds:.1f})" for x in run.curve)]
        for name, run in runs.items()
    ]
    header = ["nodes", *(f"{work:.3g}" for work in works)]
    print_markdown("Exploitability in the full game (and seconds)", header, rows)

    rows = []
    for name, run in runs.items():
        _, seconds, exploitability = run.curve[-1]
        others = (betting.continuous_exploitability(run.result.policy, grid=n) for n in grids)
        counts = run.result.iterations, run.decisions, seconds, run.setup_seconds
        rows.append(
            [name, *map(three_digits, counts), *(f"{x:.4f}" for x in (exploitability, *others))]
        )
    header = ["", "iterations", "decision points", "seconds", "of which build and JIT"]
    header += [f"grid {count}" for count in (grid, *grids)]
    print_markdown(f"After {works[-1]:.2g} nodes", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=float, default=4e9, help="nodes that each method touches")
    parser.add_argument("--rule", default="dcfr+", help="the update rule of every method")
    parser.add_argument("--grid", type=int, default=65, help="how many sizes the responder has")
    parser.add_argument("--factor", type=float, default=1.01)
    parser.add_argument("--initialise", choices=["recovery", "transfer"], default="recovery")
    parser.add_argument("--grids", type=int, nargs="*", default=[], help="also measure on these")
    parser.add_argument("--plot", type=Path, help="by default saef.png, and none with --json")
    parser.add_argument("--json", action="store_true", help="print the final exploitabilities")
    options = parser.parse_args()
    if not 1e6 <= options.work < math.inf:
        parser.error("--work must be at least 1e6")

    path = options.plot or (None if options.json else Path("saef.png"))
    works = [options.work / 2**k for k in reversed(range(POINTS if path else 1))]
    grid, rule = options.grid, options.rule
    saef = grown(works, grid, rule=rule, factor=options.factor, initialise=options.initialise)
    runs = {name: fixed(spec, rule, works, grid) for name, spec in FIXED.items()}
    best = min(runs, key=lambda name: runs[name].curve[-1].exploitability)
    runs["saef"] = saef
    if options.json:
        print(json.dumps({name: run.curve[-1].exploitability for name, run in runs.items()}))
    else:
        report(runs, works, grid, options.grids)
        # Those smaller than the best have levelled off, so more time would not help them.
        rivals = list(FIXED)[list(FIXED).index(best) :]
        runs |= {name: until(runs[name], saef.curve[-1].seconds, grid) for name in rivals}
        ends = {name: runs[name].curve[-1] for name in (*rivals, "saef")}
        rows = [
            [name, f"{work:.2g}", f"{seconds:.1f}", f"{exploitability:.4f}"]
            for name, (work, seconds, exploitability) in ends.items()
        ]
        print_markdown("In SAEF's wall time", ["", "nodes", "seconds", "exploitability"], rows)
    if path:
        draw(runs, grid, path)


if __name__ == "__main__":
    main()
