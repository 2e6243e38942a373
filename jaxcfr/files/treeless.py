"""The checkpoints of runs that built no tree. docs/files.md gives the format."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxcfr.atomic import PathLike
from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.files.checkpoint import TABLE_FORMAT, damaged, read_archive, tallies_in, write_archive
from jaxcfr.sampling.chunks import Scheme
from jaxcfr.sampling.settings import MAX_INFOSETS
from jaxcfr.sampling.survey import MAX_DEPTH, survey
from jaxcfr.sampling.tables import Table
from jaxcfr.sampling.treeless import Rows

_COLUMNS = Rows._fields[:-1]


@dataclasses.dataclass(frozen=True)
class TreelessCheckpoint:
    """A run's progress. The rule's state in `table` is a list of its arrays."""

    solver: dict[str, Any]  # from `describe`
    table: Table
    history: Any  # as in `Checkpoint`, with NaN for what is not measured
    game: str
    fingerprint: str

    @property
    def dtype(self) -> str:
        return str(self.table.rows.reach.dtype)

    def check_game(self, source: object, name: str, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ValueError(f"{source} is from another game: {self.game} and {name} differ")


def write_treeless(path: PathLike, checkpoint: TreelessCheckpoint) -> None:
    table = checkpoint.table
    memory = jax.tree.leaves(table.rows.memory)
    record = {
        "game": checkpoint.game,
        "fingerprint": {"lines": checkpoint.fingerprint},
        "solver": checkpoint.solver,
        "dtype": checkpoint.dtype,
        "iterations": int(table.iteration),
        "memory": len(memory),
        "capacity": table.capacity,
        "depth": table.depth,
    }
    arrays = [
        ("history", checkpoint.history),
        *((f"tallies/{name}", tally) for name, tally in table.tallies.items()),
        ("keys", table.keys),
        *zip(_COLUMNS, table.rows, strict=False),
        *((f"memory{index}", array) for index, array in enumerate(memory)),
    ]
    write_archive(path, TABLE_FORMAT, record, arrays)


def read_treeless(path: PathLike, rules: ArrayRules, name: str) -> TreelessCheckpoint:
    """Read a checkpoint, and check that it is whole and belongs to these rules."""
    record, arrays = read_archive(path, TABLE_FORMAT)
    try:
        memory = [arrays[f"memory{index}"] for index in range(record["memory"])]
        rows = Rows._make([*(arrays[column] for column in _COLUMNS), memory])
        progress = np.int64(record["iterations"]), tallies_in(arrays)
        table = Table(arrays["keys"], rows, *progress, record["capacity"], record["depth"])
        origin = record["game"], record["fingerprint"]["lines"]
        saved = TreelessCheckpoint(record["solver"], table, arrays["history"], *origin)
        is_whole = 0 < table.depth <= MAX_DEPTH and table.capacity <= MAX_INFOSETS + 1
        is_whole &= all(len(x) == len(table.keys) <= table.capacity for x in jax.tree.leaves(rows))
    except (KeyError, TypeError) as error:
        raise damaged(path) from error
    if not is_whole:
        raise damaged(path)
    saved.check_game(path, name, survey(rules, name, Scheme(0, 0)).fingerprint)
    return saved
