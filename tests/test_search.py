"""Every variant of depth-limited search against a plain recursion, on random games."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxcfr.games.pig import PigState
from tabled import Tables
from unoptimised import unoptimised_compiles  # noqa: F401

from jaxcfr import CHANCE, TERMINAL, ArrayRules
from jaxcfr.compiler.array_estimates import estimate_nodes
from jaxcfr.search import expectimax, search, search_batch, search_hidden
from jaxcfr.search.backup import backup
from jaxcfr.search.rules import checked_roots

pytestmark = pytest.mark.usefixtures("x64")

LAYERS, WIDTH = 10, 12
ROOTS = np.arange(WIDTH)
PRUNINGS = ["alpha-beta", "star1", "star2"]
# Room for chunks of only a few nodes, so that small games take many, both aligned and compacted.
FEW = {"max_bytes": 60_000}


def random_game(seed, players=2, actions=3, outcomes=3):
    """Moves lead to the next layer. Odd seeds have few distinct numbers, and so many ties."""
    rng, states = np.random.default_rng(seed), LAYERS * WIDTH
    movers = rng.integers(players, size=states)
    movers[rng.random(states) < rng.choice([0, 0.3, 0.6])] = CHANCE
    movers[rng.random(states) < rng.choice([0, 0.15])] = TERMINAL
    movers[-WIDTH:] = TERMINAL

    def mask(width):
        chosen = rng.random((states, width)) < rng.choice([1.5, 3]) / width ** (
            1.2 if width > 3 else 1
        )
        chosen[np.arange(states), rng.integers(width, size=states)] = True
        return chosen

    def amounts(*shape):
        drawn = rng.integers(-2, 3, shape) / 2 if seed % 2 else rng.uniform(-1, 1, shape)
        return np.stack([drawn[..., 0], -drawn[..., 0]], -1) if players == 2 else drawn

    odds = mask(outcomes) * rng.random((states, outcomes))
    if seed % 2:  # halves, whose sums are exact
        odds = np.eye(outcomes)[rng.integers(outcomes, size=(2, states))].sum(0)
    layer = np.minimum(np.arange(states) // WIDTH + 1, LAYERS - 1)[:, None]
    return Tables(
        movers=movers,
        allowed=mask(actions),
        odds=odds / odds.sum(1, keepdims=True),
        after=WIDTH * layer + rng.integers(WIDTH, size=(states, max(actions, outcomes))),
        paid=amounts(states, actions, players) * rng.choice([0, 0.25]),
        worth=amounts(states, players),
    )


def recursion(game):
    @functools.cache
    def value(state, depth):
        """The values, the nodes, and each action's values."""
        mover, after = game.movers[state], game.after[state]
        if mover == TERMINAL or depth == 0:
            return game.worth[state] / (1 if mover == TERMINAL else 2), 1, {}
        if mover == CHANCE:
            below = [(p, value(after[k], depth)) for k, p in enumerate(game.odds[state]) if p]
            return sum(p * x[0] for p, x in below), 1 + sum(x[1] for _, x in below), {}
        below = {a: value(after[a], depth - 1) for a in np.flatnonzero(game.allowed[state])}
        moves = {a: game.paid[state, a] + x[0] for a, x in below.items()}
        return (
            max(moves.values(), key=lambda x: x[mover]),
            1 + sum(x[1] for x in below.values()),
            moves,
        )

    return value


def expected(game, depth):
    values, nodes, moves = zip(*(recursion(game)(root, depth) for root in ROOTS), strict=True)
    table = np.full((WIDTH, *game.paid.shape[1:]), np.nan)
    for root, by_action in enumerate(moves):
        for action, value in by_action.items():
            table[root, action] = value
    best = [
        max(x, key=lambda a: x[a][m], default=-1) for x, m in zip(moves, game.movers, strict=False)
    ]
    return np.array(values), best, table, sum(nodes)


def run(game, depth, **options):
    chances = 48 // max(depth, 1) - 1  # the same stack for every depth, and so one compilation
    return jax.device_get(expectimax(game, ROOTS, depth, max_chances=chances, **(FEW | options)))


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((2, 3, 3), {}), ((3, 70, 35), {"max_bytes": 500_000})],
    ids=["narrow", "wide"],
)
def test_dense_search_is_the_recursion(shape, options):
    for seed in range(40):
        game, depth = random_game(seed, *shape), 1 + seed % 5
        values, best, table, nodes = expected(game, depth)
        found = run(game, depth, **options)
        close(found.values, values)
        close(found.action_values, table)
        assert found.nodes == nodes
        assert found.action.tolist() == best or not seed % 2
        close(table[ROOTS, found.action][found.action >= 0], values[np.array(best) >= 0])


