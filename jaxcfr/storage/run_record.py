"""What every checkpoint says of its run, with or without a tree: the solver, and how far it got.

A solver is recorded as JSON: the keys of its class and of its rule's, and their numbers. That is
enough to make a built-in one again. A rule, a schedule or a policy of the user's own is only noted,
so a resume must be given the same solver.
"""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.policy import Policy
from jaxcfr.sampling.solver import MonteCarlo
from jaxcfr.solvers import rules
from jaxcfr.solvers.cfr_br import CFRBestResponse, ZeroReach
from jaxcfr.solvers.pruning import PartialPruning, RegretPruning
from jaxcfr.solvers.solver import Solver
from jaxcfr.storage.archive import (
    Archive,
    is_count,
    is_number,
    is_text,
    write_archive,
)
from jaxcfr.utils.output_files import PathLike

# What stands in a record for a setting that it cannot hold. A policy's checksum follows its mark.
_FUNCTION, _POLICY = "<function>", "<policy"

# These keys are part of the format, whatever the classes come to be called.
_METHODS: dict[str, type[Solver]] = {
    "cfr": Solver,
    "cfr-br": CFRBestResponse,
    "zero-reach": ZeroReach,
    "partial-pruning": PartialPruning,
    "regret-pruning": RegretPruning,
    "monte-carlo": MonteCarlo,
}
_RULES: dict[str, type[rules.Rule]] = {
    "regret-matching": rules.RegretMatching,
    "regret-matching+": rules.RegretMatchingPlus,
    "discounted": rules.Discounted,
    "constant-discounted": rules.ConstantDiscounted,
    "discounted+": rules.DiscountedPlus,
    "predictive": rules.Predictive,
    "predictive-discounted": rules.PredictiveDiscounted,
    "multiplicative": rules.Multiplicative,
    "reward-transformed": rules.RewardTransformed,
}


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The part of a checkpoint that both formats share.

    Attributes:
        solver: from `describe`; empty if no run is behind the policy.
        dtype: the precision of the state.
        iterations: how many are done.
        history: `[check, 4]`: the iteration, exploitability, NashConv and seconds of each check.
        extras: the method's own arrays, as in `SolverState`.
    """

    solver: dict[str, Any]
    dtype: str
    iterations: int
    history: Floats
    extras: dict[str, Any]

    @property
    def has_built_in_rule(self) -> bool:
        """Whether the rule is the library's. The first array of its state is then the regrets."""
        return self.solver.get("rule") in _RULES


def write_run(
    path: PathLike,
    kind: str,
    run: RunRecord,
    entries: dict[str, Any],
    arrays: Iterable[tuple[str, Any]],
) -> None:
    """Write a checkpoint: a run's record, and the entries and arrays of the format `kind`."""
    shared = {"solver": run.solver, "dtype": run.dtype, "iterations": run.iterations}
    extras = ((f"tallies/{name}", array) for name, array in run.extras.items())
    everything = itertools.chain([("history", run.history)], extras, arrays)
    write_archive(path, kind, entries | shared, everything)


def read_run(archive: Archive) -> RunRecord:
    """Read and check the part that both formats share."""
    solver = _saved_solver(archive)
    dtype = archive.entry("dtype", lambda x: x in ("float32", "float64"))
    iterations = archive.entry("iterations", is_count)
    history = archive.array("history", (None, 4))
    done, seconds = history[:, 0], history[:, 3]
    fits = (done >= 0) & (done <= float(iterations)) & np.isfinite(seconds)
    archive.require(fits.all(), f"its history does not fit {iterations:,} iterations")
    extras = {}
    for name in archive.names("tallies/"):
        extras[name.partition("/")[2]] = array = archive.array(name, None, None)
        if solver.get("method") in _METHODS:  # a method of the user's own may keep anything
            is_finite = array.dtype.kind in "biuf" and np.isfinite(array).all()
            archive.require(is_finite, f"{name} is not finite numbers")
    return RunRecord(solver, dtype, iterations, history, extras)


