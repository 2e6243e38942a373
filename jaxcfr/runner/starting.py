"""How a `solve` starts: from its options to an engine, refusing what cannot work.

There are three steps, so that each fault is found before the slow work that follows it:

1. `Options.checked` needs no game.
2. `build` compiles the game, unless it is to be sampled with no tree.
3. `start` chooses the solver and the precision, reads any run to resume, and checks that they suit
   the game. Only then does it compile anything for the solver.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxcfr.algorithms import as_solver
from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.compiler.size_limits import TooLarge
from jaxcfr.game import Game
from jaxcfr.kernels.devices import Devices, device_name, mesh_of, usable_cores
from jaxcfr.kernels.runtime import own_cpu_devices
from jaxcfr.kernels.stored_programs import is_built_in
from jaxcfr.loading import load
from jaxcfr.policy import Policy, unmerged
from jaxcfr.runner.engines import TreeEngine
from jaxcfr.runner.policies import PolicySource, given_policy
from jaxcfr.runner.processes import ProcessGroup, check_same_run
from jaxcfr.runner.pruning_engine import PruningEngine, can_compact
from jaxcfr.runner.result import Progress, Result
from jaxcfr.runner.stopping import Stopping, in_payoff_units, parse_target
from jaxcfr.runner.treeless import TreelessEngine, TreelessResult
from jaxcfr.solvers.rules import Rule
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.unpadding import unpad_state
from jaxcfr.solvers.warm_start import check_warm_start, warm_start
from jaxcfr.sources import GameLike, GameSource, game_source
from jaxcfr.storage.archive import is_treeless
from jaxcfr.storage.checkpoint import Checkpoint, game_difference, read_checkpoint, saved_merging
from jaxcfr.storage.run_record import RunRecord, continuing, describe
from jaxcfr.storage.treeless_checkpoint import read_treeless
from jaxcfr.utils.checks import check_count, check_flag, check_number
from jaxcfr.utils.defaults import SAVE_EVERY
from jaxcfr.utils.output_files import PathLike

# A spec such as "dcfr(alpha=2)", a solver, or a rule for the plain `Solver`.
AlgorithmLike: TypeAlias = str | Solver | Rule
AnyResult: TypeAlias = Result | TreelessResult

# Each device repeats the first street, which is as much work as a river or two.
_MOST_CORES = 8
_WORTH_SHARING = 200_000  # regrets; with fewer, the cores would mostly wait for each other


class Options(NamedTuple):
    """The arguments of `solve` that decide what is computed."""

    algorithm: AlgorithmLike | None = None
    iterations: int | None = None
    target: float | str | None = None
    time_limit: float | None = None
    dtype: DTypeLike | None = None
    check_every: int | None = None
    save_every: float | None = SAVE_EVERY
    seed: int | None = None
    tree: bool | None = None
    resume: Any = None  # a path, or a result of the kind that the run will give
    warm_start: PolicySource | None = None
    warm_iterations: int | None = None
    devices: Devices = None

    def checked(self) -> Options:
        """Refuse bad options, and choose the algorithm of a warm start."""
        if self.algorithm is not None:
            as_solver(self.algorithm)
        counts = {"iterations": 0, "check_every": 1, "seed": 0, "warm_iterations": 1}
        for name, least in counts.items():
            if (count := getattr(self, name)) is not None:
                check_count(name, count, least)
        check_number("target", parse_target(self.target)[0], least=0)
        check_number("time_limit", self.time_limit, least=0)
        check_number("save_every", self.save_every, least=0)
        if self.tree is not None:
            check_flag("tree", self.tree)
        precision(self.dtype)
        mesh_of(self.devices)
        if self.warm_start is None:
            if self.warm_iterations is not None:
                raise ValueError("warm_iterations needs a policy to warm start from")
            return self
        if self.resume is not None:
            raise ValueError("a run either resumes or starts warm, but cannot do both")
        algorithm = "cfr" if self.algorithm is None else self.algorithm
        check_warm_start(as_solver(algorithm))
        return self._replace(algorithm=algorithm)


def build(
    game: GameLike,
    algorithm: AlgorithmLike | None,
    resume: PathLike | AnyResult | None,
    tree: bool | None,
    compile_: Callable[[Any], Game] = load,
) -> Game | GameSource:
    """The compiled game, or the source of array rules that are to be sampled with no tree."""
    source = game if isinstance(game, Game) else game_source(game)
    has_rules = isinstance(source, GameSource) and isinstance(source.rules, ArrayRules)
    samples = algorithm is not None and as_solver(algorithm).traits.samples
    if resume is not None:
        had_tree = (
            isinstance(resume, Result) if isinstance(resume, Progress) else not is_treeless(resume)
        )
        if tree is not None and tree != had_tree:
            raise ValueError(f"the run to resume had {'a' if had_tree else 'no'} tree")
        tree, samples = had_tree, True
    if tree is False:
        if not has_rules:
            raise ValueError(
                f"only array rules can be sampled with no tree, and {source.name} is "
                + ("already compiled" if isinstance(source, Game) else "stated in another way")
            )
        if not samples:
            raise ValueError(
                "only sampling needs no tree: choose an algorithm such as mccfr-outcome"
            )
        return source
    try:
        return compile_(source)
    except TooLarge as error:
        if tree or not has_rules:
            raise
        if not samples:
            raise ValueError(f"{error}. The algorithm mccfr-outcome needs no tree") from None
        return source


def start(
    game: Game | GameSource, options: Options, processes: ProcessGroup
) -> tuple[TreeEngine | TreelessEngine, Stopping]:
    """An engine that is ready to iterate on what `build` gave, and the limits of its run."""
    if not isinstance(game, Game):
        return _without_tree(game, options, processes)
    game, policy = _game_to_run(game.on_host(), options)
    tree, saved = game.outline, _saved_run(game, options.resume)
    target = in_payoff_units(options.target, tree)
    usual_algorithm, usual_dtype = tree.defaults(target)
    if saved and options.dtype is None and usual_dtype != tree.defaults(None)[1]:
        # A run in the game's usual float32 moves to float64 when a finer target calls for it.
        options = options._replace(dtype="float64")
    solver, dtype = _solver_and_dtype(options, saved, usual_algorithm, usual_dtype)
    # What the game and the solver declare is checked here, before anything is compiled.
    check_room(game, solver, dtype)
    solver.check(game)
    done = saved.iterations if saved else 0
    limits = options.iterations, target, options.time_limit
    lossy = game.buckets is not None and not game.buckets.lossless
    # In hold'em a check takes as long as three iterations, and runs are short.
    is_holdem = tree.pot is not None
    # A check visits the full game, even where an iteration visits only the buckets.
    full, visited = (sum(map(math.prod, x.shapes)) for x in (game, solver.in_abstract(game)[1]))
    costs = is_holdem, max(full // visited, 1)
    stopping = Stopping(tree, dtype, done, *limits, traversals(solver), lossy, *costs)

    began, warming = time.perf_counter(), {}
    if policy is not None:
        saved = _warmed(game, solver, dtype, policy, options.warm_iterations)
        warming["warm_start"] = time.perf_counter() - began
    check_same_run(processes, game, solver, dtype, saved)
    if options.devices is None and (cores := usual_devices(game, solver)):
        processes = ProcessGroup(mesh_of(cores))
    if processes.mesh is None and can_compact(solver, game):
        engine: TreeEngine = PruningEngine(game, solver, dtype, saved, processes, stopping)
    else:
        engine = TreeEngine(game, solver, dtype, saved, processes)
    engine.seconds |= warming
    return engine, stopping


def check_room(game: Game, solver: Solver, dtype: str) -> None:
    """Refuse a run that is known not to fit the memory, unless it keeps only buckets."""
    if not (solver.traits.abstract_game and all(x.bucket_map for x in game.stages[0].players)):
        game.outline.check_dtype(dtype)


def usual_devices(game: Game, solver: Solver) -> Devices:
    """The CPU cores that share a spot's boards unasked: none where that could change a bit."""
    cores = min(usable_cores(), _MOST_CORES)
    is_large = sum(math.prod(own.shape) for own in game.stages[-1].players) >= _WORTH_SHARING
    if len(game.stages) == 1 or cores == 1 or not is_large:
        return None
    # A user's operator may have arrays by board, and no `on_boards`.
    sums_boards = game.buckets and not solver.runs_abstract(game)
    keeps_bits = not (sums_boards or solver.traits.samples) and is_built_in(game.stages)
    is_on_cpu = device_name() == "cpu" and jax.process_count() == 1
    return own_cpu_devices(cores) if keeps_bits and is_on_cpu else None


