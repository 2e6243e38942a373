"""A pytree's leaves are its numbers, its names are static, and the host believes the leaves."""

import gc
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from poker import small_turn
from trees import flat
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import pure
from jaxcfr.holdem import Spot


def doubled(game):
    return jax.tree.map(lambda x: 2 * x if x.dtype.kind == "f" else x, game)


def test_a_policys_leaves_are_its_probabilities(load):
    policy = jaxcfr.uniform_policy(load("openspiel:kuhn_poker"))
    chex.assert_trees_all_equal(tuple(jax.tree.leaves(policy)), policy.probabilities)
    assert optax.tree.norm(policy) == pytest.approx(np.sqrt(2 + 24 / 4))


def test_names_outlast_arithmetic_gradients_and_their_game():
    game, again = jaxcfr.load("kuhn"), jaxcfr.load("kuhn")
    uniform = jaxcfr.uniform_policy(game)
    response = jaxcfr.best_response(again, jaxcfr.uniform_policy(again), 0).policy
    mixed = jax.tree.map(lambda a, b: (a + b) / 2, uniform, response)
    assert jaxcfr.nash_conv(mixed.game, mixed) == jaxcfr.nash_conv(game, mixed.to_dict())
    slope = jax.grad(lambda *both: pure.expected_values(*both)[0], 1)(game, uniform)
    clipped = jax.tree.map(lambda x: x.clip(0, 0.25), uniform)
    del game, again, uniform, response
    gc.collect()
    assert mixed.to_dict()[0]["J"] == {"check": 0.25, "bet": 0.75}
    assert clipped.to_dict()[1]["Q bet"]["call"] == 0.25
    assert slope.to_dict()[0]["K"]["bet"] == pytest.approx(1.5 / 3)


def test_policies_with_other_names_do_not_mix():
    first, second = (jaxcfr.uniform_policy(f"leduc(bets={x})") for x in ([[1, 2], 4], [[3, 5], 7]))
    with pytest.raises(ValueError, match=r"game\.arrays"):
        jax.tree.map(jnp.add, first, second)


def test_games_with_equal_names_share_a_trace_and_are_never_confused():
    chex.clear_trace_counter()
    both = jax.jit(chex.assert_max_traces(lambda game: (game, jaxcfr.uniform_policy(game)), n=1))
    for matrix in [[1, 0], [0, 2]], [[5, 0], [0, 3]]:
        game = jaxcfr.load(matrix)
        copy, policy = both(game)
        assert jaxcfr.expected_values(copy, policy)[0] == np.mean(matrix)
        assert np.array_equal(copy.payoffs, game.payoffs)
    assert jaxcfr.uniform_policy(game).game.payoffs.max() == 5
    assert pickle.loads(pickle.dumps(game)).payoffs.max() == 5
    assert "a game like" in repr(policy)
    with pytest.raises(ValueError, match="any of several games"):
        _ = policy.game


@pytest.mark.parametrize("spec", ["openspiel:kuhn_poker", [[2, -1], [-1, 1]]])
def test_the_host_uses_the_leaves_that_it_is_given(spec, tmp_path):
    game = jaxcfr.load(spec)
    changed, uniform = doubled(game), jaxcfr.uniform_policy(game)
    assert jaxcfr.nash_conv(changed, uniform) == 2 * jaxcfr.nash_conv(game, uniform)
    once, twice = (jaxcfr.solve(x, "cfr", 20) for x in (game, changed))
    assert twice.values == pytest.approx(2 * once.values)
    assert not twice.note
    twice.save(tmp_path / "run")
    assert jaxcfr.solve(doubled(game), iterations=30, resume=tmp_path / "run").iterations == 30
    with pytest.raises(ValueError, match="another game"):
        jaxcfr.solve(game, iterations=30, resume=tmp_path / "run")
    for needs_terminals in (
        lambda: changed.payoffs,
        lambda: jaxcfr.solve_exact(changed),
        lambda: jaxcfr.solve(changed, "mccfr-external", 1),
        lambda: jaxcfr.solve(changed, "rbp", 1),
        lambda: jaxcfr.match(changed, uniform, uniform),
    ):
        with pytest.raises(ValueError, match="with_payoffs"):
            needs_terminals()


def test_a_spot_with_changed_leaves_is_measured_by_them():
    game = jaxcfr.load(small_turn())
    uniform = jaxcfr.uniform_policy(game)
    # The amounts and both ranges are doubled.
    assert jaxcfr.nash_conv(doubled(game), uniform) == pytest.approx(
        8 * jaxcfr.nash_conv(game, uniform)
    )


def test_games_of_one_shape_stack_whatever_their_names(x64):
    games = [jaxcfr.load(f"leduc(bets={x})") for x in ([2, 4], [3, 5])]
    found = jax.vmap(lambda game: pure.best_response(game, jaxcfr.uniform_policy(game), 1))(
        pure.stack(games)
    )
    for index, game in enumerate(games):
        value, policy = jaxcfr.best_response(game, jaxcfr.uniform_policy(game), 1)
        assert found.value[index] == pytest.approx(value)
        nameless = jax.tree.map(lambda x, i=index: x[i], found.policy)
        assert jaxcfr.expected_values(game, nameless)[1] == pytest.approx(value)
        assert flat(jaxcfr.Policy(nameless.probabilities, game.names).to_dict()).keys() == (
            flat(policy.to_dict()).keys()
        )
    with pytest.raises(ValueError, match="no names"):
        nameless.to_dict()
    with pytest.raises(ValueError, match="no names"):
        jaxcfr.solve(games[0].arrays)
    with pytest.raises(ValueError, match=r"one shape.*with_payoffs"):
        pure.stack([games[0], "kuhn"])


def test_a_policy_keeps_its_locks_at_either_precision():
    river = {
        "board": "2h9d5c3s7h",
        "pot": 100,
        "stack": 100,
        "oop": "QQ+",
        "ip": "JJ+",
        "bets": "75%",
    }
    free, locked = (jaxcfr.load(Spot(**river, locks=x)) for x in ({}, {"": {"bet75": 1}}))
    policy = jaxcfr.uniform_policy(locked)
    for form in policy, jax.device_put(policy):
        assert jaxcfr.expected_values(free, form) == pytest.approx(
            jaxcfr.expected_values(locked, policy)
        )
    assert free.names != jaxcfr.load(Spot(**river | {"board": "2h9d5c3s8h"})).names
