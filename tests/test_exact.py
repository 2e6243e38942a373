"""The exact methods against brute force in Fractions, under large shifts and mixed scales."""

import contextlib
import functools
import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest
from bimatrices import brute_force, corners, tied_games
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import normal
from jaxcfr.exact import optimum, simplex
from jaxcfr.holdem import Spot
from jaxcfr.normal.host import enumeration, equilibria, methods

KINDS = "ties", "shifted", "long", "outliers", "levels", "columns", "mixed", "rounded"
PENNIES = np.array([[2, -1], [-1, 1]])
DATES = np.array([[[2.0, 0], [0, 1]], [[1, 0], [0, 2]]])

exactly = np.vectorize(Fraction, otypes=[object])


def games(kind, count, shape=(2, 3, 4)):
    random = np.random.default_rng(KINDS.index(kind))

    def powers(low, high, size=None):
        return 10.0 ** random.integers(low, high, size)

    for _ in range(count):
        small, other = random.integers(-2, 3, (2, *shape))
        yield {
            "ties": small,
            "shifted": small + powers(6, 16),
            "long": small.astype(object) + 10**30,
            "outliers": np.where(abs(other) == 2, other * powers(6, 16), small),
            "levels": other * powers(4, 15) + small,
            "columns": small * powers(0, 14, shape[-1]),
            "mixed": random.normal(size=shape) * powers(-12, 12, shape),
            "rounded": random.normal(size=shape) + powers(3, 9),
        }[kind]


def is_among(strategies, expected, share=1e-9):
    """Each probability must be right to a share of itself, however small it is."""
    found = np.concatenate(list(strategies))
    return any(np.allclose(found, np.hstack(one).astype(float), share, 1e-30) for one in expected)


def are_same(found, expected, share=1e-9):
    return len(found) == len(expected) and all(is_among(one, expected, share) for one in found)


def is_equilibrium(game, strategies, share=Fraction(1, 10**12)):
    """Whether no switch gains more than a share of the payoffs that the switch changes."""
    strategies = [exactly(own.tolist()) for own in strategies]
    for player, own in enumerate(strategies):
        others = functools.reduce(np.kron, strategies[:player] + strategies[player + 1 :])
        table = np.moveaxis(exactly(game[player].tolist()), player, 0).reshape(len(own), -1)
        for gains in itertools.starmap(np.subtract, itertools.product(table, table[own > 0])):
            least = min(abs(gains[gains != 0]), default=0)
            if gains @ others > share * (abs(gains) @ others + least):
                return False
    return True


@pytest.fixture(params=["simplex", "highs"])
def either_solver(request, monkeypatch):
    """Small programs would otherwise never reach HiGHS."""
    if request.param == "highs":
        monkeypatch.setattr(optimum, "_SMALL_CELLS", 0)


@pytest.mark.usefixtures("either_solver")
def test_large_payoffs_hide_no_small_ones(kuhn):
    padded = np.hstack([PENNIES, np.full((2, 3), 1e9)])
    assert jaxcfr.solve_exact(padded).values.tolist() == [0.2, -0.2]
    assert normal.zero_sum_value([[1e11, -1], [-1, 1]]) == Fraction(10**11 - 1, 10**11 + 3)
    solution = jaxcfr.solve_exact(kuhn.with_payoffs(kuhn.payoffs + np.array([1e10, -1e10])))
    assert solution.values[0] == 1e10 - 1 / 18
    assert max(solution.exploitability, jaxcfr.nash_conv(kuhn, solution.policy.to_dict())) < 1e-15


@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("kind", KINDS)
def test_zero_sum_games(kind, monkeypatch):
    monkeypatch.setattr(enumeration, "_SMALL", 0)
    for matrix, _ in games(kind, 6):
        exact = exactly(matrix.tolist())
        expected, _ = brute_force(exact, -exact)
        value = float(expected[0][0] @ exact @ expected[0][1])
        assert float(normal.zero_sum_value(matrix)) == pytest.approx(value, 1e-12, 1e-18)
        assert are_same(normal.nash(matrix), expected)
        solution = jaxcfr.solve_exact(matrix)
        assert solution.values[0] == pytest.approx(value, 1e-12, 1e-18)
        played = (next(iter(own.values())) for own in solution.policy.to_dict().values())
        strategies = [np.array(list(own.values())) for own in played]
        assert is_equilibrium([matrix, -matrix], strategies)
        x, y = (own / own.sum() for own in map(exactly, strategies))
        nash_conv = float((exact @ y).max() - (x @ exact).min())
        assert solution.nash_conv == pytest.approx(nash_conv, 1e-9, 1e-18)


