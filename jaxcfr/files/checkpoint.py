"""Checkpoints: a NumPy archive of arrays and one JSON record. docs/files.md gives the format."""

import dataclasses
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcfr.compiling.decisions import Floats
from jaxcfr.compiling.tree import Outline
from jaxcfr.files.atomic import PathLike, replacing
from jaxcfr.solvers import rules
from jaxcfr.solvers.portable import Portable, PortableLearner
from jaxcfr.solvers.solver import Solver

_FORMAT = "jaxcfr-checkpoint"
_VERSION = 1
_FUNCTION = "<function>"

# These keys are part of the format, whatever the classes come to be called.
_RULES: dict[str, type[rules.Rule]] = {
    "regret-matching": rules.RegretMatching,
    "regret-matching+": rules.RegretMatchingPlus,
    "discounted": rules.Discounted,
    "constant-discounted": rules.ConstantDiscounted,
    "discounted+": rules.DiscountedPlus,
    "predictive": rules.Predictive,
    "predictive-discounted": rules.PredictiveDiscounted,
}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A run's progress, apart from any layout."""

    solver: dict[str, Any]  # from `describe`
    dtype: str
    iterations: int
    learners: Sequence[Portable]
    history: Floats  # [check, (iteration, exploitability, nash_conv, seconds)]

    def continuing(self, given: Solver | None) -> Solver:
        """The solver to go on with: the one given, if it is the same, or else the saved one."""
        saved = self.solver
        if given is not None:
            if {**describe(given), "name": ""} != {**saved, "name": ""}:
                raise ValueError(
                    f"the run to resume used {_spec(saved)}, not {_spec(describe(given))}"
                )
            return given
        if saved["rule"] not in _RULES or _FUNCTION in (
            saved["gamma"],
            *saved["settings"].values(),
        ):
            raise ValueError(
                f"the run to resume used {saved['name']} with a rule or schedule of your own, "
                "which a file cannot hold: pass the same solver as algorithm="
            )
        rule = _RULES[saved["rule"]](**{key: float(x) for key, x in saved["settings"].items()})
        return Solver(rule, float(saved["gamma"]), saved["alternating"], saved["name"])


def describe(solver: Solver) -> dict[str, Any]:
    """A solver as JSON data. Functions are noted, but cannot be recorded."""
    kind = type(solver.rule)
    return {
        "name": solver.name,
        "rule": next((key for key, rule in _RULES.items() if rule is kind), kind.__name__),
        "settings": {key: _plain(value) for key, value in vars(solver.rule).items()},
        "gamma": _plain(solver.gamma),
        "alternating": solver.alternating,
    }


def write_checkpoint(path: PathLike, tree: Outline, checkpoint: Checkpoint) -> None:
    record = {
        "format": _FORMAT,
        "version": _VERSION,
        "game": tree.name,
        "fingerprint": {"names": tree.names_digest, "payoffs": tree.payoff_checksums},
        "solver": checkpoint.solver,
        "dtype": checkpoint.dtype,
        "iterations": checkpoint.iterations,
        "memory": [len(learner.memory) for learner in checkpoint.learners],
        "strategy": checkpoint.learners[0].keeps_strategy,
    }

    def arrays() -> Iterator[tuple[str, Any]]:
        yield "record", np.frombuffer(json.dumps(record).encode(), np.uint8)
        yield "history", checkpoint.history
        for player, decisions in enumerate(tree.players):
            learner = checkpoint.learners[player]
            yield f"player{player}/average", decisions.to_file(learner.average)
            if (strategy := learner.strategy) is not None:
                yield f"player{player}/strategy", decisions.to_file(strategy)
            for index, memory in enumerate(learner.memory):
                yield f"player{player}/memory{index}", decisions.to_file(memory)

    # One array at a time, since a state may fill much of the memory.
    with replacing(path, "xb") as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def read_checkpoint(path: PathLike, tree: Outline) -> Checkpoint:
    """Read a checkpoint, and check that it is whole and belongs to this game."""
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    damaged = ValueError(f"{path} is truncated, damaged or not a jaxcfr checkpoint")
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        record = json.loads(arrays["record"].tobytes())
        version = {_FORMAT: record["version"]}[record["format"]]
    except Exception as error:  # zipfile, zlib and NumPy raise many kinds on damaged bytes
        raise damaged from error
    if version != _VERSION:
        raise ValueError(f"{path} has format version {version}, and this jaxcfr reads {_VERSION}")
    try:
        _check_game(path, record, tree)
        return _unpack(record, arrays, tree)
    except (KeyError, IndexError, TypeError) as error:
        raise damaged from error


def _check_game(path: PathLike, record: dict[str, Any], tree: Outline) -> None:
    saved = record["fingerprint"]
    if saved["names"] != tree.names_digest:
        difference = "infosets or actions"
    elif not tree.has_checksums(saved["payoffs"]):
        difference = "payoffs or chance"
    else:
        return
    raise ValueError(
        f"{path} is from another game: {record['game']} and {tree.name} differ in {difference}"
    )


def _unpack(record: dict[str, Any], arrays: dict[str, Any], tree: Outline) -> Checkpoint:
    learners = []
    for player, decisions in enumerate(tree.players):
        names = ["average", *(f"memory{index}" for index in range(record["memory"][player]))]
        average, *memory = (decisions.from_file(arrays.pop(f"player{player}/{n}")) for n in names)
        strategy = None
        if record["strategy"]:
            strategy = decisions.from_file(arrays.pop(f"player{player}/strategy"))
        learners.append(PortableLearner(average, strategy, memory))
    return Checkpoint(
        record["solver"], record["dtype"], record["iterations"], learners, arrays["history"]
    )


def _spec(solver: dict[str, Any]) -> str:
    settings = {**solver["settings"], **{key: solver[key] for key in ("gamma", "alternating")}}
    return f"{solver['name']}({', '.join(f'{key}={value}' for key, value in settings.items())})"


def _plain(value: Any) -> Any:
    leaves = jax.tree.leaves(value)
    if callable(value) or any(map(callable, leaves)):
        return _FUNCTION
    # JSON has no infinity, so numbers are kept as the text that `float` reads back exactly.
    texts = [
        str(leaf if isinstance(leaf, bool | str) else np.asarray(leaf, float).tolist())
        for leaf in leaves
    ]
    return ", ".join(texts)
