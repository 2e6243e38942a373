"""Cases for `features.py`: policies, hold'em and what is built on them."""

from features_case import Case

CASES: list[Case] = []
