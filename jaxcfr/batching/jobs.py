"""The runs that a sweep asks for, and their labels."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from jaxcfr.batching.groups import Job
from jaxcfr.batching.settings import Variant, check_runs, distinct, variants
from jaxcfr.batching.table import FIGURES, Row
from jaxcfr.game import Game
from jaxcfr.loading import load
from jaxcfr.running.starting import precision

_COLUMNS = re.compile("|".join(("run", "game", "algorithm", *FIGURES, r"value_\d+")))


def listed(
    games: Any, algorithms: Any, settings: Any, seeds: Any, dtype: Any
) -> tuple[list[Job], list[Row]]:
    """Every run, and its labels. Bad settings are refused before any game is built."""
    dtype = None if dtype is None else precision(dtype)
    given = None if algorithms is None else variants(algorithms, settings, seeds)
    usual: dict[str, list[Variant]] = {}
    pairs: list[tuple[str, Variant]] = []
    jobs: list[Job] = []
    for label, game in _games(games):
        algorithm, usual_dtype = game.tree.defaults(None)
        game.tree.check_dtype(dtype or usual_dtype)
        if given is None and algorithm not in usual:
            usual[algorithm] = variants(algorithm, settings, seeds)
        chosen = given or usual[algorithm]
        check_runs(len(jobs) + len(chosen))
        pairs += [(label, variant) for variant in chosen]
        jobs += [Job(game, variant.solver, dtype or usual_dtype) for variant in chosen]
    blank = {name: None for _, variant in pairs for name in variant.settings}
    for name in filter(_COLUMNS.fullmatch, blank):
        raise ValueError(f"the setting {name} has the name of another column: rename it")
    return jobs, [
        {"run": n, "game": game, "algorithm": x.algorithm, **blank, **x.settings, "seed": x.seed}
        for n, (game, x) in enumerate(pairs)
    ]


def _games(given: Any) -> list[tuple[str, Game]]:
    if isinstance(given, Mapping):
        games = [load(game).master for game in given.values()]
        labels = list(map(str, given))
    else:
        several = type(given) in (list, tuple) and not (given and _is_row(given[0]))
        games = [load(game).master for game in (given if several else [given])]
        labels = [game.name for game in games]
    if not games:
        raise ValueError("a sweep needs at least one game")
    return list(zip(distinct(labels), games, strict=True))


def _is_row(item: Any) -> bool:
    """Whether a list that starts with this is one matrix."""
    is_list = type(item) in (list, tuple) or isinstance(item, np.ndarray)
    return is_list and all(isinstance(cell, Real) for cell in item)


def names_of(labels: list[Row]) -> list[str]:
    """What tells each run from the others."""
    keys = [key for key in labels[0] if key != "run" and len({x[key] for x in labels}) > 1]

    def name(row: Row) -> str:
        cells = ((key, row[key]) for key in keys if row[key] is not None)
        words = [x if key in ("game", "algorithm") else f"{key}={x}" for key, x in cells]
        return " ".join(words or [row["algorithm"]])

    return distinct(list(map(name, labels)))
