"""Refuse a game that is too large long before a walk would reach the limit."""

import itertools
import math
import random
import statistics
from typing import Any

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
            "Raise it with --max-histories, or with jaxcfr.load(game, max_histories=)"
        )
    return min(8 * seen, limit)


def check_ending(rules: Rules, name: str, state: Any, depth: int) -> None:
    """Follow a long line of play on, keeping no states, where a walk would run out of memory."""
    for _ in range(depth, MAX_DEPTH + 1):
        moves = itertools.islice(itertools.product(*_choices(rules, state)), 100)
        children = (_play(rules, state, move) for move in moves)
        state = next((child for child in children if rules.player(child) != TERMINAL), None)
        if state is None:
            return
    raise too_deep(name)


def too_deep(name: str) -> ValueError:
    return ValueError(f"{name} has a line of play over {MAX_DEPTH:,} moves long: does it end?")


def _estimate(rules: Rules, name: str, rng: random.Random, steps: int) -> float:
    """Knuth's estimate: on random lines of play, the mean sum of products of branching factors."""
    sizes = []
    while steps > 0:
        state, size, breadth = rules.root, 1.0, 1.0
        for _ in range(MAX_DEPTH + 1):
            steps -= 1
            choices = _choices(rules, state)
            breadth *= math.prod(float(len(options)) for options in choices)
            size += breadth
            if not breadth or size >= _HUGE:
                break
            state = _play(rules, state, tuple(map(rng.choice, choices)))
        else:
            raise too_deep(name)
        sizes.append(min(size, _HUGE))
    return statistics.fmean(sizes)


def _choices(rules: Rules, state: Any) -> list[list[Any]]:
    """The options of each who moves at once. Bad rules give none, and the walk reports them."""
    player, players = rules.player(state), range(rules.num_players)
    if player == CHANCE:
        return [[outcome for outcome, _ in rules.chance_outcomes(state)]]
    if player == SIMULTANEOUS:
        return [list(rules.actions(state, p)) or [None] for p in players]
    return [list(rules.actions(state, player)) if player in players else []]


def _play(rules: Rules, state: Any, move: tuple[Any, ...]) -> Any:
    if rules.player(state) == SIMULTANEOUS:
        return rules.joint_child(state, move)
    return rules.child(state, move[0])
