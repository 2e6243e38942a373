"""A sparse operator whose slots share rows gives what the list of terminals does."""

import jax
import numpy as np
import pytest

import jaxcfr
from jaxcfr.compiler import equal_rows
from jaxcfr.compiler.layout import compact_layout
from jaxcfr.game import compiled_game
from jaxcfr.kernels.operators import Anchors


def first_operator(game):
    return game.stages[0].players[0].operator


@pytest.fixture
def games(monkeypatch):
    """Liar's dice as a plain tree, with shared rows and without. Its rolls differ in chance."""
    tree = jaxcfr.load("liars_dice(dice=2,sides=2)").outline.expanded
    plain = compiled_game(tree, compact_layout(tree))
    monkeypatch.setattr(equal_rows, "_LEAST_SAVING", 1)
    monkeypatch.setattr(equal_rows, "_MULTIPLE_COST", 0)
    shared = compiled_game(tree, compact_layout(tree))
    assert first_operator(shared).multiples is not None
    assert shared.nbytes < plain.nbytes
    return shared, plain


@pytest.mark.parametrize("collides", [False, True])
def test_only_exact_multiples_share_a_row(monkeypatch, collides):
    monkeypatch.setattr(equal_rows, "_LEAST_SAVING", 1)
    if collides:
        monkeypatch.setattr(equal_rows, "_mixed", lambda bits: 0 * bits)
    row = np.array([0.3, -0.7, 0.1])
    rows = [row, -4 * row, 0 * row, 3 * row, row[::-1], row * [1, 1, 0], 1024 * row, 2 * row]
    slot, other = np.nonzero(matrix := np.array(rows))
    found = equal_rows.equal_rows(slot, [other], matrix[slot, other], len(rows))
    np.testing.assert_array_equal(matrix[found.source] * found.multiple[:, None], matrix)
    assert found.source.tolist() == [0, 0, 2, 3, 4, 5, 6, 0]


def test_values_counts_and_shards(games):
    random = np.random.default_rng(0)
    plans = [random.random(own.treeplex.num_slots) for own in games[0].stages[0].players]

    @jax.jit
    def values(operator, shards):
        parts = jax.vmap(lambda x: x.apply(plans, 0, None), axis_name="devices")(shards)
        return operator.apply(plans, 0, None), operator.counting().apply(plans, 0, None), parts

    def of(operator):
        shards = [operator.shard(device, 2, "devices") for device in (0, 1)]
        return values(operator, jax.tree.map(lambda *x: np.stack(x), *shards))

    with jax.enable_x64(True):
        for found, expected in zip(*(of(first_operator(game)) for game in games), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-14)


def test_a_restricted_operator_gives_the_values_of_its_slots(games, x64):
    random = np.random.default_rng(0)
    for game in games:
        own, other = (player.treeplex.num_slots for player in game.stages[0].players)
        slots = np.where(random.random(40) < 0.8, random.integers(own, size=40), -1)
        anchors = Anchors(random.integers(9, size=other), random.normal(size=other).clip(0))
        plan = random.random(9)
        small = first_operator(game).restricted(slots, [anchors], lambda needed, _: needed + 3)
        found = small.apply([np.zeros(40), plan], 0, None)
        whole = [np.zeros(own), anchors.share * plan[anchors.slot]]
        expected = np.where(slots < 0, 0, first_operator(game).apply(whole, 0, None)[slots])
        assert expected.any()
        np.testing.assert_allclose(found, expected, atol=1e-14)


def test_long_rows_are_summed_in_pieces():
    table = np.random.default_rng(0).normal(size=(19, 43))
    tree = jaxcfr.load(table).outline.expanded
    game = compiled_game(tree, compact_layout(tree))
    values = jaxcfr.expected_values(game, jaxcfr.uniform_policy(game))
    np.testing.assert_allclose(values, [table.mean(), -table.mean()], atol=1e-14)
