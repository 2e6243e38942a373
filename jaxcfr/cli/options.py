"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Current = Annotated[
    bool, typer.Option("--current", help="Use a checkpoint's current policy, not its average.")
]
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
