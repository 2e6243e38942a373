"""The arguments and options that several commands share, and the game and policy that they name."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import jaxcfr
from jaxcfr.sources import GameSource, game_source
from jaxcfr.utils.defaults import DEFAULT_ITERATIONS

Spec = Annotated[
    str,
    typer.Argument(
        metavar="GAME",
        help="Such as 'leduc(ranks=5)', openspiel:liars_dice, or a file: .toml, .efg, .nfg, .csv. "
        "A table may take options, as in 'table.csv(labels=both, decimal=comma)'.",
    ),
]
PolicyFile = Annotated[
    Path | None, typer.Argument(help="A checkpoint or a JSON policy; uniform play without one.")
]
PolicySource = Annotated[str, typer.Argument(help="A checkpoint, a JSON policy, or uniform.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Current = Annotated[
    bool, typer.Option("--current", help="Use a checkpoint's current policy, not its average.")
]
Iterations = Annotated[
    int | None,
    typer.Option(help=f"The total.  [default: {DEFAULT_ITERATIONS} if no other limit is set]"),
]
TimeLimit = Annotated[float | None, typer.Option(help="Stop after so many seconds.")]
CheckEvery = Annotated[int | None, typer.Option(help="Iterations between checks.")]
Dtype = Annotated[str | None, typer.Option(help="float64, or float32 as is usual for hold'em.")]
Devices = Annotated[
    int | None,
    typer.Option(min=1, max=1024, metavar="N", help="Share the work among N GPUs or CPU cores."),
]
MaxHistories = Annotated[
    float | None, typer.Option(metavar="N", help="The largest tree to accept.  [default: 2e7]")
]
MaxBytes = Annotated[
    float | None,
    typer.Option(
        metavar="N", help="The most memory for a hold'em spot, such as 8e9.  [default: all]"
    ),
]


def refuse(options: Mapping[str, object], reason: str) -> None:
    """Raise if any of the options was given, since ignoring one would mislead."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"--{name} {reason}")


def load_game(
    spec: str | GameSource,
    max_histories: float | None,
    max_bytes: float | None,
    with_state: bool = True,
) -> jaxcfr.Game:
    """Compile the command's game, and refuse a limit on its size that would not apply to it."""
    from jaxcfr.loading import compile_game  # it imports JAX

    stated = game_source(spec)
    if not isinstance(stated.rules, jaxcfr.holdem.Spot):
        refuse({"max-bytes": max_bytes}, "is for hold'em spots; other games take --max-histories")
    elif max_histories is not None:
        raise ValueError("--max-histories does not limit a hold'em spot: use --max-bytes")
    elif max_bytes is not None and not max_bytes > 0:
        raise ValueError(f"--max-bytes must be above 0, not {max_bytes:g}")
    return compile_game(stated, max_histories, max_bytes, with_state)


def read_policy(game: jaxcfr.Game, path: Path | None, current: bool) -> jaxcfr.Policy:
    """The policy in a file, or uniform play if the command names none."""
    if path is None:
        if current:
            raise ValueError("--current needs a checkpoint")
        return jaxcfr.uniform_policy(game)
    return jaxcfr.load_policy(game, path, current=current)
