"""Draw pruning against its rule unpruned, by nodes touched and by wall time with JIT."""

import time
from typing import Any

import numpy as np
from figures import (
    LEDUC,
    LEDUC_5,
    Panel,
    arguments,
    draw,
    merged_leduc,
    print_markdown,
    three_digits,
)

import jaxcfr

MERGED: dict[str, Any] = {"Leduc": LEDUC, "Leduc-5": LEDUC_5}


def run(game: jaxcfr.Game, algorithm: str, **limits: Any) -> Any:
    """`[iterations, nodes, seconds, NashConv]` at each check."""
    start, rows = time.perf_counter(), []

    def note(now: jaxcfr.Result) -> None:
        rows.append((now.iterations, now.nodes_touched, time.perf_counter() - start, now.nash_conv))

    jaxcfr.solve(game, algorithm, **limits, callback=note)
    return np.array(rows).T


def main() -> None:
    parser = arguments(__doc__, "pruning.png")
    parser.add_argument("--iterations", type=int, default=500_000, help="of the unpruned run")
    parser.add_argument("--rule", default="cfr", help="the algorithm to prune")
    parser.add_argument("--methods", nargs="+", default=["partial-pruning", "rbp", "brp"])
    parser.add_argument("--games", nargs="+", default=list(MERGED), help="these, or any specs")
    options = parser.parse_args()
    plain, panels = options.rule, []
    for title in options.games:
        game = merged_leduc(MERGED[title]) if title in MERGED else jaxcfr.load(title)
        runs = {plain: run(game, plain, iterations=options.iterations)}
        for name in options.methods:
            spec = f"{name}(rule={plain!r})"
            if name == "partial-pruning":  # its iterates are the same
                runs[name] = run(game, spec, iterations=options.iterations)
            else:
                target = runs[plain][3, -1] / 2
                runs[name] = run(game, spec, iterations=2 * options.iterations, target=target)
        rows = []
        for name, (*_, last) in ((name, checks.T) for name, checks in runs.items()):
            gains = runs[plain][1:3, -1] / last[1:3]
            rows.append([name, *map(three_digits, (last[0], last[3], last[2], *gains))])
        header = ["", "iterations", "NashConv", "seconds", "times fewer nodes", "times sooner"]
        print_markdown(f"{title}, until the NashConv of the unpruned run", header, rows)
        for column, label in ((1, "nodes touched"), (2, "seconds")):
            curves = {name: (x[column, 5:], x[3, 5:]) for name, x in runs.items()}
            panels.append(Panel(title, label, "NashConv", curves))
    draw(options.out, panels)


if __name__ == "__main__":
    main()
