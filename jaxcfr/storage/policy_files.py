"""Policies in files.

`export_policy` writes JSON or CSV, with infosets and actions by name. `load_policy` reads that JSON
or any checkpoint.
"""

from __future__ import annotations

import csv
import functools
import json
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.game import Game
from jaxcfr.loading import compile_game
from jaxcfr.policy import Policy, uniform_policy
from jaxcfr.sampling.policy import SampledPolicy, snapshot_policy
from jaxcfr.sources import GameLike, GameSource, game_source
from jaxcfr.storage.archive import is_by_bucket, is_checkpoint, is_treeless
from jaxcfr.storage.checkpoint import read_policy
from jaxcfr.storage.treeless_checkpoint import read_treeless
from jaxcfr.utils.display import inert
from jaxcfr.utils.output_files import PathLike, check_format, check_outputs, replacing

_FORMAT = "jaxcfr-policy"
_VERSION = 1


class _Listing(NamedTuple):
    """One player's policy in flat lists."""

    infosets: Sequence[str]
    actions: Sequence[tuple[str, ...]]  # of each infoset
    probabilities: list[float]  # of all those actions, end to end


def check_export_path(path: PathLike) -> str:
    """Refuse a path that a policy cannot be exported to, or else give its format."""
    return check_format(path, ("json", "csv"), "export")


def export_policy(policy: Policy | SampledPolicy, path: PathLike) -> None:
    """Write a policy with its infosets and actions by name.

    Args:
        policy: such as `result.policy`.
        path: a .json file, which `load_policy` reads, or a .csv file with a row for each action.

    Raises:
        ValueError: if the path has another suffix, cannot be written, or is the game's own file.
        OutputError: if the write fails. Any file that was there stays as it was.
    """
    write = _write_json if check_export_path(path) == "json" else _write_csv
    if isinstance(policy, Policy):
        check_outputs({"the policy": path}, {"the game": policy.names and policy.names.host.file})
    write(policy, path)


@overload
def load_policy(game: Game, path: PathLike, *, current: bool = False) -> Policy: ...
@overload
def load_policy(
    game: GameLike, path: PathLike, *, current: bool = False
) -> Policy | SampledPolicy: ...
def load_policy(game: GameLike, path: PathLike, *, current: bool = False) -> Policy | SampledPolicy:
    """Read a policy from a checkpoint or a JSON file.

    Args:
        game: a compiled game, or anything that `load` takes. A hold'em spot reads the file of any
            spot with its tree, whatever that locked or merged.
        path: a checkpoint from `solve`, or JSON from `export_policy` or as `Policy.to_dict` gives.
        current: take a checkpoint's current policy, in place of the run's answer. That is the
            average, or for a rule with `last_iterate` the last iterate.

    Returns:
        The policy. The checkpoint of a run with no tree gives a `SampledPolicy`, unless the game
        is compiled.

    Raises:
        ValueError: if the file cannot be read, is damaged, or is for another game.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxcfr.export_policy(jaxcfr.uniform_policy("kuhn"), f"{folder}/policy.json")
        ...     jaxcfr.load_policy("kuhn", f"{folder}/policy.json").to_dict()[0]["J"]
        {'check': 0.5, 'bet': 0.5}
    """
    if is_checkpoint(path) and is_treeless(path):
        stated = GameSource(game.name, game.outline.rules) if isinstance(game, Game) else game
        name, rules, _ = game_source(stated)
        if not isinstance(rules, ArrayRules):
            raise ValueError(f"{path} is from another game: {name} is not stated as array rules")
        sampled = snapshot_policy(rules, read_treeless(path, rules, name).table, current)
        return sampled.to_policy(game) if isinstance(game, Game) else sampled
    game = compile_game(game, None, None, with_state=not is_by_bucket(path))
    if is_checkpoint(path):
        return read_policy(path, game, current)
    if current:
        raise ValueError(f"only a checkpoint holds a current policy, and {path} is not one")
    return _read_json(game, path)


