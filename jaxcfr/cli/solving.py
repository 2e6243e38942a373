"""What `jaxcfr solve` and `jaxcfr resolve` share: early checks, the progress bar and the ending.

It imports JAX, so the commands import it only once they run.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import typer

import jaxcfr
from jaxcfr.cli.options import load_game
from jaxcfr.cli.output import UnsavedWork, check_outputs, deliver, say
from jaxcfr.plotting import check_plot_path
from jaxcfr.runner.saving import ending_in_parts
from jaxcfr.runner.starting import AnyResult, Options
from jaxcfr.runner.stopping import in_payoff_units
from jaxcfr.storage.archive import is_checkpoint
from jaxcfr.storage.policy_files import check_export_path
from jaxcfr.utils.defaults import DEFAULT_ITERATIONS
from jaxcfr.utils.display import progress
from jaxcfr.utils.output_files import OutputError, Writer


@dataclasses.dataclass(frozen=True)
class SolveRequest:
    """What to solve and where the answers go: the options that `jaxcfr.solve` does not take."""

    game: str
    max_histories: float | None
    max_bytes: float | None
    out: Path | None
    resume: Path | None
    export: Path | None
    plot: Path | None
    as_json: bool
    buckets: str | None = None

    def check(self, outputs: dict[str, Any], inputs: dict[str, Any]) -> None:
        """Refuse what is wrong before any work is done, given the command's other files."""
        if self.buckets is not None:
            from jaxcfr.abstraction.methods import as_method  # it imports SciPy, which is slow

            as_method(self.buckets)
        check_outputs(outputs | {"--export": self.export, "--plot": self.plot}, [self.game], inputs)
        for path, check in ((self.export, check_export_path), (self.plot, check_plot_path)):
            if path is not None:
                check(path)
        if self.resume is not None and not is_checkpoint(self.resume):
            raise ValueError(f"{self.resume} is not a jaxcfr checkpoint")

    def compile(self, stated: Any) -> jaxcfr.Game:
        """Load the game and apply any buckets. An export that would be too large is refused."""
        game = load_game(stated, self.max_histories, self.max_bytes, self.buckets is None)
        if self.export is not None:
            then = "" if game.outline.pot is None else ", then export one line with jaxcfr show"
            check_nameable(game, self.export, f"Save a checkpoint with --out{then}")
        return game if self.buckets is None else jaxcfr.abstract(game, self.buckets)


class SolveOutcome(NamedTuple):
    """How a call of `solve` ended."""

    result: AnyResult
    checkpoint: Path | None
    failure: OutputError | None = None
    interrupted: bool = False

    def deliver(self, files: Iterable[tuple[Path | None, Writer]], show: Callable[[], Any]) -> None:
        """Write the other files and the report. If anything is amiss, the run is in some file."""
        if jax.process_index():  # the first process reports for all, and may read this one's boards
            with self.result._reading():
                raise typer.Exit(2 if self.failure else 130 if self.interrupted else 0)
        saved = self.failure.kept if self.failure else self.checkpoint
        words = f"{'interrupted' if self.interrupted else 'the run is saved'}; go on with --resume"
        if saved and self.interrupted:
            say(f"{words} {saved}")
        work = None if saved else UnsavedWork(self.result.save, ".npz", words=words)
        with self.result._reading():
            deliver(files, show, work, failure=self.failure, interrupted=self.interrupted)


def run(game: Any, checkpoint: Path | None, options: Options) -> SolveOutcome:
    """`solve` with a progress bar. The result outlives Ctrl-C and a failed save."""
    if isinstance(game, jaxcfr.Game):
        options = options._replace(target=in_payoff_units(options.target, game.outline))
    first: list[tuple[int, float]] = []  # the iteration and exploitability at the first check

    def update(now: Any) -> None:
        first[:] = first or [(now.iterations, now.exploitability)]
        gap = now.exploitability
        figure = f"infosets {now.infosets:,}" if gap is None else f"exploitability {gap:.3e}"
        show(f"iteration {now.iterations:,}  {figure}", _fraction_done(*first[0], now, options))

    with progress("compiling") as show, ending_in_parts():
        try:
            result = jaxcfr.solve(game, **options._asdict(), callback=update, checkpoint=checkpoint)
        except jaxcfr.Interrupted as stop:
            so_far = cast(AnyResult, stop.result)
            return SolveOutcome(so_far, checkpoint, stop.failure, interrupted=True)
        except OutputError as failure:
            if failure.result is None:
                raise
            return SolveOutcome(failure.result, checkpoint, failure)
    return SolveOutcome(result, checkpoint)


def check_nameable(game: jaxcfr.Game, path: Path, advice: str) -> None:
    """Find out before solving whether the policy is too large to list by name."""
    try:
        for decisions in game.outline.players:
            _ = decisions.flat_position
    except ValueError as error:
        cause = str(error).partition(": ")[0]  # its advice is for Python
        raise ValueError(f"cannot export to {path}: {cause}. {advice}") from None


def _fraction_done(start: int, worst: float, now: jaxcfr.Result, options: Options) -> float:
    """How near the run is to its nearest limit. A target is measured on a log scale."""
    fractions, target = [], float(options.target or 0)
    if options.iterations:
        fractions.append(now.iterations / options.iterations)
    if options.time_limit:
        fractions.append((now.seconds["iterate"] + now.seconds["evaluate"]) / options.time_limit)
    if target and min(worst, now.exploitability) > target:
        fallen = math.log(worst / now.exploitability)
        fractions.append(fallen / math.log(worst / target))
    return max(fractions, default=(now.iterations - start) / DEFAULT_ITERATIONS)
