"""One measurement on the default device, in a process of its own. `accelerator.py` starts these.

    python accelerator_workers.py device SECONDS
    python accelerator_workers.py case SECONDS GAME
    python accelerator_workers.py choice SECONDS GAME [CHOICE]
    python accelerator_workers.py check NAME

SECONDS is the length of one timed run. The last line of output is JSON.
"""

import contextlib
import importlib.metadata
import json
import os
import platform
import resource
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from accelerator_checks import Smooth, check
from accelerator_choices import CHOICES
from accelerator_kernels import as_on_a_gpu, compiled_loop, kernels_per_iteration, solver_for
from engine_workers import clocked, seconds_each

import jaxcfr
from jaxcfr import pure

_COPY_BYTES_PER_SECOND = 2e9  # of a run's length: far more than any cache, unless the run is brief
_COMPARED_ITERATIONS = 5


def device(length: float) -> dict[str, Any]:
    """What the device is, and its bandwidth in a large copy, as bytes read and written."""
    count = int(length * _COPY_BYTES_PER_SECOND / 4)
    source = jax.device_put(np.random.default_rng(0).random(count, np.float32))
    # Copying into a donated array keeps allocation out of the time.
    copy = jax.jit(lambda _, source: source.copy(), donate_argnums=0, keep_unused=True)
    target = copy(source.copy(), source).block_until_ready()

    def copies(repeats: int) -> None:
        nonlocal target
        for _ in range(repeats):
            target = copy(target, source)
        target.block_until_ready()

    packages = "jaxcfr", "jax", "jaxlib", "numpy"
    return {
        "platform": source.device.platform,
        "kind": source.device.device_kind,
        "runtime": source.device.client.platform_version,
        "host": platform.platform(),
        "cores": os.cpu_count(),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in packages},
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "gb_per_second": 2 * source.nbytes / seconds_each(clocked(copies), length) / 1e9,
    }


def case(length: float, spec: str) -> dict[str, Any]:
    jax.devices()  # starting the device is no part of the build
    start = time.perf_counter()
    game = jaxcfr.load(spec)
    build_seconds, solver = time.perf_counter() - start, solver_for(spec)

    def seconds(count: int) -> dict[str, float]:
        return jaxcfr.solve(game, solver, count, dtype="float32", check_every=count).seconds

    found: dict[str, Any] = {
        "algorithm": solver.name,
        "build_seconds": build_seconds,
        "jit_seconds": seconds(1)["jit"],
        "iteration_ms": 1e3 * seconds_each(lambda count: seconds(count)["iterate"], length),
    }
    if Path(spec).is_file():
        solved = jaxcfr.solve(game, solver, target="0.1%", dtype="float32")
        found["solving_iterations"] = solved.iterations
        found["solving_seconds"] = solved.history[-1].seconds  # with the checks
        if not solved.converged:
            found["error"] = solved.reason
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    found["device_peak_mb"] = on_device and on_device / 2**20
    found["host_peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    loop = compiled_loop(solver, game, jax.local_devices()[0])
    sizes = loop.memory_analysis()
    return found | {
        "kernels": kernels_per_iteration(loop.as_text(), game),
        # The least traffic: the game's and the state's arrays read once, and the state written.
        "bytes": sizes.argument_size_in_bytes + sizes.output_size_in_bytes,
        "temporary_bytes": sizes.temp_size_in_bytes,
    }


def choice(length: float, spec: Any, name: str | None = None) -> dict[str, Any]:
    """The time and the answer with a choice made the other way, or with all made as usual."""
    solver = jaxcfr.Solver(Smooth())  # so that no tie can make the answers differ

    def answer(game: jaxcfr.Game, state: jaxcfr.SolverState) -> Any:
        policy = jax.tree.map(lambda x: x.astype(float), solver.policy(game, state))
        return state.iteration, pure.nash_conv(game, policy)

    on_cpu = jax.default_backend() == "cpu"
    with as_on_a_gpu() if on_cpu else contextlib.nullcontext(), jax.enable_x64(True):
        game = (CHOICES[name].load if name else jaxcfr.load)(spec).arrays
        loop = compiled_loop(solver, game, jax.local_devices()[0])
        arguments = jax.device_put((jax.tree.map(np.float32, solver), game))
        state = solver.init(arguments[1], "float32")

        def iterate(count: int) -> None:
            nonlocal state
            state = jax.block_until_ready(loop(*arguments, state, np.int64(count)))

        iterate(_COMPARED_ITERATIONS)
        numbers = np.concatenate(jax.device_get(jax.jit(answer)(arguments[1], state)), axis=None)
        return {
            "numbers": numbers.tolist(),
            "iteration_ms": 1e3 * seconds_each(clocked(iterate), length),
            "kernels": kernels_per_iteration(loop.as_text(), game),
        }


def measure(task: str, first: str, *rest: str) -> dict[str, Any]:
    timed: dict[str, Any] = {"device": device, "case": case, "choice": choice}
    return check(first) if task == "check" else timed[task](float(first), *rest)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
