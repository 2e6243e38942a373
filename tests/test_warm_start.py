import jax
import numpy as np
import pytest
from poker import merged_leduc, small_turn
from trees import flat

import jaxcfr
from jaxcfr import pure
from jaxcfr.algorithms import as_solver
from jaxcfr.solvers.warm_start import softened, warm_start

advance = jax.jit(jaxcfr.Solver.advance)
SIMULTANEOUS = jaxcfr.cfr(alternating=False)


def nash_conv_after(solver, game, state, counts):
    states = (advance(solver, game, state, count) for count in counts)
    return np.array([pure.nash_conv(game, solver.policy(game, state)) for state in states])


@pytest.mark.parametrize("width", [1, 2, 7, 300])
def test_the_softened_maximum_fills_its_budget(x64, width):
    random = np.random.default_rng(width)
    values = random.normal(size=(width, 200)).round(1)
    mask = (random.random(values.shape) < 0.7) | (np.arange(width) == 0)[:, None]
    radius = 10 ** random.uniform(-6, 2, 200) * (random.random(200) < 0.9)
    regrets = np.where(mask, values - softened(values, None, mask, radius), 0).clip(0)
    assert np.linalg.norm(regrets, axis=0) == pytest.approx(radius, rel=1e-4)


def test_the_published_matrix(x64):
    game = jaxcfr.load(np.array([[1, 0], [0, 2]]))
    policy = jaxcfr.Policy.from_arrays(game, [np.array([[0.67, 0.33]])] * 2)
    state, count, share = warm_start(SIMULTANEOUS, game, policy, 10_000)
    assert (count, share) == pytest.approx((10_000, 3.125e-6 * 10_000), rel=0.01)
    regrets = list(flat(jaxcfr.regrets(game, state)).values())
    assert regrets == pytest.approx([50, -50, -50, 50], rel=0.01)
    after = nash_conv_after(SIMULTANEOUS, game, state, [10, 100, 1000])
    assert after == pytest.approx([0.009990, 0.010025, 0.008959], rel=0.02)


@pytest.mark.parametrize("solver", [SIMULTANEOUS, jaxcfr.cfr()], ids=["simultaneous", "in turn"])
@pytest.mark.lengthy
def test_leduc_restarts_near_its_unbroken_curve(x64, solver):
    game, counts = merged_leduc(), [10, 30, 100, 300, 500]
    unbroken = advance(solver, game, solver.init(game), 500)
    state, count, share = warm_start(solver, game, solver.policy(game, unbroken))
    assert 250 < count < 1000
    after = nash_conv_after(solver, game, state, counts)
    assert (after < 1.2 * nash_conv_after(solver, game, unbroken, counts)).all()
    if not solver.alternating:
        assert share * 500 / count == pytest.approx(2.8e-5, rel=0.03)


@pytest.mark.parametrize(
    "spec",
    [
        "cfr-br",
        pytest.param("cfr-br(seat=0)", marks=pytest.mark.slow),
        pytest.param("cfr-br(seat=1)", marks=pytest.mark.slow),
        pytest.param("zero-reach", marks=pytest.mark.lengthy),
        pytest.param("zero-reach(guard=true)", marks=pytest.mark.slow),
        pytest.param("partial-pruning", marks=pytest.mark.slow),
        pytest.param("rbp", marks=pytest.mark.lengthy),
        pytest.param("brp", marks=pytest.mark.slow),
    ],
)
def test_other_methods_restart_near_their_unbroken_curves(x64, spec):
    solver, counts = as_solver(spec), [0, 10, 100, 500, 5000]
    game = solver.prepare(merged_leduc())
    unbroken = advance(solver, game, solver.init(game), 500)
    state, count, _ = warm_start(solver, game, solver.policy(game, unbroken))
    assert 250 < count < 1000
    ratios = np.divide(*(nash_conv_after(solver, game, x, counts) for x in (state, unbroken)))
    assert ratios[0] == pytest.approx(1) and (ratios < 1.4).all()


