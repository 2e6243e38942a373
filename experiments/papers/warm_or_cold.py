"""Time a warm start from an abstraction, with all that it costs, against a cold default solver."""

import argparse
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from figures import print_markdown, three_digits

import jaxcfr


class Case(NamedTuple):
    """A game, its abstraction, and the default solver for it."""

    game: Any
    buckets: str
    solver: jaxcfr.Solver
    stakes: float  # about the range of payoffs after an early decision
    iterations: int = 150  # in the abstraction
    # The targets, as multiples of the exploitability of the abstraction's policy.
    multiples: tuple[float, ...] = (1.1, 0.9, 0.5, 0.1)


TURN = jaxcfr.holdem.Spot(
    "Kh9d5c3s",
    200,
    900,
    "99-22,AJs-A2s,KJs-K5s,Q7s+,J7s+,T7s+,96s+,85s+,75s+,64s+,54s,AJo-A7o,K9o+,Q9o+,J9o+,T9o",
    "22+,A2s+,K6s+,Q8s+,J8s+,T8s+,97s+,87s,76s,65s,A8o+,KTo+,QTo+,JTo",
    "50%,100%",
    "100%",
    name="turn",
)
CASES = {
    "leduc": Case("leduc(ranks=30)", "strength(count=[15, 5])", jaxcfr.sapcfr_plus(), 20),
    "lossless": Case(
        "leduc(ranks=13,suits=4)", "lossless", jaxcfr.sapcfr_plus(), 20, 1000, (1.1, 0.9)
    ),
    "turn": Case(TURN, "histogram(count=16)", jaxcfr.multiplicative_cfr_plus(), 2000),
}
MOST_ITERATIONS = 2000  # of CFR


class Seeded(jaxcfr.Rule):
    """A rule whose first regrets are its first strategy, times `scale` and the others' reach."""

    rule: jaxcfr.Rule
    scale: float

    uses_others_reach = True

    def update(self, state: jax.Array, feedback: jaxcfr.Feedback) -> tuple[jax.Array, Any]:
        assert feedback.others_reach is not None
        first = self.scale * feedback.strategy * feedback.others_reach
        return self.rule.update(jnp.where(feedback.iteration == 1, first, state), feedback)


def timed(call: Callable[[], Any], repeats: int) -> tuple[Any, float, float]:
    """What a call returns, its least seconds once it is compiled, and what the first took more."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        found = call()
        seconds.append(time.perf_counter() - start)
    return found, min(seconds[1:]), max(seconds[0] - min(seconds[1:]), 0)


def first_met(history: Any, target: float) -> str:
    """The first check of a run at which a target was met."""
    met = (f"{check.iteration:,}" for check in history if check.exploitability <= target)
    return next(met, f"over {history[-1].iteration:,}")


def whole_costs(game: jaxcfr.Game, case: Case, repeats: int) -> tuple[jaxcfr.Result, list[float]]:
    """Print what each target costs cold and warm. Return the abstraction's result, and targets."""
    solve = functools.partial(jaxcfr.solve, devices=1)
    coarse, finding, _ = timed(lambda: jaxcfr.abstract(game, case.buckets), repeats)
    once = {"iterations": case.iterations, "check_every": case.iterations}
    rough, solving, abstract_jit = timed(lambda: solve(coarse, **once), repeats)
    targets = [multiple * rough.exploitability for multiple in case.multiples]
    warm_run = functools.partial(solve, game, "cfr", MOST_ITERATIONS, warm_start=rough)
    cold_jit = timed(lambda: solve(game, target=targets[0]), repeats)[2]
    warm_jit = timed(lambda: warm_run(target=targets[0]), repeats)[2]
    plain = solve(game, "cfr", MOST_ITERATIONS, target=targets[-1], check_every=10).history

    rows = []
    for target in targets:
        cold, cold_seconds, _ = timed(functools.partial(solve, game, target=target), repeats)
        start, warm = time.perf_counter(), warm_run(target=target)
        warming = warm.seconds["warm_start"]
        parts = finding, solving, warming, time.perf_counter() - start - warming
        counts = first_met(cold.history, target), first_met(plain, target)
        row = [three_digits(target), *counts, first_met(warm.history, target)]
        row += [f"{cold_seconds:.2g}", f"{sum(parts):.2g}", " + ".join(f"{x:.2g}" for x in parts)]
        rows.append(row)
    title = (
        f"{game.name} from {case.buckets}, whose policy is at {rough.exploitability:.3g}. "
        f"JIT adds {cold_jit:.2g} s cold, and {abstract_jit + warm_jit:.2g} s warm."
    )
    header = ["target", "cold default", "cold `cfr`", "warm `cfr`", "cold default, s", "warm, s"]
    print_markdown(title, [*header, "buckets + their solve + warm start + iterations"], rows)
    return rough, targets


def other_starts(
    game: jaxcfr.Game, case: Case, policy: jaxcfr.Policy, targets: list[float]
) -> Iterator[list[str]]:
    """The iterations of the default rule to each target, from a policy or not."""
    seeded = dataclasses.replace(case.solver, rule=Seeded(case.solver.rule, case.stakes / 10))
    for label, solver, start in (
        ("cold", case.solver, None),
        ("the policy as `start`", case.solver, policy),
        ("regrets in proportion to the policy", seeded, policy),
        ("regrets in proportion to uniform play", seeded, None),
    ):
        solver = dataclasses.replace(solver, start=start)
        history = jaxcfr.solve(game, solver, target=targets[-1], check_every=4, devices=1).history
        yield [label, *(first_met(history, target) for target in targets)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    for case in map(CASES.__getitem__, options.cases):
        game = jaxcfr.load(case.game)
        rough, targets = whole_costs(game, case, options.repeats)
        rows = other_starts(game, case, rough.policy, targets)
        print_markdown("Iterations of the default rule", ["", *map(three_digits, targets)], rows)


if __name__ == "__main__":
    main()
