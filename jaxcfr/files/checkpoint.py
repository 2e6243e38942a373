"""Checkpoints: a NumPy archive of arrays and one JSON record. docs/files.md gives the format."""

import dataclasses
import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcfr.atomic import PathLike, replacing
from jaxcfr.compiling.decisions import Floats
from jaxcfr.compiling.tree import Outline
from jaxcfr.policy import Policy
from jaxcfr.sampling.solver import MonteCarlo
from jaxcfr.solvers import rules
from jaxcfr.solvers.ledger import Drowsy
from jaxcfr.solvers.portable import Portable, PortableLearner
from jaxcfr.solvers.pruning import Pruning
from jaxcfr.solvers.responding import BestResponding, ZeroReach
from jaxcfr.solvers.solver import Solver

_FORMAT, TABLE_FORMAT = "jaxcfr-checkpoint", "jaxcfr-treeless-checkpoint"
_VERSION = 1
_FUNCTION = "<function>"

# These keys are part of the format, whatever the classes come to be called.
_METHODS: dict[str, type[Solver]] = {
    "cfr": Solver,
    "cfr-br": BestResponding,
    "zero-reach": ZeroReach,
    "pruning": Pruning,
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
    "drowsy": Drowsy,
}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A run's progress, apart from any layout."""

    solver: dict[str, Any]  # from `describe`; empty if no run is behind the policy
    dtype: str
    iterations: int
    learners: Sequence[Portable]
    history: Floats  # [check, (iteration, exploitability, nash_conv, seconds)]
    tallies: dict[str, Any]  # as in `SolverState`


def continuing(saved: dict[str, Any], given: Solver | None) -> Solver:
    """The solver to go on with: the one given, if it is the same, or else the saved one."""
    if given is not None:
        if {**describe(given), "name": ""} != {**saved, "name": ""}:
            raise ValueError(f"the run to resume used {_spec(saved)}, not {_spec(describe(given))}")
        return given
    texts = (*saved["options"].values(), *saved["settings"].values())
    if saved["method"] not in _METHODS or saved["rule"] not in _RULES or _FUNCTION in texts:
        raise ValueError(
            f"the run to resume used {saved['name']} with a rule or schedule of your own, "
            "which a file cannot hold: pass the same solver as algorithm="
        )
    rule = _RULES[saved["rule"]](**_read(saved["settings"]))
    return _METHODS[saved["method"]](rule, name=saved["name"], **_read(saved["options"]))


def describe(solver: Solver) -> dict[str, Any]:
    """A solver as JSON data. Functions are noted, but cannot be recorded."""

    def key(table: dict[str, Any], kind: type) -> str:
        return next((key for key, known in table.items() if known is kind), kind.__name__)

    return {
        "name": solver.name,
        "method": key(_METHODS, type(solver)),
        "options": {k: _plain(x) for k, x in vars(solver).items() if k not in ("name", "rule")},
        "rule": key(_RULES, type(solver.rule)),
        "settings": {k: _plain(x) for k, x in vars(solver.rule).items()},
    }


def write_checkpoint(path: PathLike, tree: Outline, checkpoint: Checkpoint) -> None:
    record = {
        "game": tree.name,
        "fingerprint": {"names": tree.names_digest, "payoffs": tree.payoff_checksums},
        "solver": checkpoint.solver,
        "dtype": checkpoint.dtype,
        "iterations": checkpoint.iterations,
        "memory": [len(learner.memory) for learner in checkpoint.learners],
        "strategy": checkpoint.learners[0].keeps_strategy,
    }

    def arrays() -> Iterator[tuple[str, Any]]:
        yield "history", checkpoint.history
        yield from ((f"tallies/{name}", tally) for name, tally in checkpoint.tallies.items())
        for player, decisions in enumerate(tree.players):
            learner = checkpoint.learners[player]
            yield f"player{player}/average", decisions.to_file(learner.average)
            if (strategy := learner.strategy) is not None:
                yield f"player{player}/strategy", decisions.to_file(strategy)
            for index, memory in enumerate(learner.memory):
                yield f"player{player}/memory{index}", decisions.to_file(memory)

    write_archive(path, _FORMAT, record, arrays())


def write_policy(path: PathLike, policy: Policy) -> None:
    """A checkpoint of a policy alone, which serves everywhere but in a resume."""
    learners = [PortableLearner(x, x, []) for x in map(np.asarray, policy.probabilities)]
    alone = Checkpoint({}, "float64", 0, learners, np.zeros((0, 4)), {})
    write_checkpoint(path, policy.tree, alone)


def write_archive(
    path: PathLike, kind: str, record: dict[str, Any], arrays: Iterable[tuple[str, Any]]
) -> None:
    text = json.dumps({"format": kind, "version": _VERSION, **record})
    # One array at a time, since a state may fill much of the memory.
    with replacing(path, "xb") as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in itertools.chain([("record", np.frombuffer(text.encode(), "u1"))], arrays):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def read_checkpoint(path: PathLike, tree: Outline) -> Checkpoint:
    """Read a checkpoint, and check that it is whole and belongs to this game."""
    record, arrays = read_archive(path, _FORMAT)
    try:
        _check_game(path, record, tree)
        return _unpack(record, arrays, tree)
    except (KeyError, IndexError, TypeError) as error:
        raise damaged(path) from error


def is_treeless(path: PathLike) -> bool:
    """Whether a checkpoint is from a run that built no tree."""
    return bool(read_archive(path, None)[0]["format"] == TABLE_FORMAT)


def read_archive(path: PathLike, kind: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The record of a checkpoint, and its arrays if it has this format."""
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            record = json.loads(archive["record"].tobytes())
            arrays = dict(archive) if record["format"] == kind else {}
        had = {_FORMAT: "a tree", TABLE_FORMAT: "no tree"}[record["format"]]
        version = record["version"]
    except Exception as error:  # zipfile, zlib and NumPy raise many kinds on damaged bytes
        raise damaged(path) from error
    if version != _VERSION:
        raise ValueError(f"{path} has format version {version}, and this jaxcfr reads {_VERSION}")
    if kind not in (None, record["format"]):
        raise ValueError(f"{path} is from a run that built {had}, and cannot be used here")
    return record, arrays


def damaged(path: PathLike) -> ValueError:
    return ValueError(f"{path} is truncated, damaged or not a jaxcfr checkpoint")


def tallies_in(arrays: dict[str, Any]) -> dict[str, Any]:
    return {k.partition("/")[2]: x for k, x in arrays.items() if k.startswith("tallies/")}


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
    progress = record["iterations"], learners, arrays["history"], tallies_in(arrays)
    return Checkpoint(record["solver"], record["dtype"], *progress)


def _spec(solver: dict[str, Any]) -> str:
    settings = solver["settings"] | solver["options"]
    return f"{solver['name']}({', '.join(f'{key}={value}' for key, value in settings.items())})"


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if any(map(callable, leaves := jax.tree.leaves(value))) or callable(value):
        return _FUNCTION
    numbers = np.concatenate([np.ravel(leaf) for leaf in leaves] or [np.zeros(0)]).tolist()
    if len(numbers) != 1 or isinstance(numbers[0], str):
        return str(numbers)
    # JSON has no infinity.
    return numbers[0] if np.isfinite(numbers[0]) else [str(numbers[0])]


def _read(plain: dict[str, Any]) -> dict[str, Any]:
    return {key: float(x[0]) if isinstance(x, list) else x for key, x in plain.items()}
