"""Monte Carlo CFR on compiled games."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxcfr
from jaxcfr.algorithms import as_solver
from jaxcfr.cli.app import app
from jaxcfr.holdem import Spot
from jaxcfr.kernels.sums import add_by_sorting
from jaxcfr.runner.result import Check
from jaxcfr.runner.stopping import Stopping
from jaxcfr.sampling.draws import choose

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


class Frozen(jaxcfr.Rule):
    """Sums the regrets and their squares from iteration 2, playing one uneven strategy."""

    def init(self, zeros):
        return zeros, zeros

    def update(self, state, feedback):
        regrets = feedback.regrets * (feedback.iteration > 1)
        weights = 1.0 + jnp.cumsum(jnp.ones_like(regrets), axis=0) ** 2
        return weights, (state[0] + regrets, state[1] + regrets**2)


def moments(game, solver, steps):
    """The mean and standard error of every sampled regret."""
    learners = (
        jaxcfr.solve(game, solver, steps + 1, check_every=10**6).to_checkpoint().player_states
    )
    sums, squares = (np.concatenate([np.ravel(x.rule_state[i]) for x in learners]) for i in (0, 1))
    return sums / steps, np.sqrt((squares / steps - (sums / steps) ** 2).clip(0) / steps)


def assert_agree(mean, error, exact):
    scores = (mean - exact) / (error + 1e-12)
    assert np.abs(scores).max() < 5.5
    assert np.mean(scores[error > 1e-9] ** 2) < 2.5
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(exact)  # so that a bias would show


@functools.cache
def exact_regrets(game):
    return moments(game, jaxcfr.Solver(Frozen(), alternating=False), 1)[0]


@pytest.mark.parametrize(
    ("spec", "scheme", "baseline"),
    [
        ("kuhn(players=3)", "external", True),
        ("kuhn(players=3)", "outcome", "infoset"),
        slow("kuhn(players=3)", "chance", False),
        slow("kuhn(players=3)", "external", False),
        slow("kuhn(players=3)", "outcome", False),
        slow("kuhn(players=3)", "chance", True),
        *(slow("leduc", s, b) for s in ("external", "outcome", "chance") for b in (False, True)),
        slow("liars_dice(sides=3)", "chance", False),
        slow("battle_of_the_sexes", "outcome", True),
    ],
)
def test_mean_sampled_regrets_are_the_exact_ones(load, spec, scheme, baseline):
    factory = getattr(jaxcfr, f"mccfr_{scheme}")
    solver = factory(Frozen(), batch=700, baseline=baseline, alternating=False)
    assert_agree(*moments(load(spec), solver, 700), exact_regrets(load(spec)))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["external", "chance"])
def test_merged_suits_and_locks(scheme):
    spot = Spot(board="KhKd5h5d", pot=100, stack=100, oop="AA,QQ", ip="JJ,AKs", bets="a")
    game = jaxcfr.load(dataclasses.replace(spot, locks={"": {"QQ": {"check": 1}}}))
    solver = getattr(jaxcfr, f"mccfr_{scheme}")(Frozen(), batch=4096, alternating=False)
    assert_agree(*moments(game, solver, 300), exact_regrets(game))
    result = jaxcfr.solve(game, f"mccfr-{scheme}", target="1%")
    assert jaxcfr.exploitability(game, result.policy) == pytest.approx(result.exploitability, 1e-3)


@pytest.mark.slow
def test_a_baseline_cuts_the_variance(leduc):
    plain, guided = (
        moments(
            leduc, jaxcfr.mccfr_external(Frozen(), batch=700, baseline=b, alternating=False), 300
        )
        for b in (False, True)
    )
    assert np.linalg.norm(guided[1]) < 0.9 * np.linalg.norm(plain[1])


SOLVER = "mccfr-outcome(baseline=true)"


def bits(result):
    return [leaf.tobytes() for leaf in jax.tree.leaves(result.state)]


def test_it_solves_kuhn_and_a_seed_decides_every_bit(kuhn, tmp_path):
    seed = 2**40 + 1
    whole = jaxcfr.solve(kuhn, SOLVER, 300, seed=seed)
    assert whole.exploitability < 0.005
    assert whole.values[0] == pytest.approx(-1 / 18, abs=0.002)
    assert 4 <= whole.nodes_touched / (2 * 300 * 1024) <= 7
    assert bits(jaxcfr.solve(kuhn, SOLVER, 300, seed=1)) != bits(whole)

    path = tmp_path / "run.npz"
    part = jaxcfr.solve(kuhn, SOLVER, 77, seed=seed, checkpoint=path)
    for algorithm, resume in ((None, path), (SOLVER, path), (None, part)):
        assert bits(jaxcfr.solve(kuhn, algorithm, 300, resume=resume)) == bits(whole)
    with pytest.raises(ValueError, match=f"seed={seed}.*seed=3"):
        jaxcfr.solve(kuhn, resume=path, seed=3)

    command = ["solve", "kuhn", "--algorithm", SOLVER, "--iterations", "300", "--json"]
    record = json.loads(CliRunner().invoke(app, [*command, "--seed", str(seed)]).stdout)
    assert (record["nash_conv"], record["nodes_touched"]) == (whole.nash_conv, whole.nodes_touched)


@pytest.mark.slow
def test_the_pure_functions_map_over_seeds_in_float32(kuhn):
    def run(seed):
        solver = jaxcfr.mccfr_external("cfr+", seed=seed)
        state = solver.advance(kuhn, solver.init(kuhn), 200)
        return jaxcfr.pure.exploitability(kuhn, solver.policy(kuhn, state))

    gaps = jax.jit(jax.vmap(run))(jnp.arange(3))
    assert gaps.dtype == jnp.float32
    assert gaps.max() < 0.01
    assert len(set(gaps.tolist())) == 3
    assert np.isclose(jax.jit(run, static_argnums=0)(2), gaps[2], rtol=0.05)


@pytest.mark.parametrize(
    ("scheme", "batch", "alternating"),
    [("outcome", 700, False), slow("external", 1001, True), slow("chance", 2, True)],
)
def test_devices_share_the_traversals_and_keep_one_state(load, scheme, batch, alternating):
    """No batch divides by three. `Frozen` has no ties for rounding to break."""
    game, factory = load("kuhn(players=3)"), getattr(jaxcfr, f"mccfr_{scheme}")
    solver = factory(Frozen(), batch=batch, baseline="infoset", alternating=alternating)
    alone, shared = (jaxcfr.solve(game, solver, 10, devices=count) for count in (1, 3))
    assert shared.to_checkpoint().solver == alone.to_checkpoint().solver
    for one, copies in zip(
        *map(jax.tree.leaves, (alone.state, shared._handle._parts)), strict=True
    ):
        first, *others = (np.asarray(shard.data) for shard in copies.addressable_shards)
        assert len(others) == 2
        assert all(np.array_equal(first, other) for other in others)
        assert first == pytest.approx(one, abs=1e-12)


def test_the_sum_for_a_gpu():
    random = np.random.default_rng(0)
    index, terms = random.integers(20, size=100), random.normal(size=100).astype(np.float32)
    added = jax.jit(add_by_sorting)(jnp.ones(25), index, terms)
    assert added == pytest.approx(1 + np.bincount(index, terms, 25), abs=1e-5)


@pytest.mark.parametrize("width", [5, 80])
def test_a_move_of_no_probability_is_never_drawn(width):
    odds = np.zeros((width, 1), np.float32)
    odds[[1, 3]] = [[0.25], [0.7499]]
    draws = np.array([0, 0.2, 0.3, 1 - 2**-23], np.float32)
    assert jax.jit(choose)(odds, draws).tolist() == [1, 1, 3, 3]


def test_sampling_noise_is_not_a_stall(load):
    tree = load("kuhn(players=3)").outline

    def reason(batch, last):
        checks = [Check(int(t), 0.1, 0.3, 0) for t in np.geomspace(1, last, 200)]
        return Stopping(tree, "float64", 0, None, 1e-3, None, batch).reason(checks, 0)

    assert "progress stopped" in reason(None, 10**6)
    assert reason(1, 10**6) == ""
    assert "progress stopped" in reason(1024, 10**6)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mccfr-external(batch=0)", "batch must be a whole number"),
        ("mccfr-external(batch=1e9)", "batch must be a whole number from 1 to"),
        ("mccfr-chance(seed=-1)", "seed must be"),
        ("mccfr-chance(seed=0.5)", "seed must be"),
        ("mccfr-outcome(exploration=0)", "exploration must be above 0"),
        ("mccfr-outcome(exploration=x)", "exploration must be"),
        ("mccfr-outcome(baseline=1)", "baseline must be"),
        ("mccfr-outcome(rule=rbp)", "rule must be an update rule"),
        ("mccfr-external(exploration=0.5)", "unknown parameter"),
    ],
)
def test_bad_settings(spec, message):
    with pytest.raises(ValueError, match=message):
        as_solver(spec)
