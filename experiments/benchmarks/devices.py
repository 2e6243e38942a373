"""How games share out among devices: memory on each, bytes exchanged, and time.

On a CPU it makes the devices. With more devices than cores it gives only the sizes, since even idle
devices slow the others.
"""

import argparse
import math
import os
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from suite import print_markdown, three_digits

import jaxcfr
from jaxcfr.kernels.devices import mesh_of
from jaxcfr.runner.placement import on_each_device, placed

SECONDS = 3


def received(jaxpr: Any, loops: list[int]) -> int:
    """The bytes that one device's gathers give it. Exchanges inside a loop are those of a turn."""
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "all_gather":
            total += step.outvars[0].aval.size * step.outvars[0].aval.dtype.itemsize
        is_loop = step.primitive.name in ("while", "scan")
        for inner in jaxprs_in_params(step.params):
            total += received(inner, loops) * (math.prod(loops) if is_loop else 1)
    return total


def sizes(game: jaxcfr.Game, count: int) -> tuple[float, float]:
    """Megabytes of the game and the state on one device, and those gathered in an iteration."""
    placement, solver = placed(game, jaxcfr.multiplicative_cfr_plus(), mesh_of(count))
    arguments = placement.put(solver), placement.put_game(game)
    state = jax.eval_shape(on_each_device(jaxcfr.Solver.init, placement.mesh), *arguments)
    step = jax.make_jaxpr(on_each_device(jaxcfr.Solver.step, placement.mesh))(*arguments, state)
    held = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((arguments, state)))
    turns = [deal.most for stage in arguments[1].stages[:1] if (deal := stage.deal)]
    return held / placement.size / 1e6, received(step.jaxpr, turns) / 1e6


def rows(specs: list[str], counts: list[int], is_timed: bool) -> Iterator[list[str]]:
    for spec in specs:
        game = jaxcfr.load(spec)
        for count in counts:
            pace = math.nan
            if is_timed:
                options: dict[str, Any] = {"time_limit": SECONDS, "check_every": 10**9}
                run = jaxcfr.solve(game, dtype="float32", devices=count, **options)
                pace = 1e3 * run.seconds["iterate"] / run.iterations
            name = f"`{spec}`" if count == counts[0] else ""
            yield [name, str(count), *map(three_digits, (*sizes(game, count), pace))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+")
    parser.add_argument("--devices", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", max(options.devices))
    real = (os.cpu_count() or 1) if jax.default_backend() == "cpu" else jax.device_count()
    header = ["", "devices", "MB on each", "MB gathered", "ms"]
    found = rows(options.games, options.devices, max(options.devices) <= real)
    print_markdown("Per iteration, in float32", header, found)


if __name__ == "__main__":
    main()
