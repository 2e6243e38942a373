"""Pseudo-harmonic translation of one bet, and of a whole policy to a game with other sizes.

A lifted player follows the hand in the abstract game too. Each bet of the opponent is read as an
abstract size by a private draw, which then stands for the rest of the hand. So a node of the real
game (`real` below) has several readings as nodes of the abstract game (`seen`). The behaviour
strategy there is their mix, weighted by the probability of the draws and of the player's own moves
so far.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxcfr.betting.restriction import FOLD, BetNode, compiled_nodes, fractions, legal_sizes
from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.outline import Outline
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.evaluation.host import exploitability
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.loading import load
from jaxcfr.policy import Policy, host_policy, unmerged
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_flag

_Size = TypeVar("_Size", float, Floats)


def translate(
    bet: float, sizes: Iterable[float], *, deterministic: bool = False
) -> dict[float, float]:
    """Read a bet as one of a few sizes, by pseudo-harmonic translation.

    Between neighbours A < B, a bet x is read as A with probability (B - x)(1 + A)/((B - A)(1 + x)).
    Beyond the sizes it is read as the nearest.

    Args:
        bet: a fraction of the pot.
        sizes: those of the abstraction. Include 0 to let the bet be read as a check or call.
        deterministic: take the likelier neighbour, and the smaller one at the `threshold`.

    Returns:
        The one or two sizes that the bet is read as, each with its probability.

    Raises:
        ValueError: if there are no sizes, or one is negative or not a finite number.

    References:
        Ganzfried and Sandholm, "Action Translation in Extensive-Form Games with Large Action
        Spaces: Axioms, Paradoxes, and the Pseudo-Harmonic Mapping", 2013.

    Examples:
        >>> jaxcfr.betting.translate(1, [0, 3])
        {0.0: 0.3333333333333333, 3.0: 0.6666666666666667}
    """
    check_flag("deterministic", deterministic)
    (bet,), known = fractions([bet]), fractions(sizes)
    return {known[place]: share for place, share in reading(bet, known, deterministic)}


def threshold(low: _Size, high: _Size) -> _Size:
    """Find the bet that `translate` reads as each of two sizes equally often.

    Args:
        low: the smaller size A, as a fraction of the pot, or an array of them.
        high: the larger size B.

    Returns:
        (A + B + 2AB) / (A + B + 2).
    """
    return (low + high + 2 * low * high) / (low + high + 2)


def reading(bet: float, sizes: Sequence[float], deterministic: bool) -> list[tuple[int, float]]:
    """The indices of the rising sizes that a bet is read as, each with its probability."""
    high = next((place for place, size in enumerate(sizes) if size >= bet), len(sizes) - 1)
    if high == 0 or sizes[high] <= bet:
        return [(high, 1.0)]
    share = float(lower_share(bet, sizes[high - 1], sizes[high], deterministic))
    return [(place, p) for place, p in ((high - 1, share), (high, 1 - share)) if p > 0]


def lower_share(bet: Any, low: Any, high: Any, deterministic: bool) -> Floats:
    """The probability of reading a bet as `low`, for low <= bet <= high and low < high."""
    if deterministic:
        return np.asarray(bet <= threshold(low, high), float)
    return np.asarray((high - bet) * (1 + low) / ((high - low) * (1 + bet)))


def spread(low: float, high: float, count: int) -> Floats:
    """Sizes evenly spaced in 1 / (1 + size), so that each is its neighbours' threshold."""
    sizes: Floats = 1 / np.linspace(1 / (1 + low), 1 / (1 + high), count) - 1
    sizes[[0, -1]] = low, high
    return sizes


class _ReadingWeight(NamedTuple):
    """How likely it is that the player takes a real node for one abstract node."""

    draws: float  # the probability of the translations that lead to a reading
    reach: Floats  # [board, hand]: the same, times that of the player's own moves


# The abstract nodes that one real node may have been read as.
_Readings = dict[BetNode, _ReadingWeight]


