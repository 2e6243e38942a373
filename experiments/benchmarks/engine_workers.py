"""One measurement of one solver, in a process of its own. `engine.py` starts these.

    python engine_workers.py SOLVER TASK OPENSPIEL_GAME

Each solver runs alternating CFR+ in float64 and is imported only when asked for, so that each can
live in its own environment. The last line of output is JSON.
"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

TARGET = 1e-4
_SECONDS = 0.5
_REPEATS = 3


class Peer(NamedTuple):
    iterate: Callable[[int], object]
    exploitability: Callable[[], float]


def openspiel(text: str) -> Peer:
    import pyspiel

    game = pyspiel.load_game(text)
    solver = pyspiel.CFRPlusSolver(game)
    return Peer(
        lambda count: [solver.evaluate_and_update_policy() for _ in range(count)],
        lambda: pyspiel.nash_conv(game, solver.average_policy()) / game.num_players(),
    )


def noregret(text: str, kernel_name: str) -> Peer:
    import noregret as nr

    kernel = getattr(nr, kernel_name)()
    game = nr.to_efg(kernel, nr.OpenSpielGame(kernel, text))
    polytopes = game.row_sequence_form_polytope, game.column_sequence_form_polytope
    learners = [nr.CFR_plus(kernel, polytope) for polytope in polytopes]
    plans = [learner.output() for learner in learners]

    def iterate(count: int) -> None:
        for _ in range(count):
            for player, learner in enumerate(learners):
                learner.observe(game.utility(player, plans[1 - player]))
                plans[player] = learner.output()

    return Peer(iterate, lambda: game.exploitability(*(x.average_strategy for x in learners)))


def liteefg(text: str, threads: int) -> Peer:
    import LiteEFG
    import pyspiel
    from LiteEFG.baselines.CFRplus import graph

    LiteEFG.set_threads(threads)
    environment, algorithm = LiteEFG.OpenSpielEnv(pyspiel.load_game(text)), graph()
    environment.set_graph(algorithm)
    strategy = algorithm.current_strategy()

    def iterate(count: int) -> None:
        for _ in range(count):
            algorithm.update_graph(environment)
            environment.update_strategy(strategy)

    return Peer(
        iterate,
        lambda: statistics.fmean(environment.exploitability(strategy, "linear-avg-iterate")),
    )


PEERS: dict[str, Callable[[str], Peer]] = {
    "openspiel": openspiel,
    "noregret": lambda text: noregret(text, "FPKer"),
    "noregret-mkl": lambda text: noregret(text, "MKLKer"),
    "liteefg": lambda text: liteefg(text, 1),
    "liteefg-2": lambda text: liteefg(text, 2),
}


def seconds_each(timed: Callable[[int], float], length: float = _SECONDS) -> float:
    """The median time per repetition, over a few runs of about `length` seconds."""
    count = 1
    while (seconds := timed(count)) < length / 10:
        count *= 5
    count = max(1, round(count * length / seconds))
    return statistics.median(timed(count) for _ in range(_REPEATS)) / count


def clocked(run: Callable[[int], object]) -> Callable[[int], float]:
    def timed(count: int) -> float:
        start = time.perf_counter()
        run(count)
        return time.perf_counter() - start

    return timed


def peer_to_target(peer: Peer) -> dict[str, Any]:
    done = 0
    while done == 0 or peer.exploitability() > TARGET:
        count = max(10, done // 10)
        peer.iterate(count)
        done += count
    return {"iterations": done}


def our_costs(spec: str) -> dict[str, Any]:
    import jax

    import jaxcfr
    from jaxcfr.runner.programs import compiler_options, measure_average

    first = jaxcfr.solve(spec, "cfr+", 300)
    assert isinstance(first, jaxcfr.Result)
    game = first.game
    costs = {
        "jax": jax.__version__,
        "device": jax.devices()[0].device_kind,
        "histories": game.outline.histories,
        "build": first.seconds["build"],
        "jit": first.seconds["jit"],
        "iteration": seconds_each(lambda n: jaxcfr.solve(game, "cfr+", n).seconds["iterate"]),
        "check_from_python": first.seconds["evaluate"] / len(first.history),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }

    def checks(game: jaxcfr.Game, state: jaxcfr.SolverState, count: int) -> Any:
        def again(_: int, state: jaxcfr.SolverState) -> Any:
            # Each check feeds an entry of the next one's input, or XLA would hoist it.
            found = measure_average(game, state).sum()
            return jax.tree.map(lambda x: x.at[0].set(found) if x.ndim in (1, 2) else x, state)

        return jax.lax.fori_loop(0, count, again, state)

    with jax.enable_x64(True):
        inputs = jax.device_put((game, first.state))
        steps = jax.jit(lambda game, state, count: first.solver.advance(game, state, count))

        def time_loop(loop: Any) -> float:
            compiled = loop.lower(*inputs, 1).compile()
            return seconds_each(clocked(lambda n: jax.block_until_ready(compiled(*inputs, n))))

        costs |= {
            "iteration_in_own_jit": time_loop(steps),
            "check": time_loop(jax.jit(checks, compiler_options=compiler_options(game))),
        }
    return costs


def main(solver: str, task: str, text: str) -> None:
    if solver == "jaxcfr":
        record = our_costs(text if task == "catalogue" else f"openspiel:{text}")
    elif task == "target":
        record = peer_to_target(PEERS[solver](text))
    else:
        record = {"iteration": seconds_each(clocked(PEERS[solver](text).iterate))}
    print(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
