import json

import jax
import numpy as np
import optax
import pytest
import trees
from trees import Matrix, flat, random_tree
from typer.testing import CliRunner

import jaxcfr
from jaxcfr.cli.app import app


def d(t, power, offset=1):
    return t**power / (t**power + offset)


def plus(x):
    return np.maximum(x, 0)


def discounted(alpha, beta):
    return lambda R, r, t: (R + r) * np.where(R + r > 0, d(t, alpha(t)), d(t, beta(t)))


# Per algorithm, from the papers: the new regrets, what to play by (if not them), and gamma.
FORMULAS = {
    "cfr": (lambda R, r, t: R + r, None, 0),
    "cfr+": (lambda R, r, t: plus(R + r), None, 1),
    "linear": (discounted(lambda t: 1, lambda t: 1), None, 1),
    "dcfr": (discounted(lambda t: 1.5, lambda t: 0), None, 2),
    "constant-dcfr": (lambda R, r, t: (R + r) * np.where(R + r > 0, d(t, 1.3), 0.7), None, 4),
    "dcfr+": (lambda R, r, t: plus(R * d(t - 1, 1.5, 1.5) + r), None, 4),
    "pcfr+": (lambda R, r, t: plus(R + r), lambda R, r, t: R + r, 2),
    "sapcfr+": (lambda R, r, t: plus(R + r), lambda R, r, t: R + r / 3, 2),
    "pdcfr+": (lambda R, r, t: plus(R * d(t - 1, 2.3) + r), lambda R, r, t: R * d(t, 2.3) + r, 5),
}


def multiplicative(R, r, t):
    played = R / R.sum() if np.any(R) else 1 / len(r)
    step = (played + 1 / t) * r * np.where(r > 0, 1, d(t, 0.5, 8))
    return plus(R + step) * (1 - (1 - d(t, 1.3, 5)) * (1 - played / 3))


FORMULAS["multiplicative-cfr+"] = multiplicative, None, 4


def plain_cfr(root, game, formulas, alternating, iterations):
    """CFR over histories and dicts, sharing no code with the library's solver."""
    update, play, gamma = formulas
    policy = jaxcfr.uniform_policy(game).to_dict()
    regrets = {(p, name): 0 for p in policy for name in policy[p]}
    sums = dict(regrets)

    def named(table, transform):
        return {
            p: {n: dict(zip(row, transform(table[p, n]), strict=True)) for n, row in rows.items()}
            for p, rows in policy.items()
        }

    def normalised(x):
        return plus(x) / plus(x).sum() if plus(x).any() else np.full(len(x), 1 / len(x))

    for t in range(1, iterations + 1):
        before = {p: dict(rows) for p, rows in policy.items()}
        for p in policy:
            found = trees.counterfactuals(root, policy if alternating else before, p)
            for name, (values, own, _) in found.items():
                played = np.array(list(before[p][name].values()))
                r = values - played @ values
                R = regrets[p, name] = update(regrets[p, name], r, t)
                sums[p, name] += t**gamma * own * played
                weights = play(R, r, t) if play else R
                policy[p][name] = dict(zip(before[p][name], normalised(weights), strict=True))
    return named(sums, normalised), policy, named(regrets, list)


def assert_iterates_match(solver, formulas, seed):
    root = random_tree(seed, players=2 + seed % 2, depth=6, ties=False)
    game = jaxcfr.load(root)
    assert min(len(game.infosets(p)) for p in range(game.num_players)) >= 3
    result = jaxcfr.solve(game, solver, 12)
    found = result.policy.to_dict(), result.current_policy.to_dict(), result.regrets
    reference = plain_cfr(root, game, formulas, result.solver.alternating, 12)
    for ours, theirs in zip(found, reference, strict=True):
        assert flat(ours) == pytest.approx(flat(theirs), abs=1e-10)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(("alternating", "seed"), [(True, 5), (False, 2)])
def test_iterates_follow_the_formulas(name, alternating, seed):
    assert_iterates_match(f"{name}(alternating={alternating})", FORMULAS[name], seed)


def test_discounts_may_be_schedules():
    solver = jaxcfr.dcfr(optax.linear_schedule(1, 4, 12), optax.linear_schedule(-1, -3, 12))
    update = discounted(lambda t: 1 + 3 * (t - 1) / 12, lambda t: -1 - 2 * (t - 1) / 12)
    assert_iterates_match(solver, (update, None, 2), seed=2)


def test_a_schedule_may_look_its_value_up(kuhn):
    table = np.random.default_rng(0).uniform(1, 3, 12)
    solver = jaxcfr.dcfr(lambda count: jax.numpy.asarray(table)[count])
    update = discounted(lambda t: table[t - 1], lambda t: 0)
    assert_iterates_match(solver, (update, None, 2), seed=2)
    for untraceable in table, table.tolist():
        with pytest.raises(ValueError, match=r"write jnp.asarray\(table\)\[count\]"):
            jaxcfr.solve(kuhn, jaxcfr.dcfr(untraceable.__getitem__))


def test_a_state_that_is_not_regrets_is_not_shown_as_regrets(kuhn, tmp_path):
    class Fictitious(jaxcfr.Rule):
        def update(self, state, feedback):
            sums = state + feedback.values
            return sums >= sums.max(axis=0, where=feedback.mask, initial=-np.inf), sums

    result = jaxcfr.solve(kuhn, Fictitious(), 3, checkpoint=tmp_path / "run")
    for ask in (
        lambda: result.regrets,
        lambda: jaxcfr.regrets(kuhn, result.state),
        lambda: jaxcfr.zero_reach(Fictitious(), guard=True),
    ):
        with pytest.raises(ValueError, match="def regrets"):
            ask()
    shown = CliRunner().invoke(app, ["show", "kuhn", str(tmp_path / "run"), "--json"])
    assert "regrets" not in json.loads(shown.stdout)["infosets"][0]


