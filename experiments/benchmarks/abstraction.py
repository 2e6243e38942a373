"""Time bucketing and the iterations on buckets, and draw what buckets cost in exploitability."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from suite import print_markdown, three_digits

import jaxcfr

METHODS = [
    "none",
    "lossless",
    "strength(count=8)",
    "histogram(count=8)",
    "potential(count=8)",
    "strength(count=200, perfect_recall=false)",
    "histogram(count=200, perfect_recall=false)",
    "potential(count=200, perfect_recall=false)",
]
ANY_TWO = "22+,A2+,K2+,Q2+,J2+,T2+,92+,82+,72+,62+,52+,42+,32"
# Two flush draws with no symmetry of suits, so that every river and every hand is its own.
TURN = jaxcfr.holdem.Spot(
    "Kh9h5c3c", 200, 900, f"{ANY_TWO},AsKs:0.5", ANY_TWO, "50%,100%", "100%", name="any-two turn"
)
LEDUC, COARSE = "leduc(ranks=8)", "strength(count=3)"


def bucketing(spec: Any, methods: list[str], iterations: int) -> Iterator[list[str]]:
    """A row for each method. Without an abstract game it runs a twentieth of the iterations."""
    for method in methods:
        start = time.perf_counter()
        game = jaxcfr.load(spec) if method == "none" else jaxcfr.abstract(spec, method)
        buckets, seconds = game.buckets, three_digits(time.perf_counter() - start)
        count = sum(buckets.counts if buckets else (p.counts[0] for p in game.outline.players))
        row = [f"`{method}`" if buckets else method, f"{count:,}", seconds]
        if iterations:
            count = iterations if game.abstract else max(iterations // 20, 1)
            result = jaxcfr.solve(game, iterations=count, check_every=count)
            with tempfile.TemporaryDirectory() as folder:
                result.save(path := Path(folder, "run.npz"))
                saved = path.stat().st_size / 1e6
            figures = 1e3 * result.seconds["iterate"] / count, result.seconds["evaluate"], saved
            row += map(three_digits, (*figures, result.exploitability))
        yield row


def curves(iterations: int, path: str | None) -> None:
    game = jaxcfr.abstract(LEDUC, COARSE)
    algorithms = {"abstract CFR+": "cfr+", "CFR-BR": "cfr-br(rule='cfr+')"}
    histories = {name: jaxcfr.solve(game, x, iterations).history for name, x in algorithms.items()}
    rows = []
    for name, history in histories.items():
        halfway = next(check for check in history if check.iteration >= iterations / 2)
        rows.append([name, *(three_digits(x.exploitability) for x in (halfway, history[-1]))])
    title = f"{LEDUC} with {COARSE}: exploitability in the full game"
    print_markdown(title, ["", "halfway", f"after {iterations:,}"], rows)
    if path:
        jaxcfr.plot_convergence(histories, path, title)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", help="by default a turn with every hand in both ranges")
    parser.add_argument("--methods", nargs="*", default=METHODS)
    parser.add_argument("--iterations", type=int, default=0, help="also solve each abstraction")
    parser.add_argument("--curve", type=int, default=20_000, help="iterations in Leduc, or 0")
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    header = ["buckets", "count", "build, s"]
    header += (
        ["ms an iteration", "a check, s", "checkpoint, MB", "exploitability"]
        if options.iterations
        else []
    )
    for spec in options.games or [TURN]:
        rows = bucketing(spec, options.methods, options.iterations)
        print_markdown(getattr(spec, "name", spec), header, rows)
    if options.curve:
        curves(options.curve, options.plot)


if __name__ == "__main__":
    main()
