import dataclasses
import functools
import re

import jax
import numpy as np
import pytest
from poker import merged_leduc, small_turn
from trees import chance, flat, leaf, move, random_tree

import jaxcfr
from jaxcfr.algorithms import UPDATE_RULES, as_solver
from jaxcfr.evaluation.passes import action_values
from jaxcfr.kernels.treeplex import maximum, up
from jaxcfr.runner.pruning_engine import PruningEngine
from jaxcfr.runner.sweep_grid import variants
from jaxcfr.solvers.node_counts import nodes_per_iteration
from jaxcfr.solvers.prune_compaction import Compaction

lengthy = functools.partial(pytest.param, marks=pytest.mark.lengthy)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def stretches(monkeypatch):
    """Skip wherever that is possible, as if the whole game were slow, and list the stretches."""
    start, scatter, seen = PruningEngine.__init__, Compaction.scatter, []

    def starting(engine, *arguments):
        start(engine, *arguments)
        engine._whole_cost, engine._next_layout = 10.0, engine.iteration + 3

    def scattering(compaction, stretch):
        seen.append(stretch)
        return scatter(compaction, stretch)

    monkeypatch.setattr(PruningEngine, "__init__", starting)
    monkeypatch.setattr(Compaction, "scatter", scattering)
    return seen


def same_policy(first, second, tolerance):
    pairs = zip(first.policy.probabilities, second.policy.probabilities, strict=True)
    return all(np.abs(a - b).max() <= tolerance for a, b in pairs)


def test_nodes_are_sequences_and_entries(kuhn, load):
    # Each player has 12 sequences, and meets 30 terminals.
    assert nodes_per_iteration(kuhn) == 2 * (12 + 30)
    assert jaxcfr.solve(kuhn, "cfr", 10).nodes_touched == 840
    assert nodes_per_iteration(load("rock_paper_scissors")) == 2 * (3 + 6)


@pytest.mark.parametrize(
    "spec",
    [
        "goofspiel(cards=3)",
        "leduc(raises=1)",
        "blotto",
        lengthy(small_turn(isomorphism=False)),
    ],
    ids=["sparse", "hands", "dense", "hold'em"],
)
def test_reach_operators_give_the_reach_and_bounds_hold(x64, spec):
    game = jaxcfr.load(spec).with_bounds()
    policy = jaxcfr.uniform_policy(game)
    unit = dataclasses.replace(game, stages=tuple(game.reach_stages))
    decisions = game.outline.players[1]
    reach = decisions.by_name(np.asarray(action_values(unit.arrays, policy.arrays, 1)))
    laid_out, spread = (
        decisions.by_name(np.broadcast_to(x.reshape(len(x), -1).T, decisions.shape[::-1]).T)
        if len(decisions.shape) > 1
        else decisions.by_name(x)
        for x in (game.numberings[1].slot > 0, game.bounds.payoff_range[1])
    )
    checked = 0
    for name, infoset in jaxcfr.inspect(game, policy)[1].items():
        least = min(infoset.action_values.values())
        for action, value in infoset.action_values.items():
            assert value - least <= infoset.others_reach * spread[name][action] + 1e-12
            if laid_out[name][action]:
                assert reach[name][action] == pytest.approx(infoset.others_reach, abs=1e-12)
                checked += 1
    assert checked > 5


@pytest.mark.parametrize("rule", [lengthy("cfr"), slow("dcfr"), slow("sapcfr+")])
def test_caught_up_regrets_add_up_to_the_exploitability(x64, rule):
    """With simultaneous updates, the players' regrets over whole strategies sum to NashConv."""
    solver = jaxcfr.rbp(rule, threshold=2, caution=0.3, alternating=False)
    game = solver.prepare(merged_leduc())
    state = jax.jit(lambda x: solver.review(game, solver.advance(game, x, 600)))(solver.init(game))
    regret, pruned = 0, 0
    for stage, own in zip(game.stages[0].players, state.player_states[0], strict=True):
        treeplex, blocks = stage.treeplex, own.rule_state
        sums = treeplex.join([x.unclipped for x in blocks], state.dtype).at[0].set(0)
        regret += up(treeplex, sums, own.current(treeplex), maximum).entries.sum() / own.average[0]
        pruned += sum((m & ~x.active).sum() for x, m in zip(blocks, treeplex.masks, strict=True))
    assert pruned > 50
    assert regret == pytest.approx(jaxcfr.nash_conv(game, solver.policy(game, state)), rel=1e-9)


