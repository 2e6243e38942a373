"""Refuse a game that is too large long before a walk would reach the limit."""

import math
import random
import statistics

from jaxcfr.compiling.rules import CHANCE, SIMULTANEOUS, TERMINAL, Rules
from jaxcfr.defaults import MAX_DEPTH

_FIRST_CHECK = 2_000
_GROUPS = 8
_HUGE = 1e300


def check_size(rules: Rules, name: str, seen: int, limit: int) -> int:
    """Raise if the tree has, or is sure enough to have, more histories than the limit.

    Args:
        seen: the histories found so far. Probing takes about a twentieth of that many steps.

    Returns:
        The count after which to check again.
    """
    if seen <= min(_FIRST_CHECK, limit):
        return min(_FIRST_CHECK, limit)
    rng = random.Random(seen)
    steps = min(seen, limit, 2_000_000) // (20 * _GROUPS)
    estimates = [_estimate(rules, name, rng, max(steps, 1)) for _ in range(_GROUPS)]
    # One estimate can be far too high, so each of them must be past the limit.
    if seen > limit or min(estimates) > 1.25 * limit:
        size = max(statistics.fmean(estimates), min(seen, _HUGE))
        amount = "more than 1e+300" if max(estimates) >= _HUGE else f"about {size:.2g}"
        raise ValueError(
            f"{name} is too large: it has {amount} histories and the limit is {limit:,}. "
            "Raise it with max_histories= in Python or --max-histories on the command line"
        )
    return min(8 * seen, limit)


def too_deep(name: str) -> ValueError:
    return ValueError(f"{name} has a line of play over {MAX_DEPTH:,} moves long: does it end?")


def _estimate(rules: Rules, name: str, rng: random.Random, steps: int) -> float:
    """Knuth's estimate: on random lines of play, the mean sum of products of branching factors."""
    sizes = []
    while steps > 0:
        state, size, breadth = rules.root, 1.0, 1.0
        for _ in range(MAX_DEPTH + 1):
            steps -= 1
            player = rules.player(state)
            if player == CHANCE:
                choices = [[outcome for outcome, _ in rules.chance_outcomes(state)]]
            elif player == SIMULTANEOUS:
                choices = [
                    list(rules.actions(state, p)) or [None] for p in range(rules.num_players)
                ]
            else:
                moves = player != TERMINAL and player in range(rules.num_players)
                choices = [list(rules.actions(state, player)) if moves else []]
            breadth *= math.prod(float(len(options)) for options in choices)
            size += breadth
            if not breadth or size >= _HUGE:
                break
            move = tuple(map(rng.choice, choices))
            joint = player == SIMULTANEOUS
            state = rules.joint_child(state, move) if joint else rules.child(state, move[0])
        else:
            raise too_deep(name)
        sizes.append(min(size, _HUGE))
    return statistics.fmean(sizes)
