"""The range of payoffs below each infoset, for pruning, warm starts and the guard of zero reach."""

import dataclasses

import numpy as np

from jaxcfr.compiler.decisions import Decisions, Floats, Ints, parents
from jaxcfr.compiler.outline import Outline
from jaxcfr.kernels.pytrees import register_host_arrays
from jaxcfr.kernels.sums import Data


@register_host_arrays
@dataclasses.dataclass(frozen=True)
class PayoffBounds:
    """Arrays per player and `[sequence]`, which hold for every private hand."""

    payoff_range: tuple[Data, ...]  # the most less the least that can be won from its infoset


def payoff_bounds(outline: Outline) -> PayoffBounds:
    """Pass the extremes at the terminals up each player's own tree."""
    ranges = (_ranges(own, *outline.payoff_extremes(p)) for p, own in enumerate(outline.players))
    return PayoffBounds(tuple(ranges))


def _ranges(decisions: Decisions, ends: Ints, least: Floats, most: Floats) -> Floats:
    def highest_below(values: Floats) -> Floats:
        found = np.full(decisions.num_sequences, -np.inf)
        np.maximum.at(found, ends, values)
        # Each round passes values twice as far up as the one before.
        above = parents(decisions)
        while above.any():
            np.maximum.at(found, above, found.copy())
            above = above[above]
        return found

    def by_infoset(found: Floats) -> Floats:
        highest: Floats = np.append(np.maximum.reduceat(found, decisions.first), 0)
        return highest[decisions.owner]

    ranges = by_infoset(highest_below(most)) + by_infoset(highest_below(-least))
    return ranges.reshape(-1, *(1,) * (len(decisions.shape) - 1))
