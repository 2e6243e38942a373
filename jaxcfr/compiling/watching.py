"""Watch a walk: show how far it is, and stop one that cannot end within the limit or the memory."""

import functools
import math
import statistics
import time
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from jaxcfr.compiling.rules import Rules
from jaxcfr.compiling.size import (
    FIRST_CHECK,
    MARGIN,
    SEQUENCE_BYTES,
    estimates,
    hides_moves,
    obstacle,
    terminal_bytes,
    too_large,
)
from jaxcfr.progress import Update

MAX_CELLS = 200_000_000  # in all distinct matrices, and in one array over sequences and hands
SMALLER = "Make it smaller, or state it as array rules, which mccfr-outcome samples with no tree"

# Measured, as the peak of a build.
_INFOSET_BYTES, _PUBLIC_STATE_BYTES = 250, 400
_FIRST_CELLS = 10_000_000
_RECENT_PAYOFFS = 4096
_INTERVAL = 0.2  # seconds


class Pace:
    """Lets a loop report at even times, though it only compares two counts."""

    def __init__(self, update: Update) -> None:
        self.update, self.start = update, time.monotonic()

    def report(self, seen: int, total: float | None, is_exact: bool = False) -> int:
        """Show the histories so far, and return the count after which to report again."""
        if total is None or total < seen:
            self.update(f"{seen:,} histories")
        else:
            whole = f"{total:,}" if is_exact else f"about {total:.2g}"
            self.update(f"{seen:,} of {whole} histories", seen / total)
        return seen + int(seen * _INTERVAL / max(time.monotonic() - self.start, _INTERVAL))


class Recorded(NamedTuple):
    """What a walk holds so far."""

    seen: int  # histories, with those that wait their turn
    visited: int
    payoffs: "array[float]"
    infosets: int
    name_length: int  # of a recent infoset
    sequences: Sequence[int]  # per player


class Watch:
    """The checks on one walk. `hands` counts each player's, if the tree is a public one."""

    def __init__(
        self, rules: Rules, name: str, limit: int, hands: Sequence[int], advice: str, pace: Pace
    ) -> None:
        self.rules, self.name, self.limit = rules, name, limit
        self.hands, self.advice, self.pace = hands, advice, pace
        self.total: float | None = None
        # A public state takes as long as it has pairs of hands.
        soonest = max(_FIRST_CELLS // math.prod(hands), FIRST_CHECK // 10)
        self.first = self.next_estimate = min(FIRST_CHECK, soonest, limit)

    def check(self, recorded: Recorded) -> int:
        """Raise if the tree is too large, and return the count after which to check again."""

        def is_past(size: float) -> bool:
            return size > self.limit or bool(self._obstacle(size, recorded))

        seen = recorded.seen
        is_over = seen > self.first and is_past(seen)
        if is_over or seen > self.next_estimate:
            sizes = estimates(self.rules, self.name, seen, is_past)
            self.total = statistics.fmean(sizes)
            if is_over or is_past(sizes[-1] / MARGIN):
                size = max(self.total, seen)
                reason = self._obstacle(size, recorded)
                raise too_large(self.name, size, self.limit, reason, self.advice)
            self.next_estimate = min(4 * seen, self.limit)
        return min(self.pace.report(seen, self.total), self.next_estimate)

    def _obstacle(self, size: float, recorded: Recorded) -> str:
        """Why no limit would let a tree of this size be built, if it goes on as it began."""
        seen, visited, payoffs, infosets, name_length, sequences = recorded
        players = self.rules.num_players
        recent = payoffs[-_RECENT_PAYOFFS:]
        paying = 1 - recent.count(0) / max(len(recent), 1)
        fixed = size / visited * len(payoffs) / players * terminal_bytes(players, paying)
        fixed += size * _PUBLIC_STATE_BYTES if self.hands else 0
        named = infosets * (_INFOSET_BYTES + name_length) + sum(sequences) * SEQUENCE_BYTES
        cells = max(map(math.prod, zip(sequences, self.hands, strict=False)), default=0)

        def reason(times: float) -> str:
            if times * cells > MAX_CELLS:
                return (
                    f"a player's sequences times hands need about {times * cells:.2g} numbers, "
                    f"where {MAX_CELLS:,} is the most"
                )
            return obstacle(size, fixed + times * named)

        # Infosets grow with the histories only if no two histories share one.
        worst, least = reason(size / seen), reason(1)
        return least or ("" if not worst or self._hides_moves else worst)

    @functools.cached_property
    def _hides_moves(self) -> bool:
        return hides_moves(self.rules)
