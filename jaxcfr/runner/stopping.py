"""When a run is checked, and when it ends.

A run ends at its target, its count of iterations or its time limit. One with a target and no count
could go on for ever, so it also ends at a stall: when the exploitability has stopped falling, as it
does at the limit of the precision, with lossy buckets, or in a game where CFR cycles.
"""

import math
import statistics
from typing import Any

import numpy as np

from jaxcfr.compiler.outline import Outline
from jaxcfr.runner.result import Check
from jaxcfr.utils.defaults import DEFAULT_ITERATIONS

# A stall is a fall of less than a tenth while the iteration count grows by the factor `_WINDOW`.
# None is looked for before `_FIRST_STALL` iterations.
_STALLED = 0.9
_WINDOW, _FIRST_STALL = 4, 10_000
# Where CFR is proven to converge, a plateau above rounding level will most likely end, so it gets
# far longer.
_PROVEN_WINDOW, _FIRST_PROVEN_STALL = 30, 300_000
# Under sampling, noise hides progress until there have been so many traversals.
_FIRST_SAMPLED_STALL = 50_000_000
# Lossy buckets leave a floor, so a stall is looked for from these iterations and traversals on.
_FIRST_LOSSY_STALL, _FIRST_LOSSY_SAMPLED_STALL = 200, 5_000_000
# Checks are forecast between these iterations, and come before the count has grown by this factor.
_FIRST_FORECAST, _LAST_FORECAST, _MOST_GROWTH = 10, 2_000, 3
# However costly checks are, one comes by this iteration, and then in each `_WINDOW`.
_LATEST_FIRST_CHECK = 100


