"""Pruned searches of Python and OpenSpiel states, against the full search and other pruners."""

import itertools
import random

import numpy as np
import pytest
from tabled import Tables
from trees import chance, leaf, move
from unoptimised import unoptimised_compiles  # noqa: F401

from jaxcfr import CHANCE, TERMINAL
from jaxcfr.search import pruned_walk, search_batch, search_tree

PRUNINGS = ["alpha-beta", "star1", "star2"]
SHARES = [[4, 2, 4], [1, 2, 7], [1, 1, 1], [1, 3, 6], [1, 0, 9], [0, 1, 2], [3, 7, 0], [1, 1, 0]]
LAYERS, WIDTH = 6, 40


def layered_game(seed, players, ties):
    """Every state can be a root, and moves lead to the next layer. Sums of probabilities round."""
    rng, states = np.random.default_rng(seed), LAYERS * WIDTH
    movers = rng.integers(players, size=states)
    movers[rng.random(states) < rng.choice([0.2, 0.5])] = CHANCE
    movers[rng.random(states) < 0.1] = TERMINAL
    movers[-WIDTH:] = TERMINAL
    allowed = rng.random((states, 3)) < 0.8
    allowed[np.arange(states), rng.integers(3, size=states)] = True
    shares = rng.permuted(rng.choice(SHARES, states), axis=1)
    layer = np.minimum(np.arange(states) // WIDTH + 1, LAYERS - 1)[:, None]
    worth = rng.integers(-2, 3, (states, 1)) / 2 if ties else rng.uniform(-1, 1, (states, 1))
    # With no ties, no two moves of a state lead to the same one.
    after = rng.permuted(np.tile(np.arange(WIDTH), (states, 1)), axis=1)[:, :3]
    return Tables(
        movers=movers,
        allowed=allowed,
        odds=shares / shares.sum(1, keepdims=True),
        after=WIDTH * layer + after,
        paid=np.zeros((states, 3, players)),
        worth=worth * [1, -1][:players],
    )


class Row:
    """A state of `Tables` as a `State`. Like most plain classes, it equals only itself."""

    def __init__(self, game, row, line=()):
        self.game, self.row, self.line, self.num_players = game, row, line, game.num_players

    def player(self):
        return int(self.game.movers[self.row])

    def actions(self, player):
        return np.flatnonzero(self.game.allowed[self.row]).tolist()

    def infoset(self, player):
        return self.line

    def chance_outcomes(self):
        return enumerate(self.game.odds[self.row])

    def child(self, action):
        return Row(self.game, self.game.after[self.row, action], (*self.line, action))

    def payoffs(self):
        return self.game.worth[self.row]

    def evaluate(self):
        return self.payoffs() / 2


def given(pruning, bounds):
    return {"pruning": pruning, "bounds": None if pruning == "alpha-beta" else bounds}


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_pruning_keeps_every_bit_of_the_values_and_the_first_of_equal_actions(seed):
    game, depth = layered_game(seed, 2 - (seed % 6 == 5), ties=True), [None, 2, 3][seed % 3]
    bounds, nodes = [(-1, 1), (-1.3, 4)][seed % 2], dict.fromkeys([None, *PRUNINGS], 0)
    for row in range(2 * WIDTH):
        root, every_action = Row(game, row), row % 4 == 0
        full = search_tree(root, depth, Row.evaluate)
        nodes[None] += full.nodes
        for pruning in PRUNINGS:
            options = given(pruning, bounds)
            found = search_tree(root, depth, Row.evaluate, **options, every_action=every_action)
            assert (found.values.tolist(), found.action) == (full.values.tolist(), full.action)
            assert list(found.action_values) == list(full.action_values)
            for name, values in found.action_values.items():
                is_due = name == found.action or (every_action and found.action)
                if is_due or not np.isnan(values).all():
                    assert values.tolist() == full.action_values[name].tolist()
            assert found.exact >= full.exact
            nodes[pruning] += found.nodes
    assert nodes["star1"] <= nodes["alpha-beta"] < nodes[None] > nodes["star2"]


def test_means_that_differ_only_by_rounding_are_told_apart_as_with_no_pruning():
    # Both actions lead to one lottery, with its outcomes in another order. Each prize is the least
    # of three equal choices of player 0, so a cut there leaves only an interval.
    game, rng, actions = layered_game(0, 2, ties=True), np.random.default_rng(0), set()
    game.movers[:12], game.allowed[:] = [0, CHANCE, CHANCE, 1, 1, 1, 0, 0, 0, *[TERMINAL] * 3], True
    game.allowed[0, 2], game.after[0], game.after[1] = False, [1, 2, 0], [3, 4, 5]
    game.after[3:9] = np.arange(6, 12)[:, None]
    for _ in range(100):
        order, game.odds[1] = rng.permutation(3), rng.dirichlet(np.ones(3))
        game.after[2], game.odds[2] = game.after[1, order], game.odds[1, order]
        game.worth[9:12] = np.outer(rng.uniform(-1, 1, 3), [1, -1])
        actions.add((full := search_tree(Row(game, 0))).action)
        for pruning in PRUNINGS:
            found = search_tree(Row(game, 0), **given(pruning, (-1, 1)))
            assert (found.values.tolist(), found.action) == (full.values.tolist(), full.action)
    assert actions == {"0", "1"}


@pytest.mark.parametrize("pruning", PRUNINGS)
def test_states_are_cut_where_array_rules_are(pruning):
    for seed, every_action in itertools.product(range(2), (False, True)):
        game, roots = layered_game(seed, 2, ties=False), np.arange(WIDTH)
        options = {**given(pruning, (-1, 1)), "every_action": every_action}
        wanted = search_batch(game, 3, roots, **options)
        found = [search_tree(Row(game, row), 3, Row.evaluate, **options) for row in roots]
        np.testing.assert_allclose([one.values for one in found], wanted.values)
        assert sum(one.nodes for one in found) == wanted.nodes


def noise(state):
    return random.Random(state.history_str()).uniform(-1, 1)


def zero_sum_noise(state):
    return (value := noise(state)), -value


@pytest.mark.parametrize(("name", "depth"), [("othello", 4), ("dots_and_boxes", 4), ("chess", 2)])
def test_alpha_beta_visits_the_states_that_openspiel_does(name, depth, monkeypatch):
    game = pytest.importorskip("pyspiel").load_game(name)
    from open_spiel.python.algorithms import minimax

    calls, inner = itertools.count(), minimax._alpha_beta
    monkeypatch.setattr(minimax, "_alpha_beta", lambda *a, **k: (next(calls), inner(*a, **k))[1])
    value, action = minimax.alpha_beta_search(game, None, noise, depth, 0)
    found = search_tree(game, depth, zero_sum_noise, pruning="alpha-beta")
    assert (found.values[0], found.nodes, found.exact) == (value, next(calls), False)
    assert found.action == game.new_initial_state().action_to_string(action)


@pytest.mark.parametrize(("name", "depth"), [("pig(winscore=8)", 4), ("cliff_walking", 3)])
def test_an_openspiel_game_gives_its_own_bounds(name, depth):
    pytest.importorskip("pyspiel")
    full = search_tree(f"openspiel:{name}", depth)
    for pruning in PRUNINGS:
        found = search_tree(f"openspiel:{name}", depth, pruning=pruning)
        assert (found.values.tolist(), found.action) == (full.values.tolist(), full.action)


def test_a_long_line_needs_no_recursion():
    root = leaf(0.5, -0.5)
    for i in range(3000):
        root = move(i % 2, i, on=chance((1, root)), resign=leaf(*[(-1, 1), (1, -1)][i % 2]))
    for pruning in PRUNINGS:
        found = search_tree(root, **given(pruning, (-1, 1)))
        assert (found.values.tolist(), found.action) == ([0.5, -0.5], "on")


def test_a_game_with_no_move():
    found = search_tree(leaf(1, -1), pruning="alpha-beta")
    assert (found.values.tolist(), found.action, found.action_values) == ([1, -1], None, {})


def write_game(folder, last_mover="2 2", last="3, -3"):
    """Pruning skips all after the first payoff of 0."""
    (path := folder / "game.efg").write_text(f"""EFG 2 R "" {{ "Max" "Min" }}
        p "" 1 1 "" {{ "a" "b" }} 0
        p "" 2 1 "" {{ "x" "y" }} 0  t "" 1 "" {{ 1, -1 }}  t "" 2 "" {{ 2, -2 }}
        p "" 2 3 "" {{ "x" "y" }} 0  t "" 3 "" {{ 0, 0 }}
        p "" 2 4 "" {{ "x" "y" }} 0
        p "" 1 2 "" {{ "x" "y" }} 0  t "" 2 "" {{ 2, -2 }}  t "" 2 "" {{ 2, -2 }}
        p "" {last_mover} "" {{ "x" "y" }} 0  t "" 2 "" {{ 2, -2 }}  t "" 4 "" {{ {last} }}""")
    return path


def test_a_file_gives_its_own_bounds_and_is_checked_where_pruning_skips(tmp_path):
    found = search_tree(write_game(tmp_path), pruning="star1")
    assert (found.values.tolist(), found.action, found.nodes) == ([1, -1], "a", 6)
    with pytest.raises(ValueError, match="sum to zero"):
        search_tree(write_game(tmp_path, last="3, 3"), pruning="alpha-beta")
    with pytest.raises(ValueError, match="hidden information"):
        search_tree(write_game(tmp_path, last_mover="1 2"), pruning="alpha-beta")


def test_openspiel_is_believed_that_a_game_is_not_zero_sum(tmp_path):
    pytest.importorskip("pyspiel")
    game = f"openspiel:efg_game(filename={write_game(tmp_path, last='3, 3')})"
    assert search_tree(game).values.tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"does not list .* as zero-sum"):
        search_tree(game, pruning="alpha-beta")


