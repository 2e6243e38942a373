"""The checkpoints of runs that built no tree. docs/guides/files.md has the format.

Such a file holds the rows of the table that are in use, each under the key of its infoset. With no
names or payoffs to hash, its fingerprint comes from the rules' fields and from some lines of play.
"""

import dataclasses

import jax
import numpy as np

from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.sampling.infoset_index import key_length
from jaxcfr.sampling.infoset_table import MAX_INFOSETS, InfosetRows, TableSnapshot
from jaxcfr.sampling.rollouts import MAX_DEPTH, Fingerprint, summarise_rollouts
from jaxcfr.sampling.sampler import SamplingScheme
from jaxcfr.storage.archive import TABLE_FORMAT, Archive, is_count, is_text, open_archive
from jaxcfr.storage.run_record import RunRecord, check_rule_state, read_run, write_run
from jaxcfr.utils.output_files import PathLike

_COLUMNS = InfosetRows._fields[:-1]
# A table starts with under this many bytes, and grows to under so many times the rows in use. A
# file that claims a larger capacity is damaged, and could fill the memory.
_FIRST_BYTES, _MOST_SPARE = 2**27, 8


@dataclasses.dataclass(frozen=True)
class TreelessCheckpoint(RunRecord):
    """A run that built no tree. Its history has NaN for what was not measured.

    Attributes:
        table: the state. From a file, the rule's state in it is a list of its arrays.
        game: the name of the game.
        fingerprint: tells that game from others.
    """

    table: TableSnapshot
    game: str
    fingerprint: Fingerprint


def write_treeless(path: PathLike, checkpoint: TreelessCheckpoint) -> None:
    """Write the checkpoint of a run that built no tree."""
    table = checkpoint.table
    rule_state = jax.tree.leaves(table.rows.rule_state)
    entries = {
        "game": checkpoint.game,
        "fingerprint": checkpoint.fingerprint,
        "memory": len(rule_state),
        "capacity": table.capacity,
        "depth": table.depth,
    }
    arrays = [
        ("keys", table.keys),
        *zip(_COLUMNS, table.rows, strict=False),
        *((f"memory{index}", array) for index, array in enumerate(rule_state)),
    ]
    write_run(path, TABLE_FORMAT, checkpoint, entries, arrays)


def read_treeless(path: PathLike, rules: ArrayRules, name: str) -> TreelessCheckpoint:
    """Read a checkpoint, and check that it is whole and belongs to these rules."""
    with open_archive(path, TABLE_FORMAT) as archive:
        found, run = summarise_rollouts(rules, name, SamplingScheme(0, 0)), read_run(archive)
        archive.require(run.solver, "its record has no solver")
        game, _ = (archive.entry(key, is_text) for key in ("game", "fingerprint.lines"))
        fingerprint = archive.record["fingerprint"]
        check_game(path, game, fingerprint, name, found.fingerprint)
        table = _read_table(archive, run, rules, found.actions)
        return TreelessCheckpoint(**vars(run), table=table, game=game, fingerprint=fingerprint)


def check_game(source: object, saved: str, then: Fingerprint, name: str, now: Fingerprint) -> None:
    """Raise unless a saved run's game, by name and fingerprint, is the present one.

    A field that only one fingerprint has is let pass, since the class may have gained it.
    """
    if differing := [key for key in now if then.get(key, now[key]) != now[key]]:
        raise ValueError(
            f"{source} is from another game: {saved[:200]} and {name} differ in their "
            + differing[-1]
        )


def _read_table(archive: Archive, run: RunRecord, rules: ArrayRules, actions: int) -> TableSnapshot:
    """Read the table, and check that its arrays fit each other and the rules."""
    with jax.enable_x64(True):
        words = key_length(rules)
    keys = archive.array("keys", (None, words), ["u4"])
    count, shape = len(keys), (len(keys), actions)
    archive.require(count and keys[:, 0].max() < rules.num_players, "its keys name no player")
    rows = InfosetRows(
        legal=archive.array("legal", shape, ["b1"]),
        strategy=archive.weights("strategy", shape),
        average=archive.weights("average", shape),
        reach=archive.weights("reach", (count,)),
        visits=archive.array("visits", (count,), ["i4"]),
        rule_state=[
            archive.array(f"memory{index}", None, None)
            for index in range(archive.entry("memory", is_count))
        ],
    )
    has_rows = all(x.shape[:1] == (count,) for x in rows.rule_state)
    archive.require(has_rows, "its memory has other rows")
    archive.require(rows.visits.min() >= 0, "its visits are negative")
    played = (rows.strategy + rows.average) > 0
    is_legal = rows.legal[1:].any(axis=1).all() and not (played & ~rows.legal).any()
    archive.require(is_legal, "it plays actions that are not legal")
    for index, array in enumerate(rows.rule_state):
        check_rule_state(archive, run, index, array)

    row_bytes = sum(x.nbytes for x in (keys, *jax.tree.leaves(rows))) // count
    most = min(max(_FIRST_BYTES // row_bytes, _MOST_SPARE * count), MAX_INFOSETS + 1)
    capacity = archive.entry("capacity", lambda x: is_count(x) and count <= x <= most)
    depth = archive.entry("depth", lambda x: is_count(x) and 0 < x <= MAX_DEPTH)
    return TableSnapshot(keys, rows, np.int64(run.iterations), run.extras, capacity, depth)
