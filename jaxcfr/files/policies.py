"""Policies as JSON and CSV, with infosets and actions by name."""

import csv
import json
from collections import Counter
from pathlib import Path
from typing import Any, overload

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.files.atomic import PathLike, check_format, replacing
from jaxcfr.files.checkpoint import is_treeless, read_checkpoint
from jaxcfr.files.treeless import read_treeless
from jaxcfr.game import Game
from jaxcfr.loading import load
from jaxcfr.policy import Policy
from jaxcfr.sampling.policy import SampledPolicy
from jaxcfr.sampling.tables import table_policy
from jaxcfr.solvers.portable import portable_policy
from jaxcfr.statements import statement

_FORMAT = "jaxcfr-policy"
_VERSION = 1


def check_export_path(path: PathLike) -> str:
    """The policy's format."""
    return check_format(path, ("json", "csv"), "export")


def export_policy(policy: Policy | SampledPolicy, path: PathLike) -> None:
    """Write a policy as JSON or CSV, by the path's suffix."""
    if check_export_path(path) == "json":
        record: dict[str, Any] = {"format": _FORMAT, "version": _VERSION}
        if isinstance(policy, Policy):
            record |= {"game": policy.tree.name, "fingerprint": {"names": policy.tree.names_digest}}
        record["policy"] = policy.to_dict()
        with replacing(path, "x", encoding="utf-8") as file:
            file.write(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
        return
    # Excel needs the byte-order mark to read UTF-8.
    with replacing(path, "x", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["player", "infoset", "action", "probability"])
        writer.writerows(
            (player, _inert(infoset), _inert(action), probability)
            for player, infosets in policy.to_dict().items()
            for infoset, actions in infosets.items()
            for action, probability in actions.items()
        )


@overload
def load_policy(game: Game, path: PathLike, *, current: bool = False) -> Policy: ...
@overload
def load_policy(game: object, path: PathLike, *, current: bool = False) -> Any: ...
def load_policy(game: Any, path: PathLike, *, current: bool = False) -> Policy | SampledPolicy:
    """Read a policy from a checkpoint or a JSON file.

    The checkpoint of a run with no tree gives a `SampledPolicy`, unless the game is compiled.

    Args:
        current: take a checkpoint's current policy instead of its average.
    """
    if is_checkpoint(path) and is_treeless(path):
        name, rules = (game.name, game.tree.rules) if isinstance(game, Game) else statement(game)
        if not isinstance(rules, ArrayRules):
            raise ValueError(f"{path} is from another game: {name} is not stated as array rules")
        sampled = table_policy(rules, read_treeless(path, rules, name).table, current)
        return sampled.to_policy(game) if isinstance(game, Game) else sampled
    game = load(game)
    if is_checkpoint(path):
        return portable_policy(game, read_checkpoint(path, game.tree).learners, current)
    if current:
        raise ValueError(f"only a checkpoint holds a current policy, and {path} is not one")
    try:
        record = json.loads(Path(path).expanduser().read_bytes(), object_pairs_hook=_unique_keys)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        csv_note = " (CSV is for export only)" if Path(path).suffix.lower() == ".csv" else ""
        raise ValueError(
            f"{path} is neither a checkpoint nor valid JSON{csv_note}: {error}"
        ) from None
    if isinstance(record, dict) and record.get("format") == _FORMAT:
        if record.get("version") != _VERSION:
            raise ValueError(
                f"{path} has format version {record.get('version')!r}; jaxcfr reads {_VERSION}"
            )
        record = record.get("policy")
    try:
        return Policy.from_dict(game, record)
    except ValueError as error:
        raise ValueError(f"{path} is no policy for {game.name}: {error}") from None


def is_checkpoint(path: PathLike) -> bool:
    """Whether a file begins as a checkpoint does. Checkpoints may have any name."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(2) == b"PK"
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the policy file has the key {key!r} twice in one place")
    return record


def _inert(text: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text