PAIR = move(0, "", a=leaf(1, -1), b=move(1, "", c=leaf(2, -2), d=leaf(3, -3)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([move(0, "", a=leaf(1, 0, -1))], {}, "two whose payoffs sum to zero, not 3"),
        ([move(0, "", a=leaf(1, 1))], {}, r"sum to zero.* are \[1.0, 1.0\] at"),
        ([PAIR, 1, lambda state: (0, 1)], {}, "sum to zero"),
        ([PAIR, 1, lambda state: (0, np.nan)], {}, "NaN"),
        ([PAIR, 1, lambda state: (np.inf, -np.inf)], {}, "infinite"),
        ([PAIR, 1, lambda state: 0.5], {}, "one number per player"),
        ([PAIR], {"pruning": "star3"}, "unknown pruning"),
        ([PAIR], {"pruning": "star1"}, "star1 needs bounds"),
        ([PAIR], {"pruning": None, "bounds": (0, 3)}, "for star1 and star2 only"),
        ([PAIR], {"pruning": "star2", "bounds": (3, 0)}, "rising order"),
        ([PAIR], {"pruning": "star2", "bounds": (0, 2.5)}, "outside the bounds"),
        ([PAIR], {"max_histories": 4}, "has passed the limit of 4 histories"),
        ([chance((0.5, leaf(1)), (0.6, leaf(2)))], {}, "sum to 1.1"),
        (["kuhn"], {}, "hidden information"),
        (["openspiel:pig(players=3)", 2], {}, "not 3"),
        (["openspiel:chess", 30], {}, "depth of 30 is too large: .* would pass"),
    ],
)
def test_pruning_refuses_what_it_cannot_search(arguments, options, message, monkeypatch):
    if "openspiel" in str(arguments[0]):
        pytest.importorskip("pyspiel")
    monkeypatch.setattr(pruned_walk, "_TRIAL_STATES", 1000)
    with pytest.raises(ValueError, match=message):
        search_tree(*arguments, **{"pruning": "alpha-beta", **options})
