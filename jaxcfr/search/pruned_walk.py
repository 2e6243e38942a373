"""Search of Python or OpenSpiel states with pruning, by the steps in `windows.py`.

`Walker` asks a state for its next child only when it has finished the one before. So the two
generators here read as the recursive algorithm, in which each `yield` is a call: its arguments go
in `request`, and its result comes back in `interval`. The stack is the walker's own.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcfr.compiler.size_limits import MARGIN, TooLarge, estimate_sizes
from jaxcfr.compiler.walk import Actions, Children, Outcomes, checked_probabilities
from jaxcfr.search.results import CAUSES, Fault, TreeSearchResult
from jaxcfr.search.state_walk import SMALLER_DEPTH, SearchWalker, WalkTask, not_finite
from jaxcfr.search.windows import (
    HIGH,
    LOW,
    Ends,
    Intervals,
    PruningOptions,
    is_cut,
    is_outside,
    is_unbalanced,
    outcome_window,
    root_result,
    with_moves_left,
)

# The built-in `max` and `min` take several times as long.
_FLOATS = Intervals(lambda a, b: a if a > b else b, lambda a, b: a if a < b else b)
_UNSEARCHED = (-math.inf, -math.inf), (math.inf, math.inf)  # each player's best of no moves
_TRIAL_STATES = 200_000  # a search this small is not worth an estimate


class PrunedWalker(SearchWalker):
    """Visits only the states that can matter to the root."""

    def __init__(self, task: WalkTask, pruning: PruningOptions) -> None:
        super().__init__(task)
        self.bounds: Ends = tuple(pruning.bounds.tolist())
        self.least, self.most = np.nan_to_num(pruning.bounds).tolist()  # finite, unlike the bounds
        self.sign = 1 if self.players == 1 else -1  # of the last player's value
        self.rounds = (True, False) if pruning.probes else (False,)  # whether each only probes
        self.every_action = bool(pruning.every_action)
        # For the next state: its window, whether to stop after one move, and what an earlier probe
        # of it had searched.
        self.request: tuple[Ends, bool, Ends | None] = (-math.inf, math.inf), False, None
        self.interval = self.bounds  # of the state that was finished last
        self.searched: Ends | None = None  # its best move's interval, if it was probed
        self.after_root: dict[int, Ends] = {}  # the interval after each move, by its place
        self.is_at_root = True
        self.repeats = 0  # visits to a child that chance has visited before
        self.next_estimate: float = _TRIAL_STATES

    def search(self) -> TreeSearchResult:
        visited, self.next_estimate = self.run(self.task.depth), math.inf
        self.check_size(visited, visited)
        moves = np.full((len(self.first_moves()), 2), np.nan)
        for place, interval in self.after_root.items():
            moves[place] = interval
        mover, every_action = np.array(self.rules.player(self.rules.root)), self.every_action
        found: Any = root_result(mover, np.array(self.interval), moves, self.players, every_action)
        # Adding 0 turns player 1's -0.0 into 0.0.
        return self.result(found[0] + 0, found[1], found[2] + 0, visited - self.repeats)

    def leaf(
        self, state: Any, is_terminal: bool, sequences: tuple[int, ...], chance: float, level: int
    ) -> None:
        values = self.values_at(state, is_terminal)
        value = values[0]
        # The checks allow for rounding, which is slow, so values that need no allowance skip them.
        if not (self.least <= value <= self.most and values[-1] == self.sign * value):
            self.check_values(values.tolist(), state)
        self.interval = value, value

    def chance(self, state: Any, outcomes: Outcomes, level: int) -> None:
        checked_probabilities(outcomes, state)

    def after_actions(
        self, state: Any, player: int, options: Actions, sequences: tuple[int, ...], chance: float
    ) -> Children:
        (window, is_probe, probed), actions = self.request, options[0]
        is_root, self.is_at_root = self.is_at_root, False
        child_of, bounds, searched = self.rules.child, self.bounds, probed or _UNSEARCHED[player]
        request = _FLOATS.action_window(player, window, probed) if probed else window, False, None
        # A probed node goes on from its second move.
        for place in range(1 if probed else 0, len(actions)):
            self.request = request
            yield child_of(state, actions[place]), sequences, chance
            if is_root:
                self.after_root[place] = self.interval
            if (best := _FLOATS.best_of(player, searched, self.interval)) == searched:
                continue
            searched = best
            if place + 1 == len(actions) or (is_root and self.every_action):
                continue
            if is_cut(interval := with_moves_left(player, searched, bounds), window) or is_probe:
                self.interval, self.searched = interval, searched
                return
            request = _FLOATS.action_window(player, window, searched), False, None
        self.interval = self.searched = searched

    def after_outcomes(
        self, state: Any, outcomes: Outcomes, sequences: tuple[int, ...], chance: float
    ) -> Children:
        window, is_probe, _ = self.request
        is_root, self.is_at_root = self.is_at_root, False
        if is_probe:
            self.interval, self.searched = self.bounds, None
            return
        weights = [float(probability) for _, probability in outcomes]
        known = [self.bounds if weight else (0.0, 0.0) for weight in weights]
        probes: dict[int, tuple[Any, Ends | None]] = {}  # each child, and what it had searched
        for is_probing in self.rounds:
            # Running sums from both ends spare a sum over all the outcomes for each of them.
            later, low, high = _running_sums(known[::-1], weights[::-1])[-2::-1], 0.0, 0.0
            for place, weight in enumerate(weights):
                if (own := known[place])[LOW] < own[HIGH]:
                    others = low + later[place][LOW], high + later[place][HIGH]
                    matters = outcome_window(window, others, weight)
                    if place in probes:
                        (child, probed), self.repeats = probes[place], self.repeats + 1
                    else:
                        child, probed = self.rules.child(state, outcomes[place][0]), None
                    self.request = _FLOATS.intersection(matters, own), is_probing, probed
                    yield child, sequences, chance
                    own = known[place] = _FLOATS.intersection(own, self.interval)
                    if is_outside(own, matters):
                        self.interval = _running_sums(known, weights)[-1]
                        if is_outside(self.interval, window):
                            return
                    if is_probing:
                        probes[place] = child, self.searched
                    elif own[LOW] < own[HIGH]:
                        yield from self._search_again(child, own, sequences, chance)
                        own = known[place] = _FLOATS.intersection(own, self.interval)
                    if is_root:
                        self.after_root[place] = own
                low, high = low + weight * own[LOW], high + weight * own[HIGH]
        self.interval = low, high

    def _search_again(
        self, child: Any, window: Ends, sequences: tuple[int, ...], chance: float
    ) -> Children:
        """Find the value of an outcome whose window was too narrow by a rounding.

        With only its interval, a tie above could fall otherwise than with no pruning.
        """
        self.request, self.repeats = (window, False, None), self.repeats + 1
        # The states below are made anew, and two that do not compare would seem to hide something.
        has_infosets, self.has_infosets = self.has_infosets, False
        yield child, sequences, chance
        self.has_infosets = has_infosets

    def check_size(self, seen: int, visited: int) -> int:
        task, visited = self.task, visited - self.repeats
        if visited > task.limit:
            raise self._too_large("has passed")
        if visited > self.next_estimate:
            # With the best order of moves, alpha-beta visits about the square root of the states.
            self.next_estimate, most = math.inf, float(task.limit) ** 2
            sizes = estimate_sizes(task.within_reach, task.label, visited, lambda size: size > most)
            if sizes[-1] > MARGIN * most:
                raise self._too_large("would pass")
        return seen + int(min(task.limit, self.next_estimate)) - visited

    def _too_large(self, verb: str) -> TooLarge:
        cause = f"even with pruning its search {verb} the limit of {self.task.limit:,} histories"
        remedy = f"{SMALLER_DEPTH}, or a larger max_histories (--max-histories)"
        return TooLarge(self.task.label, cause, remedy)

    def check_values(self, values: list[float], state: Any) -> None:
        """Refuse a leaf's values if pruning cannot work with them."""
        if not all(map(math.isfinite, values)):
            raise not_finite(values)
        if is_unbalanced(values):
            fault = Fault.ZERO_SUM
        elif _FLOATS.breaks_bounds((values[0], values[0]), self.bounds, sys.float_info.epsilon):
            fault = Fault.BOUNDS
        else:
            return
        raise ValueError(f"{CAUSES[fault]}. The values are {values} at {state!r}")


def _running_sums(intervals: Sequence[Ends], weights: Sequence[float]) -> list[Ends]:
    """The weighted sums of the first 0, 1, 2... intervals.

    They add in the order of `backup.average`. Rounding is monotone, so the last then holds the very
    float that the search without pruning finds.
    """
    sums, low, high = [(0.0, 0.0)], 0.0, 0.0
    for (least, most), weight in zip(intervals, weights, strict=True):
        sums.append((low := low + weight * least, high := high + weight * most))
    return sums