@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("kind", ["ties", "shifted", "outliers", "levels"])
def test_a_tree_has_the_value_of_its_normal_form(kuhn, kind):
    for wins in games(kind, 2, (len(kuhn.payoffs),)):
        game = kuhn.with_payoffs(np.column_stack([wins, -wins]))
        table = normal.normal_form(game)
        x, y = map(np.array, normal.nash(table, method="linear-program")[0].exact_strategies)
        value = (x @ table.exact[0]).min()
        assert value == (table.exact[0] @ y).max()
        assert jaxcfr.solve_exact(game).values[0] == pytest.approx(float(value), 1e-14, 1e-18)


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_for_two_players(kind, monkeypatch):
    monkeypatch.setattr(methods, "_GUESSES", 4)
    for number, game in enumerate(games(kind, 6)):
        expected, degenerate = brute_force(*game)
        found = normal.nash(*game)
        assert are_same(found, expected) and found.degenerate == degenerate
        assert is_among(normal.nash(*game, method="lemke-howson", label=number)[0], expected)
        if not degenerate:
            assert are_same(normal.nash(*game, method="supports"), expected)
    assert all(is_equilibrium(game, one) for one in normal.nash(*game, method="homotopy"))


def test_a_long_path_is_followed_in_integers_where_floats_go_astray():
    for game in games("mixed", 3, (2, 21, 21)):
        assert is_equilibrium(game, normal.nash(*game, method="lemke-howson")[0])


@pytest.mark.parametrize("kind", ["shifted", "outliers", "columns", "mixed"])
def test_three_players(kind, monkeypatch):
    monkeypatch.setattr(methods, "_PATHS", 1)
    monkeypatch.setattr(methods, "_GUESSES", 4)
    mixing = (
        game for game in games(kind, 99, (3, 2, 2, 2)) if not normal.pure_equilibria(game).any()
    )
    for game in itertools.islice(mixing, 2):
        assert all(is_equilibrium(game, one) for one in normal.nash(*game))


@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("kind", KINDS)
def test_an_action_is_dominated_unless_it_is_a_best_response(kind):
    for game in games(kind, 5, (2, 5, 3)):
        best = set().union(*corners(game[0].tolist()).values())
        steps = [step for step in normal.dominated(tuple(game)) if step.player == "Row"]
        assert {int(step.action) - 1 for step in steps} == set(range(5)) - best


@pytest.mark.lengthy
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_compiled_answer_is_right_or_says_that_it_may_not_be(dtype):
    batch = np.array([game for kind in KINDS for game in games(kind, 8, (2, 3, 3))], dtype)
    batch[0] = np.pad(DATES, ((0, 0), (0, 1), (0, 1)), constant_values=-1) + 1e9
    solve = jax.jit(
        jax.vmap(lambda g: (normal.extreme_equilibria(*g, 16), normal.lemke_howson(*g)))
    )
    with jax.enable_x64(dtype == "f8"):
        slots, ends = jax.device_get(solve(batch))
    assert slots.settled.sum() > 20 and ends.mask.sum() > 40
    assert slots.settled[0] == (dtype == "f8")
    for game, own, end in zip(
        batch, zip(*slots, strict=True), zip(*ends, strict=True), strict=True
    ):
        rows, columns, mask, *_, settled = own
        if settled:
            found = list(zip(rows[mask], columns[mask], strict=True))
            assert are_same(found, brute_force(*game.tolist())[0], 1e-3)
        assert not end[2] or is_equilibrium(game, end[:2], Fraction(1, 100))


def test_whole_floats_that_differ_are_no_tie():
    game = (DATES + 1e7).astype("f4")
    assert not normal.is_nash(game, np.array([[1, 0], [0, 1]], "f4"))
    assert not normal.equilibrium_on(*game, [1, 0], [0, 1]).mask


