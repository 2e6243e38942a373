"""The built-in update rules, to give to a `jaxcfr.Solver` or to subclass.

Each named algorithm, such as `jaxcfr.dcfr`, is one of these with a weighting of the average.
"""

from jaxcfr.solvers.rules import (
    ConstantDiscounted,
    Discounted,
    DiscountedPlus,
    Multiplicative,
    Predictive,
    PredictiveDiscounted,
    RegretMatching,
    RegretMatchingPlus,
    RewardTransformed,
)

__all__ = [
    "ConstantDiscounted",
    "Discounted",
    "DiscountedPlus",
    "Multiplicative",
    "Predictive",
    "PredictiveDiscounted",
    "RegretMatching",
    "RegretMatchingPlus",
    "RewardTransformed",
]
