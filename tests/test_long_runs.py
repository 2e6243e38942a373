"""Running longer in float32 makes nothing worse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcfr
from jaxcfr.holdem import Spot
from jaxcfr.kernels.sums import accumulate

RIVER = Spot(
    "Kh9d5c3s2h", 100, 170, "AsAd,9s9h,QsJs,7s6s,7d6d", "KsQs,TsTd,5s5d,As4s", "65%", raises=""
)


@jax.jit
def summed(start, terms, count, first=0):
    return jax.lax.fori_loop(first, first + count, lambda i, x: accumulate(x, terms, i), start)


@pytest.mark.parametrize("first", [0, 2**30])
def test_a_sum_of_many_equal_terms_keeps_its_digits(first):
    terms = np.random.default_rng(0).random(16, np.float32)
    found = summed(np.zeros(16, np.float32), terms, 3_000_000, first)
    np.testing.assert_allclose(found, 3e6 * terms.astype(float), rtol=1e-5)


def test_terms_below_half_the_gap_between_floats_still_count():
    start = np.float32([2**24, 3 * 2**24, 2**26 - 64])
    found = summed(start, np.float32(0.25), 1_000_000)
    np.testing.assert_allclose(found - start, 250_000, rtol=1e-3)


def test_a_sum_that_takes_nothing_keeps_its_bits():
    start = np.float32([0, 1e-30, 0.1, 1, 2**20, 2**20 + 1, 3e38])
    assert summed(start, np.float32(0), 10_000).tolist() == start.tolist()


def test_float64_is_summed_plainly(x64):
    assert accumulate(jnp.float64(0.1), 0.2, 7, 0.5) == 0.1 * 0.5 + 0.2


def test_solve_stays_at_the_floor_of_float32(kuhn):
    result = jaxcfr.solve(kuhn, iterations=10**6, dtype="float32")
    assert max(check.exploitability for check in result.history if check.iteration > 1000) < 1e-6


def test_the_pure_functions_go_on_converging(kuhn):
    solver = jaxcfr.cfr_plus()
    state = jax.jit(solver.advance)(kuhn, solver.init(kuhn), 10**6)
    assert state.dtype == np.float32
    assert jaxcfr.exploitability(kuhn, solver.policy(kuhn, state)) < 2e-6


@pytest.mark.slow
def test_a_river_is_no_worse_after_ten_million_iterations():
    early = jaxcfr.solve(RIVER, iterations=10**5)
    assert jaxcfr.solve(RIVER, iterations=10**7, resume=early).exploitability < early.exploitability
