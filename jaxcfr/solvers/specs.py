"""Turning whatever a caller gives as an algorithm into a solver."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxcfr.solvers.rules import Rule
from jaxcfr.solvers.solver import Solver
from jaxcfr.utils import specs


def solver_from(algorithm: Any, named: Mapping[str, Callable[..., Solver]]) -> Solver:
    """The solver for a spec of one of the `named` algorithms, for a rule, or for itself."""
    if isinstance(algorithm, Solver):
        return algorithm
    if isinstance(algorithm, Rule):
        return Solver(algorithm)
    if not isinstance(algorithm, str):
        raise ValueError(
            f"algorithm must be a name, or a Solver or Rule instance{_advice(algorithm, named)}"
        )
    name, arguments = specs.parse(algorithm)
    if name.lower() not in named:
        for known, function in named.items():
            if function.__name__ == name.lower():
                raise ValueError(f"unknown algorithm: {name!r}. In a spec, its name is {known}")
        raise specs.unknown("algorithm", name, named)
    return specs.call(name, named[name.lower()], arguments)


def _advice(given: Any, named: Mapping[str, Callable[..., Solver]]) -> str:
    is_class = isinstance(given, type) and issubclass(given, Rule | Solver)
    if is_class or any(given is function for function in named.values()):
        return f": call it, as in {given.__name__}()"
    if isinstance(given, int | float):
        return f", not {given!r}: for a count, write iterations={given!r}"
    return f", not {given!r}"
