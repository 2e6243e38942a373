import gc

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from trees import Matrix, flat

import jaxcfr
from jaxcfr import pure
from jaxcfr.algorithms import UPDATE_RULES


def run(solver, game, count=30):
    step = lambda state, _: (solver.step(game, state), None)  # noqa: E731
    return solver.policy(game, jax.lax.scan(step, solver.init(game), length=count)[0])


def test_scan_under_jit_equals_solve(leduc, x64):
    policy = jax.jit(run)(jaxcfr.cfr_plus(), leduc)
    reference = jaxcfr.solve(leduc, "cfr+", 30)
    assert flat(policy.to_dict()) == pytest.approx(flat(reference.policy.to_dict()), abs=1e-9)
    assert jax.jit(pure.nash_conv)(leduc, policy) == pytest.approx(reference.nash_conv)
    assert jax.jit(pure.expected_values)(leduc, policy) == pytest.approx(reference.values)
    value, _ = jax.jit(lambda p: pure.best_response(leduc, p, 1))(policy)
    assert value == pytest.approx(reference.values[1] + reference.evaluation.gains[1])


def test_vmap_over_hyperparameters(kuhn, x64):
    alphas = [1.0, 1.5, 3.0]
    found = jax.vmap(lambda a: pure.exploitability(kuhn, run(jaxcfr.dcfr(alpha=a), kuhn)))(
        jnp.array(alphas)
    )
    expected = [jaxcfr.solve(kuhn, jaxcfr.dcfr(alpha=a), 30).exploitability for a in alphas]
    assert found.tolist() == pytest.approx(expected)
    assert len(set(expected)) == 3


def test_vmap_over_payoffs_even_where_the_original_has_zeros(x64):
    game = jaxcfr.load(Matrix([[1, 0], [0, 0]]))
    tables = np.random.default_rng(0).normal(size=(3, 2, 2))
    assert game.last_moves(1) == [("start", "0"), ("start", "1")]
    payoffs = np.stack([tables, -tables], axis=-1).reshape(3, 4, 2)
    policies = jax.jit(jax.vmap(lambda u: run(jaxcfr.cfr(), game.with_payoffs(u))))(payoffs)
    for index, table in enumerate(tables):
        expected = flat(jaxcfr.solve(Matrix(table), "cfr", 30).policy.to_dict())
        assert flat(jax.tree.map(lambda x, i=index: x[i], policies).to_dict()) == pytest.approx(
            expected
        )
        on_host = jaxcfr.solve(game.with_payoffs(payoffs[index]), "cfr", 30)
        assert flat(on_host.policy.to_dict()) == pytest.approx(expected)

    through_jit = jaxcfr.solve(jax.jit(game.with_payoffs)(payoffs[2]), "cfr", 30)
    assert flat(through_jit.policy.to_dict()) == pytest.approx(expected)


def test_gradients_reach_a_policy(x64):
    game = jaxcfr.load(Matrix([[1, 0], [0, 2]]))

    def value(row):
        policy = jaxcfr.Policy.from_arrays(game, [row, jnp.array([[0.25, 0.75]])])
        return pure.expected_values(game, policy)[0]

    assert jax.grad(value)(jnp.array([[0.5, 0.5]])).tolist() == [[0.25, 1.5]]


@pytest.mark.lengthy
@pytest.mark.parametrize("factory", [jaxcfr.dcfr, jaxcfr.dcfr_plus, jaxcfr.pdcfr_plus])
def test_gradients_reach_a_discount(kuhn, x64, factory):
    loss = jax.jit(lambda alpha: pure.expected_values(kuhn, run(factory(alpha), kuhn, 5))[0])
    slope = (loss(1.5 + 1e-6) - loss(1.5 - 1e-6)) / 2e-6
    assert float(jax.grad(loss)(1.5)) == pytest.approx(float(slope), rel=1e-4)


def test_policies_mix_and_differentiate_as_pytrees(kuhn):
    uniform = jaxcfr.uniform_policy(kuhn)
    response = jaxcfr.best_response(kuhn, uniform, 0).policy
    mixed = jax.tree.map(lambda a, b: 0.3 * a + 0.7 * b, uniform, response)
    assert mixed.to_dict()[0]["J"]["bet"] == pytest.approx(0.85)
    slope = jax.grad(lambda policy: pure.expected_values(kuhn, policy)[0])(uniform)
    assert slope.probabilities[0][1:].any()


