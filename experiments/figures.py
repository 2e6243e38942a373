"""What the experiments that draw share: the papers' games, panels of curves, and dot charts."""

import argparse
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxcfr.games.poker import Poker, Table
from matplotlib.figure import Figure

import jaxcfr

LEDUC = ([2], [4])
LEDUC_5 = ([0.5, 1, 2, 4, 8], [1, 2, 4, 8, 16])


class Panel(NamedTuple):
    title: str
    xlabel: str
    ylabel: str
    curves: Mapping[str, tuple[Any, Any]]
    scales: tuple[str, str] = ("log", "log")


def merged_leduc(bets: Sequence[Sequence[float]]) -> jaxcfr.Game:
    """Leduc as the papers have it: on the sparse operator, with no suits in the infosets."""
    sizes = tuple({str(size): size for size in choice} for choice in bets)
    return jaxcfr.load(Poker(Table(2, tuple("JJQQKK"), 2, sizes, 2), (1, 1), (0, 1), (0, 1)))


def arguments(description: str | None, picture: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path(picture), help="the figure's file")
    return parser


def by_iteration(result: jaxcfr.Result) -> tuple[list[int], list[float]]:
    """NashConv, which the papers call exploitability, at each check."""
    return [check.iteration for check in result.history], [c.nash_conv for c in result.history]


def draw(path: Path, panels: Sequence[Panel], columns: int = 2) -> None:
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5.5 * columns, 4 * rows), layout="constrained")
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index)
        for label, curve in panel.curves.items():
            axes.plot(*curve, label=label)
        axes.set(title=panel.title, xlabel=panel.xlabel, ylabel=panel.ylabel)
        axes.set(xscale=panel.scales[0], yscale=panel.scales[1])
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=130)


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
