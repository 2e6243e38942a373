"""Linear programs: maximise `gains @ x` where `matrix @ x <= bounds`, x >= 0 and bounds >= 0."""

from fractions import Fraction

import numpy as np

from jaxcfr.normal.records.rationals import Fractions
from jaxcfr.normal.scaling import Floats, Whole
from jaxcfr.normal.tableaux import narrowed, pivot

_TOLERANCE = 1e-10  # the least that HiGHS accepts
_INTERIOR_ENTRIES = 20_000  # from here on, the interior-point method beats the simplex method


def by_highs(gains: Floats, matrix: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """The optimal vertex and its dual, for entries of about 1."""
    # SciPy takes longer to import than a small game takes to solve.
    from scipy import optimize

    solution = optimize.linprog(
        -gains,
        matrix,
        bounds,
        method="highs-ipm" if matrix.size > _INTERIOR_ENTRIES else "highs-ds",
        options={f"{side}_feasibility_tolerance": _TOLERANCE for side in ("primal", "dual")},
    )
    if not solution.success:
        raise ValueError(f"HiGHS could not solve the linear program: {solution.message}")
    return solution.x.clip(0), (-solution.ineqlin.marginals).clip(0)


def by_exact_simplex(gains: Whole, matrix: Whole, bounds: Whole) -> Fractions:
    """The optimal vertex of a bounded program in integers. Bland's rule keeps it from cycling."""
    rows, columns = matrix.shape
    table = np.vstack([np.column_stack([matrix, bounds]), np.append(-gains, 0)])
    entries = narrowed(table)[..., None]
    determinant = np.ones(1, entries.dtype)
    nonbasic, basic = list(range(columns)), list(range(columns, columns + rows))
    while len(improving := np.flatnonzero(entries[-1, :-1, 0] < 0)):
        column = min(improving.tolist(), key=nonbasic.__getitem__)
        values, rates = entries[:-1, [-1, column], 0].T.tolist()
        *_, row = min(
            (Fraction(values[r], rates[r]), basic[r], r) for r in range(rows) if rates[r] > 0
        )
        entries, determinant = pivot(entries, determinant, np.array([row]), column)
        basic[row], nonbasic[column] = nonbasic[column], basic[row]
    solution = np.full(columns + rows, Fraction(0))
    solution[basic] = [Fraction(x, int(determinant[0])) for x in entries[:-1, -1, 0].tolist()]
    return solution[:columns]


def minimax(matrix: Floats) -> tuple[Floats, Floats]:
    """Weights for the rows that maximise the least entry, and for the columns that oppose them."""
    # With entries from 1 to 2 the value is positive, and 1 over it is the largest sum of weights.
    columns, rows = by_highs(np.ones(matrix.shape[1]), 1 + matrix, np.ones(len(matrix)))
    return rows, columns