def _without_tree(
    source: GameSource, options: Options, processes: ProcessGroup
) -> tuple[TreelessEngine, Stopping]:
    (name, rules, _), resume = source, options.resume
    if processes.mesh is not None:
        raise ValueError(f"{name} is sampled with no tree, into a table on one device")
    if options.target is not None:
        raise ValueError(
            f"{name} is sampled with no tree, so no exploitability can be measured against "
            "a target: give iterations or a time limit"
        )
    saved, is_held = None, isinstance(resume, TreelessResult)
    if resume is not None:
        saved = resume.to_checkpoint() if is_held else read_treeless(resume, rules, name)
    solver, dtype = _solver_and_dtype(options, saved, "mccfr-outcome", "float64")
    done = saved.iterations if saved else 0
    stopping = Stopping(None, dtype, done, options.iterations, None, options.time_limit)
    return TreelessEngine(source, solver, dtype, saved), stopping


def precision(dtype: Any) -> str:
    """The name of a dtype, if it is float32 or float64. None is float64."""
    try:
        name = str(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
    return name


def traversals(solver: Solver) -> int | None:
    """How many traversals a solver samples in each iteration, or None if it draws nothing."""
    return int(vars(solver)["batch"]) if solver.traits.samples else None


def seed_of(solver: Solver) -> int | None:
    """A solver's seed, or None if it draws nothing."""
    return int(vars(solver)["seed"]) if solver.traits.samples else None


def seeded(solver: Solver, seed: int | None) -> Solver:
    """The solver with this seed, if there is one and the solver draws."""
    if seed is None or not solver.traits.samples:
        return solver
    return dataclasses.replace(solver, seed=seed)  # type: ignore[call-arg]


def _solver_and_dtype(
    options: Options, saved: RunRecord | None, usual_algorithm: str, usual_dtype: str
) -> tuple[Solver, str]:
    """Those in the options, or else those of the run to resume, or else the usual ones."""
    algorithm, seed = options.algorithm, options.seed
    asked = None if options.dtype is None else precision(options.dtype)
    if saved is None:
        solver = as_solver(usual_algorithm if algorithm is None else algorithm)
        return seeded(solver, seed), asked or usual_dtype
    if algorithm is not None:
        solver = as_solver(algorithm)
    elif isinstance(options.resume, Progress):
        solver = options.resume.solver
    else:
        solver = continuing(saved.solver, None)
    if seed is None and seed_of(solver) == 0:
        seed = saved.solver["options"].get("seed")  # naming the algorithm need not repeat the seed
    solver = continuing(saved.solver, seeded(solver, seed))
    if (saved.dtype, asked) == ("float64", "float32"):
        raise ValueError("the run to resume used float64, and float32 would lose its digits")
    return solver, asked or saved.dtype


def _game_to_run(game: Game, options: Options) -> tuple[Game, Policy | None]:
    """The form of the game to run on, and any policy to warm start from.

    A hold'em spot merges the suits that play alike. A warm start that tells some of them apart
    keeps them apart for the whole run, and so does a resume of that run. Buckets fix the merging.
    """
    given, resume = options.warm_start, options.resume
    has_other_forms = len(game.outline.symmetries) > 0
    may_unmerge = has_other_forms and game.buckets is None
    if given is not None:
        if isinstance(given, Result) and not has_other_forms:
            _check_same_game(game, given)
        policy = given_policy(game, given, by_bucket=game.abstract is not None)
        if not may_unmerge and len(policy.outline.symmetries) < len(game.outline.symmetries):
            raise ValueError(
                f"the warm start tells apart suits that the buckets of {game.name} join: "
                "set isomorphism to false, or use no buckets"
            )
        return policy.game if may_unmerge else game, policy
    if resume is not None and may_unmerge:
        source = resume.game.outline if isinstance(resume, Result) else resume
        return unmerged(game, saved_merging(source, game.outline)), None
    return game, None


def _saved_run(game: Game, resume: PathLike | Result | None) -> Checkpoint | None:
    """The run to resume, if there is one, checked against the game."""
    if resume is None:
        return None
    if isinstance(resume, Result):
        _check_same_game(game, resume)
        return resume.to_checkpoint()
    if not (saved := read_checkpoint(resume, game.outline)).solver:
        raise ValueError(
            f"{resume} holds a policy with no regrets, so there is no run to resume: "
            "warm start from it instead"
        )
    return saved


def _check_same_game(game: Game, result: Result) -> None:
    tree, other = game.outline, result.game.outline
    theirs = other.name, tree.same_decisions(other), other.payoff_checksums
    if difference := game_difference("the result", *theirs, tree):
        raise ValueError(difference)


def _warmed(game: Game, solver: Solver, dtype: str, given: Policy, count: int | None) -> Checkpoint:
    """The state that a policy stands for, as if it were a run to resume."""
    policy = Policy(tuple(x.astype(dtype) for x in given.probabilities), game.names)
    with jax.enable_x64(True):
        state, taken, _ = warm_start(solver, game, policy, count)
        if count is not None and float(taken) < 0.999 * count:
            raise ValueError(
                f"this policy can stand for at most {int(taken):,} iterations, not {count:,}"
            )
    extras = jax.device_get(state.extras)
    return Checkpoint.before_run(describe(solver), dtype, unpad_state(game, state), extras)