@pytest.mark.parametrize(
    ("game", "rule"),
    [
        ("liars_dice(sides=3)", "sapcfr+"),
        slow("kuhn(players=3)", "cfr"),
        slow("liars_dice(sides=3)", "dcfr"),
        slow("liars_dice(sides=3)", "pdcfr+"),
        slow("goofspiel(cards=4)", "cfr+"),
        slow("goofspiel(cards=4)", "linear"),
        slow(random_tree(3, depth=8, zero_sum=True), "cfr"),
        slow(random_tree(2, players=3, depth=7), "constant-dcfr"),
    ],
)
def test_partial_pruning_changes_no_iterate(stretches, game, rule):
    game = jaxcfr.load(game)
    pruned = jaxcfr.solve(game, f"partial-pruning(rule={rule}, threshold=2)", 120)
    plain = jaxcfr.solve(game, rule, 120)
    assert stretches and pruned.nodes_touched < 0.95 * plain.nodes_touched
    assert same_policy(pruned, plain, 1e-9)
    assert flat(pruned.regrets) == pytest.approx(flat(plain.regrets), abs=1e-9)


@pytest.mark.slow
def test_results_from_within_a_stretch_are_whole_and_stay_so(stretches, load):
    game = load("goofspiel(cards=3)")
    game = game.with_operators([x + x for x in game.operators])
    rule = jaxcfr.dcfr(beta=lambda done: done / 50, gamma=lambda done: 3 - done / 20)
    pruned, plain = [], []
    for solver, results in (jaxcfr.partial_pruning(rule, threshold=5), pruned), (rule, plain):
        jaxcfr.solve(game, solver, 50, check_every=1, callback=results.append)
    assert len(stretches) > 30 and pruned[-1].nodes_touched < plain[-1].nodes_touched
    for ours, theirs in zip(pruned, plain, strict=True):
        assert ours.state.iteration == theirs.iterations and same_policy(ours, theirs, 1e-9)
        assert flat(ours.regrets) == pytest.approx(flat(theirs.regrets), abs=1e-9)


@pytest.mark.parametrize(
    "game",
    [
        move(0, "alone", a=leaf(1, -1), b=leaf(2, -2)),
        chance((0.5, leaf(1, -1)), (0.5, leaf(0, 0))),
        lengthy("blotto"),
        slow(small_turn()),
    ],
    ids=["one mover", "no mover", "dense", "hold'em"],
)
def test_where_nothing_can_be_skipped_partial_pruning_is_its_rule(stretches, game):
    game = jaxcfr.load(game)
    pruned, plain = (jaxcfr.solve(game, x, 60) for x in ("partial-pruning(threshold=2)", "cfr"))
    assert same_policy(pruned, plain, 1e-6) and pruned.nodes_touched == plain.nodes_touched


@pytest.mark.parametrize("spec", [slow("brp(threshold=2)"), lengthy("rbp(rule=dcfr,threshold=2)")])
def test_skipping_keeps_the_masked_iterates_and_resumes(stretches, x64, tmp_path, spec):
    solver = as_solver(spec)
    game = solver.prepare(merged_leduc())
    masked = jax.jit(solver.advance)(game, solver.init(game), 130)
    skipping = jaxcfr.solve(game, solver, 130)
    assert len(stretches) > 5
    expected = flat(solver.policy(game, masked).to_dict())
    assert flat(skipping.policy.to_dict()) == pytest.approx(expected, abs=1e-9)
    assert skipping.nodes_touched == solver.nodes_touched(game, masked)

    jaxcfr.solve(game, solver, 97, checkpoint=tmp_path / "run")
    resumed = jaxcfr.solve(game, iterations=130, resume=tmp_path / "run")
    assert same_policy(resumed, skipping, 1e-9)


@pytest.mark.slow
def test_the_state_that_brp_iterates_on_shrinks(x64):
    solver = jaxcfr.brp()
    game = solver.prepare(merged_leduc((1, 4, 8), (2, 8, 16)))
    advance, state, sizes = jax.jit(solver.advance), solver.init(game), []
    for count in 30, 300, 10_000:
        host = jax.device_get(state := advance(game, state, count))
        played = [own.plan > 0 for own in host.player_states[0]]
        compaction = Compaction(solver, game, host, played)
        compaction.small_game(lambda needed, _: max(needed, 1))
        sizes.append(sum(x.nbytes for x in jax.tree.leaves(compaction.gather().state)))
    assert sizes[0] > sizes[1] > sizes[2] and sizes[0] > 2 * sizes[2]


