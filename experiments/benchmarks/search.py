"""Time depth-limited search beside OpenSpiel and numba, and pruning beside the dense search.

All searches run in float64 on positions from seeded random play. OpenSpiel is timed with a constant
evaluation, so that it pays nothing for reading a state; ours pays for the game's own. A walk of
OpenSpiel's own states gets the same evaluation as its peer, which is noise.
"""

import argparse
import functools
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxcfr.games.backgammon import backgammon
from jaxcfr.games.pig import pig
from jaxcfr.games.tic_tac_toe import tic_tac_toe
from jaxcfr.games.tiles import tiles
from suite import print_markdown, three_digits

from jaxcfr import CHANCE, ArrayRules
from jaxcfr.search import expectimax, search_tree

_ENOUGH = 0.5  # seconds of repeats


class Hashed(ArrayRules):
    """An endless two-player tree whose leaves are noise, so that no move order is good."""

    actions: int
    outcomes: int  # after each decision; 0 for no chance

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    def initial(self) -> Any:
        return jnp.uint32(1), jnp.int32(0), jnp.bool_(False)

    def player(self, state: Any) -> jax.Array:
        return jnp.where(state[2], CHANCE, state[1])

    def legal(self, state: Any) -> jax.Array:
        return jnp.ones(self.actions, bool)

    def child(self, state: Any, action: jax.Array) -> Any:
        return _mix(state[0], action), 1 - state[1], jnp.bool_(self.outcomes > 0)

    def chance(self, state: Any) -> jax.Array:
        return jnp.ones(self.outcomes) / self.outcomes

    def chance_child(self, state: Any, outcome: jax.Array) -> Any:
        return _mix(state[0], outcome), state[1], jnp.bool_(False)

    def payoffs(self, state: Any) -> jax.Array:
        return jnp.zeros(2)

    def evaluate(self, state: Any) -> jax.Array:
        value: jax.Array = state[0].astype(float) / 2**31 - 1
        return jnp.stack([value, -value])


def _mix(code: jax.Array, move: jax.Array) -> Any:
    code = (code + jnp.uint32(move + 1)) * jnp.uint32(0x9E3779B1)
    return (code ^ code >> 15) * jnp.uint32(0x85EBCA6B)


