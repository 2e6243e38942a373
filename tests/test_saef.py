"""SAEF's steps against the engine, and whole runs against games solved with every size."""

from unittest import mock

import numpy as np
import pytest
from jaxcfr.games.continuous_leduc import continuous_leduc
from test_bet_sizes import RIVER, Street
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import betting
from jaxcfr.betting import saef_additions as additions
from jaxcfr.betting import saef_run
from jaxcfr.betting.translation import spread

START, SIZES = Street((0.1, 2.0)), (0.1, 0.3, 0.6, 1.0, 2.0)


class Momentum(jaxcfr.Rule):
    def init(self, zeros):
        return zeros, zeros


class Optimist(jaxcfr.rules.RegretMatchingPlus):
    def init(self, zeros):
        return zeros + 1


class Reaching(jaxcfr.rules.RegretMatching):
    uses_own_reach = True


def engine(rule="cfr", iterations=0):
    """A run with no addition yet."""
    run = saef_run._SaefEngine(START, rule, SIZES, SIZES)
    run.advance(iterations)
    run.iteration = iterations
    return run


@pytest.fixture
def run():
    return engine(iterations=200)


def adding(run, size, model=2.0):
    """Add a first bet for each player."""
    tree = run.game.tree
    nodes = 0, tree.child_of_size(0)[0]
    models = np.flatnonzero(np.isin(tree.parent, nodes) & (tree.size == model))
    return additions.Enlargement.of(run.game, additions.NewBets(models, np.full(2, size)))


def past(run, step, recover=True):
    if recover:
        return run.recovery_games(step).run(run.capacities)
    return additions.by_transfer(step, run.sums)


@pytest.mark.lengthy
@pytest.mark.parametrize("rule", ["cfr", "dcfr+", "sapcfr+"])
@pytest.mark.usefixtures("optimised")  # it compiles the capacity that the long runs reuse
def test_without_additions_it_is_the_engines_solver(rule):
    grown = betting.saef(START, 23, rule=rule, factor=1e9, check_every=23)
    solved = jaxcfr.solve(START, rule, 23)
    assert grown.additions == 0 and grown.nodes_touched == solved.nodes_touched
    pieces = betting.saef(START, 23, rule=rule, factor=1e9)
    assert pieces.nodes_touched > solved.nodes_touched  # the checks are work too
    for player, rows in solved.policy.to_dict().items():
        found = pieces.policy.to_dict()[player]
        assert all(found[name] == pytest.approx(row, abs=1e-9) for name, row in rows.items())


