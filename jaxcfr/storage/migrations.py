"""Read the checkpoints of the method `pruning` as those of the methods that took its place.

Its rule was regret matching, or with `plus` a form of CFR+ whose regrets could be negative. Its
average was the sum of t^gamma times each plan, where ours gives the last plan the weight 1.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcfr.solvers.unpadding import UnpaddedState
from jaxcfr.storage.archive import Archive, is_flag, is_number
from jaxcfr.storage.run_record import RunRecord
from jaxcfr.utils.pieces import LazyRows, Rows

# For each setting of `pruning`, how many arrays the rule kept, and the places of those we need.
_COUNTS = {"partial": 7, "regret": 12, "response": 14}
_REGRETS, _ACTIVE, _REVIEWED, _WON, _EARLIER_WON = 0, 1, 6, 8, 13
_TALLIES = "touched", "full", "live", "reviewed", "settled"


def migrated(
    archive: Archive, run: RunRecord
) -> tuple[RunRecord, Callable[[UnpaddedState], UnpaddedState]]:
    """A run's record as it would be written today, and what makes each player's state so."""
    if (run.solver.get("method"), run.solver.get("rule")) != ("pruning", "drowsy"):
        return run, lambda state: state
    kind = archive.entry("solver.settings.pruning", list(_COUNTS).__contains__)
    plus = archive.entry("solver.settings.plus", is_flag)
    gamma = archive.entry("solver.options.gamma", lambda x: is_number(x) and x in (0, 1))
    old = {name: archive.array(f"tallies/{name}", (), None) for name in _TALLIES}
    scale = 1 / max(run.iterations, 1) ** gamma
    # The values since the last review were summed with equal weights.
    mean_weight = (scale * (run.iterations + 1 + float(old["reviewed"])) / 2) ** gamma

    options = {key: x for key, x in run.solver["options"].items() if key != "caution"}
    method, extras = "partial-pruning", {"touched": old["touched"], "live": old["full"]}
    if kind != "partial":
        options = run.solver["options"] | {"whole_run": kind == "response"}
        method = "regret-pruning"
        extras |= {
            "full": old["full"],
            "due": np.asarray(max(run.iterations, 1), old["reviewed"].dtype),
            "reviewed": old["settled"] * scale * (kind == "regret"),
            "kept": np.ones_like(old["full"]),
        }
    rule = "regret-matching+" if plus else "regret-matching"
    solver = run.solver | {"method": method, "options": options, "rule": rule, "settings": {}}

    def of_player(state: UnpaddedState) -> UnpaddedState:
        if arrays := state.rule_state:
            archive.require(len(arrays) == _COUNTS[kind], "it lacks arrays of its rule")
            regrets, active = arrays[_REGRETS], arrays[_ACTIVE]
            regrets = _lazily(lambda x: x.clip(0), regrets) if plus else regrets
            if kind == "partial":
                arrays = [regrets]
            elif kind == "regret":
                won, reviewed = _times(mean_weight, arrays[_WON]), _times(scale, arrays[_REVIEWED])
                arrays = [regrets, active, won, regrets, reviewed]
            else:
                arrays = [regrets, active, _lazily(np.add, arrays[_WON], arrays[_EARLIER_WON])]
        return state._replace(average=_times(scale, state.average), rule_state=arrays)

    return dataclasses.replace(run, solver=solver, extras=extras), of_player


def _times(factor: float, array: Rows) -> LazyRows:
    return _lazily(lambda x: factor * x, array)


def _lazily(function: Callable[..., Any], *arrays: Rows) -> LazyRows:
    """An elementwise function of arrays, which may be too large to read whole."""
    return LazyRows(
        arrays[0].shape, arrays[0].dtype, lambda rows: function(*(x[rows] for x in arrays))
    )