def lift(game: GameLike, policy: Policy, *, deterministic: bool = False) -> Policy:
    """Play an abstract policy in a game with other bet sizes.

    The opponent's bets are read by `translate`. The player's own bets keep their fraction of the
    pot, or take the nearest that the game offers.

    Args:
        game: the policy's own game or spot, but with other bet sizes.
        policy: for the abstract game.
        deterministic: read each bet as its likelier neighbour, with no draw.

    Returns:
        An ordinary policy for `game`.

    Raises:
        ValueError: if the two games differ in more than their sizes.

    Examples:
        >>> abstract = jaxcfr.uniform_policy("continuous_leduc(sizes=[0.5], ranks=2)")
        >>> lifted = jaxcfr.betting.lift("continuous_leduc(sizes=[0.4, 1], ranks=2)", abstract)
        >>> lifted.to_dict()[0]["K"]
        {'check': 0.5, 'bet40%': 0.5, 'bet100%': 0.0}
    """
    check_flag("deterministic", deterministic)
    abstract, probabilities = abstract_policy(policy)
    game = load(game)
    if len(common := np.intersect1d(game.outline.symmetries, abstract.symmetries)):
        # Two spots must list the same boards, so each keeps only the merging that the other has.
        game = unmerged(game, common)
        policy = host_policy(unmerged(policy.game, common), policy)
        abstract, probabilities = abstract_policy(policy)
    real, seen = compiled_nodes(game.outline), compiled_nodes(abstract)
    try:
        _check_same_game(game.outline, real, abstract, seen)
        lifted = [np.zeros(decisions.shape) for decisions in game.outline.players]
        for player, (rows, played) in enumerate(zip(lifted, probabilities, strict=True)):
            # Spots with other trees may pad the same hands to another length.
            columns = played.take(np.arange(rows.shape[1]), axis=1, mode="clip")
            _fill(rows, real, seen, player, columns, deterministic)
    except ValueError as error:
        raise ValueError(
            f"the policy is for {abstract.name}, which is no abstraction of {game.name}: {error}"
        ) from None
    pairs = zip(game.outline.players, lifted, strict=True)
    return Policy(tuple(decisions.normalise(rows) for decisions, rows in pairs), game.names)


def lifted_exploitability(game: GameLike, policy: Policy, *, deterministic: bool = False) -> float:
    """Measure an abstract policy in a game with other bet sizes.

    Args:
        game: the policy's own game or spot, but with other bet sizes.
        policy: for the abstract game.
        deterministic: read each bet as its likelier neighbour, with no draw.

    Returns:
        The exact exploitability in `game` of the policy that `lift` gives.
    """
    game = load(game)
    return exploitability(game, lift(game, policy, deterministic=deterministic))


def abstract_policy(policy: Any) -> tuple[Outline, tuple[Floats, ...]]:
    """The outline of a policy's own game, and its checked probabilities."""
    if not isinstance(policy, Policy):
        raise ValueError(
            f"expected a Policy, which knows its abstraction, not a {type(policy).__name__}: "
            "pass a result's .policy, or use Policy.from_dict"
        )
    checked = host_policy(policy.game, policy)
    return checked.outline, tuple(map(np.asarray, checked.probabilities))


def _fill(
    rows: Floats, root: BetNode, seen: BetNode, player: int, played: Floats, deterministic: bool
) -> None:
    """Fill `[sequence, hand]` rows with weights in proportion to the player's lifted strategy."""
    stack = [(root, {seen: _ReadingWeight(1.0, np.ones((1, rows.shape[1])))})]
    while stack:
        real, readings = stack.pop()
        if real.player == CHANCE:
            following = _dealt(real, readings)
        elif real.player == player:
            following, rows[real.rows.T] = _played(real, readings, played)
        else:
            following = [{} for _ in real.children]
        for place, child in enumerate(real.children):
            if child.player == TERMINAL:
                continue
            # Besides the opponent's moves, this reads those that the player never makes.
            after = following[place] or _read(real, real.sizes[place], readings, deterministic)
            stack.append((child, after))