def test_too_many_iterations_are_lowered_to_the_bound(x64):
    game = jaxcfr.load(np.array([[1, 0], [0, 2]]))
    _, count, share = warm_start(SIMULTANEOUS, game, jaxcfr.uniform_policy(game), 10**6)
    assert share == pytest.approx(1) and count < 1000


@pytest.mark.parametrize(
    "spec",
    ["liars_dice(sides=3)", pytest.param(small_turn(), marks=pytest.mark.slow)],
    ids=["hands", "hold'em"],
)
def test_other_operators_keep_the_policy_and_beat_a_cold_start(x64, spec):
    game, solver = jaxcfr.load(spec), jaxcfr.cfr()
    cold = solver.init(game)
    policy = solver.policy(game, advance(solver, game, cold, 200))
    state = warm_start(solver, game, policy, 200).state
    kept, warm = nash_conv_after(solver, game, state, [0, 50])
    assert kept == pytest.approx(pure.nash_conv(game, policy))
    assert warm < 1.1 * kept < nash_conv_after(solver, game, cold, [50])[0] / 2


@pytest.mark.parametrize(
    ("spec", "solver", "message"),
    [
        (
            "kuhn",
            jaxcfr.cfr_plus(),
            r"cfr\+ cannot start warm: the theory covers only the rule cfr",
        ),
        ("kuhn", jaxcfr.cfr(gamma=2), "gamma=0"),
        ("kuhn", jaxcfr.cfr(gamma=jax.numpy.array(2.0)), "gamma=0"),
        ("kuhn", jaxcfr.cfr_br("dcfr"), "cfr-br cannot start warm: the theory"),
        ("kuhn", jaxcfr.zero_reach("cfr+"), "zero-reach cannot start warm: the theory"),
        ("kuhn", jaxcfr.mccfr_external(), "not for samples. Use cfr"),
        ("kuhn(players=3)", jaxcfr.cfr(), r"a warm start needs two players, and kuhn\(players=3"),
        ("stag_hunt", jaxcfr.cfr(), "constant sum, and those of stag_hunt are not. Use a cold"),
    ],
)
def test_refusals(load, spec, solver, message):
    with pytest.raises(ValueError, match=message):
        warm_start(solver, load(spec), jaxcfr.uniform_policy(load(spec)))


def test_a_traced_game_is_refused_with_advice_that_works(kuhn):
    with pytest.raises(ValueError, match="host: under jit, close over the game"):
        jax.jit(warm_start)(jaxcfr.cfr(), kuhn, jaxcfr.uniform_policy(kuhn))


def test_solve_starts_from_every_form_of_policy(kuhn, tmp_path):
    rough = jaxcfr.solve(kuhn, "cfr+", 300, checkpoint=tmp_path / "run")
    jaxcfr.export_policy(rough.policy, tmp_path / "policy.json")
    forms = rough, rough.policy, rough.policy.to_dict(), tmp_path / "run", tmp_path / "policy.json"
    results = [jaxcfr.solve(kuhn, iterations=20, warm_start=form) for form in forms]
    assert [result.nash_conv for result in results] == pytest.approx([results[0].nash_conv] * 5)
    assert results[0].iterations == 20 and results[0].nash_conv < 2 * rough.nash_conv

    results[0].save(tmp_path / "warm")
    resumed = jaxcfr.solve(kuhn, iterations=50, resume=tmp_path / "warm")
    assert resumed.nash_conv == jaxcfr.solve(kuhn, iterations=50, warm_start=rough).nash_conv


def test_solve_refuses_what_it_cannot_start_from(kuhn, load):
    rough, table = jaxcfr.solve(kuhn, "cfr", 5), load("matching_pennies")
    for game, options, message in [
        (table, {"warm_start": rough}, "kuhn and matching_pennies differ in infosets"),
        (table, {"warm_start": rough.policy}, "another game, kuhn"),
        (kuhn, {"warm_start": rough, "warm_iterations": 10**8}, "can stand for at most"),
        (kuhn, {"warm_start": rough, "resume": rough}, "cannot do both"),
        (kuhn, {"warm_iterations": 5}, "needs a policy"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxcfr.solve(game, **options)