def _read_json(game: Game, path: PathLike) -> Policy:
    """Read what `_write_json` writes, or the bare dict of a policy."""
    try:
        text = Path(path).expanduser().read_bytes()
        record = json.loads(text, object_pairs_hook=_unique_keys, parse_int=float)
    except (ValueError, RecursionError) as error:
        csv_note = " (CSV is for export only)" if Path(path).suffix.lower() == ".csv" else ""
        raise ValueError(
            f"{path} is neither a checkpoint nor valid JSON{csv_note}: {error}"
        ) from None
    if isinstance(record, dict) and record.get("format") == _FORMAT:
        if (version := record.get("version")) != _VERSION or version is True:
            raise ValueError(
                f"{path} has format version {reprlib.repr(version)}; jaxcfr reads {_VERSION}"
            )
        is_sampled = "game" not in record and isinstance(game.outline.rules, ArrayRules)
        record = _filled(game, record.get("policy")) if is_sampled else record.get("policy")
    try:
        return Policy.from_dict(game, record)
    except ValueError as error:
        raise ValueError(f"{path} is no policy for {game.name}: {error}") from None


def _filled(game: Game, named: Any) -> Any:
    """Add uniform play where a run with no tree lists nothing, as its table had no row there."""
    for player, uniform in uniform_policy(game).to_dict().items():
        if isinstance(named, dict) and isinstance(rows := named.get(str(player)), dict):
            named[str(player)] = uniform | rows
    return named


def _listings(policy: Policy | SampledPolicy) -> Iterator[_Listing]:
    """Each player's play. Nested dicts of a compiled game would take several times the memory."""
    if isinstance(policy, SampledPolicy):
        for rows in policy.to_dict().values():
            numbers = [number for row in rows.values() for number in row.values()]
            yield _Listing(list(rows), list(map(tuple, rows.values())), numbers)
        return
    for decisions, array in zip(policy.outline.players, policy.probabilities, strict=True):
        numbers = np.asarray(array).ravel()[decisions.flat_position[1:]].tolist()
        yield _Listing(decisions.flat.infosets, decisions.flat.actions, numbers)


def _write_json(policy: Policy | SampledPolicy, path: PathLike) -> None:
    """Write a line for each infoset by hand, since `json.dumps` indents several times slower."""
    head: dict[str, Any] = {"format": _FORMAT, "version": _VERSION}
    if isinstance(policy, Policy):
        head |= {
            "game": policy.names and policy.names.label,
            "fingerprint": {"names": policy.outline.names_digest},
        }
    encode = json.JSONEncoder(ensure_ascii=False).encode

    @functools.cache
    def template(actions: tuple[str, ...]) -> str:
        fields = (encode(action).replace("%", "%%") + ": %r" for action in actions)
        return "%s\n  %s: {" + ", ".join(fields) + "}"

    with replacing(path, "x", encoding="utf-8") as file:
        file.write(encode(head).removesuffix("}") + ', "policy": {')
        for player, (infosets, actions, probabilities) in enumerate(_listings(policy)):
            file.write(f'{"," if player else ""}\n "{player}": {{')
            numbers, comma = iter(probabilities), ""
            for infoset, names in zip(infosets, actions, strict=True):
                file.write(template(names) % (comma, encode(infoset), *islice(numbers, len(names))))
                comma = ","
            file.write("\n }")
        file.write("\n}}\n")


def _write_csv(policy: Policy | SampledPolicy, path: PathLike) -> None:
    inert_action = functools.cache(inert)
    # Excel needs the byte-order mark to read UTF-8. The codec utf-8-sig writes rows slowly.
    with replacing(path, "x", encoding="utf-8", newline="") as file:
        file.write("\N{BYTE ORDER MARK}")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["player", "infoset", "action", "probability"])
        for player, (infosets, actions, probabilities) in enumerate(_listings(policy)):
            owners = chain.from_iterable(map(repeat, map(inert, infosets), map(len, actions)))
            names = map(inert_action, chain.from_iterable(actions))
            writer.writerows(zip(repeat(player), owners, names, probabilities))


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object as a dict. Left alone, the parser would keep the last of two equal keys."""
    if len(record := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"it has the key {key[:200]!r} twice in one place")
    return record