def _dealt(real: BetNode, readings: _Readings) -> list[_Readings]:
    """The readings after each outcome of chance."""
    following: list[_Readings] = [{} for _ in real.children]
    for seen, (draws, reach) in readings.items():
        # The real round may end first, where a raise was not allowed.
        while seen.sizes:
            seen = seen.children[seen.passive]
        if seen.player == CHANCE and seen.outcomes != real.outcomes:
            raise ValueError("chance has other outcomes")
        for place, after in enumerate(following):
            _add(after, seen.children[place] if seen.children else seen, draws, reach[real.boards])
    return following


def _played(real: BetNode, readings: _Readings, played: Floats) -> tuple[list[_Readings], Floats]:
    """The readings after each of the player's moves, and `[move, board, hand]` weights."""
    following: list[_Readings] = [{} for _ in real.children]
    shape = (*real.rows.T.shape, played.shape[1])
    weights, unreached = np.zeros(shape), np.zeros(shape)
    for seen, (draws, reach) in readings.items():
        for place, child, probability in _moves(real, seen, played):
            weights[place] += reach * probability
            unreached[place] += draws * probability
            _add(following[place], child, draws, reach * probability)
    return following, np.where(weights.any(axis=0), weights, unreached)


def _moves(real: BetNode, seen: BetNode, played: Floats) -> Iterator[tuple[int, BetNode, Any]]:
    """For each abstract move: the real move, the abstract child and the probability."""
    if seen.player != real.player:  # a small bet was read as a check, or the abstract hand is over
        yield real.passive, seen, 1.0
        return
    bets = real.sizes[real.passive + 1 :]
    moves = zip(seen.sizes, seen.children, played[seen.rows.T], strict=True)
    for size, child, probability in moves:
        if size > 0 and bets:
            yield real.passive + 1 + reading(size, bets, True)[0][0], child, probability
        else:
            yield 0 if size == FOLD else real.passive, child, probability


def _read(real: BetNode, size: float, readings: _Readings, deterministic: bool) -> _Readings:
    """The readings after a move of this size, which translation turns into an abstract one."""
    after: _Readings = {}
    for seen, (draws, reach) in readings.items():
        if seen.player != real.player:
            _add(after, seen, draws, reach)
            continue
        for place, share in reading(size, seen.sizes[seen.passive :], deterministic):
            _add(after, seen.children[seen.passive + place], draws * share, reach * share)
    return after


def _add(readings: _Readings, seen: BetNode, draws: float, reach: Floats) -> None:
    """Add a way of coming to an abstract node to any that the readings have already."""
    if old := readings.get(seen):
        draws, reach = draws + old.draws, reach + old.reach
    readings[seen] = _ReadingWeight(draws, reach)


def _check_same_game(outline: Outline, real: BetNode, abstract: Outline, seen: BetNode) -> None:
    """Raise unless the games differ only in their sizes, and the real one allows the abstract's."""
    ours, theirs = _fixed_rules(outline, real), _fixed_rules(abstract, seen)
    if ours.keys() != theirs.keys():
        raise ValueError("only one is a hold'em spot")
    for name, numbers in ours.items():
        if not np.array_equal(numbers, theirs[name]):
            raise ValueError(f"they differ in their {name}")
    if real.state is not None:  # a spot allows any size
        stack, bets = [seen], set()
        while stack:
            stack += (node := stack.pop()).children
            bets |= {size for size in node.sizes if size > 0}
        legal_sizes(bets or real.state.bet_range[1], real.state.bet_range)


def _fixed_rules(outline: Outline, root: BetNode) -> dict[str, Any]:
    """What no choice of bet sizes changes."""
    if isinstance(outline, SpotOutline):
        spot = outline.structure.spot
        board = sorted(spot.cards)
        return {"board": board, "pot": spot.pot, "stack": spot.stack, "ranges": spot.weights}
    node, movers = root, []
    while node.children:
        movers.append(node.player)
        node = node.children[node.passive if node.sizes else 0]
    return {
        "hands": repr([decisions.names[2] for decisions in outline.players]),
        "deal": root.state.pair_weights(),
        "order of play": movers,
        "payoffs when nobody bets": node.state.payoffs()[0],
    }
