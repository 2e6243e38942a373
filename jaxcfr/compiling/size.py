"""Refuse a game that is too large long before a walk would reach the limit."""

import itertools
import math
import random
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from jaxcfr.compiling.rules import CHANCE, SIMULTANEOUS, TERMINAL, Rules
from jaxcfr.defaults import MAX_DEPTH

_FIRST_CHECK = 2_000
_REPEATS = 6
_FEW, _MAX_WIDTH = 4, 32
_HUGE = 1e300
_REMEDY = "Raise it with --max-histories, or with jaxcfr.load(game, max_histories=)"


class TooLarge(ValueError):
    """The tree cannot be built, though the rules may still be sampled."""


def check_size(rules: Rules, name: str, seen: int, limit: int, remedy: str = _REMEDY) -> int:
    """Raise if the tree has, or is sure enough to have, more histories than the limit.

    Args:
        seen: the histories found so far. The more there are, the more care the estimate gets.
        remedy: what the refusal advises.

    Returns:
        The count after which to check again.
    """
    if seen <= min(_FIRST_CHECK, limit):
        return min(_FIRST_CHECK, limit)
    rng = random.Random(seen)
    width = min(1 + seen // _FIRST_CHECK, _MAX_WIDTH)
    estimates = [_estimate(rules, name, rng, width)]
    # One estimate can be far too high, so each of several must be past the limit.
    while len(estimates) < _REPEATS and estimates[-1] > 1.25 * limit:
        estimates.append(_estimate(rules, name, rng, width))
    if seen > limit or estimates[-1] > 1.25 * limit:
        size = max(statistics.fmean(estimates), min(seen, _HUGE))
        raise too_large(name, _HUGE if max(estimates) >= _HUGE else size, limit, _HUGE, remedy)
    return min(4 * seen, limit)


def check_ending(rules: Rules, name: str, state: Any, depth: int) -> None:
    """Follow a long line of play on, keeping no states, where a walk would run out of memory."""
    for _ in range(depth, MAX_DEPTH + 1):
        moves = itertools.islice(itertools.product(*_choices(rules, state)), 100)
        children = (_play(rules, state, move) for move in moves)
        state = next((child for child in children if rules.player(child) != TERMINAL), None)
        if state is None:
            return
    raise too_deep(name)


def too_large(name: str, size: float, limit: int, huge: float, remedy: str = _REMEDY) -> TooLarge:
    """The refusal, given an estimate that stops counting at `huge`."""
    amount = f"more than {huge:.0e}" if size >= huge else f"about {size:.2g}"
    return TooLarge(
        f"{name} is too large: it has {amount} histories and the limit is {limit:,}. {remedy}"
    )


def too_deep(name: str) -> ValueError:
    return ValueError(f"{name} has a line of play over {MAX_DEPTH:,} moves long: does it end?")


class _Sample(NamedTuple):
    state: Any
    choices: list[list[Any]]
    below: float  # how many histories of the next depth it stands for


def _estimate(rules: Rules, name: str, rng: random.Random, width: int) -> float:
    """Follow random lines of play depth by depth, keeping `width` of them at a time.

    This is Knuth's estimate, in strata by the number of moves once there is time for them. That
    finds a tree's bulk even where most random lines are short.
    """

    def sample(state: Any, weight: float) -> _Sample:
        choices = _choices(rules, state)
        return _Sample(state, choices, weight * math.prod(float(len(c)) for c in choices))

    samples, size, tried = [sample(rules.root, 1)], 1.0, max(width, _FEW)
    for _ in range(MAX_DEPTH + 1):
        samples = [s for s in samples if s.below]
        size += sum(s.below for s in samples)
        if not samples or size >= _HUGE:
            return min(size, _HUGE)
        strata = defaultdict(list)
        for item in samples:
            strata[tuple(map(len, item.choices)) if width > _FEW else ()].append(item)
        children = []
        share = max(1, width // len(strata))
        for state, choices, below in (
            s for part in strata.values() for s in _thin(part, share, rng)
        ):
            moves = list(itertools.islice(itertools.product(*choices), tried + 1))
            if len(moves) > tried:
                moves = [tuple(map(rng.choice, choices)) for _ in range(tried)]
            children += [sample(_play(rules, state, move), below / len(moves)) for move in moves]
        samples = children
    raise too_deep(name)


def _thin(samples: list[_Sample], count: int, rng: random.Random) -> list[_Sample]:
    """At most `count` samples that stand for as many histories as all of them."""
    if len(samples) <= count:
        return samples
    weights = [item.below for item in samples]
    return [s._replace(below=sum(weights) / count) for s in rng.choices(samples, weights, k=count)]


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
