"""The options of `solve`, and the checks that need no game."""

from typing import Any, NamedTuple

from jaxcfr.algorithms import as_solver
from jaxcfr.running import starting
from jaxcfr.running.stopping import parse_target
from jaxcfr.solvers.settings import check_flag, check_number
from jaxcfr.solvers.warm import check_warm_start


class Options(NamedTuple):
    algorithm: Any = None
    iterations: Any = None
    target: Any = None
    time_limit: Any = None
    dtype: Any = None
    check_every: Any = None
    save_every: Any = None
    seed: Any = None
    tree: Any = None
    resume: Any = None
    warm_start: Any = None
    warm_iterations: Any = None

    def checked(self) -> "Options":
        """Refuse bad options, and choose the algorithm of a warm start."""
        if self.algorithm is not None:
            as_solver(self.algorithm)
        check_number("iterations", self.iterations, least=0, whole=True)
        check_number("target", parse_target(self.target)[0], least=0)
        check_number("time_limit", self.time_limit, least=0)
        check_number("check_every", self.check_every, least=1, whole=True)
        check_number("save_every", self.save_every, least=0)
        check_number("seed", self.seed, least=0, whole=True)
        check_number("warm_iterations", self.warm_iterations, least=1, whole=True)
        if self.tree is not None:
            check_flag("tree", self.tree)
        starting.precision(self.dtype)
        if self.warm_start is None:
            if self.warm_iterations is not None:
                raise ValueError("warm_iterations needs a policy to warm start from")
            return self
        if self.resume is not None:
            raise ValueError("a run either resumes or starts warm, but cannot do both")
        warm = self._replace(algorithm="cfr") if self.algorithm is None else self
        check_warm_start(as_solver(warm.algorithm))
        return warm