@pytest.mark.parametrize(
    ("spec", "method", "rule"),
    [
        ("blotto", "brp", "cfr"),
        slow("leduc(raises=1)", "rbp", "sapcfr+"),
        slow("leduc(raises=1)", "brp", "dcfr"),
        slow(small_turn(), "rbp", "cfr"),
    ],
    ids=["dense", "hands", "hands, brp", "hold'em"],
)
def test_pruned_runs_converge_as_their_rules_do(spec, method, rule):
    game = jaxcfr.load(spec)
    pruned = jaxcfr.solve(game, f"{method}(rule={rule}, threshold=2)", 1500)
    whole = jaxcfr.solve(game, rule, 1500)
    assert pruned.exploitability < 2 * whole.exploitability
    assert not all(block.active.all() for block in pruned.state.player_states[-1][0].rule_state)


@pytest.mark.parametrize(
    ("method", "is_card_game"),
    [lengthy("partial-pruning", False), slow("rbp", True), slow("brp", False)],
)
def test_pruning_keeps_to_buckets(stretches, method, is_card_game):
    full = jaxcfr.load("leduc")
    full = full if is_card_game else full.with_payoffs(full.payoffs)
    game = jaxcfr.abstract(full, lambda name: re.sub("[sh](?![a-z])", "", name).replace("Q", "J"))
    pruned, plain = jaxcfr.solve(game, method, 1000), jaxcfr.solve(game, "cfr", 1000)
    assert bool(stretches) != is_card_game and pruned.nodes_touched < plain.nodes_touched
    assert pruned.nash_conv == pytest.approx(plain.nash_conv, rel=0.05)
    assert pruned.nash_conv > 10 * jaxcfr.solve(full, "cfr", 1000).nash_conv


@pytest.mark.parametrize(
    "solver",
    [
        lengthy(jaxcfr.rbp(threshold=np.inf)),
        slow(jaxcfr.partial_pruning(threshold=lambda done: done // 20)),
    ],
    ids=["infinite", "from 0"],
)
def test_a_threshold_may_be_extreme(kuhn, solver):
    assert same_policy(jaxcfr.solve(kuhn, solver, 30), jaxcfr.solve(kuhn, "cfr", 30), 1e-12)


def test_plus_is_a_rule():
    assert as_solver("rbp(plus=true)").rule == as_solver("rbp(rule=cfr+)").rule
    (variant,) = variants("rbp(plus=true)", None, None)
    assert variant.solver == as_solver("rbp(rule=cfr+)")
    with pytest.raises(ValueError, match=r"plus stands for rule=cfr\+, so give only one"):
        as_solver("rbp(rule=dcfr, plus=true)")


@pytest.mark.parametrize("rule", ["multiplicative-cfr+", "rtcfr+"])
def test_a_rule_whose_regrets_cannot_catch_up_is_refused(rule):
    with pytest.raises(ValueError, match=r"brp cannot run .*missed.*Use a rule such as"):
        jaxcfr.brp(rule)


def test_every_other_built_in_rule_rests():
    restless = {name for name in UPDATE_RULES if not jaxcfr.partial_pruning(name).traits.compacts}
    assert restless == {"multiplicative-cfr+", "rtcfr+"}


def test_a_rule_of_ones_own_must_say_that_it_rests():
    class Inert(jaxcfr.rules.RegretMatching):
        def update(self, state, feedback):
            return state + feedback.strategy, state + feedback.regrets

    class Counting(Inert):
        rests_when_unreached = True

        def init(self, zeros):
            return zeros, zeros.sum()

    assert not jaxcfr.partial_pruning(Inert()).traits.compacts
    with pytest.raises(ValueError, match=r"rbp cannot run Inert.*rests_when_unreached"):
        jaxcfr.rbp(Inert())
    with pytest.raises(ValueError, match=r"partial-pruning cannot run Counting.*one \[action"):
        jaxcfr.partial_pruning(Counting())


def test_a_traced_game_must_be_prepared(kuhn):
    with pytest.raises(ValueError, match=r"solver\.prepare\(game\)"):
        jax.jit(lambda game: jaxcfr.rbp().init(game))(kuhn)