def check_rule_state(archive: Archive, run: RunRecord, index: int, array: Any) -> None:
    """Raise if an array of a built-in rule is not numbers. A user's own may hold anything."""
    if run.has_built_in_rule and not index:
        fits = array.dtype.kind == "f" and np.isfinite(array).all()
        archive.require(fits, "its regrets are not finite numbers")
    elif run.has_built_in_rule:
        fits = array.dtype.kind in "bf" and not np.isnan(array).any()
        archive.require(fits, "the state of its rule is not numbers")


def describe(solver: Solver) -> dict[str, Any]:
    """A solver as JSON data. Functions are noted, but cannot be recorded."""

    def key(table: dict[str, Any], kind: type) -> str:
        return next((key for key, known in table.items() if known is kind), kind.__name__)

    unrecorded = "name", "rule", *(["start"] if solver.start is None else [])
    return {
        "name": solver.name,
        "method": key(_METHODS, type(solver)),
        "options": {k: _plain(x) for k, x in vars(solver).items() if k not in unrecorded},
        "rule": key(_RULES, type(solver.rule)),
        "settings": {k: _plain(x) for k, x in vars(solver.rule).items()},
    }


def continuing(saved: dict[str, Any], given: Solver | None) -> Solver:
    """The solver to go on with: the one given, if it is the same, or else the saved one."""
    if given is not None:
        if {**describe(given), "name": ""} != {**saved, "name": ""}:
            raise ValueError(f"the run to resume used {_spec(saved)}, not {_spec(describe(given))}")
        return given
    texts = (*saved["options"].values(), *saved["settings"].values())
    is_built_in = saved["method"] in _METHODS and saved["rule"] in _RULES
    if not is_built_in or any(map(_is_unsaved, texts)):
        raise ValueError(
            f"the run to resume used {saved['name']} with a rule, schedule or policy of your own, "
            "which a file cannot hold: in Python, pass the same solver as algorithm="
        )
    try:
        rule = _RULES[saved["rule"]](**_read(saved["settings"]))
        return _METHODS[saved["method"]](rule, name=saved["name"], **_read(saved["options"]))
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"the run to resume has a damaged record of its solver: {error}") from None


def _saved_solver(archive: Archive) -> dict[str, Any]:
    """The record from `describe`, or {} if no run is behind the policy."""
    solver: dict[str, Any] = archive.entry("solver", lambda x: isinstance(x, dict))
    if solver:
        for key in ("name", "method", "rule"):
            archive.entry(f"solver.{key}", is_text)
        for key in ("options", "settings"):
            archive.entry(f"solver.{key}", _are_plain)
    return solver


def _plain(value: Any) -> Any:
    """A setting of a solver or a rule as JSON data."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Policy):
        return policy_label(value)
    if any(map(callable, leaves := jax.tree.leaves(value))) or callable(value):
        return _FUNCTION
    numbers = np.concatenate([np.ravel(leaf) for leaf in leaves] or [np.zeros(0)]).tolist()
    if len(numbers) != 1 or isinstance(numbers[0], str):
        return str(numbers)
    # JSON has no infinity, so that is text in a list, which no other setting can be.
    return numbers[0] if np.isfinite(numbers[0]) else [str(numbers[0])]


def _are_plain(settings: Any) -> bool:
    """Whether it is a dict of what `_plain` can have given."""
    return isinstance(settings, dict) and all(
        isinstance(x, bool | str | None) or is_number(x) or x in (["inf"], ["-inf"], ["nan"])
        for x in settings.values()
    )


def _is_unsaved(value: Any) -> bool:
    """Whether `_plain` has only noted it."""
    return isinstance(value, str) and value.startswith((_FUNCTION, _POLICY))


def _read(plain: dict[str, Any]) -> dict[str, Any]:
    """Undo `_plain` for each setting."""
    return {key: float(x[0]) if isinstance(x, list) else x for key, x in plain.items()}


def _spec(solver: dict[str, Any]) -> str:
    """The record of a solver as a spec, for a message."""
    settings = solver["settings"] | solver["options"]
    return f"{solver['name']}({', '.join(f'{key}={value}' for key, value in settings.items())})"


def policy_label(policy: Policy) -> str:
    """A text that tells policies apart. It is made in float32, so it holds at either precision."""
    numbers = (np.asarray(x, np.float32).tobytes() for x in policy.probabilities)
    return f"{_POLICY} {zlib.crc32(b''.join(numbers)):08x}>"
