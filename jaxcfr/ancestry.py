"""Walks from every sequence towards the root of a player's own tree, on the host."""

from typing import Any

import numpy as np

from jaxcfr.compiling.decisions import Bools, Decisions, Floats, Ints


def parents(decisions: Decisions) -> Ints:
    """`[sequence]`: the one before it. The empty one follows itself."""
    before: Ints = np.append(decisions.parent, 0)[decisions.owner]
    return before


def climb(
    decisions: Decisions, passed: Bools, steps: Any, combine: np.ufunc = np.multiply
) -> tuple[Ints, Any]:
    """From each sequence, go up while it is `passed`: where that ends, and the steps combined.

    Args:
        steps: `[sequence, ...]`. Those of sequences that are not passed do not count.
    """
    passed = passed & (decisions.owner >= 0)
    top = np.where(passed, parents(decisions), np.arange(len(passed)))
    combined = np.where(passed, steps.T, combine.identity).T
    # Each round goes twice as far as the one before, so depth costs only its logarithm.
    while passed[top].any():
        top, combined = top[top], combine(combined, combined[top])
    return top, combined


def climb_evenly(decisions: Decisions, passed: Bools) -> tuple[Ints, Floats]:
    """`climb`, with the probability that uniform play takes the steps."""
    return climb(decisions, passed, 1 / np.append(decisions.width, 1)[decisions.owner])