def test_a_run_that_is_laid_out_again_goes_on_as_it_would_have():
    whole, part = engine("dcfr+", 30), engine("dcfr+", 12)
    resumed = part.capacities.load(part.game.tree, part.game.payoffs, part.sums, 12)
    resumed.advance(18)
    for found, expected in zip(resumed.sums(), whole.sums, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_the_sums_weight_each_iterations_regrets_as_the_average_does():
    """The first player's values are linear in the other's plan, so the average gives their sum."""
    run = engine("dcfr+", 40)
    tree, payoffs, (own, other) = run.game.tree, run.game.payoffs, run.sums
    assert own.average[0, 0] == pytest.approx(((np.arange(1, 41) / 40) ** 4).sum())
    ends = np.flatnonzero((tree.mover == 0) & (payoffs.amount != 0))
    matrices = payoffs.facing(0)[payoffs.kind[ends]] * payoffs.amount[ends, None, None]
    won = np.einsum("no,noh->nh", other.average[tree.last_moves[1, ends]], matrices)
    np.testing.assert_allclose((own.regrets + own.values)[ends], won, atol=1e-10)


@pytest.mark.parametrize("recover", [False, True])
def test_with_an_average_that_forgets_an_addition_changes_no_play(recover):
    run = engine("dcfr+", 200)
    step, old = adding(run, 0.6), len(run.game.tree)
    after = additions.appended(step, run.sums, past(run, step, recover))
    for player, (before, own) in enumerate(zip(run.sums, after, strict=True)):
        np.testing.assert_array_equal(np.array(own)[:, :old], before)
        assert not own.rule_state[old + player].any() and own.regrets[old + player].max() <= 0
        # The other player's first answer to the bet is already a learned one.
        assert own.rule_state[old:][step.sides(player)[1][:, 0] > 0].any()


def test_a_bet_above_the_limit_is_not_chosen(run):
    def costs(limit):
        bets, _ = additions.choose_bets(run.game, run.sums, run.candidates, 1, limit)
        return run.game.copy_costs[bets.models]

    largest = costs(np.inf).max()
    assert 0 < costs(largest - 1).max() < largest


@pytest.mark.parametrize("recover", [False, True])
def test_an_addition_discounts_the_past_and_has_never_been_played(run, recover):
    step, old = adding(run, 0.6), len(run.game.tree)
    new = past(run, step, recover)
    after = additions.discounted(step, run.sums, new)

    def squares(regrets):
        return (regrets.clip(0) ** 2).sum()

    totals = [
        squares(own.regrets) + squares(more.regrets)
        for own, more in zip(run.sums, new, strict=True)
    ]
    w = min(1 - squares(more.regrets[:2]) / total for more, total in zip(new, totals, strict=True))
    assert 0 < w < 1
    for player, (before, own) in enumerate(zip(run.sums, after, strict=True)):
        np.testing.assert_allclose(np.array(own)[:, :old], w * np.array(before), atol=1e-12)
        gaining, facing = (side[:, 0] > 0 for side in step.sides(player))
        assert gaining[player] and not own.average[old:][gaining].any()
        # The other player's average is a plan: each infoset's moves add up to the move before it.
        tree = step.new.tree
        nodes = np.unique(tree.parent[old:][facing])
        mass = tree.over_siblings(np.add, own.average)[nodes]
        np.testing.assert_allclose(mass, own.average[tree.last_moves[player, nodes]], atol=1e-9)


def test_transferred_regrets_are_those_of_playing_the_same_moves_for_the_new_pot(run):
    # The first iteration is uniform whatever the sizes, so it can be played at either.
    first, other = engine(), engine()
    tree, step = first.game.tree, adding(first, 0.6)
    sizes = tree.size.copy()
    sizes[step.bets.models[0]] = 0.6
    moved = additions.ActionAbstraction(
        type(tree)(tree.player, tree.parent, sizes), first.game.unit_payoffs
    )
    other.run = other.capacities.load(moved.tree, moved.payoffs, other.sums)
    first.advance(1), other.advance(1)
    # Only the second player's first average is what the first player's values were made from.
    found, own = additions.by_transfer(step, first.sums)[0], step.copies.addition == 0
    expected = (other.sums[0].regrets + other.sums[0].values)[step.copies.source[own]]
    np.testing.assert_allclose((found.regrets + found.values)[own], expected, atol=1e-12)


def test_a_recovery_game_concedes_no_more_than_the_other_player_must(run):
    """A copy of an existing bet can be met as that bet is, so it has next to no regret."""
    run.advance(2_000)
    new = past(run, adding(run, 2.0 - 1e-9))
    assert max(own.regrets[:2].max() for own in new) < 0.01 * 2_200


@pytest.fixture(scope="module")
def every_size():
    """That game, its value, and the exploitability in it where the start stalls."""
    full = jaxcfr.load(Street(SIZES))
    stalled = betting.lifted_exploitability(full, jaxcfr.solve(START, "cfr", 20_000).policy)
    return full, jaxcfr.solve_exact(full).values[0], stalled


@pytest.mark.parametrize(
    ("rule", "initialise", "iterations", "share"),
    [
        ("cfr", "recovery", 20_000, 0.1),
        ("cfr", "transfer", 20_000, 0.1),
        ("dcfr+", "recovery", 2_000, 0.01),
        ("dcfr+", "transfer", 2_000, 0.01),
        ("sapcfr+", "recovery", 2_000, 0.01),
    ],
)
@pytest.mark.usefixtures("optimised")
@pytest.mark.lengthy
def test_it_approaches_the_game_with_every_size_while_its_start_stalls(
    every_size, rule, initialise, iterations, share
):
    full, exact, stalled = every_size
    options = {"rule": rule, "initialise": initialise, "candidates": SIZES, "grid": SIZES}
    grown = betting.saef(START, iterations, **options)
    assert grown.exploitability < share * stalled
    assert grown.exploitability == pytest.approx(betting.lifted_exploitability(full, grown.policy))
    value = jaxcfr.expected_values(full, betting.lift(full, grown.policy))[0]
    assert value == pytest.approx(exact, abs=0.1 * stalled)
    assert set(grown.sizes[0][""]) <= set(SIZES)


@pytest.mark.lengthy
def test_a_run_on_continuous_leduc_reports_its_real_policy():
    seen = []
    grown = betting.saef(continuous_leduc(), work=4e6, grid=5, callback=seen.append)
    assert 3.5e6 < grown.nodes_touched <= 4e6
    assert grown.additions > 10 * grown.compilations
    assert grown.decisions == sum(len(player.infosets) for player in grown.game.outline.players)
    assert grown.exploitability == pytest.approx(
        betting.continuous_exploitability(grown.policy, grid=5)
    )
    assert seen[0].decisions == 560 and seen[0].exploitability > grown.exploitability


@pytest.mark.parametrize(("rule", "is_held"), [("dcfr+(gamma=0)", False), ("dcfr+", True)])
def test_only_an_average_that_forgets_is_held_to_small_bets_late_in_a_run(rule, is_held):
    with mock.patch.object(saef_run, "choose_bets", wraps=additions.choose_bets) as choose:
        betting.saef(START, 100, rule=rule, check_every=20)
    shares = [limit / game.costs.sum() for (game, *_, limit), _ in choose.call_args_list]
    assert shares == pytest.approx([np.inf] * 3 + [0.01 if is_held else np.inf])


def test_limits_end_a_run():
    assert betting.saef(START, 0).iterations == betting.saef(START, work=1).iterations == 0
    assert betting.saef(START, time_limit=0).iterations == 0
    assert (
        betting.saef(START, callback=lambda run: run.iterations >= 12, check_every=4).iterations
        == 12
    )


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("leduc", {}, "leduc does not state its bets"),
        (Street((1.0,), 6), {}, "for saef .*in proportion to the pot.*fixed sizes"),
        (RIVER, {}, "saef cannot take a hold'em spot: it has stacks.*fixed sizes"),
        (Street((3.0,)), {}, "a bet of 3"),
        (START, {"grid": np.linspace(0.1, 2, 2_000)}, "use a coarser grid"),
        (continuous_leduc(sizes=list(np.linspace(0.1, 1, 50))), {}, "too large"),
        (START, {"candidates": [0.01]}, "a bet of 0.01"),
        (START, {"factor": 0.5}, "factor must"),
        (START, {"work": -1}, "work must"),
        (START, {"initialise": "warm"}, "'warm'"),
        (START, {"rule": None}, "saef cannot read its rule: .*Solver or Rule instance, not None"),
        (START, {"rule": "dcfr++"}, "saef cannot read its rule: .*Did you mean"),
        (START, {"rule": "cfr-br"}, "saef cannot run cfr-br: .*plain iterations.*Use an update"),
        (START, {"rule": "mccfr-external"}, "saef cannot run mccfr-external: .*whole tree"),
        (START, {"rule": "rtcfr+"}, "saef cannot run rtcfr.*last iterate.*Use an update"),
        (START, {"rule": Reaching()}, "saef cannot run Reaching: .*reach"),
        (START, {"rule": Momentum()}, "saef cannot run Momentum: .*not just regrets"),
        (START, {"rule": Optimist()}, "saef cannot run Optimist: .*start at 0"),
        (START, {"rule": jaxcfr.Rule()}, "saef cannot run Rule: .*def regrets"),
    ],
)
def test_bad_input_is_named(game, options, message):
    with pytest.raises(ValueError, match=message):
        betting.saef(game, **options)


