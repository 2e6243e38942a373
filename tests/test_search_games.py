"""Depth-limited search of the catalogue's games, against OpenSpiel and plain Python."""

import functools
import itertools
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pyspiel
import pytest
from jaxcfr.games.pig import PigState, pig
from jaxcfr.games.tic_tac_toe import tic_tac_toe
from jaxcfr.games.tiles import TilesState, tiles
from open_spiel.python.algorithms import minimax
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

from jaxcfr.kernels.lanewise import each
from jaxcfr.search import expectimax, search

GOAL = 20


def our_pig(theirs):
    *scores, total = map(int, re.findall(r"\d+", str(theirs))[:3])
    mover = int(re.search(r"player: (\d)", str(theirs))[1])
    return PigState(
        np.array(scores), min(total, GOAL - scores[mover]), mover, theirs.is_chance_node()
    )


def lead(theirs):
    scores, total, mover, _ = our_pig(theirs)
    return (scores[0] - scores[1] + total * (1 - 2 * mover)) / GOAL


@pytest.mark.usefixtures("optimised")
def test_pig_agrees_with_openspiel():
    state, rng = pyspiel.load_game(f"pig(winscore={GOAL})").new_initial_state(), random.Random(1)
    while not state.is_terminal():
        value, action = minimax.expectiminimax(state, 4, lead, 0)
        found = search(pig(GOAL), 4, our_pig(state))
        assert found.values == pytest.approx([value, -value], abs=1e-12)
        assert (found.action is None) == (action is None)
        if action is not None:
            assert found.action_values[action, 0] == pytest.approx(value, abs=1e-12)
        state.apply_action(rng.choice(state.legal_actions()))


def test_alpha_beta_draws_tic_tac_toe_in_as_many_nodes_as_openspiels(monkeypatch):
    calls, inner = itertools.count(), minimax._alpha_beta
    monkeypatch.setattr(minimax, "_alpha_beta", lambda *a, **k: (next(calls), inner(*a, **k))[1])
    value, action = minimax.alpha_beta_search(pyspiel.load_game("tic_tac_toe"))
    found = search("tic_tac_toe", 9, pruning="alpha-beta")
    assert (found.values[0], found.action, found.nodes) == (value, action, next(calls))


def test_pruning_is_one_kernel_and_a_constant_in_a_loss():
    rules = pig(GOAL)
    roots = jax.tree.map(lambda x: x[None], rules.initial())

    def loss(weight):
        options = {"evaluate": lambda w, state: w * rules.evaluate(state), "params": weight}
        return weight * expectimax(rules, roots, 2, pruning="star2", **options).values[0, 0]

    slope = jax.jit(jax.grad(loss)).lower(0.5).compile()
    assert float(slope(0.5)) == pytest.approx(0.5 * 20 / 6 / GOAL)
    assert "xla_cpu_small_call" in slope.as_text() or jax.__version_info__ >= (0, 12)


def test_a_search_too_large_is_refused_with_its_size():
    # From far off, each decision of Pig has 7 more below it.
    nodes = (7**16 - 1) / 6 + (7**15 - 1) / 6 + 2 * 7**15
    with pytest.raises(ValueError, match="too large") as error:
        search("pig(goal=1000)", 16)
    assert 0.5 < float(re.search(r"about (\S+)", str(error.value))[1]) / nodes < 2


def slide(board, way):
    """One move of 2048 in plain Python: the board and the score."""
    turned, lines, score = np.rot90(board, way + 1), [], 0
    for row in turned:
        left, line = [int(tile) for tile in row if tile], []
        while left:
            tile = left.pop(0)
            if left and left[0] == tile:
                tile = left.pop(0) + 1
                score += 2**tile
            line.append(tile)
        lines.append(line + [0] * (len(row) - len(line)))
    return np.rot90(np.array(lines), -way - 1), score


def plain_2048(board, depth):
    moves = [move for way in range(4) if ((move := slide(board, way))[0] != board).any()]

    def later(after):
        if depth == 1:
            return 16 * np.sum(after == 0)
        spots = np.eye(after.size, dtype=int)[after.ravel() == 0].reshape(-1, *after.shape)
        return np.mean(
            [
                [0.9, 0.1] @ np.array([plain_2048(after + t * x, depth - 1) for t in (1, 2)])
                for x in spots
            ]
        )

    return max((score + later(after) for after, score in moves), default=0)


@pytest.mark.lengthy
def test_2048_agrees_with_plain_python(x64):
    boards = np.random.default_rng(0).integers(0, 6, (30, 3, 4))
    found = expectimax(tiles([3, 4]), TilesState(boards, np.zeros(30, int)), 2)
    np.testing.assert_allclose(found.values[:, 0], [plain_2048(board, 2) for board in boards])


def network(params, state):
    features = jnp.stack([state.crosses, state.noughts])[:, None] >> jnp.arange(9) & 1
    hidden = jax.nn.relu(jnp.dot(features.ravel(), params[0], precision="highest"))
    return jnp.tanh(jnp.dot(hidden, params[1], precision="highest")) * jnp.array([1, -1])


@pytest.mark.lengthy
def test_a_network_is_an_argument_and_memory_stays_under_the_cap():
    rules, cap = tic_tac_toe(), 2_000_000
    roots = jax.vmap(rules.child, (None, 0))(rules.initial(), jnp.arange(9))
    rng = np.random.default_rng(0)

    def values(params):
        return expectimax(
            rules, roots, 1, evaluate=network, params=params, max_chances=100, max_bytes=cap
        )

    weights = [(rng.normal(size=(18, 512)) / 4, rng.normal(size=512) / 20) for _ in range(2)]
    compiled = jax.jit(values).lower(weights[0]).compile()
    assert cap / 20 < compiled.memory_analysis().temp_size_in_bytes < cap
    children = jax.vmap(jax.vmap(rules.child, (None, 0)), (0, None))(roots, jnp.arange(9))
    for params in weights:
        direct = jax.jit(jax.vmap(jax.vmap(network, (None, 0)), (None, 0)))(params, children)
        wanted = np.where(np.eye(9)[..., None], np.nan, direct)
        np.testing.assert_allclose(compiled(params).action_values, wanted, atol=1e-5)


def test_each_is_vmap():
    def function(board, index):
        flat = jnp.concatenate([board.T.ravel(), jnp.arange(30)])
        looped = jax.lax.fori_loop(0, index, lambda _, x: x + 1, board)
        chosen = jax.lax.cond(index > 2, jnp.flip, jnp.negative, board)
        wide = board[:, None] * jnp.arange(9)[:, None] > index
        return {
            "reduced": (flat.max(), board.sum(0), wide.any((0, 2)), board.argmax(), board.cumsum()),
            "indexed": (flat[index], board.at[1, index].set(7), jnp.sort(board), jnp.pad(board, 1)),
            "others": (looped, chosen, jax.nn.relu(board - 0.5), jnp.clip(board, 1, index), 3),
        }

    rng = np.random.default_rng(0)
    arguments = rng.integers(-3, 9, (3, 5, 7)), rng.integers(0, 5, 7)
    found, wanted = jax.jit(lambda *x: (each(function)(*x), jax.vmap(function, -1, -1)(*x)))(
        *arguments
    )
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), found, wanted)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pig(players=1), "players"),
        (lambda: tiles(target=12), "power of two"),
        (lambda: tiles(size=[2, 2, 2]), "rows, columns"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
