"""`jaxcfr show`: a policy infoset by infoset. A hold'em range is printed by `ranges.py`."""

from __future__ import annotations

import enum
import itertools
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import jaxcfr
from jaxcfr.cli import options
from jaxcfr.cli.options import load_game, read_policy, refuse
from jaxcfr.cli.output import check_outputs, print_table, report, say
from jaxcfr.sources import GameSource, game_source
from jaxcfr.utils.checks import check_player

_USUAL_LIMIT = 50


class Metric(enum.StrEnum):
    strategy = "strategy"
    ev = "ev"
    equity = "equity"


def show(
    game: options.Spec,
    policy: options.PolicyFile = None,
    player: Annotated[int | None, typer.Option(help="Only this player.")] = None,
    infoset: Annotated[
        str | None, typer.Option(help="Only infosets whose name contains this.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="The most infosets.  [default: 50; all with --json]")
    ] = None,
    line: Annotated[
        str | None, typer.Option(help="Hold'em: the play so far, such as 'check bet100 call 7d'.")
    ] = None,
    metric: Annotated[
        Metric | None, typer.Option(help="Hold'em: what the grid shows.  [default: strategy]")
    ] = None,
    hands: Annotated[
        str | None, typer.Option(help="Hold'em: list these hands, such as 'AKs,TT+'.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Hold'em: write the whole range: .csv, .png, .svg, .pdf.")
    ] = None,
    current: options.Current = False,
    max_histories: options.MaxHistories = None,
    max_bytes: options.MaxBytes = None,
    as_json: options.Json = False,
) -> None:
    """Show a policy by infoset, or a hold'em range at one line of play."""
    from jaxcfr.cli.ranges import RangeRequest, show_spot
    from jaxcfr.storage.archive import is_by_bucket, is_checkpoint, is_treeless

    stated = game_source(game)
    if isinstance(stated.rules, jaxcfr.holdem.Spot):
        reason = "does not apply to a hold'em spot: choose with --line and --hands"
        refuse({"player": player, "infoset": infoset, "limit": limit}, reason)
        check_outputs({"--export": export}, [game], {"the policy": policy})
        request = RangeRequest(policy, current, line, metric, hands, export, as_json)
        show_spot(load_game(stated, max_histories, max_bytes, not is_by_bucket(policy)), request)
        return
    reason = f"is for hold'em spots, and {game} is not one"
    refuse({"line": line, "metric": metric, "hands": hands, "export": export}, reason)
    limit = _USUAL_LIMIT if limit is None and not as_json else limit
    selection = player, infoset or "", limit
    if policy is not None and is_checkpoint(policy) and is_treeless(policy):
        listing = _list_sampled(stated, policy, current, *selection)
    else:
        compiled = load_game(stated, max_histories, max_bytes)
        listing = _list_compiled(compiled, policy, current, *selection)
    if as_json:
        report({"game": listing.game, "infosets": listing.rows}, as_json)
        return
    _print_rows(listing)
    if limit == len(listing.rows) < listing.total:
        say(f"{limit:,} of {listing.total:,} infosets; see --infoset, --player and --limit")


class _InfosetListing(NamedTuple):
    """Some infosets of a policy, and the columns in which people read them."""

    game: str
    rows: list[dict[str, Any]]  # one for each infoset, as `--json` prints it
    total: int  # how many infosets the rows were taken from
    infoset_columns: dict[str, tuple[str, str]]  # heading -> a key of the rows, and its format
    action_columns: dict[str, str]  # heading -> a key under which a row has a number per action


def _list_compiled(
    game: jaxcfr.Game,
    path: Path | None,
    current: bool,
    player: int | None,
    part: str,
    limit: int | None,
) -> _InfosetListing:
    """Infosets with `part` in their name, in order, with reach, values and any regrets."""
    count = game.num_players
    players = range(count) if player is None else [check_player(player, count)]
    chosen = [(p, name) for p in players for name in game.infosets(p) if part in name]
    if part and not chosen:
        raise ValueError(f"no infoset's name contains {part!r}")
    policy, regrets = _read(game, path, current)
    figures = jaxcfr.inspect(game, policy)
    rows = [
        {"player": p, "infoset": name, **figures[p][name]._asdict()}
        | ({"regrets": regrets[p][name]} if regrets else {})
        for p, name in chosen[:limit]
    ]
    reach = {"own reach": ("own_reach", ".4g"), "others' reach": ("others_reach", ".4g")}
    by_action = {"cf value": "action_values"} | ({"regret": "regrets"} if regrets else {})
    return _InfosetListing(game.name, rows, len(chosen), reach, by_action)


def _read(game: jaxcfr.Game, path: Path | None, current: bool) -> tuple[jaxcfr.Policy, Any]:
    """The policy, and any regrets by name."""
    from jaxcfr.host_game import Names
    from jaxcfr.solvers.unpadding import unpadded_policy, unpadded_regrets
    from jaxcfr.storage.archive import is_checkpoint
    from jaxcfr.storage.checkpoint import read_checkpoint

    if path is None or not is_checkpoint(path):
        return read_policy(game, path, current), None
    saved = read_checkpoint(path, game.outline)
    regrets = unpadded_regrets(game, saved.player_states)
    return unpadded_policy(Names(game.host), saved.player_states, current), regrets


def _list_sampled(
    stated: GameSource, path: Path, current: bool, player: int | None, part: str, limit: int | None
) -> _InfosetListing:
    """The infosets of a run that built no tree, from the most visited down."""
    policy = jaxcfr.load_policy(stated, path, current=current)
    assert isinstance(policy, jaxcfr.SampledPolicy)
    if player is not None:
        check_player(player, stated.rules.num_players)
    matches = (row for row in policy.infosets() if player in (None, row[0]) and part in row[1])
    rows = [row._asdict() for row in itertools.islice(matches, limit)]
    if part and not rows and limit != 0:
        raise ValueError(f"no infoset that was sampled has a name that contains {part!r}")
    return _InfosetListing(stated.name, rows, len(policy), {"visits": ("visits", ",")}, {})


def _print_rows(listing: _InfosetListing) -> None:
    """Print one line per action, naming each infoset on its first."""
    _, rows, _, by_infoset, by_action = listing
    table = [["player", *by_infoset, "action", "probability", *by_action, "infoset"]]
    for row in rows:
        left = [str(row["player"]), *(format(row[key], form) for key, form in by_infoset.values())]
        name = row["infoset"]
        for action, probability in row["probabilities"].items():
            numbers = (f"{row[key][action]: .4g}" for key in by_action.values())
            table.append([*left, action, f"{probability:.4f}", *numbers, name])
            left, name = [""] * len(left), ""
    print_table(table)
