"""Operators of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from poker import small_turn
from trees import flat
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import pure
from jaxcfr.kernels.operators import ConstantOperator, RangeOperator


class Scaled(jaxcfr.Operator):
    inner: jaxcfr.Operator
    factor: float

    def apply(self, plans, player, board):
        return self.factor * self.inner.apply(plans, player, board)


class Bonus(jaxcfr.Operator):
    amounts: jax.Array

    def apply(self, plans, player, board):
        return self.amounts


@pytest.mark.parametrize("algorithm", ["cfr+", "cfr-br", "zero-reach", "partial-pruning"])
def test_a_sum_of_operators_solves_as_the_sum_of_their_payoffs(load, algorithm):
    game = load("openspiel:kuhn_poker")
    tripled = game.with_operators([x + Scaled(x, 2.0) for x in game.operators])
    found, expected = (
        jaxcfr.solve(x, algorithm, 12) for x in (tripled, game.with_payoffs(3 * game.payoffs))
    )
    assert found.nash_conv == pytest.approx(expected.nash_conv)
    assert flat(found.policy.to_dict()) == pytest.approx(flat(expected.policy.to_dict()))


def test_a_bonus_counts_where_the_usual_layout_has_no_slot(x64, load):
    game = load("openspiel:liars_dice(dice_sides=2)")
    policy, bonus = jaxcfr.uniform_policy(game), np.arange(game.shapes[0][0], dtype=float)
    assert not game.numberings[0].is_complete
    assert np.array_equal(game.by_slot(0, bonus)[game.slots(0)], bonus)

    def value(scale):
        first, second = game.operators
        paid = game.with_operators([first + Bonus(game.by_slot(0, scale * bonus)), second])
        return pure.expected_values(paid, policy)[0]

    expected = pure.realization_plans(game, policy)[0] @ bonus
    assert jax.jit(jax.grad(value))(1.0) == pytest.approx(expected)


def test_a_range_scales_only_the_other_players_plan(x64, load):
    game, weights = load("leduc"), np.linspace(0, 1, 6)
    first, second = game.operators
    bonus = game.by_slot(0, np.ones(game.shapes[0]))
    entered = game.with_operators([RangeOperator(first, weights) + ConstantOperator(bonus), second])
    own, other = pure.realization_plans(game, jaxcfr.uniform_policy(game))
    expected = pure.immediate_values(game, [own, other * weights], 0) + 1
    assert np.allclose(pure.immediate_values(entered, [own, other], 0), expected)


def test_an_operator_sees_its_own_players_plan(kuhn):
    class Crowding(jaxcfr.Operator):
        def apply(self, plans, player, board):
            return -plans[player] * (jnp.arange(len(plans[player])) > 0)

    first, second = kuhn.operators
    result = jaxcfr.solve(kuhn.with_operators([Crowding(), second]), "cfr+", 2_000)
    # The sum of squares x^2 + (1 - x)^2 + 2 (x / 2)^2 is least at x = 2 / 5.
    assert result.policy.to_dict()[0]["Q"]["check"] == pytest.approx(0.4, abs=0.01)
    assert "constant sum" in result.note
    assert jaxcfr.solve(kuhn.with_operators([first, second]), "cfr", 3, devices=2).devices == 2


def test_bad_operators_are_refused(kuhn):
    first, second = kuhn.operators
    with pytest.raises(ValueError, match="each of 2 players"):
        kuhn.with_operators([first, lambda *_: 0])
    with pytest.raises(ValueError, match=r"Bonus.apply must return the shape of plans\[0\]"):
        jaxcfr.solve(kuhn.with_operators([first + Bonus(np.ones(3)), second]), iterations=1)
    with pytest.raises(ValueError, match="buckets"):
        jaxcfr.abstract(kuhn, lambda name: name[1:]).with_operators([first, second])
    merged = jaxcfr.load(small_turn())
    with pytest.raises(ValueError, match="isomorphism"):
        merged.with_operators(merged.operators)


def test_an_operator_that_pruning_may_restrict_must_count_its_entries():
    with pytest.raises(TypeError, match="Partial has restricted, so it needs counting"):

        class Partial(jaxcfr.Operator):
            def restricted(self, slots, others, room):
                return self


class LowRank(jaxcfr.Operator):
    own: jax.Array
    other: jax.Array

    def apply(self, plans, player, board):
        return self.own @ (plans[1 - player] @ self.other)


def low_rank(rows, columns):
    random = np.random.default_rng(0)
    u, v = (np.pad(random.normal(size=(n, 2)), ((1, 0), (0, 0))) for n in (rows, columns))
    return jaxcfr.operator_game([rows, columns], [LowRank(u, v), LowRank(-v, u)]), u[1:], v[1:]


def test_a_game_of_operators_solves_as_its_table_and_never_builds_it():
    game, u, v = low_rank(5, 7)
    for algorithm in "cfr+", "partial-pruning":
        found, expected = (jaxcfr.solve(x, algorithm, 20) for x in (game, u @ v.T))
        assert found.evaluation.gains == pytest.approx(expected.evaluation.gains)
    vast, _, _ = low_rank(50_000, 50_000)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(vast)) < 10e6


def test_only_an_added_operator_with_terminals_changes_the_reach(kuhn):
    class Terminal(Bonus):
        def paying_one(self):
            return Bonus(0.25 * (self.amounts != 0))

    (first, second), policy = kuhn.operators, jaxcfr.uniform_policy(kuhn)
    at_the_root = kuhn.by_slot(0, np.eye(13)[0])
    for added, total in (Bonus, 1), (Terminal, 1.25):
        game = kuhn.with_operators([first + added(at_the_root), second])
        assert pure.reach(game, policy, 0).others[0] == pytest.approx(total)


def test_a_sum_is_shared_among_devices_even_if_a_term_is_not(kuhn):
    first, second = kuhn.operators
    game = kuhn.with_operators([first + Bonus(kuhn.by_slot(0, np.arange(13) / 50)), second])
    one, two = (jaxcfr.solve(game, "partial-pruning", 10, devices=count) for count in (1, 2))
    assert two.devices == 2
    assert two.values == pytest.approx(one.values)
