"""Time `sweep` beside a loop over `solve`, and beside a plain `vmap` and `lax.map`.

Times are for the whole batch. The loop and `sweep` include their checks; the other two make none.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from suite import print_markdown, three_digits

import jaxcfr

RIVER = Path(__file__).parent / "spots" / "river-wide.toml"
ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class Case(NamedTuple):
    games: Callable[[], list[Any]]
    alphas: int
    iterations: int


CASES = {
    "kuhn": Case(lambda: ["kuhn"], 256, 1000),
    "matrices": Case(lambda: list(np.random.default_rng(0).normal(size=(256, 10, 10))), 1, 1000),
    "goofspiel-4": Case(lambda: ["goofspiel(cards=4)"], 64, 1000),
    "leduc": Case(lambda: ["leduc"], 64, 500),
    "leduc-8": Case(lambda: ["leduc(ranks=8)"], 16, 100),
    "river": Case(lambda: [RIVER], 16, 100),
}


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def by_hand(games: list[jaxcfr.Game], alphas: Any, iterations: int) -> list[float]:
    """The seconds of `vmap` and of `lax.map` over the pure functions, without JIT."""
    dtype = jaxcfr.solve(games[0], "dcfr", 0).state.dtype

    def run(game: jaxcfr.Game, alpha: Any) -> Any:
        solver = jaxcfr.dcfr(alpha)
        return solver.advance(game, solver.init(game, dtype), iterations)

    def one(item: Any, shared: Any) -> Any:
        return run(shared, item) if len(games) == 1 else run(item, shared)

    if len(games) == 1:
        arguments = alphas, games[0]
    else:
        arguments = jax.tree.map(lambda *x: np.stack(x), *games), alphas[0]
    ways = jax.vmap(one, (0, None)), lambda xs, y: jax.lax.map(lambda x: one(x, y), xs)
    with jax.enable_x64(True):
        arguments = jax.device_put(arguments)
        lowered = (jax.jit(way, compiler_options=ONE_CORE).lower(*arguments) for way in ways)
        programs = [program.compile() for program in lowered]
        return [seconds(lambda p=program: p(*arguments)) for program in programs]  # type: ignore[misc]


def compare(name: str, devices: int) -> list[str]:
    case = CASES[name]
    games, alphas = list(map(jaxcfr.load, case.games())), np.linspace(1, 3, case.alphas)

    def loop() -> list[jaxcfr.Result]:
        return [jaxcfr.solve(g, jaxcfr.dcfr(a), case.iterations) for g in games for a in alphas]

    def sweep() -> jaxcfr.Sweep:
        settings = {"alpha": alphas}
        return jaxcfr.sweep(games, "dcfr", case.iterations, settings=settings, devices=devices)

    first, swept = seconds(sweep), seconds(sweep)
    plain = by_hand(games, alphas, case.iterations)  # which also compiles `solve`
    looped = seconds(loop)
    figures = looped, *plain, swept, first - swept, looped / swept
    return [
        name,
        f"{len(games) * len(alphas)}",
        f"{case.iterations:,}",
        *map(three_digits, figures),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--devices", type=int, default=1, help="for sweep")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    header = ["", "runs", "iterations", "loop", "vmap", "lax.map", "sweep", "its JIT", "loop/sweep"]
    print_markdown("Seconds", header, (compare(name, options.devices) for name in options.cases))


if __name__ == "__main__":
    main()
