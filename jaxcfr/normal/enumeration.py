"""All extreme equilibria of a two-player game: the pairs of vertices that hold every label."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxcfr.normal.comparisons import surviving
from jaxcfr.normal.payoffs import best_responses
from jaxcfr.normal.programs import minimax
from jaxcfr.normal.scaling import Floats, Scaled, Whole
from jaxcfr.normal.tableaux import Indices, tableaux_at
from jaxcfr.normal.vertices import Polytope, Sets, TooManyVertices, Vertices

_QUICK = 300_000  # vertices; a larger game first loses the actions that no equilibrium can use
_GLANCE = 10_000  # vertices, which is all that many large games with a structure have
_TYPICAL_ENTRIES = 400  # a larger tableau counts as several vertices
_WORD = 64
_WIDE_COST = 5  # of labels that do not fit a word
_COMPARED_AT_ONCE = 2**20
_EXACT_AT_ONCE = 512
_PROGRAM_CELLS = 10_000
_NEAR_BEST = 1e-6  # far above the error of HiGHS, since keeping too many actions does no harm


class Extremes(NamedTuple):
    weights: list[Floats | Whole]  # per player, [equilibrium, action]
    degenerate: bool | None  # None if actions were set aside, and the rest is not degenerate


def enumerate_extremes(scaled: Scaled, max_vertices: float) -> Extremes:
    """Find the equilibria as whole weights if the payoffs are rational, and otherwise as floats.

    Raises:
        TooManyVertices: within a moment, if a random game of the shape would have too many.
    """
    shape = scaled.game.shape
    # Per player: the actions that an equilibrium may have as best responses, and may play.
    replies = [np.arange(size) for size in shape]
    playable = replies.copy()
    is_large = _expected_work(*shape) + _expected_work(*shape[::-1]) > min(_QUICK, max_vertices)
    if is_large:
        replies = surviving(scaled.comparable)
        playable = _playable(scaled, replies)
    labels = _labels(shape, replies)

    sides: dict[int, tuple[Polytope, Vertices, Indices]] = {}
    first, degenerate = int(len(playable[1]) < len(playable[0])), False
    for player, other in ((first, 1 - first), (1 - first, first)):
        own, theirs = playable[player], replies[other]
        limit = _allowance(len(own), len(theirs), max_vertices)
        payoffs = np.moveaxis(scaled.whole[other], other, 0)[np.ix_(theirs, own)]
        polytope = Polytope(payoffs, np.concatenate([labels[player][own], labels[other][theirs]]))
        vertices = polytope.vertices(limit)
        sides[player] = polytope, vertices, own
        degenerate |= bool((np.bitwise_count(vertices.labels) > len(own)).any())
        if is_large and player == first:
            # The longer side need not hold the actions that are never a best response.
            answers = np.flatnonzero(np.bitwise_or.reduce(vertices.labels) & labels[other])
            playable[other] = np.intersect1d(playable[other], answers)

    everything = np.concatenate([labels[p][playable[p]] for p in range(2)]).sum(keepdims=True)
    xs, ys = (sides[player][1].labels for player in range(2))
    is_whole = tuple(map(len, playable)) == shape
    if is_whole and not degenerate:
        pairs = _equal_pairs(everything & ~xs, ys)
    else:
        pairs = _subset_pairs(everything & ~xs, ys, max_vertices)
    weights = [
        _weights(*sides[player], pairs[player], shape[player], scaled.is_rational)
        for player in range(2)
    ]
    return Extremes(weights, degenerate if degenerate or is_whole else None)


def _playable(scaled: Scaled, replies: list[Indices]) -> list[Indices]:
    """In a zero-sum game, every equilibrium plays only best responses to any one equilibrium."""
    if scaled.unit[0].size > _PROGRAM_CELLS or (matrix := scaled.zero_sum) is None:
        return replies.copy()
    optimal = [own / own.sum() for own in minimax(matrix)]
    near = (best_responses((matrix, -matrix), optimal, player, _NEAR_BEST) for player in range(2))
    return [own[flags[own]] for own, flags in zip(replies, near, strict=True)]


def _labels(shape: tuple[int, ...], kept: list[Indices]) -> list[Sets]:
    """Each player's `[action]` bits; 0 for those not kept."""
    count = sum(map(len, kept))
    bits = np.zeros(sum(shape), np.uint64 if count <= _WORD else object)
    bits[np.append(kept[0], shape[0] + kept[1])] = [1 << place for place in range(count)]
    return np.split(bits, [shape[0]])