def least_time(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < _ENOUGH:
        start = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return min(times)


def ours(
    rules: ArrayRules, states: list[Any], depth: int, **options: Any
) -> tuple[Any, float, float]:
    """The findings, the seconds for each root, and the seconds to compile."""
    roots = jax.tree.map(lambda *arrays: jnp.asarray(np.stack(arrays)), *states)
    run = functools.partial(expectimax, rules, roots, depth, **options)
    start = time.perf_counter()
    found = run()
    found.check()
    first, later = time.perf_counter() - start, least_time(run)
    return found, later / len(states), first - later


def openspiel_positions(name: str, count: int, moves: int) -> list[Any]:
    """States where player 0 decides, after at least so many moves."""
    import pyspiel

    game, rng = pyspiel.load_game(name), random.Random(0)
    states: list[Any] = []
    while len(states) < count:
        state = game.new_initial_state()
        while state.current_player() != 0 or len(state.history()) < moves:
            state.apply_action(rng.choice(state.legal_actions()))
        # Leave out backgammon's second half of a double, which our spec cannot state.
        if state.full_history()[-1].player != 0:
            states.append(state)
    return states


def pig_position(theirs: Any) -> Any:
    rules, state = pig(), pig().initial()
    for move in theirs.full_history():
        play = rules.chance_child if move.player == CHANCE else rules.child
        state = play(state, jnp.int32(move.action))
    return state


def backgammon_position(theirs: Any) -> Any:
    lines = dict(line.split(":", 1) for line in str(theirs).splitlines() if ":" in line)
    sides = [
        [25] * lines["Bar"].count(mark)
        + [
            24 - i if player == 0 else i + 1
            for i in range(24)
            for _ in range(theirs.board(player, i))
        ]
        for player, mark in enumerate("xo")
    ]
    return backgammon("win", *sides, roll=list(map(int, lines["Dice"].strip()))).start


def against_openspiel(
    name: str, rules: ArrayRules, convert: Callable[[Any], Any], depth: int, count: int
) -> list[str]:
    from open_spiel.python.algorithms.minimax import expectiminimax

    states = openspiel_positions(name, count, 12)
    peer = least_time(lambda: [expectiminimax(s, depth, lambda _: 0.0, 0) for s in states]) / count
    return row(f"{name}, {depth} deep", "OpenSpiel", peer, rules, list(map(convert, states)), depth)


def against_numba(size: int, depth: int, count: int) -> list[str]:
    from tiles_in_numba import best_value, random_boards

    rules, boards = tiles(size), random_boards(size, count, moves=4 * size * size)
    states = [rules.initial()._replace(board=board, due=np.int8(0)) for board in boards]
    expected = [best_value(board, depth) for board in boards]
    peer = least_time(lambda: [best_value(board, depth) for board in boards]) / count
    return row(f"2048 {size}x{size}, {depth} deep", "numba", peer, rules, states, depth, expected)


def row(
    name: str,
    peer_name: str,
    peer: float,
    rules: ArrayRules,
    states: list[Any],
    depth: int,
    expected: Any = None,
) -> list[str]:
    found, seconds, compiling = ours(rules, states, depth)
    if expected is not None:
        np.testing.assert_allclose(found.values[:, 0], expected, rtol=1e-12)
    nodes = float(found.nodes) / len(states)
    figures = len(states), nodes, compiling, 1e3 * seconds, 1e3 * peer, peer / seconds
    return [name, peer_name, *map(three_digits, figures)]


def pruning_rows(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        rules, depth = PRUNED[name]
        cells = []
        for pruning in (None, "alpha-beta", "star1", "star2"):
            found, seconds, _ = ours(rules, [rules.initial()], depth, pruning=pruning)
            cells.append(f"{three_digits(1e3 * seconds)} ({int(found.nodes):,})")
        yield [f"{name}, {depth} deep", *cells]


def noise(state: Any) -> float:
    return hash(tuple(state.history())) % 2001 / 1000 - 1


def zero_sum_noise(state: Any) -> tuple[float, float]:
    return (value := noise(state)), -value


def walk_row(name: str, depth: int) -> list[str]:
    """Search OpenSpiel's states by `search_tree`, and by the best of its Python searches."""
    from open_spiel.python.algorithms.minimax import alpha_beta_search, expectiminimax

    states = openspiel_positions(name, 4, 6)
    game = states[0].get_game()
    has_chance = game.max_chance_outcomes() > 0

    def theirs() -> list[Any]:
        if has_chance:
            return [expectiminimax(state, depth, noise, 0) for state in states]
        return [alpha_beta_search(game, state, noise, depth, 0) for state in states]

    def walk(pruning: str | None) -> list[Any]:
        return [search_tree(state, depth, zero_sum_noise, pruning=pruning) for state in states]

    expected, cells = theirs(), [three_digits(1e3 * least_time(theirs) / len(states))]
    for pruning in (None, "alpha-beta", "star1", "star2"):
        found = walk(pruning)
        for state, (value, action), own in zip(states, expected, found, strict=True):
            np.testing.assert_equal(own.values[0], value)
            np.testing.assert_equal(own.action.split(" #")[0], state.action_to_string(action))
        seconds = least_time(functools.partial(walk, pruning)) / len(states)
        nodes = sum(own.nodes for own in found) // len(states)
        cells.append(f"{three_digits(1e3 * seconds)} ({nodes:,})")
    return [f"{name}, {depth} deep", "expectiminimax" if has_chance else "alpha-beta", *cells]


PEERS: dict[str, Callable[[], list[str]]] = {
    "pig": lambda: against_openspiel("pig", pig(), pig_position, 7, 32),
    "backgammon": lambda: against_openspiel("backgammon", backgammon(), backgammon_position, 2, 32),
    "2048": lambda: against_numba(4, 3, 256),
    "2048-deep": lambda: against_numba(4, 5, 1),
    "2048-3x3": lambda: against_numba(3, 4, 256),
    "2048-5x5": lambda: against_numba(5, 3, 64),
}
PRUNED: dict[str, tuple[ArrayRules, int]] = {
    "tic-tac-toe": (tic_tac_toe(), 9),
    "pig-to-20": (pig(20), 7),
    "backgammon-3-1": (backgammon(roll=[3, 1]), 3),
    "noise-8": (Hashed(8, 0), 9),
    "noise-32-dice": (Hashed(32, 6), 3),
}
WALKED: dict[str, tuple[str, int]] = {
    "walk-connect-four": ("connect_four", 6),
    "walk-breakthrough": ("breakthrough", 3),
    "walk-checkers": ("checkers", 6),
    "walk-backgammon": ("backgammon", 2),
    "walk-einstein": ("einstein_wurfelt_nicht", 4),
    "walk-pig": ("pig", 6),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*PEERS, *PRUNED, *WALKED]
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(known)}; all by default")
    cases = parser.parse_args().cases or known
    if unknown := set(cases) - set(known):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    jax.config.update("jax_enable_x64", True)
    header = ["search", "peer", "roots", "nodes a root", "JIT, s", "ms a root", "peer's", "ratio"]
    rows = (PEERS[name]() for name in cases if name in PEERS)
    print_markdown(f"Dense search, JAX {jax.__version__}", header, rows)
    header = ["search", "dense", "alpha-beta", "Star1", "Star2"]
    print_markdown("One root: ms (nodes)", header, pruning_rows([c for c in cases if c in PRUNED]))
    header = ["search", "peer", "peer's", "unpruned", "alpha-beta", "Star1", "Star2"]
    rows = (walk_row(*WALKED[name]) for name in cases if name in WALKED)
    print_markdown("OpenSpiel's states: ms a root (nodes)", header, rows)


if __name__ == "__main__":
    main()
