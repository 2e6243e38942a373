"""`solve_states`, against published values and against trying every pair of strategies."""

import itertools

import jax
import numpy as np
import pytest
from jaxcfr.games.pig import HOLD, ROLL, PigState
from test_array_rules import Count, Listed
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

from jaxcfr import CHANCE, TERMINAL
from jaxcfr.search import solve_states, state_graph, value_iteration

SIZE, WIDTH = 12, 2
GAMES = 60


@pytest.fixture(params=["cpu", "accelerator"])
def either_device(request, monkeypatch):
    """Lay the graph out as for each kind of device."""
    monkeypatch.setattr(state_graph, "is_cpu", lambda: request.param == "cpu")


@pytest.mark.parametrize(
    ("spec", "wins"),
    [
        ("pig(goal=10)", 0.709424323),
        ("pig(goal=2,piglet=true)", 4 / 7),
        pytest.param("pig(goal=10,piglet=true)", 0.522479408, marks=pytest.mark.slow),
        pytest.param("pig(goal=50)", 0.546150844, marks=pytest.mark.slow),
        pytest.param("pig(goal=100)", 0.530592725, marks=pytest.mark.slow),
    ],
)
def test_pig(spec, wins):
    solution = solve_states(spec)
    assert (1 + solution.values) / 2 == pytest.approx([wins, 1 - wins], abs=1e-9)
    assert solution.action == ROLL
    assert 0 < solution.error <= 1e-9


@pytest.mark.parametrize("band", [1_000, 10**6])
def test_an_accelerator_gets_the_same_values_in_few_steps(band, monkeypatch):
    def solved():
        calls.clear()
        solution = solve_states("pig(goal=14)")
        return solution.values_at(solution.states), len(calls), max(calls)

    def counted(values, groups, bounds, *more, sweeps=value_iteration._BRIEF_SWEEPS):
        calls.append((np.diff(bounds).ravel() / more[-1]).max())  # the blocks in a sweep
        return sweeps(values, groups, bounds, *more)

    calls = []
    for program in ("_SWEEPS", "_BRIEF_SWEEPS"):
        monkeypatch.setattr(value_iteration, program, counted)
    wanted, calls_on_cpu, _ = solved()
    monkeypatch.setattr(state_graph, "is_cpu", lambda: False)
    monkeypatch.setattr(state_graph, "_BAND", band)
    values, calls_made, blocks = solved()
    assert values == pytest.approx(wanted, abs=2e-9)
    assert blocks <= 1
    assert calls_made < calls_on_cpu / (2 if band == 1_000 else 5)


def test_any_state_can_be_looked_up():
    solution = solve_states("pig(goal=20)")
    assert (1 + solution.values[0]) / 2 == pytest.approx(0.615558550, abs=1e-9)
    winning = PigState(scores=[0, 0], total=20, mover=0, rolling=False)
    assert solution.action_at(winning) == HOLD
    assert solution.values_at(winning).tolist() == [1, -1]

    states = solution.states
    mirrored = states._replace(scores=states.scores[:, ::-1], mover=1 - states.mover)
    assert solution.values_at(mirrored) == pytest.approx(-solution.values_at(states), abs=2e-9)
    acts = np.asarray(jax.jit(jax.vmap(solution.rules.player))(states)) >= 0
    assert np.array_equal(solution.action_at(states) >= 0, acts)
    for total in (21, 2**32 + 2, 2.5):
        with pytest.raises(ValueError, match="never reaches"):
            solution.values_at(winning._replace(total=total))
    with pytest.raises(ValueError, match="shape"):
        solution.values_at(winning._replace(total=[1, 2]))


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ("2048(size=2)", 66.96414946),
        ("2048(size=2,target=32)", 0.082887289),
        pytest.param("2048(size=2,target=16)", 0.962511254, marks=pytest.mark.slow),
        ("tic_tac_toe", 0),
        # One checker on the six point fails to come off with 1-1, 2-1, 3-1, 4-1 or 3-2.
        ("backgammon(first=[6],second=[1])", 1 - 2 * 9 / 36),
    ],
)
@pytest.mark.usefixtures("either_device")
def test_games_without_cycles_are_exact(spec, value):
    solution = solve_states(spec)
    assert solution.values[0] == pytest.approx(value, abs=5e-9)
    assert solution.error == 0


def game_of(*nodes):
    """Each node is a payoff to player 0, or a mover, two children and maybe a probability."""
    mover, weights = np.full(SIZE, TERMINAL), np.ones((SIZE, WIDTH))
    following, amounts = np.zeros((SIZE, WIDTH), int), np.zeros((SIZE, 2))
    for row, node in enumerate(nodes):
        if isinstance(node, tuple):
            mover[row], following[row] = node[0], node[1:3]
            weights[row] = (node[3], 1 - node[3]) if node[3:] else 1
        else:
            amounts[row] = node, -node
    return Listed(mover, weights, following, amounts, np.zeros((SIZE, WIDTH, 2)), None)


def random_game(rng, acyclic=False):
    def node(row):
        children = rng.integers(row + 1 if acyclic else 0, SIZE, 2)
        mover = rng.integers(CHANCE, 2)
        return (mover, *children, rng.uniform(0.1, 0.9))

    return game_of(*map(node, range(SIZE - 3)), -1.0, rng.normal(), 1.0)