def test_a_rule_that_gives_nan_is_an_error_and_not_uniform_play():
    with pytest.raises(ValueError, match=r"dcfr\+ gave NaN"):
        betting.saef(START, 5, rule=jaxcfr.dcfr_plus(alpha=lambda _: np.nan))


def test_buckets_are_refused():
    with pytest.raises(ValueError, match=r"saef cannot take buckets: .*restrict before"):
        betting.saef(jaxcfr.abstract(RIVER, "strength"))


def test_a_solver_with_a_start_is_refused():
    start = jaxcfr.uniform_policy(jaxcfr.load(START))
    with pytest.raises(ValueError, match=r"start policy.*Leave start out"):
        betting.saef(START, rule=jaxcfr.Solver(jaxcfr.rules.RegretMatching(), start=start))


@pytest.mark.parametrize(("rule", "work"), [("cfr", 2e9), ("dcfr", 1e9), ("dcfr+", 1e9)])
@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_it_ends_below_the_fixed_abstractions(rule, work):
    grown = betting.saef(continuous_leduc(), rule=rule, work=work)
    finer = (continuous_leduc(sizes=spread(0.01, 1, count).tolist()) for count in (6, 7, 9))
    for fixed in (*map(continuous_leduc, (2, 3, 5)), *finer):
        each = jaxcfr.solve(fixed, rule, 1)
        solved = jaxcfr.solve(each.game, rule, grown.nodes_touched // each.nodes_touched)
        assert grown.exploitability < betting.continuous_exploitability(solved.policy)
