"""`jaxcfr show`: a policy, infoset by infoset."""

from pathlib import Path
from typing import Any

import jaxcfr
from jaxcfr.cli.terminal import print_table, say
from jaxcfr.files.checkpoint import read_checkpoint
from jaxcfr.files.policies import is_checkpoint
from jaxcfr.solvers.portable import portable_regrets


def infoset_rows(
    game: jaxcfr.Game, policy: jaxcfr.Policy, path: Path | None, player: int | None, part: str
) -> list[dict[str, Any]]:
    """One record for each infoset that is asked for, with regrets if the file has them."""
    players = range(game.num_players) if player is None else [game.check_player(player)]
    report = jaxcfr.inspect(game, policy)
    rows: list[dict[str, Any]] = [
        {"player": p, "infoset": name, **infoset._asdict()}
        for p in players
        for name, infoset in report[p].items()
        if part in name
    ]
    if part and not rows:
        raise ValueError(f"no infoset's name contains {part!r}")
    saved = read_checkpoint(path, game.tree) if path and is_checkpoint(path) else None
    if saved and saved.solver:
        regrets = portable_regrets(game, saved.learners)
        for row in rows:
            row["regrets"] = regrets[row["player"]][row["infoset"]]
    return rows


def print_rows(rows: list[dict[str, Any]], limit: int) -> None:
    """Print one line per action, naming each infoset on its first."""
    columns = {"probabilities": "probability", "action_values": "cf value"}
    if rows and "regrets" in rows[0]:
        columns["regrets"] = "regret"
    table = [["player", "own reach", "others' reach", "action", *columns.values(), "infoset"]]
    for row in rows[:limit]:
        left = [str(row["player"]), f"{row['own_reach']:.4g}", f"{row['others_reach']:.4g}"]
        name = row["infoset"]
        for action, probability in row["probabilities"].items():
            numbers = (f"{row[key][action]: .4g}" for key in list(columns)[1:])
            table.append([*left, action, f"{probability:.4f}", *numbers, name])
            left, name = ["", "", ""], ""
    print_table(table)
    if len(rows) > limit:
        say(f"{limit:,} of {len(rows):,} infosets; see --infoset, --player and --limit")