def played(rules, actions):
    """`[state, player]`: the values of a Markov chain, where endless play pays 0."""
    chosen = np.eye(WIDTH)[actions] * (rules.mover >= 0)[:, None]
    weights = chosen + rules.weights * (rules.mover == CHANCE)[:, None]
    step = np.einsum("sm,smt->st", weights, np.eye(SIZE)[rules.following])
    values = rules.amounts + np.einsum("sm,smp->sp", chosen, rules.gains)
    for _ in range(20):
        values, step = values + step @ values, step @ step
    return values


def replies(rules, player, actions):
    own = np.flatnonzero(rules.mover == player)
    for choice in itertools.product(range(WIDTH), repeat=len(own)):
        changed = actions.copy()
        changed[own] = choice
        yield changed


def assert_equilibrium(rules, solution):
    """The actions earn the values, and nobody gains by other ones, from any state."""
    actions, states = np.zeros(SIZE, int), solution.states
    actions[states] = solution.action_at(states)
    values, slack = solution.values_at(states), solution.error + 1e-12
    assert played(rules, actions)[states] == pytest.approx(values, abs=slack)
    for player in (0, 1):
        most = np.max([played(rules, other) for other in replies(rules, player, actions)], axis=0)
        assert most[states, player] == pytest.approx(values[:, player], abs=slack)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-9])
@pytest.mark.usefixtures("either_device")
def test_random_games_with_cycles_are_solved_within_the_stated_error(tolerance):
    rng = np.random.default_rng(0)
    for _ in range(GAMES):
        rules = random_game(rng)
        solution = solve_states(rules, tolerance)
        assert solution.error <= tolerance
        assert_equilibrium(rules, solution)


@pytest.mark.usefixtures("either_device")
def test_random_games_with_rewards_and_unopposed_payoffs():
    rng = np.random.default_rng(1)
    for _ in range(GAMES // 3):
        rules = random_game(rng, acyclic=True)
        rules.gains[:] = rng.normal(size=rules.gains.shape)
        assert_equilibrium(rules, solve_states(rules))


@pytest.mark.usefixtures("optimised", "either_device")
def test_a_slow_way_to_win_is_not_taken_for_convergence():
    rules = game_of((0, 1, 2), 0.5, (CHANCE, 3, 2, 1e-4), 1.0)
    solution = solve_states(rules, 1e-3)
    assert solution.action == 1
    assert 1 - solution.values[0] <= solution.error <= 1e-3


@pytest.mark.usefixtures("either_device")
def test_a_winner_does_not_dawdle_and_a_loser_does():
    assert solve_states(game_of((0, 0, 1), 1.0)).action == 1
    stalled = solve_states(game_of((0, 1, 0), -1.0))
    assert (stalled.action, stalled.values[0]) == (1, 0)


@pytest.mark.usefixtures("either_device")
def test_waiting_does_not_keep_a_value_that_early_sweeps_overrate():
    late_loss = (CHANCE, 4, 0, 0.5), (CHANCE, 5, 5, 0.5), -1.0
    rules = game_of((0, 0, 1), (CHANCE, 2, 3, 0.2), 1.0, *late_loss)
    rules.following[4] = 5, 3
    assert_equilibrium(rules, solve_states(rules))


@pytest.mark.usefixtures("either_device")
def test_values_that_circle_are_brought_to_rest():
    rules = random_game(np.random.default_rng(2424))
    assert_equilibrium(rules, solve_states(rules))


@pytest.mark.usefixtures("either_device")
def test_a_cycle_may_cost_but_not_pay():
    rules = game_of((0, 0, 1), -3.0)
    rules.gains[0, 0] = -0.25, 0.25
    assert solve_states(rules).values.tolist() == [-3, 3]
    rules.gains[0, 0] = -1e-7, 1e-7  # too slow to follow, but not to be taken for 0
    with pytest.raises(ValueError, match="do not settle"):
        solve_states(rules, 1e-2)
    rules.gains[0, 0] = 0.25, -0.25
    with pytest.raises(ValueError, match="do not settle"):
        solve_states(rules)


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("goofspiel", {}, "has hidden information"),
        ("kuhn", {}, "not stated as array rules"),
        ("backgammon", {}, "too large.*more than 10,000,000 states"),
        ("pig(players=3)", {}, "more than 10,000,000 states"),
        ("2048(size=3)", {}, "more than 10,000,000 states"),
        ("tic_tac_toe", {"max_states": 5_477}, "more than 5,477 states"),
        ("pig(goal=10)", {"tolerance": 1e-20}, "cannot be proven to within 1e-20, only"),
        ("pig", {"tolerance": 0}, "tolerance must be a finite number"),
        ("pig", {"max_states": np.nan}, "max_states must be a finite number"),
        (game_of((CHANCE, 1, 1, 1.5), 1.0), {}, "negative probability"),
        pytest.param(Count(np.array(-1)), {}, "does it end", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_refused(game, options, message):
    with pytest.raises(ValueError, match=message):
        solve_states(game, **options)


@pytest.mark.parametrize(
    ("spec", "share"),
    [
        ("pig(goal=10)", 0.5),
        ("2048(size=2)", 0.05),
        *(
            pytest.param(spec, 0.05, marks=pytest.mark.slow)
            for spec in (
                "pig(goal=12,players=3)",
                "pig(goal=15,sides=2)",
                "pig(goal=9,piglet=true)",
                "2048(size=[2,3])",
                "2048(size=[2,4],target=64)",
                "2048(size=3,target=64)",
            )
        ),
    ],
)
def test_a_game_has_the_states_that_it_promises(spec, share):
    solution = solve_states(spec)
    assert share * solution.num_states < solution.rules.least_states <= solution.num_states
