"""What `sweep` returns: its runs, which are also a table with a row for each run and check.

A sweep may have a million runs, so each keeps its figures in one array, and the rows are made only
as they are read.
"""

from __future__ import annotations

import bisect
import csv
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.evaluation.host import Evaluation
from jaxcfr.game import Game
from jaxcfr.host_game import Names
from jaxcfr.policy import Policy
from jaxcfr.runner.result import Check, Measured
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState
from jaxcfr.solvers.unpadding import unpad_state, unpadded_policy
from jaxcfr.utils import specs
from jaxcfr.utils.display import inert, printable
from jaxcfr.utils.output_files import PathLike, check_format, check_outputs, replacing

Row: TypeAlias = dict[str, Any]

FIGURES = ("iteration", "exploitability", "nash_conv")
_SHOWN_RUNS = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run(Measured):
    """One solver on one game in a sweep. Its figures are NaN from the check at which it diverged.

    Attributes:
        game: the compiled game.
        solver: the solver, with its settings and seed.
        labels: its cells in the table: `run`, `game`, `algorithm`, each setting, and `seed`.
        name: those of its labels that differ among the runs.
        device: the platform and kind of the device that ran it.
    """

    game: Game
    solver: Solver
    labels: Row
    name: str
    device: str
    _checks: Sequence[tuple[int, float]]  # the iteration, and this run's share of the seconds
    _measured: Floats  # [check, (value, gain), player]
    _state: SolverState | None  # with only the average

    @property
    def iterations(self) -> int:
        """How many it did."""
        return self._checks[-1][0]

    @property
    def evaluation(self) -> Evaluation:
        """Each player's value, and what each would gain by a best response, at the last check."""
        found = Evaluation(*self._measured[-1].copy())
        found.note, found.device = self.note, self.device
        return found

    @property
    def diverged(self) -> bool:
        """Whether it gave NaN or infinite numbers."""
        return math.isnan(self.nash_conv)

    @property
    def history(self) -> list[Check]:
        """Every check. Its seconds are an even share of those of the runs beside it."""
        gaps = self._measured[:, 1].sum(axis=1).tolist()
        return [
            Check(iteration, gap / self.game.num_players, gap, seconds)
            for (iteration, seconds), gap in zip(self._checks, gaps, strict=True)
        ]

    @property
    def policy(self) -> Policy:
        """The average policy, or for a rule with `last_iterate` the last iterate."""
        if self._state is None:
            raise ValueError(f"{self.name} kept no policy: it failed, or had policies=False")
        if self.diverged:
            raise ValueError(f"{self.name} gave NaN or infinite numbers, so it has no policy")
        return unpadded_policy(Names(self.game.host), unpad_state(self.game, self._state), False)

    def _cells(self, check: int) -> list[Any]:
        """Its row of the table at the check with this index."""
        values, gains = self._measured[check]
        gap = float(gains.sum())
        figures = self._checks[check][0], gap / len(gains), gap
        return [*self.labels.values(), *figures, *values.tolist()]

    def __repr__(self) -> str:
        figures = f"iterations={self.iterations}, exploitability={self.exploitability:.3g}"
        return f"Run({self.name!r}, {figures})"


