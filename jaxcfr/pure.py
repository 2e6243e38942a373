"""Evaluators that work under `jit`, `vmap` and `grad`, in the caller's precision.

They trust their input. The functions of the same names in `jaxcfr` check it and use float64.
"""

from jaxcfr.evaluation.pure import best_response, expected_values, exploitability, nash_conv

__all__ = ["best_response", "expected_values", "exploitability", "nash_conv"]
