"""Count the kernels that one iteration starts, in the compiled loop.

As a command it compiles for a GPU that need not be there. That takes JAX's CUDA plugin, and one of
the descriptions in `xla/backends/gpu/target_config/specs` of XLA's source, such as h100_sxm.txtpb.
"""

import argparse
import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from suite import print_markdown, three_digits

import jaxcfr
from jaxcfr.runner.programs import compiler_options

# These start nothing: they name memory, or wait for a kernel that is counted where it starts.
_FREE = re.compile(r"after-all|bitcast|constant|get-tuple-element|parameter|tuple|.*-done")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OPERATION = re.compile(r" ([a-z][a-z-]*)\(")
_USABLE = 0.75  # the share of a GPU's memory that JAX takes by default


def solver_for(spec: str) -> jaxcfr.Solver:
    """Hold'em's default rule for a spot's file, and otherwise CFR+, as in published figures."""
    return jaxcfr.multiplicative_cfr_plus() if Path(spec).is_file() else jaxcfr.cfr_plus()


@contextlib.contextmanager
def as_on_a_gpu(memory: float = 60e9) -> Iterator[None]:
    """Lay games out and trace them as for a GPU with so many bytes, whatever the device is."""
    with (
        mock.patch("jax.default_backend", lambda: "gpu"),
        mock.patch("jaxcfr.kernels.xla.HAS_PLUGIN", True),
        mock.patch("jaxcfr.holdem.compiler.device_memory", lambda: memory),
    ):
        yield


def compiled_loop(solver: jaxcfr.Solver, game: jaxcfr.Game, device: Any) -> Any:
    """The loop that `solve` runs in float32."""

    def shape(array: Any) -> jax.ShapeDtypeStruct:
        sharding = jax.sharding.make_single_device_sharding(device)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    loop = jax.jit(type(solver).advance, donate_argnums=2, compiler_options=compiler_options(game))
    with jax.enable_x64(True):
        solver = jax.tree.map(np.float32, solver)
        state = jax.eval_shape(lambda solver, game: solver.init(game, "float32"), solver, game)
        return loop.lower(*jax.tree.map(shape, (solver, game, state, np.int64(0)))).compile()


def kernels_per_iteration(text: str, game: jaxcfr.Game) -> int:
    """The kernels and copies in one pass of a program's loop, given the program's `as_text()`.

    An inner loop counts as often as it runs, and a conditional as its longest branch.
    """
    found = _COMPUTATION.findall(text)
    bodies = {name: body.splitlines() for _, name, body in found}
    # Only the loop over a turn's rivers can have a length that the compiler does not know.
    boards = [1, *(math.prod(stage.boards) for stage in game.stages)]
    rivers_per_turn = boards[-1] / boards[-2]

    def count(line: str, is_inside: bool) -> float:
        operation = _OPERATION.findall(line)[0]
        if operation not in ("while", "conditional", "call") or "xla_cpu_small_call" in line:
            return is_inside and not _FREE.fullmatch(operation)
        known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
        is_main = operation == "while" and not known and not is_inside
        called = [name for name in re.findall(r"%([\w.-]+)", line) if name in bodies]
        counts = [sum(count(x, is_inside or is_main) for x in bodies[name]) for name in called]
        if operation != "while":
            return max(counts)
        return sum(counts) * (1 if is_main else int(known[1]) if known else rivers_per_turn)

    entry = next(name for is_entry, name, _ in found if is_entry)
    # With none, a CPU has merged the whole loop into one kernel.
    return max(1, round(sum(count(line, False) for line in bodies[entry])))


def main() -> None:
    # The public `get_topology_desc` asks for a working backend of the platform first.
    from jax._src import xla_bridge

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path)
    parser.add_argument("games", nargs="+")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # registers the plugin
    described: Any = xla_bridge._topology_factories["cuda"]
    description = options.description.read_text()
    topology = described("", target_config=description, topology="1x1x1")
    (device,) = topology._make_compile_only_devices()
    memory = _USABLE * int(re.findall(r"device_memory_size: (\d+)", description)[0])

    def row(spec: str) -> list[str]:
        with as_on_a_gpu(memory):
            game = jaxcfr.load(spec)
            loop = compiled_loop(solver_for(spec), game, device)
        sizes = loop.memory_analysis()
        moved = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
        counts = kernels_per_iteration(loop.as_text(), game), moved / 1e6
        return [Path(spec).name, *map(three_digits, (*counts, sizes.temp_size_in_bytes / 1e6))]

    header = ["game", "kernels", "least MB moved", "temporary MB"]
    print_markdown(f"Counted for {device.device_kind}", header, map(row, options.games))


if __name__ == "__main__":
    main()