def test_a_state_fits_only_its_game(kuhn, leduc):
    solver = jaxcfr.cfr()
    for function in (solver.step, solver.policy, solver.current_policy, jaxcfr.regrets):
        with pytest.raises(ValueError, match="another game"):
            function(kuhn, solver.init(leduc))


def test_games_of_one_shape_share_a_trace_and_keep_their_names():
    chex.clear_trace_counter()
    traced_once = jax.jit(chex.assert_max_traces(run, n=1))
    for spec, alpha in [("leduc(bets=[[1,2],4])", 1.5), ("leduc(bets=[[3,5],7])", 2.5)]:
        game = jaxcfr.load(spec)
        assert list(jax.jit(run)(jaxcfr.dcfr(alpha), game).to_dict()[1]) == game.infosets(1)
        nameless = traced_once(jaxcfr.dcfr(alpha), game.arrays)
        policy = jaxcfr.Policy(nameless.probabilities, game.names)
        assert list(policy.to_dict()[1]) == game.infosets(1)


def test_solve_never_retraces_for_new_numbers():
    class Counted(jaxcfr.Rule):
        rate: float

        @chex.assert_max_traces(n=1)
        def update(self, state, feedback):
            return state + self.rate * feedback.regrets, state + feedback.regrets

    chex.clear_trace_counter()
    game = jaxcfr.load(Matrix([[1, 0, 3]]))  # one block, so one trace of the rule per step
    jaxcfr.solve(game, Counted(1), 10)

    compilations = []

    def listen(event, seconds, **_):
        compilations.extend([event] * ("compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    jaxcfr.solve(game, jaxcfr.Solver(Counted(2.5), gamma=3), 777)
    jaxcfr.solve(game, Counted(np.float32(4)), target=1e-3)
    assert not compilations
    jaxcfr.solve(game, "cfr", 1)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations


@pytest.mark.parametrize("name", UPDATE_RULES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_step_keeps_shapes_and_dtypes(kuhn, x64, name, dtype):
    solver = UPDATE_RULES[name]()
    state = jax.eval_shape(lambda: solver.init(kuhn, dtype))
    chex.assert_trees_all_equal_shapes_and_dtypes(jax.eval_shape(solver.step, kuhn, state), state)
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(state.player_states)} == {dtype}


def test_precision_is_the_callers_and_no_setting_changes(kuhn):
    before = dict(jax.config.values)
    seen = []
    result = jaxcfr.solve(kuhn, iterations=3, callback=lambda _: seen.append(jnp.ones(1).dtype))
    assert jax.config.values == before
    assert set(seen) == {np.dtype("float32")}
    assert result.policy.probabilities[0].dtype == np.float64
    assert pure.nash_conv(kuhn, run(jaxcfr.cfr(), kuhn)).dtype == np.float32


def test_closing_over_a_game_in_float32_leaves_float64_calls_exact():
    game = jaxcfr.load("kuhn")
    policy = jaxcfr.uniform_policy(game)
    closed = jax.jit(lambda: pure.nash_conv(game, policy))
    assert closed().dtype == np.float32
    assert jaxcfr.nash_conv(game, policy) == pytest.approx(11 / 12, abs=1e-15)
    with jax.enable_x64(True):
        assert float(closed()) == pytest.approx(11 / 12, abs=1e-15)


@pytest.mark.parametrize("spec", ["openspiel:leduc_poker", "leduc"])
def test_a_device_copy_keeps_its_names_and_float64_masters(load, spec):
    copy, game = jax.device_put(jaxcfr.load(spec)), load(spec)
    gc.collect()
    dtypes = {leaf.dtype for leaf in jax.tree.leaves(copy.stages[0].players[0].operator)}
    assert {dtype for dtype in dtypes if dtype.kind == "f"} == {np.dtype("float32")}
    assert jaxcfr.solve(copy, iterations=9).nash_conv == jaxcfr.solve(game, iterations=9).nash_conv


def test_host_functions_under_jit_point_to_the_pure_ones(kuhn):
    policy = jaxcfr.uniform_policy(kuhn)
    with pytest.raises(ValueError, match=r"jaxcfr\.pure"):
        jax.jit(jaxcfr.nash_conv)(kuhn, policy)
    with pytest.raises(ValueError, match=r"jaxcfr\.pure"):
        jax.jit(lambda p: jaxcfr.nash_conv(kuhn, p))(policy)