@pytest.mark.parametrize("players", [1, 2])
def test_pruning_keeps_the_value_and_saves_nodes(players):
    visited = dict.fromkeys([None, *PRUNINGS], 0)
    for seed in range(50):
        game, depth = random_game(seed, players), 1 + seed % 5
        values, best, table, nodes = expected(game, depth)
        if nodes > 2000:
            continue
        most = 1 + depth * abs(game.paid).max()
        visited[None] += nodes
        for name in PRUNINGS:
            options = {"pruning": name, "bounds": None if name == "alpha-beta" else (-most, most)}
            found = run(game, depth, **options)
            close(found.values, values)
            assert found.action.tolist() == best or not seed % 2
            close(table[ROOTS, found.action][found.action >= 0], values[np.array(best) >= 0])
            known = ~np.isnan(found.action_values)
            close(found.action_values[known], table[known])
            close(run(game, depth, every_action=True, **options).action_values, table)
            assert found.nodes <= nodes
            visited[name] += found.nodes
    assert visited["star1"] < visited["alpha-beta"] <= visited[None]
    assert visited["star2"] < visited["alpha-beta"]


@pytest.mark.parametrize("pruning", [None, "alpha-beta"])
def test_devices_share_roots_that_do_not_divide_evenly(pruning):
    game = random_game(2)
    shared = functools.partial(search_batch, game, 3, pruning=pruning, devices=4, **FEW)
    whole = run(game, 3, pruning=pruning)
    parts = [shared(roots) for roots in np.split(ROOTS, [9, 10])]
    for field in ("values", "action", "action_values"):
        close(np.concatenate([getattr(part, field) for part in parts]), getattr(whole, field))
    assert sum(part.nodes for part in parts) == whole.nodes
    game.worth[:] = np.nan
    with pytest.raises(ValueError, match="not a finite number"):
        shared(ROOTS)


def test_depth_zero_evaluates():
    game = random_game(4)
    close(run(game, 0).values, expected(game, 0)[0])


def test_a_root_may_hold_lists():
    close(search("pig", 0, PigState([10, 40], 5, 0, False)).values, [-0.25, 0.25])


def test_players_and_bounds_may_be_fields():
    class Seated(ArrayRules):
        num_players: int
        bounds: tuple
        rounds: int

    rules = jax.tree.map(abs, Seated(3, (0, 1), 5))
    assert (rules.num_players, rules.bounds, rules.rounds) == (3, (0, 1), 5)


@pytest.mark.parametrize(("first", "chances"), [(0, 1), (CHANCE, 2)])
def test_the_estimate_counts_a_regular_tree_exactly(first, chances):
    game = random_game(2)
    turns = np.resize([first, *[CHANCE] * (chances - 1), 1, CHANCE], LAYERS - 1)
    game.movers[:-WIDTH], game.allowed[:], game.odds[:] = turns.repeat(WIDTH), True, 1 / 3
    totals = estimate_nodes(game, checked_roots(game, ROOTS), 2, 64)
    np.testing.assert_allclose(totals, [expected(game, depth)[3] for depth in range(3)])


def test_the_estimate_counts_only_the_outcomes_that_are_drawn():
    game = random_game(2)
    game.movers[:-WIDTH] = np.resize([CHANCE, 0], LAYERS - 1).repeat(WIDTH)
    game.allowed[:], game.odds[:] = True, 1 / 3
    totals = estimate_nodes(game, checked_roots(game, ROOTS), 2, 64, samples=1)
    assert totals[-1] == pytest.approx(search_batch(game, 2, ROOTS, samples=1).nodes)


def test_sampling_is_seeded_converges_and_can_be_pruned():
    game = random_game(2)
    game.movers[:WIDTH], game.movers[2 * WIDTH : 3 * WIDTH] = CHANCE, CHANCE
    exact = recursion(game)(0, 3)[0][0]
    sample = functools.partial(search, game, 3, samples=50, repeats=WIDTH)
    runs = [sample(seed=seed) for seed in range(30)]
    values, errors = np.array([(x.values[0], x.standard_error[0]) for x in runs]).T
    assert sample(seed=0).values[0] == values[0] != values[1]
    assert 0.6 < values.std() / errors.mean() < 1.6
    assert abs(values.mean() - exact) < errors.mean() < 0.04
    close(sample(seed=1, pruning="star2").values[0], values[1])


@pytest.mark.parametrize("pruning", [None, "star2"])
def test_hidden_states_share_one_action(pruning):
    game = random_game(6)
    game.movers[:WIDTH], game.allowed[:WIDTH] = 1, True
    belief = np.random.default_rng(0).dirichlet(np.ones(WIDTH))
    each = expected(game, 3)[2]
    table = np.tensordot(belief, each, 1)
    hidden = functools.partial(search_hidden, game, 3, pruning=pruning, **FEW)
    found = hidden(ROOTS, belief)
    close(found.action_values, table)
    assert (found.action, found.standard_error) == (table[:, 1].argmax(), None)
    assert found.values[1] < belief @ each[..., 1].max(1)  # seeing the state would be worth more

    drawn = [hidden(ROOTS, belief, draws=WIDTH, seed=seed) for seed in range(40)]
    error = np.mean([x.standard_error for x in drawn])
    assert abs(np.mean([x.action_values for x in drawn], 0) - table).max() < error
    close(hidden(lambda key: jnp.int32(5), draws=WIDTH).action_values, each[5])