class Sweep(Sequence[Row]):
    """What `sweep` returns: a dict for each run and check, which `pandas.DataFrame` takes as it is.

    A cell that does not apply, such as the seed of an algorithm that draws nothing, is None.
    Indexing with a column's name, as in `table["nash_conv"]`, gives that column as an array.

    Attributes:
        runs: every `Run`, in the order of the games, algorithms, settings and seeds.
        columns: the keys of a row: each run's labels, then `iteration`, `exploitability`,
            `nash_conv`, and `value_0` and so on for the players.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = list(runs)
        players = max((run.game.num_players for run in runs), default=0)
        values = (f"value_{player}" for player in range(players))
        self.columns = [*runs[0].labels, *FIGURES, *values] if runs else []
        self._starts = [0, *itertools.accumulate(len(run._checks) for run in runs)]

    @property
    def iterations(self) -> int:
        """Those of the run that got least far, which after Ctrl-C may be fewer than were asked."""
        return min((run.iterations for run in self.runs), default=0)

    @property
    def device(self) -> str:
        """The platform and kind of the device that ran the runs."""
        return ", ".join(sorted({run.device for run in self.runs}))

    @functools.cached_property
    def final(self) -> Sweep:
        """The table of each run's last check."""
        last = [
            dataclasses.replace(x, _checks=x._checks[-1:], _measured=x._measured[-1:])
            for x in self.runs
        ]
        return Sweep(last)

    @property
    def histories(self) -> dict[str, list[Check]]:
        """Each run's checks by its name, for `plot_convergence`."""
        return {run.name: run.history for run in self.runs}

    def where(self, **labels: object) -> Sweep:
        """Select runs by their labels.

        Args:
            **labels: the values to match, such as `game="kuhn", alpha=2`.

        Returns:
            The table of those runs.

        Raises:
            ValueError: if the runs have no such label.
        """
        for name in labels:
            if self.runs and name not in self.runs[0].labels:
                raise specs.unknown("label", name, self.runs[0].labels)
        return Sweep([run for run in self.runs if labels.items() <= run.labels.items()])

    def best(self, **labels: object) -> Run:
        """Find the run that ends least exploitable.

        Args:
            **labels: as in `where`, to choose among only some of the runs.

        Returns:
            That run.

        Raises:
            ValueError: if no run has these labels, or all of them diverged.
        """
        runs = self.where(**labels).runs
        if not (sound := [run for run in runs if not run.diverged]):
            cause = "every run diverged" if runs else "there is no run"
            raise ValueError(f"{cause} with the labels {labels}" if labels else cause)
        return min(sound, key=lambda run: run.exploitability)

    def save(self, path: PathLike) -> None:
        """Write the table as CSV.

        Args:
            path: a .csv file.

        Raises:
            ValueError: if the path has another suffix, cannot be written, or is a game's own file.
            OutputError: if the write fails.
        """
        check_csv_path(path)
        for source in {run.game.file for run in self.runs}:
            check_outputs({"the table": path}, {"the game": source})
        # Excel needs the byte-order mark to read UTF-8.
        with replacing(path, "x", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
                [inert(cell) if isinstance(cell, str) else cell for cell in cells]
                for cells in itertools.chain([self.columns], (row.values() for row in self))
            )

    def text(self, limit: int | None = None) -> str:
        """Lay out the last check of each run, as `print` shows the first 20.

        Args:
            limit: the most runs to show; by default all.

        Returns:
            Lines of aligned columns, without the columns that are empty.
        """
        rows = self.final[:limit]
        names = [x for x in self.columns if any(row[x] is not None for row in rows)]
        columns = [[printable(name), *(_shown(row[name]) for row in rows)] for name in names]
        widths = [max(map(len, column)) for column in columns]
        lines = ["  ".join(map(str.ljust, x, widths)).rstrip() for x in zip(*columns, strict=True)]
        more = len(self.runs) - len(rows)
        return "\n".join([*lines, f"and {more:,} more runs"] if more else lines) or "no runs"

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    @overload
    def __getitem__(self, index: str) -> Floats: ...
    def __getitem__(self, index: int | slice | str) -> Any:
        """A row, a list of rows, or by its name a column as an array."""
        if isinstance(index, str):
            if index not in self.columns:
                raise specs.unknown("column", index, self.columns)
            return np.array([row[index] for row in self])
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = range(len(self))[index]
        run = bisect.bisect(self._starts, number) - 1
        return self._row(self.runs[run], number - self._starts[run])

    def __iter__(self) -> Iterator[Row]:
        return (self._row(run, check) for run in self.runs for check in range(len(run._checks)))

    def _row(self, run: Run, check: int) -> Row:
        return dict(itertools.zip_longest(self.columns, run._cells(check)))

    def __repr__(self) -> str:
        return self.text(_SHOWN_RUNS)


def check_csv_path(path: PathLike) -> None:
    """Refuse a path that a table cannot be saved to."""
    check_format(path, ("csv",), "save the table")


def _shown(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return "" if cell is None else printable(str(cell))