@pytest.mark.parametrize(
    "solve", [normal.extreme_equilibria, normal.support_enumeration, normal.lemke_howson]
)
def test_an_equilibrium_has_a_gradient(solve):
    def share(prize, table):
        """The column player's first action has 2 / (prize + 3) in `PENNIES`."""
        row = jax.numpy.asarray(table, float).at[0, 0].set(prize)
        return solve(row, -PENNIES).column[..., 0].sum()

    slope = jax.jit(jax.grad(share))
    assert slope(2.0, PENNIES) == pytest.approx(-2 / 25)
    assert np.isfinite(slope(0.0, 0 * PENNIES))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (normal.nash, "extreme_equilibria"),
        (normal.zero_sum_value, "lemke_howson"),
        (normal.eliminate, "iterated_dominance"),
        (normal.dominated, "dominates"),
        (normal.exploitability_descent, "descend"),
        (lambda matrix: normal.nash_batch(matrix, matrix), "extreme_equilibria"),
        (normal.NormalForm.of, "expected_payoffs"),
        (jaxcfr.solve_exact, "with_payoffs"),
    ],
)
def test_a_traced_table_is_refused_with_what_can_be_traced(function, advice):
    with pytest.raises(ValueError, match=advice):
        jax.jit(function)(PENNIES)


def test_a_concrete_table_is_solved_even_under_jit():
    game = tied_games(0, 1, (3, 4), 100)[0]
    count = jax.jit(lambda: len(normal.nash(*game, method="supports")))()
    assert count == len(brute_force(*game)[0])


def test_a_large_zero_sum_game_with_ties_needs_no_walk(monkeypatch):
    monkeypatch.setattr(enumeration, "Polytope", None)
    # Copies of actions multiply the corners of each optimal set.
    found = normal.nash(np.tile(PENNIES, (10, 3)))
    assert found.complete and found.degenerate and len(found) == 10**2 * 3**2
    assert {one.exact_payoffs[0] for one in found} == {Fraction(1, 5)}
    wins = np.triu(np.random.default_rng(0).integers(-1, 2, (20, 20)), 1)
    game = wins - wins.T, wins.T - wins
    assert all(is_equilibrium(game, one) for one in normal.nash(*game))


def test_ties_that_only_rounding_breaks_need_no_long_numbers(monkeypatch):
    monkeypatch.setattr(simplex, "_MAX_CELLS", 0)
    random = np.random.default_rng(0)
    matrix = random.normal(size=(60, 3)) @ random.normal(size=(3, 60))
    assert normal.zero_sum_value(matrix) == pytest.approx(0, abs=1e-14)
    assert jaxcfr.solve_exact(matrix).exploitability < 1e-14


def test_a_vertex_that_is_nearly_right_is_corrected_with_no_long_numbers(monkeypatch):
    monkeypatch.setattr(simplex, "_MAX_CELLS", 0)
    assert jaxcfr.solve_exact("leduc(bets=[1,1e4])").nash_conv < 1e-13


def test_a_solution_that_cannot_be_verified_is_refused(monkeypatch):
    monkeypatch.setattr(simplex, "_MAX_CELLS", 0)
    with pytest.raises(ValueError, match="no solution could be verified"):
        jaxcfr.solve_exact(next(games("mixed", 1, (60, 60))))


def test_an_exact_solution_says_what_it_solved(load, kuhn):
    solution = jaxcfr.solve_exact(load("continuous_leduc"))
    assert "abstraction" in solution.note and solution.note in repr(solution)
    *_, exploitability = solution = jaxcfr.solve_exact(kuhn)
    assert not solution.note and exploitability == solution.exploitability


@pytest.mark.parametrize("game", [DATES, np.tile(PENNIES, (6, 6))])
def test_an_enumeration_reports_its_progress(game, monkeypatch):
    said = []
    listening = contextlib.nullcontext(lambda text, fraction=None: said.append(text))
    monkeypatch.setattr(equilibria, "progress", lambda _: listening)
    monkeypatch.setattr(enumeration, "_SMALL", 10)
    normal.nash(game)
    assert said and all(text.startswith("Listing") for text in said)


@pytest.mark.parametrize("method", ["resolve", "max-margin", "unsafe"])
def test_a_gadget_whose_probabilities_do_not_add_up_to_1_is_solved(method):
    river = Spot("Kh9d5c3s2h", 100, 50, "AA,76s", "QQ,JTs", "a")
    game = jaxcfr.gadget(river, "uniform", "check", 1, method).game
    solution = jaxcfr.solve_exact(game)
    values, gains = jaxcfr.evaluate(game, solution.policy)
    assert solution.values == pytest.approx(values, abs=1e-10)
    assert gains.max() < 1e-10