def test_possible_states_must_look_alike():
    game = random_game(6)
    game.movers[:WIDTH], game.allowed[:WIDTH] = 1, True
    with pytest.raises(ValueError, match="sum to 1"):
        search_hidden(game, 3, ROOTS, np.ones(WIDTH))
    game.allowed[3, 0] = False
    with pytest.raises(ValueError, match="same legal actions"):
        search_hidden(game, 3, ROOTS)


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("pruning", [None, "star1"])
@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("odds", lambda x: 0.9 * x, "do not sum to 1"),
        ("odds", lambda x: 0 * x + [1.5, -0.5, 0], "negative"),
        ("allowed", lambda x: x & False, "no legal action"),
        ("movers", lambda x: np.where(x == 1, 2, x), "below num_players"),
        ("worth", lambda x: x * np.nan, "not a finite number"),
    ],
)
def test_broken_rules_give_nan_and_name_the_cause(field, change, message, pruning, depth):
    game = random_game(2)
    game.movers[: 3 * WIDTH] = np.repeat([0, CHANCE, 1], WIDTH)
    # With a depth of 2 or more, the break lies below the root.
    broken = getattr(game, field)[WIDTH * (depth > 1) :]
    broken[:] = change(broken)
    if depth == 1:
        game.movers[:2] = CHANCE, change(np.array(1)) if field == "movers" else 0
    found = run(game, depth, pruning=pruning)
    assert np.isnan(found.values).all()
    with pytest.raises(ValueError, match=message):
        found.check()


def test_pruning_refuses_what_would_mislead_it():
    game = random_game(2)
    with pytest.raises(ValueError, match="outside the bounds"):
        run(game, 3, pruning="star1", bounds=(-0.1, 0.1)).check()
    with pytest.raises(ValueError, match="sum to zero"):
        run(dataclasses.replace(game, worth=abs(game.worth)), 3, pruning="alpha-beta").check()
    with pytest.raises(ValueError, match="sum to zero, not 3"):
        run(random_game(0, 3), 3, pruning="star2")


@pytest.mark.parametrize("pruning", [None, "star1"])
def test_limits_stop_a_search(pruning):
    game = random_game(2)
    with pytest.raises(ValueError, match="passed max_nodes"):
        run(game, 5, pruning=pruning, max_nodes=20).check()
    game.movers[:], game.after[:] = CHANCE, 0
    with pytest.raises(ValueError, match="max_chances"):
        run(game, 1, pruning=pruning).check()


@pytest.mark.parametrize(
    ("game", "depth", "options", "message"),
    [
        ("pig", -1, {}, "depth must be a whole number"),
        ("pig", 2, {"pruning": "star3"}, "Did you mean star"),
        ("pig", 2, {"sample": 3}, "Did you mean samples"),
        ("pig", 2, {"devices": 5}, "5 devices were asked for"),
        ("pig", 2, {"samples": 0}, "samples must be"),
        ("pig", 2, {"pruning": "star1", "bounds": (1, -1)}, "rising order"),
        ("pig", 2, {"evaluate": lambda state: 0.0}, r"shape \(2,\)"),
        ("pig", 2, {"root": 3}, "like the initial one"),
        ("pig", 2, {"max_bytes": 100}, "needs max_bytes of at least"),
        ("pig", 2, {"max_nodes": np.nan}, "max_nodes must be a finite number"),
        ("pig", 2, {"root": PigState([0, 0], 2.5, 0, False)}, "holds 2.5 where .* int32"),
        ("pig", 2, {"root": PigState(np.array([2**40, 0]), 2, 0, False)}, "holds 1099511627776"),
        ("2048", 2, {"pruning": "star1"}, "states none"),
        ("kuhn", 2, {}, "ArrayRules"),
        ("goofspiel", 2, {}, "hidden information"),
    ],
)
def test_bad_requests_are_refused(game, depth, options, message):
    with pytest.raises(ValueError, match=message):
        search(game, depth, **options)


@pytest.mark.parametrize("children", [3, 40])
def test_backup_gives_ties_to_the_first_child_and_ignores_the_absent(children):
    values = np.zeros((children, 2, 3))
    values[0], values[1], values[2] = np.nan, [[5], [1]], [[5], [3]]
    weights = np.zeros((children, 3))
    weights[1:3] = 0.5
    for library in (np, jnp):
        found, best = backup(np.array([0, 1, CHANCE]), library.asarray(values), weights)
        assert (found.T.tolist(), best.tolist()) == ([[5, 1], [5, 3], [5, 2]], [1, 2, -1])


@pytest.mark.lengthy
@pytest.mark.parametrize("options", [{}, {"samples": 2}, {"pruning": "star2"}])
def test_a_small_search_gives_what_the_program_for_large_ones_does(options, monkeypatch):
    small = search("pig(goal=12)", 4, **options)
    monkeypatch.setattr("jaxcfr.search.limits._BRIEF_NODES", 0)
    large = search("pig(goal=12)", 4, **options)
    assert (small.action, small.nodes) == (large.action, large.nodes)
    np.testing.assert_allclose(small.action_values, large.action_values, atol=1e-12)
