"""Make pruning pay: run stretches of iterations on a smaller copy of the game.

Laying that out takes as long as tens of iterations, and compiling for new shapes as long as
thousands. So the engine keeps an account of what they cost and what they have saved. All costs are
estimated from the sizes of arrays, and never from a clock, so that equal runs give equal bits.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.evaluation.host import Evaluation
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import bytes_of, lower
from jaxcfr.kernels.xla import is_cpu
from jaxcfr.runner.engines import TreeEngine
from jaxcfr.runner.processes import ProcessGroup
from jaxcfr.runner.programs import compiler_options
from jaxcfr.runner.result import Result
from jaxcfr.runner.stopping import Stopping
from jaxcfr.solvers.prune_compaction import Compaction, SmallGame, Stretch, advance_stretch
from jaxcfr.solvers.pruning import PartialPruning
from jaxcfr.solvers.settings import value_at
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState, learning_game
from jaxcfr.storage.checkpoint import Checkpoint
from jaxcfr.utils.signals import suspension_held

# Costs in seconds, as a current CPU has them. Only their ratios matter.
_PER_ITERATION, _PER_STATE_BYTE, _PER_GAME_BYTE = 1e-5, 1e-10, 2e-11
_LAYOUT_PER_BLOCK, _LAYOUT_ITERATIONS = 1.5e-3, 15
_COMPILE_PER_BLOCK = 0.15

_STAKE = 0.1  # the share of a run's time that may be spent beyond what has been saved
_OUTLOOK = 6  # a compilation must pay within so many times the iterations so far
_MEMORY = 2  # a sequence stays live until the run is this many times as long as when last played
_GROWTH = 1.2  # other shapes are tried whenever the run has grown by this factor
_TOLERANCE = 2.5  # the layouts' worth of time that the last few stretches may lose
_PATIENCE = 10  # after a greater loss, the next layout waits for this many times as long


def can_compact(solver: Solver, game: Game) -> bool:
    """Whether the solver asks for a smaller game, and this one may have any."""
    _, game = solver.in_abstract(game)
    is_plain = all(
        own.treeplex.blocks and not (own.locks or own.bucket_map) for own in game.stages[0].players
    )
    # An accelerator takes about as long for a small kernel as for a large one.
    return solver.traits.compacts and len(game.stages) == 1 and is_plain and is_cpu()


class PruningEngine(TreeEngine):
    """The engine for a pruning solver on one CPU device."""

    solver: PartialPruning
    # During a stretch, `_state` is made from these only for a check.
    _compaction: Compaction | None = None
    _small: SmallGame
    _stretch: Stretch

    def __init__(
        self,
        game: Game,
        solver: Solver,
        dtype: str,
        saved: Checkpoint | None,
        processes: ProcessGroup,
        stopping: Stopping,
    ) -> None:
        super().__init__(game, solver, dtype, saved, processes)
        self._stopping, self._first = stopping, self.iteration
        self._whole = _on_host(learning_game(self._arguments[1], self._state))
        self._whole_cost = _cost(self._whole, self._state)
        blocks = sum(len(own.treeplex.blocks) for own in self._whole.stages[0].players)
        self._layout_cost = _LAYOUT_PER_BLOCK * blocks + _LAYOUT_ITERATIONS * self._whole_cost
        self._compile_cost = _COMPILE_PER_BLOCK * blocks
        self._balance = 0.0  # what has been saved, less what has been spent
        self._lately = 0.0  # the same for the last few stretches, without compilations
        self._stretches = 0
        self._program: Any = None
        self._small_cost = self._whole_cost  # of an iteration of that program
        self._sizes: Any = []  # the lengths of the arrays that it takes
        self._peaks: Any = 0  # the most that each has needed since the last trial
        # The iteration that the next layout follows, and that from which it tries other shapes.
        # The first is just early enough to know what is played by the time that one could pay.
        early = self._compile_cost / (self._whole_cost * _OUTLOOK * _MEMORY * _GROWTH)
        self._next_layout: float = max(self.iteration + 2, int(early))
        self._next_trial = self._length = 0.0
        self._played = _LastPlayed(self.solver, _on_host(self._state))

    def advance(self, count: int) -> None:
        now, goal = self.iteration, self.iteration + count
        if not count:
            super().advance(0)
        while now < goal:
            if self._compaction:
                now = self._advance_small(now, goal)
            elif now + 1 < self._next_layout:
                super().advance(count := int(min(goal, self._next_layout - 1)) - now)
                now += count
            else:
                self._advance_and_lay_out(now := now + 1)

    def check(self) -> Result:
        with self.timed("evaluate"):
            self._expand()
        return super().check()

    def _advance_and_lay_out(self, now: int) -> None:
        """Run the one iteration up to `now` on the whole game, and try to start a stretch."""
        self._played.note(_on_host(self._state))
        super().advance(1)
        self._next_layout = max(now + self._threshold(now), int(_GROWTH * now))
        if is_trial := now >= self._next_trial:
            self._next_trial, self._length = self._next_layout, self._expected_length(now)
        outlook = min((self._length - now) / 2, _OUTLOOK * now)
        may_pay = self._lately >= 0 and outlook * self._whole_cost > self._compile_cost
        may_compile = may_pay and self._credit(now) > 0
        if not (may_compile or self._program):
            return
        self._played.note(state := jax.tree.map(np.array, self._state))
        compaction = Compaction(self.solver, self._whole, state, self._played.lately())
        self._balance -= self._layout_cost
        if (small := compaction.small_game(room := _Room(self._sizes))) is None:
            self._next_layout = math.inf
            return
        fits = self._program is not None and (room.needed <= self._sizes).all()
        peaks = np.maximum(self._peaks, room.needed)
        self._peaks = room.needed if is_trial else peaks
        if may_compile and (is_trial or not fits):
            current = self._small_cost if fits else self._whole_cost
            fits |= self._try_sizes(compaction, room.with_spare(peaks), current, outlook)
            small = compaction.small_game(_Room(self._sizes))
        if fits and small:
            self._small, self._stretch = small, compaction.gather()
            self._compaction, self._start = compaction, now
            self._stretches += 1
            self._end = int(min(self._next_layout, self.solver.next_review(state)))
        elif self._program:
            self._wait(now, self._layout_cost)

    def _try_sizes(self, compaction: Compaction, sizes: Any, current: float, count: float) -> bool:
        """Compile for these sizes, if in `count` iterations they would make up for that."""
        small, stretch = compaction.small_game(_Room(sizes)), compaction.gather()
        assert small is not None
        cost = _cost(small.game, stretch.state)
        if (current - cost) * count < self._compile_cost:
            return False
        with self.timed("jit"):
            arguments = self._arguments[0], small, stretch, np.int64(0), np.int64(0)
            lowered = lower(advance_stretch, *self.placement.put(arguments), donate_argnums=2)
            self._program = lowered.compile(compiler_options(self._whole))
        self._sizes, self._small_cost = sizes, cost
        self._balance -= self._compile_cost
        return True

    def _advance_small(self, now: int, goal: int) -> int:
        """Go on with the stretch towards the goal, and say how far it got."""
        goal = min(goal, self._end)
        # Each stride costs a copy of the state, and one that goes wrong is done again in single
        # steps, to find the last iteration that is right. This length evens out the two.
        usual = math.ceil(math.sqrt((now - self._first) / self._stretches))
        for stride in usual, 1:
            with suspension_held():
                limits = np.int64(goal), np.int64(stride)
                arguments = self._arguments[0], self._small, self._stretch, *limits
                before, after, is_right = self._program(*arguments)
                self._stretch = after if is_right else before
            if is_right:
                break
        reached = int(self._stretch.state.iteration)
        if reached == self._end or not is_right:
            self._expand()
            saved = (reached - self._start) * (self._whole_cost - self._small_cost)
            self._compaction, self._balance = None, self._balance + saved
            self._lately = 0.8 * self._lately + saved - self._layout_cost
            if self._lately > -_TOLERANCE * self._layout_cost:
                self._next_layout = self._start + self._threshold(reached)
            else:
                self._wait(reached, -self._lately)
                self._lately /= 5  # still a loss, so nothing is compiled before a stretch has paid
        return reached

    def _wait(self, now: int, loss: float) -> None:
        """Put off the next layout for so long that this loss of time hardly counts."""
        wait = math.ceil(_PATIENCE * loss / self._whole_cost)
        self._next_layout = now + max(wait, self._threshold(now))

    def _expand(self) -> None:
        """Bring the whole state up to date with the stretch, if one is under way."""
        if self._compaction:
            whole = self._compaction.scatter(_on_host(self._stretch))
            self._state = self.placement.put(whole)
            self._handles.clear()

    def _credit(self, now: int) -> float:
        """The time that may still be spent on layouts and compilations."""
        return _STAKE * (max(self._length, now) - self._first) * self._whole_cost + self._balance

    def _expected_length(self, now: int) -> float:
        """The iteration at which the run is likely to end. It errs on the short side."""
        stopping = self._stopping
        length = min(stopping.iterations, self._first + stopping.time_limit / self._whole_cost)
        if stopping.target:
            figures = np.array(self._programs.measure(self._arguments[1], self._state))
            # Few rules do better than an exploitability that falls as the square of the iterations.
            gap = max(Evaluation(*figures).exploitability, 0) / stopping.target
            length = min(length, now * math.sqrt(gap))
        return max(length, now)

    def _threshold(self, now: int) -> int:
        return int(self.solver.least_interval(jnp.asarray(now, float)))


class _LastPlayed:
    """When each slot was last played, as far as the states that were seen can tell."""

    def __init__(self, solver: Solver, state: SolverState) -> None:
        self.gamma, self.iteration = solver.gamma, int(state.iteration)
        self.averages = [np.array(own.average) for own in state.player_states[0]]
        self.last = [np.zeros(x.shape, int) for x in self.averages]

    def note(self, state: SolverState) -> None:
        now = int(state.iteration)
        kept = (self.iteration / now) ** float(value_at(self.gamma, jnp.asarray(now, float)))
        rounding = 1 + math.sqrt(np.finfo(state.dtype).eps)
        owns: Any = state.player_states[0]
        for own, average, last in zip(owns, self.averages, self.last, strict=True):
            last[(own.average > average * (kept * rounding)) | (own.plan > 0)] = now
            average[:] = own.average
        self.iteration = now

    def lately(self) -> list[Any]:
        """Per player `[slot]`: whether it was played in the latter part of the run."""
        return [last * _MEMORY > self.iteration for last in self.last]


class _Room:
    """A `Room` that gives these lengths in turn, or more where they are too short."""

    def __init__(self, sizes: Any) -> None:
        self._sizes, self._asked = iter(sizes), list[tuple[int, int]]()

    def __call__(self, needed: int, most: int) -> int:
        self._asked.append((needed, most))
        return max(int(next(self._sizes, 1)), needed)

    @property
    def needed(self) -> Any:
        return np.array(self._asked)[:, 0]

    def with_spare(self, needed: Any) -> Any:
        """Lengths that are likely to do for a while, given those that are needed now."""
        most = np.array(self._asked)[:, 1]
        # What is live varies with the lesser of its size and that of the rest.
        return np.minimum(needed + np.minimum(needed, most - needed) // 6 + most // 200 + 8, most)


def _cost(game: Game, state: SolverState) -> float:
    """About the seconds of an iteration."""
    return (
        _PER_ITERATION + _PER_STATE_BYTE * bytes_of(state) + _PER_GAME_BYTE * bytes_of(game.stages)
    )


def _on_host(arrays: Any) -> Any:
    """Views of the arrays, which last only until a program overwrites them."""
    return jax.tree.map(np.asarray, arrays)
