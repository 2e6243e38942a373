"""Published two-player games, and a slow enumeration in Fractions that shares no code with ours."""

import itertools
import json
from fractions import Fraction
from pathlib import Path

import numpy as np

CASES = json.loads((Path(__file__).parent / "data" / "bimatrix.json").read_text())


def listed(case):
    return sorted(tuple(tuple(map(Fraction, own)) for own in pair) for pair in case["equilibria"])


def tied_games(seed, count, shape, levels=3):
    return np.random.default_rng(seed).integers(0, levels, (count, 2, *shape))


def solution(equations):
    """The only solution of square equations whose last column is the right-hand side, or None."""
    rows = [list(map(Fraction, row)) for row in equations]
    for k in range(len(rows)):
        found = next((i for i in range(k, len(rows)) if rows[i][k]), None)
        if found is None:
            return None
        rows[k], rows[found] = rows[found], rows[k]
        rows[k] = [x / rows[k][k] for x in rows[k]]
        for i, row in enumerate(rows):
            if i != k and row[k]:
                rows[i] = [x - row[k] * y for x, y in zip(row, rows[k], strict=True)]
    return [row[-1] for row in rows]


def corners(payoffs):
    """Each corner mixture of the columns of a list of rows, with its best rows."""
    found, width = {}, len(payoffs[0])
    for size in range(1, min(len(payoffs), width) + 1):
        for used in itertools.combinations(range(width), size):
            for tight in itertools.combinations(payoffs, size):
                equal = [[*(row[j] for j in used), -1, 0] for row in tight]
                solved = solution([*equal, [*[1] * size, 0, 1]])
                if solved is None or min(solved[:-1]) < 0:
                    continue
                shares = dict(zip(used, solved, strict=False))
                values = [sum(Fraction(row[j]) * p for j, p in shares.items()) for row in payoffs]
                if max(values) == solved[-1]:
                    mixture = tuple(shares.get(j, Fraction(0)) for j in range(width))
                    found[mixture] = {i for i, v in enumerate(values) if v == solved[-1]}
    return found


def brute_force(row, column):
    """The sorted extreme equilibria, and whether the game is degenerate."""
    xs, ys = corners(np.asarray(column).T.tolist()), corners(np.asarray(row).tolist())

    def support(mixture):
        return {i for i, share in enumerate(mixture) if share}

    pairs = [(x, y) for x in xs for y in ys if support(x) <= ys[y] and support(y) <= xs[x]]
    every = [*xs.items(), *ys.items()]
    return sorted(pairs), any(len(best) > len(support(mixture)) for mixture, best in every)


def rounded(pairs):
    """Equilibria in a form that compares equal across types, for games of small integers."""
    return sorted(
        tuple(round(float(p) + 1e-5 / 7, 3) for own in pair for p in own) for pair in pairs
    )