def next_check(done: int, every: int | None) -> int:
    """The next iteration to check: 1, 2, 5, 10, 20, 30, ... and later every 4% to 10%."""
    if every is None:
        if done < 10:
            return min(count for count in (1, 2, 5, 10) if count > done)
        power = 10 ** max(len(str(done)) - 2, 1)
        every = max(m * power for m in (1, 2, 5) if m == 1 or 10 * m * power <= done)
    return (done // every + 1) * every


def forecast_check(checks: list[Check], done: int, target: float) -> int:
    """The next iteration to check, where checks cost much and only the last one matters.

    It is where the target would be met if the exploitability fell as the square of the iterations.
    That is faster than is usual, so the checks close in from below.
    """
    if done < _FIRST_FORECAST or not checks:
        return max(done + 1, _FIRST_FORECAST)
    last = checks[-1]
    growth = min(math.sqrt(last.exploitability / target), _MOST_GROWTH)
    # A long run is checked as often as usual, which shows a stall and by then costs little.
    latest = max(_LAST_FORECAST, next_check(done, None))
    return min(max(math.ceil(last.iteration * growth), done + max(done // 25, 2)), latest)


def parse_target(target: Any) -> tuple[Any, bool]:
    """A target's number, and whether it is a percentage."""
    if not isinstance(target, str):
        return target, False
    try:
        return float(target.strip().removesuffix("%")), target.strip().endswith("%")
    except ValueError:
        raise ValueError(f"target must be a number or a percentage, not {target!r}") from None


def in_payoff_units(target: float | str | None, outline: Outline) -> float | None:
    """A target as a number, even if it was given as a percentage of the pot."""
    number, is_percentage = parse_target(target)
    if not is_percentage:
        return None if number is None else float(number)
    if outline.pot is None:
        raise ValueError(
            f"the target {target} is a share of the pot, and {outline.name} has no pot"
        )
    return float(number * outline.pot / 100)


class Stopping:
    """Decides at each check whether a run is over.

    Attributes:
        iterations: the total at which it ends; vast if there is no such limit.
        time_limit: the seconds at which it ends, or infinity.
    """

    def __init__(
        self,
        outline: Outline | None,
        dtype: str,
        done: int,
        iterations: int | None,
        target: float | None,
        time_limit: float | None,
        batch: int | None = None,
        lossy: bool = False,
        costly_checks: bool = False,
        least_gap: int = 1,
    ) -> None:
        """Refuse limits that a resumed run has passed already.

        Args:
            outline: None if there is none, and then there can be no target.
            done: the iterations before a resume.
            batch: the traversals in an iteration, if they are sampled.
            lossy: whether the game has buckets that lose information.
            costly_checks: whether to check only as often as it takes to find the target.
            least_gap: the iterations between checks, below which the checks would take longest.
        """
        if iterations is not None and iterations < done:
            raise ValueError(
                f"iterations is the total, and the run to resume has already done {done:,}, "
                f"more than {iterations:,}"
            )
        sizes = np.zeros(0) if outline is None else outline.payoff_sizes
        typical = float(np.median(sizes)) if sizes.size else 0.0
        # A check cannot tell an exploitability below `noise` from 0. One below `rounding_level` may
        # be all that the state's precision allows.
        self.noise = 8 * float(np.finfo(np.float64).eps) * typical
        self.rounding_level = 1_000 * float(np.finfo(dtype).eps) * typical
        # A payoff that is k times the typical one leaves regrets that take k times as long to fade.
        skew = float(sizes.max()) / typical if typical else 1
        self.patience = _FIRST_PROVEN_STALL * skew
        self.outline, self.dtype, self.target = outline, dtype, target
        self.time_limit = math.inf if time_limit is None else time_limit
        self.measurable = target is not None and target >= self.noise
        self.may_stall = iterations is None and self.measurable
        if iterations is None and time_limit is None and not self.measurable:
            iterations = done + DEFAULT_ITERATIONS
        self.iterations = 2**63 - 1 if iterations is None else int(iterations)
        self.sampled = batch is not None
        self.lossy, self.least_gap = lossy, least_gap
        self.forecasts = costly_checks and self.measurable and not (lossy or self.sampled)
        first = max(_FIRST_LOSSY_STALL, 10 * skew) if lossy else _FIRST_STALL
        traversals = _FIRST_LOSSY_SAMPLED_STALL if lossy else _FIRST_SAMPLED_STALL
        self.next_stall_test = max(first, traversals // batch if batch else 0)

    def next_check(self, checks: list[Check], done: int, every: int | None) -> int:
        """The iteration of the next check."""
        if every is not None:
            return min(next_check(done, every), self.iterations)
        soonest = min(done + self.least_gap, max(_WINDOW * done, _LATEST_FIRST_CHECK))
        if self.forecasts and self.target:
            return min(max(forecast_check(checks, done, self.target), soonest), self.iterations)
        return min(next_check(soonest - 1, None), self.iterations)

    def converged(self, check: Check) -> bool:
        """Whether this check meets a target that can be measured."""
        return self.target is not None and self.measurable and check.exploitability <= self.target

    def reason(self, checks: list[Check], seconds: float) -> str:
        """Why the run ends at the latest check, or "" if it goes on."""
        if self.converged(checks[-1]):
            return "the target was met"
        if checks[-1].iteration >= self.iterations:
            reason = "the iteration count was reached"
        elif seconds >= self.time_limit:
            reason = "the time limit was reached"
        else:
            return self._stall(checks)
        if self.target is not None and not self.measurable:
            reason += f"; a target below rounding noise ({self.noise:.1g}) cannot be confirmed"
        return reason

    def _stall(self, checks: list[Check]) -> str:
        """Why progress has stopped, or "" if it has not or it is too early to say."""
        now = checks[-1]
        if self.outline is None or not self.may_stall or now.iteration < self.next_stall_test:
            return ""
        self.next_stall_test = now.iteration * 5 // 4
        rounding = now.exploitability < self.rounding_level
        proven = self.outline.is_constant_sum and not rounding and not self.lossy
        if proven and now.iteration < self.patience:
            return ""

        # Medians, because exploitability dips far below its trend at single iterations.
        window = _PROVEN_WINDOW if proven or (self.sampled and not rounding) else _WINDOW
        middle = now.iteration / window
        recent = [c.exploitability for c in checks if middle < c.iteration]
        earlier = [c.exploitability for c in checks if middle / window < c.iteration <= middle]
        if not earlier or statistics.median(recent) < _STALLED * statistics.median(earlier):
            return ""
        if rounding:
            cause = f"the precision of {self.dtype} allows no better"
        elif self.lossy:
            # Go on if twice the last window's fall would still reach the target.
            if 3 * statistics.median(recent) - 2 * statistics.median(earlier) < (self.target or 0):
                return ""
            cause = "these buckets let this algorithm get no closer; use finer ones"
        elif proven:
            cause = "this rule converges slowly or not at all; set iterations to go on"
        else:
            cause = "CFR need not converge unless a game has two players and constant sum"
        return f"progress stopped near {statistics.median(recent):.2g}: {cause}"