def test_a_rule_that_discounts_its_regrets_says_that_it_keeps_them():
    class Leaky(jaxcfr.Rule):
        keep: float = 1.0

        def update(self, state, feedback):
            return (self.keep * state + feedback.regrets,) * 2

    class Declared(Leaky):
        def regrets(self, state):
            return state

    guarded = jax.jit(lambda rule: jaxcfr.zero_reach(rule, guard=True))
    assert guarded(Declared()).guard
    with pytest.raises(ValueError, match="def regrets"):
        guarded(Leaky())


def test_a_rule_of_ones_own():
    class Hedge(jaxcfr.Rule):
        rate: float

        def update(self, state, feedback):
            total = state + feedback.regrets
            return jax.nn.softmax(self.rate * total, axis=0, where=feedback.mask), total

        def regrets(self, state):
            return state

    formulas = lambda R, r, t: R + r, lambda R, r, t: np.exp(0.7 * R), 0
    assert_iterates_match(Hedge(rate=0.7), formulas, seed=2)


@pytest.mark.parametrize(
    ("spec", "algorithm", "expected"),
    [
        ("kuhn", "regret-matching", [0.192417, 0.0513495, 0.01454]),
        ("kuhn", "cfr", [0.137398, 0.0164520, 0.001875]),
        ("kuhn", "cfr+", [0.0653742, 0.00238881, 0.000175]),
        ("leduc", "cfr(alternating=false)", [1.85404, 0.3461, 0.0796]),
        ("leduc", "cfr", [1.77716, 0.1914, 0.0236]),
        ("leduc", "cfr+", [1.22088, 0.0268, 0.00050]),
    ],
)
def test_nash_conv_after_10_100_and_1000_iterations(load, spec, algorithm, expected):
    history = jaxcfr.solve(load(spec), algorithm, 1000).history
    found = [check.nash_conv for check in history if check.iteration in (10, 100, 1000)]
    # Later iterates amplify rounding.
    for value, reference, tolerance in zip(found, expected, [1e-5, 2e-3, 0.1], strict=True):
        assert value == pytest.approx(reference, rel=tolerance)


@pytest.mark.parametrize(
    ("spec", "published"),
    [
        ("kuhn", [9.376e-4, 8.737e-5, 1.465e-4]),
        ("openspiel:leduc_poker", [1.182e-2, 2.571e-4, 1.527e-4]),
        ("liars_dice(sides=4)", [1.727e-3, 4.533e-5, 2.622e-5]),
        ("goofspiel(cards=4)", [5.397e-3, 2.680e-4, 4.096e-4]),
    ],
)
@pytest.mark.lengthy
def test_exploitability_published_with_ddcfr(load, spec, published):
    """The data of github.com/rpSebastian/DDCFR, after 1,000 iterations."""
    found = [jaxcfr.solve(load(spec), a, 1000).exploitability for a in ("cfr", "cfr+", "dcfr")]
    assert found == pytest.approx(published, rel=0.3)


def test_regret_matching_on_a_matrix(x64):
    game, solver = jaxcfr.load(Matrix([[1, 0], [0, 2]])), jaxcfr.regret_matching()
    state = solver.init(game)
    assert jaxcfr.expected_values(game, solver.current_policy(game, state))[0] == 0.75
    state = solver.step(game, state)
    assert list(flat(jaxcfr.regrets(game, state)).values()) == [-0.25, 0.25, 0.25, -0.25]
    for t in range(2, 300):
        state = solver.step(game, state)
        for infosets in jaxcfr.regrets(game, state).values():
            assert sum(plus(list(infosets["start"].values())) ** 2) <= 2**2 * 2 * t
    average = flat(solver.policy(game, state).to_dict())
    assert list(average.values()) == pytest.approx([2 / 3, 1 / 3] * 2, abs=0.05)


@pytest.mark.parametrize("name", ["cfr+", "dcfr", "sapcfr+"])
def test_strategies_stay_distributions_where_regrets_are_rounding_noise(load, name):
    def check(result):
        seats = result.game.stages[0].players
        for learner, seat in zip(result.state.player_states[0], seats, strict=True):
            for strategy, block in zip(learner.strategy, seat.treeplex.blocks, strict=True):
                assert strategy.sum(1) == pytest.approx(block.mask.any(1).astype(float), abs=1e-14)

    jaxcfr.solve(load("goofspiel(cards=4)"), name, 40, check_every=1, callback=check)


def test_a_rule_must_keep_its_shapes(kuhn):
    class Shrinks(jaxcfr.Rule):
        def update(self, state, feedback):
            return feedback.values[0], state

    with pytest.raises(ValueError, match=r"Shrinks.update must return \(weights, state\)"):
        jaxcfr.solve(kuhn, Shrinks())


@pytest.mark.parametrize(
    ("algorithm", "advice"),
    [
        (jaxcfr.dcfr, r"as in dcfr\(\)"),
        (jaxcfr.Rule, r"as in Rule\(\)"),
        (100, "write iterations=100"),
        ("cfr_plus", r"its name is cfr\+"),
    ],
)
def test_a_slip_in_naming_an_algorithm_gets_advice(kuhn, algorithm, advice):
    with pytest.raises(ValueError, match=advice):
        jaxcfr.solve(kuhn, algorithm)


def test_a_rule_that_assigns_to_itself_gets_advice():
    class Stateful(jaxcfr.Rule):
        def __init__(self):
            self.rate = 2

    with pytest.raises(AttributeError, match=r"Stateful is frozen.*`rate: float"):
        Stateful()