def _weights(
    polytope: Polytope, vertices: Vertices, own: Indices, chosen: Indices, size: int, exact: bool
) -> Floats | Whole:
    """`[chosen vertex, action]`."""
    distinct, which = np.unique(chosen, return_inverse=True)
    if exact:
        zeros = polytope.zeros(vertices.labels[distinct])
        parts = np.split(zeros, range(_EXACT_AT_ONCE, len(distinct), _EXACT_AT_ONCE), axis=1)
        points = np.vstack([tableaux_at(polytope.matrix, part).coordinates() for part in parts])
    else:
        points = vertices.values(distinct, polytope.labels[: len(own)])
    spread = np.zeros((len(points), size), object if exact else float)
    spread[:, own] = points
    return spread[which]


def _equal_pairs(wanted: Sets, held: Sets) -> tuple[Indices, Indices]:
    """With no degeneracy, a vertex holds the labels that its partner wants and no more."""
    place = np.searchsorted(held, wanted).clip(max=len(held) - 1)
    return np.flatnonzero(held[place] == wanted), place[held[place] == wanted]


def _subset_pairs(wanted: Sets, held: Sets, limit: float) -> tuple[Indices, Indices]:
    """The pairs of places in which all the wanted labels are held."""
    found, count = [], 0
    for pairs in _subsets(wanted, held, np.arange(len(wanted)), np.arange(len(held)), 0):
        if (count := count + len(pairs[0])) > limit:
            raise TooManyVertices
        found.append(pairs)
    left, right = map(np.concatenate, zip(*found, strict=True))
    return left, right


def _subsets(
    small: Sets, large: Sets, left: Indices, right: Indices, bit: int
) -> Iterator[tuple[Indices, Indices]]:
    """The pairs of places in which `small` is a subset of `large`, split up label by label."""
    if len(left) * len(right) <= _COMPARED_AT_ONCE or not (small[left] >> bit).any():
        step = max(1, _COMPARED_AT_ONCE // max(len(right), 1))
        for part in np.split(left, range(step, len(left), step)):
            i, j = np.nonzero(small[part, None] & ~large[right] == 0)
            yield part[i], right[j]
        return
    needs, has = small[left] >> bit & 1 != 0, large[right] >> bit & 1 != 0
    yield from _subsets(small, large, left[needs], right[has], bit + 1)
    yield from _subsets(small, large, left[~needs], right, bit + 1)


def _allowance(actions: int, replies: int, max_vertices: float) -> float:
    """How many bases a walk may visit. If a random game would need more, it only has a look."""
    if _expected_work(actions, replies) <= max_vertices:
        return max_vertices / _cost(actions, replies)
    if (glance := min(_GLANCE, max_vertices) / _cost(actions, replies)) < actions:
        raise TooManyVertices
    return glance


def _cost(actions: int, replies: int) -> float:
    wide = _WIDE_COST if actions + replies > _WORD else 1
    return wide * max(1, actions * replies / _TYPICAL_ENTRIES)


@functools.cache
def _expected_work(actions: int, replies: int) -> float:
    """The weighted number of vertices of a polytope with normal random payoffs, roughly."""
    z = np.linspace(-8, 8, 161)
    density = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    count = 0.0
    for size in range(1, min(actions, replies) + 1):
        # The weights that make `size` replies equally good must have one sign, and the other
        # replies must fall below their value, which varies as a mean of `size` payoffs does.
        below = np.array([math.erfc(-x / math.sqrt(2 * size)) / 2 for x in z.tolist()])
        chance = 2.0 ** (1 - size) * float(density @ below ** (replies - size))
        count += math.comb(actions, size) * math.comb(replies, size) * chance
        if count > 1e15:
            break
    return count * _cost(actions, replies)
