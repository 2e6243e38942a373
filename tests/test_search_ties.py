"""Pruned searches against the dense one where rounding decides ties, compiled as users get them."""

import jax
import numpy as np
import pytest
from jaxcfr.games.pig import PigState
from tabled import Tables

from jaxcfr import CHANCE, TERMINAL
from jaxcfr.search import expectimax, search

LAYERS, WIDTH = 6, 300
STATES = LAYERS * WIDTH
ROOTS = np.arange(STATES)
PRUNINGS = ["alpha-beta", "star1", "star2"]
SHARES = [[4, 2, 4], [1, 2, 7], [1, 1, 1], [1, 3, 6], [1, 0, 9], [0, 1, 2], [3, 7, 0], [1, 1, 0]]


@pytest.fixture(params=["float32", "float64"])
def eps(request):
    with jax.enable_x64(request.param == "float64"):
        yield np.finfo(request.param).eps


def tied_game(seed, players=2, width=3):
    """Every state is a root, moves lead to the next layer, and values are few and often extreme."""
    rng = np.random.default_rng(seed)
    movers = rng.integers(players, size=STATES)
    movers[rng.random(STATES) < rng.choice([0.3, 0.5])] = CHANCE
    movers[rng.random(STATES) < rng.choice([0.1, 0.3])] = TERMINAL
    movers[-WIDTH:] = TERMINAL
    allowed = rng.random((STATES, width)) < 2 / width
    allowed[ROOTS, rng.integers(width, size=STATES)] = True
    shares = rng.permuted(np.pad(rng.choice(SHARES, STATES), ((0, 0), (0, width - 3))), axis=1)
    layer = np.minimum(ROOTS // WIDTH + 1, LAYERS - 1)[:, None]
    most, unit, signs = rng.choice([1, 2, 4]), rng.choice([1, 1, 0.1]), np.array([1, -1])[:players]
    paid = rng.choice([-1, 0, 0, 1], (STATES, width, 1)) * rng.choice([0, 0, unit])
    return Tables(
        movers=movers,
        allowed=allowed,
        odds=shares / shares.sum(1, keepdims=True),
        after=WIDTH * layer + rng.integers(WIDTH, size=(STATES, width)),
        paid=paid * signs,
        worth=rng.integers(-most, most + 1, (STATES, 1)) * float(unit) * signs,
    )


def induction(game, depth):
    """Player 0's `[depth, state]` values, in NumPy."""
    worth, is_over = game.worth[:, 0], game.movers == TERMINAL
    values = [np.where(is_over, worth, worth / 2)]
    for _ in range(depth):
        moves = np.where(game.allowed, game.paid[..., 0] + values[-1][game.after], np.nan)
        best = np.where(game.movers == 0, np.nanmax(moves, 1), np.nanmin(moves, 1))
        own = np.where(is_over, worth, best)
        for _ in range(LAYERS):
            own = np.where(game.movers == CHANCE, (game.odds * own[game.after]).sum(1), own)
        values.append(own)
    return np.array(values)


def run(game, depth, **options):
    chances = 48 // depth - 1  # the same stack for every depth, and so one compilation
    found = jax.device_get(expectimax(game, ROOTS, depth, max_chances=chances, **options))
    found.check()
    return found


def compare(game, depth, margin, eps):
    """Search in every way, with bounds that lie `margin` beyond the most extreme values."""
    values, dense = induction(game, depth), run(game, depth)
    bounds, moving = (values.min() - margin, values.max() + margin), game.movers >= 0

    def close(found, wanted):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=16 * eps * abs(values).max())

    close(dense.values[:, 0], values[-1])
    np.testing.assert_array_equal(
        dense.values[moving], dense.action_values[ROOTS, dense.action][moving]
    )
    for pruning in PRUNINGS:
        for every_action in (False, True):
            given = None if pruning == "alpha-beta" else bounds
            found = run(game, depth, pruning=pruning, bounds=given, every_action=every_action)
            close(found.values, dense.values)
            np.testing.assert_array_equal(found.action >= 0, moving)
            for table in (dense.action_values, found.action_values):
                close(table[ROOTS, found.action][moving], dense.values[moving])
            known = every_action | ~np.isnan(found.action_values)
            close(found.action_values[known], dense.action_values[known])


def compare_many(seeds, eps, **shape):
    for seed in range(seeds):
        compare(tied_game(seed, **shape), 1 + seed % 4, [0, 0, 1, 0.3, 1e9][seed % 5], eps)


@pytest.mark.lengthy
def test_every_pruning_agrees_with_the_dense_search(eps):
    compare_many(20, eps)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{}, {"players": 1}, {"width": 6}, {"width": 40}], ids=str)
def test_every_pruning_agrees_on_many_more_games(eps, shape):
    compare_many(60 if shape else 400, eps, **shape)


def test_a_tie_below_chance_does_not_end_the_search(eps):
    # max(1, chance(0.4: 0, 0.2: -1, 0.4: min(3, 3, 3)), 2)
    game = tied_game(0)
    game.movers[:], game.allowed[:], game.paid[:] = TERMINAL, True, 0
    game.movers[:3], game.odds[1] = [0, CHANCE, 1], [0.4, 0.2, 0.4]
    game.after[:3] = [[3, 1, 4], [5, 6, 2], [7, 7, 7]]
    game.worth[3:8] = np.outer([1, 2, 0, -1, 3], [1, -1])
    found = run(game, 2, pruning="star2", bounds=(-4, 4))
    assert (found.values[0, 0], found.action[0]) == (2, 2)


@pytest.mark.parametrize(("shift", "bounds"), [(1e9, (1e9 - 1, 1e9 + 1)), (0, (-1, 1e9))])
def test_large_bounds_do_not_hide_a_value_outside_them(x64, shift, bounds):
    game = tied_game(0)
    game.paid[:], game.worth[:] = 0, 2 * np.sign(game.worth) + np.array([shift, -shift])
    run(game, LAYERS, pruning="star1", bounds=(shift - 2, shift + 2))
    with pytest.raises(ValueError, match="outside the bounds"):
        run(game, LAYERS, pruning="star1", bounds=bounds)


def test_star2_in_pig():
    root = PigState(scores=[5, 4], total=1, mover=0, rolling=False)
    assert search("pig(goal=12)", 4, root, pruning="star2").values[0] == pytest.approx(11 / 18)
